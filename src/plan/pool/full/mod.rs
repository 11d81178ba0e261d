//! A pool that poolwarden operates: `ownership: Full`.

pub mod capi_fields;
pub mod desired;
pub mod in_place;
pub mod provision;
#[cfg(test)]
mod tests;
