//! Everything that a planner knows about one pool.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ownership;
use crate::model::facts::group::{GroupSnapshot, HookSet};
use crate::model::facts::instance::InstanceRead;
use crate::model::facts::known::Known;
use crate::model::facts::launch_template::LaunchFacts;
use crate::model::facts::pool_spec::{Bootstrap, ClusterDefaults};
use crate::model::facts::queue_address::QueueAddress;
use crate::model::facts::scope::{Pool, Scope};
use crate::model::failure::{Class, Failure};
use crate::model::ids::InstanceId;
use crate::model::time::Time;

#[derive(Clone, Debug)]
pub struct PoolView {
    pub scope: Scope,
    pub pool: Pool,
    pub snapshot: Option<Arc<GroupSnapshot>>,
    /// Why the last read of the groups failed or was refused.
    pub group_failure: Option<Failure>,
    pub hooks: Option<Arc<HookSet>>,
    pub hook_refusal: Option<String>,
    /// Our last write to the groups. A read made before it justifies no other.
    pub written_at: Time,
    pub queues: Arc<[QueueAddress]>,
    /// How often our hook has had to be added to the spec lately.
    pub injections: u32,
    pub workload_failure: Option<String>,
    /// Instances with both halves of a pair.
    pub paired: BTreeSet<InstanceId>,
    pub ready_machines: i32,
    /// Objects of this pool that still carry a mark of ours, and its open Retirements.
    pub leftovers: usize,
    pub marked_for_deletion: Vec<InstanceId>,
    pub replicas_seen_at: Time,
    /// Instances in `providerIDList` that have left the group, and may have pods to lose.
    pub unlisted_draining: BTreeSet<InstanceId>,
    pub cluster: Arc<ClusterDefaults>,
    pub bootstrap: Known<Bootstrap>,
    pub launch: Option<Arc<LaunchFacts>>,
    pub launch_failure: Option<String>,
    /// When and why AWS last refused a write to the template, the group or a refresh.
    pub write_refusal: Option<(Time, String)>,
    pub instance_reads: BTreeMap<InstanceId, Arc<InstanceRead>>,
    /// Members with a Ready Node.
    pub ready: BTreeSet<InstanceId>,
}

impl PoolView {
    pub fn owns_hooks(&self) -> bool {
        self.pool.infra.managed
            || (self.pool.infra.is_held() && ownership::is_wanted(&self.scope, &self.pool))
    }

    /// There is no group that we could clean up, however long we waited.
    pub fn is_out_of_reach(&self) -> bool {
        self.scope.aws_identity.is_err()
            || self
                .group_failure
                .as_ref()
                .is_some_and(|failure| matches!(failure.class, Class::Invalid | Class::Gone))
    }
}
