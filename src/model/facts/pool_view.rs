//! Everything that a planner knows about one pool.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::group::{GroupSnapshot, HookSet};
use super::hook::{Hook, Transition};
use super::instance::InstanceRead;
use super::known::Known;
use super::launch_template::{LaunchFacts, Template};
use super::pool_spec::{Bootstrap, ClusterDefaults};
use super::queue_address::QueueAddress;
use super::scope::{Pool, Scope};
use super::tracked_pool::GroupProblem;
use crate::model::action::Action;
use crate::model::api::names::capa;
use crate::model::api::retirement::Replacement;
use crate::model::facts::peer::Peer;
use crate::model::facts::rollout_facts::RolloutFacts;
use crate::model::facts::scope::Operator;
use crate::model::facts::troubles::Troubles;
use crate::model::ids::InstanceId;
use crate::model::ignition::S3Object;
use crate::model::lane::{Calls, Lane};
use crate::model::time::Time;

/// One pool in AWS, in Cluster API and in its workload cluster, at one moment.
#[derive(Clone, Debug)]
pub struct PoolView {
    pub scope: Scope,
    pub pool: Pool,
    pub snapshot: Option<Arc<GroupSnapshot>>,
    pub group_problem: Option<GroupProblem>,
    pub hooks: Option<Arc<HookSet>>,
    /// Why the last write or read of its hooks failed.
    pub hook_refusal: Option<String>,
    /// Our last write to the groups. A read made before it justifies no other.
    pub written_at: Time,
    pub queues: Arc<[QueueAddress]>,
    /// How often our hook has had to be added to the spec lately.
    pub injections: usize,
    /// When the spec last proved to have no field for hooks, as before CAPA 2.9.
    pub spec_refused_at: Option<Time>,
    pub machine_kind_tries: usize,
    /// When a policy of its namespace was last seen to be deleted.
    pub policy_deleted_at: Option<Time>,
    pub workload_failure: Option<String>,
    /// The Nodes have been listed, or there is no cluster to ask.
    pub nodes_listed: bool,
    /// Instances with both halves of a pair.
    pub paired: BTreeSet<InstanceId>,
    pub ready_machines: i32,
    /// Objects and Nodes of this pool that still carry a mark of ours, and its open Retirements.
    pub leftovers: usize,
    /// Without those that are paused, or whose Retirement is a later version's.
    pub marked_for_deletion: Vec<InstanceId>,
    pub replicas_seen_at: Time,
    /// Instances in `providerIDList` that have left the group, and may have pods to lose.
    pub unlisted_draining: BTreeSet<InstanceId>,
    pub cluster: Arc<ClusterDefaults>,
    pub bootstrap: Known<Bootstrap>,
    pub bootstrap_watch_failed: bool,
    pub launch: Option<Arc<LaunchFacts>>,
    pub launch_failure: Option<String>,
    /// Our writes that are in flight or failing.
    pub calls: Calls,
    /// When we last asked for an instance refresh, whatever came of it.
    pub refresh_asked_at: Time,
    /// The same for creating its group.
    pub group_asked_at: Time,
    /// And for protecting that, unless we have lifted the protection since.
    pub protection_asked_at: Time,
    /// The last object that we stored by itself, and when.
    pub stored_object: Option<(S3Object, Time)>,
    pub instance_reads: BTreeMap<InstanceId, Arc<InstanceRead>>,
    pub instance_reads_failing: bool,
    pub troubles: Troubles,
    pub rollout: RolloutFacts,
    /// The other pools that can hold this one up. Empty where its policy gives them no say.
    pub peers: Vec<Arc<Peer>>,
}

impl PoolView {
    /// CAPA starts a refresh for each change.
    pub fn is_refreshed_by_capa(&self) -> bool {
        matches!(self.pool.operator, Operator::Capa | Operator::TakingOver)
            && !self.pool.infra.refresh.disable
    }

    /// An instance that this refresh or EKS update has taken, and whose replacement is overdue.
    pub fn overdue(&self, refresh: &str) -> Option<&InstanceId> {
        let (id, _) = self.rollout.departures.iter().find(|(_, record)| {
            record.status.replacement == Some(Replacement::Overdue)
                && record.status.refresh.as_deref() == Some(refresh)
        })?;
        Some(id)
    }

    /// There is no group that we could clean up, however long we waited.
    pub fn is_out_of_reach(&self) -> bool {
        self.scope.aws_identity.is_err()
            || matches!(self.group_problem, Some(GroupProblem::NotOwned(_)))
    }

    /// Why AWS refused the last try of this write, or of another in its lane.
    pub fn refusal(&self, action: &Action) -> Option<String> {
        Some(
            self.calls
                .get(&Lane::of(action))?
                .failure
                .as_ref()?
                .to_string(),
        )
    }

    pub fn template(&self) -> Option<&Template> {
        self.launch.as_ref()?.template.as_ref()
    }

    /// CAPA names a template after its pool alone, so only the cluster's tag shows whose it is.
    pub fn own_template(&self) -> Option<&Template> {
        self.template()
            .filter(|template| capa::is_owned(&template.latest.tags, &self.scope.aws_name))
    }

    /// Whether we would hold an instance with this hook, and drain it.
    pub fn drains_with(&self, hook: &Hook) -> bool {
        self.serves(hook, Transition::Terminating)
    }

    /// On any of its groups, as far as their hooks have been read.
    pub fn has_served_hook(&self, transition: Transition) -> bool {
        let mut hooks = self
            .hooks
            .iter()
            .flat_map(|set| set.by_group.values().flatten());
        hooks.any(|hook| self.serves(hook, transition))
    }

    pub fn serves(&self, hook: &Hook, transition: Transition) -> bool {
        hook.transition == transition && hook.is_served(&self.scope.settings.hooks, &self.queues)
    }
}
