//! What the agent knows.

pub mod clusters;
pub mod inventory;
pub mod retirements;
pub mod snapshot;
