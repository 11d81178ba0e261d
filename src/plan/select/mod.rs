//! What belongs to whom: policies, identities, groups, pairs and standalone members.

pub mod group_owner;
pub mod identity;
#[cfg(test)]
mod identity_tests;
pub mod instance;
pub mod operator;
pub mod pair;
pub mod scope;
#[cfg(test)]
mod scope_tests;
pub mod standalone;
