//! A pool that poolwarden operates: `ownership: Full`.

pub mod capi_fields;
pub mod deletion;
pub mod desired;
pub mod group;
pub mod hand_back;
pub mod ignition;
#[cfg(test)]
mod ignition_tests;
pub mod in_place;
pub mod inputs;
pub mod lookup;
pub mod provision;
pub mod subnets;
pub mod tags;
pub mod template;
#[cfg(test)]
mod tests;
