//! Whose a queue message is, what it sets off, and whether it is then deleted, kept or released.

pub mod disposal;
pub mod hook;
pub mod notice;
pub mod pace;
pub mod state_change;
#[cfg(test)]
mod tests;
