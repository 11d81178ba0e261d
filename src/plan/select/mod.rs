//! What belongs to whom: policies, identities, groups, pairs and standalone members.

pub mod identity;
pub mod scope;
pub mod standalone;
