//! A pool that poolwarden operates: `ownership: Full`.

pub mod template;
pub mod tags;
pub mod subnets;
pub mod lookup;
pub mod inputs;
pub mod hand_back;
pub mod group;
pub mod deletion;
pub mod capi_fields;
pub mod desired;
pub mod in_place;
pub mod provision;
#[cfg(test)]
mod tests;
