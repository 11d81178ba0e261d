//! Lifecycle hooks: which ones a pool has, and what keeps or ends their waits.

pub mod assumed;
pub mod declared;
#[cfg(test)]
mod declared_tests;
pub mod heard;
#[cfg(test)]
mod heard_tests;
pub mod in_spec;
pub mod lifecycle;
#[cfg(test)]
mod lifecycle_tests;
pub mod memory;
#[cfg(test)]
mod memory_tests;
pub mod on_groups;
pub mod wanted;
