//! What a new read of AWS means beside the last one, and when another is due.

pub mod groups;
pub mod instances;
pub mod launch;
#[cfg(test)]
mod tests;
