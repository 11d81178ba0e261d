//! What the parts of a rollout's plan go by.

use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::launch_template::LaunchFacts;
use crate::model::facts::pool_view::PoolView;

/// A pool whose instance refreshes we may start, with everything about it read.
#[derive(Clone)]
pub struct RolloutInputs<'a> {
    pub view: &'a PoolView,
    pub facts: &'a LaunchFacts,
    pub snapshot: &'a GroupSnapshot,
    /// Only under Full.
    pub revision: Option<Revision>,
    /// Why no refresh can start yet.
    pub obstacle: Option<String>,
    pub may_end_instances: bool,
}

/// The revision that a Full pool's spec asks for.
#[derive(Clone, Debug)]
pub struct Revision {
    pub hash: String,
    /// New instances get all that the spec asks for.
    pub is_in_template: bool,
}
