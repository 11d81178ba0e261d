//! What a new read of AWS means beside the last one, and when another is due.

pub mod capacity;
#[cfg(test)]
mod capacity_tests;
pub mod groups;
pub mod instances;
#[cfg(test)]
mod lag_tests;
pub mod launch;
pub mod scale_in;
#[cfg(test)]
mod scale_in_tests;
#[cfg(test)]
mod tests;
