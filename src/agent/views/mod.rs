//! Puts together what a planner sees. Each owner is asked once, and nothing here does I/O.

pub mod pool;
pub mod instance;
pub mod drain;
