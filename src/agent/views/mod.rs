//! Puts together what a planner sees. Nothing here does I/O.

pub mod admission;
pub mod burst;
pub mod drain;
pub mod instance;
pub mod policy;
pub mod pool;
pub mod rollout;
pub mod workloads;
