//! What belongs to whom: policies, identities, groups, pairs and standalone members.

pub mod group_owner;
#[cfg(test)]
mod group_owner_tests;
pub mod identity;
#[cfg(test)]
mod identity_tests;
pub mod instance;
#[cfg(test)]
mod instance_tests;
pub mod node_group;
pub mod operator;
#[cfg(test)]
mod operator_tests;
pub mod pair;
pub mod scope;
#[cfg(test)]
mod scope_tests;
pub mod standalone;
#[cfg(test)]
mod standalone_tests;
