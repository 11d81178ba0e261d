//! Lifecycle hooks: which ones a pool has, and what keeps or ends their waits.

pub mod heard;
pub mod wanted;
pub mod on_groups;
pub mod memory;
pub mod in_spec;
pub mod declared;
#[cfg(test)]
mod declared_tests;
pub mod lifecycle;
#[cfg(test)]
mod lifecycle_tests;
