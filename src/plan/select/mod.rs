//! What belongs to whom: policies, identities, groups, pairs and standalone members.

pub mod operator;
pub mod identity;
#[cfg(test)]
mod identity_tests;
pub mod scope;
#[cfg(test)]
mod scope_tests;
pub mod standalone;
