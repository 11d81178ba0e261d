//! The loops that act. Each takes a snapshot, asks a planner, and carries out the plan.

pub mod admission;
pub mod announce;
pub mod archive;
pub mod execute;
pub mod intake;
pub mod lifecycle;
pub mod pair;
pub mod policy;
pub mod pool;
pub mod propagate;
pub mod record;
pub mod retire;
pub mod standalone;
pub mod stray;
