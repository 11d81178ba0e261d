//! Lifecycle hooks: which ones a pool has, and what keeps or ends their waits.

pub mod declared;
pub mod lifecycle;
