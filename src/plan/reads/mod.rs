//! What a new read of AWS means beside the last one, and when another is due.

pub mod groups;
pub mod instances;
#[cfg(test)]
mod lag_tests;
pub mod launch;
#[cfg(test)]
mod tests;
