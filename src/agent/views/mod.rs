//! Puts together what a planner sees. Each owner is asked once, and nothing here does I/O.

pub mod drain;
pub mod instance;
pub mod pool;
