//! What belongs to whom: policies, identities, groups, pairs and standalone members.

pub mod pair;
pub mod instance;
pub mod group_owner;
pub mod operator;
pub mod identity;
#[cfg(test)]
mod identity_tests;
pub mod scope;
#[cfg(test)]
mod scope_tests;
pub mod standalone;
