//! Whose a queue message is, what it sets off, and whether it is then deleted, kept or released.

pub mod state_change;
pub mod notice;
pub mod hook;
pub mod disposal;
