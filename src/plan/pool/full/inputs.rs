//! What the parts of a Full pool's plan go by.

use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::launch_template::LaunchFacts;
use crate::model::facts::pool_spec::PoolSpec;
use crate::model::facts::pool_view::PoolView;
use crate::plan::hooks::declared;

/// A pool that we operate, with everything about it read.
pub struct FullInputs<'a> {
    pub view: &'a PoolView,
    pub spec: &'a PoolSpec,
    pub facts: &'a LaunchFacts,
    pub snapshot: &'a GroupSnapshot,
    pub hooks: &'a declared::Outcome,
}
