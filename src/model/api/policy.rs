//! The spec of a PoolPolicy. The doc comments are what `kubectl explain` prints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::disruption::Disruption;
use super::drain_options::DrainOptions;
use super::names;
use super::selector::Selector;
use crate::model::api::repair::Repair;
use crate::model::time::{Span, hours, mins, secs};

/// Which pools poolwarden looks after, and how. An empty spec selects every MachinePool in the namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// Matches MachinePools in this namespace; empty matches all.
    pub selector: Selector,
    /// Where several policies match, the highest priority wins, and then the oldest.
    pub priority: i32,
    /// Who runs an AWSMachinePool's group and launch template: CAPA (Shared) or poolwarden (Full).
    pub ownership: Ownership,
    /// Under Shared, drains a deleted AWSMachinePool's nodes before CAPA may delete its group. It needs autoscaling:UpdateAutoScalingGroup. Full always drains them.
    pub protect_deletion: bool,
    /// Also looks after worker Machines outside pools. Unset selects none. Control plane Machines are never selected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machines: Option<Machines>,
    /// Auto makes an AWSMachine/Machine pair per instance, unless CAPA makes them. Create makes them even if CAPA once did. Off makes none.
    pub pairs: Pairs,
    /// The keys of the taints that a Node has while it starts. A Node is usable when it is Ready and has none of them. Unset means those of the cloud provider, Cluster API, Cilium and the EBS and EFS drivers; a list replaces them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub startup_taints: Option<Vec<String>>,
    /// How many nodes may leave by our choice, and when.
    pub disruption: Disruption,
    /// How nodes are drained.
    pub drain: Drain,
    /// Which lifecycle hooks poolwarden serves and keeps.
    pub hooks: Hooks,
    /// The response to each cause. Report only records it, Cordon also cordons, Drain also evicts, Replace also terminates the instance. ReplaceFirst terminates it first, and evicts once its replacement is usable.
    pub causes: Causes,
    /// How changes roll out.
    pub rollout: Rollout,
    /// Replaces a pool's members that stay unhealthy, one at a time. Unset repairs nothing, and {} turns it on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    #[serde(skip)]
    pub drain_options: DrainOptions,
}

impl Settings {
    /// Whether it ends instances that nobody has asked it to and that AWS is not taking.
    pub fn replaces_unasked(&self) -> bool {
        self.rollout.strategy == Strategy::Retire
            || self.causes.lifetime().is_some()
            || self.repair.is_some()
    }

    /// An entry may be written as `kubectl taint` takes it. Only its key counts.
    pub fn is_startup_taint(&self, key: &str) -> bool {
        match &self.startup_taints {
            Some(entries) => entries
                .iter()
                .any(|entry| entry.trim().split(['=', ':']).next() == Some(key)),
            None => names::node::STARTUP_TAINTS.contains(&key),
        }
    }
}

/// Who should run a pool's group and launch template.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Ownership {
    #[default]
    Shared,
    Full,
}

/// Whether to make an AWSMachine and a Machine for each instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Pairs {
    #[default]
    Auto,
    Create,
    Off,
}

/// Which Machines outside pools are looked after.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Machines {
    /// Matches Machines in this namespace; empty matches every worker outside a pool.
    pub selector: Selector,
}

/// How nodes are drained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Drain {
    /// How long a drain may take before atDeadline applies. Time spent queued, waiting for a replacement or unable to reach the cluster does not count. nodeDrainTimeoutSeconds on a Machine or MachinePool beats it.
    pub timeout: Span,
    /// DeletePods deletes blocked pods gracefully at the timeout, or before a deadline while their grace period still fits. Hold never breaks a budget.
    pub at_deadline: AtDeadline,
    /// How long a leaving instance that has never had a Node is given to join.
    pub join_wait: Span,
    /// How long evictions wait for the replacement of an instance that a hook holds. If a rollout caused it, the rollout then fails and the node keeps its pods. 0s drains first.
    pub wait_for_replacement: Span,
    /// The most drains at once in a cluster; unset means no limit. A chosen departure waits unmarked. Two-minute notices do not wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_concurrent: Option<i32>,
    /// The time between cordon and first eviction, so that terminations which arrive apart are all cordoned first. Two-minute notices do not wait.
    pub gather: Span,
    /// Sets the load balancer exclusion label on the Node before the first eviction.
    pub exclude_from_load_balancers: bool,
    /// The time between that label and the first eviction. Before a deadline, pods still leave in time.
    pub load_balancer_delay: Span,
    /// The longest wait for the instance to stop taking new connections in every ELBv2 target group before the first eviction, and again for its deregistration to end before it is let go. 0s asks no load balancer. Two-minute notices do not wait.
    pub wait_for_load_balancers: Span,
    /// Which Deployment pods get a Ready successor before they are evicted. Annotated: those with the annotation poolwarden.dev/surge: "true". Auto: also those whose Deployment has no other Ready pod that stays, unless it has Recreate, maxSurge 0, a claim or a host port. In YAML, write "Off" in quotes.
    pub surge: Surge,
    /// How long to wait, once the pods are gone, for their volumes to detach. nodeVolumeDetachTimeoutSeconds on a Machine or MachinePool beats it.
    pub volume_detach_timeout: Span,
    /// Lets pods marked do-not-disrupt or not safe-to-evict finish, until the timeout or deadline.
    pub respect_do_not_disrupt: bool,
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            timeout: hours(1),
            at_deadline: AtDeadline::DeletePods,
            join_wait: secs(60),
            wait_for_replacement: mins(15),
            max_concurrent: None,
            gather: Span::ZERO,
            exclude_from_load_balancers: true,
            load_balancer_delay: Span::ZERO,
            wait_for_load_balancers: Span::ZERO,
            surge: Surge::Annotated,
            volume_detach_timeout: mins(2),
            respect_do_not_disrupt: true,
        }
    }
}

/// Which pods get a successor before they leave.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Surge {
    Off,
    Annotated,
    Auto,
}

/// What happens to pods that are still there when time runs out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum AtDeadline {
    DeletePods,
    Hold,
}

/// Which lifecycle hooks are served and kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Hooks {
    /// Names of the hooks to heartbeat and complete; a trailing * matches any ending. Unset means poolwarden-*, aws-node-termination-handler* and any hook that targets the queue. EKS's own hooks, which target no queue of ours, are never served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serve: Option<Vec<String>>,
    /// Adds the hook poolwarden-drain to a pool that has no terminate hook to serve.
    pub add_drain_hook: bool,
    /// Adds the hook poolwarden-join to a pool that has no launch hook to serve, so that AWS itself waits for each new Node.
    pub add_launch_hook: bool,
    /// Deletes every hook that the pool does not declare, except EKS's own.
    pub prune: bool,
    /// How long a new instance may take to have a usable Node. A served launch hook then abandons it, and a rollout fails. A Retire rollout gives moved pods as long to be Ready.
    pub launch_timeout: Span,
}

impl Hooks {
    /// No instance joins in no time, so a timeout of zero would fail every rollout.
    pub fn rollout_timeout(&self) -> Span {
        if self.launch_timeout > Span::ZERO {
            self.launch_timeout
        } else {
            Self::default().launch_timeout
        }
    }
}

impl Default for Hooks {
    fn default() -> Self {
        Self {
            serve: None,
            add_drain_hook: true,
            add_launch_hook: false,
            prune: false,
            launch_timeout: mins(15),
        }
    }
}

/// Each response includes the ones before it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Response {
    Report,
    Cordon,
    Drain,
    Replace,
    ReplaceFirst,
}

impl Response {
    pub fn replaces(self) -> bool {
        self >= Self::Replace
    }
}

/// The response to each cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Causes {
    /// A Spot or capacity reservation warning. Replace terminates at once where a served hook holds the instance for the drain, so that its replacement starts early.
    #[schemars(extend("enum" = ["Report", "Cordon", "Drain", "Replace"]))]
    pub interruption: Response,
    /// A Spot rebalance recommendation.
    pub rebalance: Response,
    /// How long a rebalance recommendation counts. Its cordon is then undone; a replacement under way goes on.
    pub rebalance_expiry: Span,
    /// An AWS Health scheduled change.
    pub scheduled_change: Response,
    /// How long before a scheduled change starts the response begins, unless a window comes first. From drain.timeout before the start it waits for no admission; without windows, from half this time if the timeout is no shorter.
    pub scheduled_change_lead_time: Span,
    /// The instance is stopping, stopped, shutting down or terminated. Drain deletes its pods without waiting for the kubelet.
    #[schemars(extend("enum" = ["Report", "Cordon", "Drain"]))]
    pub instance_down: Response,
    /// Sets the out-of-service taint once EC2 says that the instance is stopped or terminated, so that its volumes detach at once.
    pub out_of_service_taint: bool,
    /// A person deleted a pool's Machine or AWSMachine, or created a Retirement. Drain leaves the termination to them.
    #[schemars(extend("enum" = ["Drain", "Replace", "ReplaceFirst"]))]
    pub request: Response,
    /// A MachineHealthCheck marked a pool's Machine. One instance per pool is handled at a time.
    pub remediation: Response,
    /// The instance is returning to the warm pool. With Report its hook is completed undrained.
    #[schemars(extend("enum" = ["Report", "Drain"]))]
    pub warm_pool_return: Response,
    /// The instance was detached from its group. It is never terminated.
    #[schemars(extend("enum" = ["Report", "Drain"]))]
    pub detach: Response,
    /// The instance is in standby. It is never terminated.
    #[schemars(extend("enum" = ["Report", "Cordon", "Drain"]))]
    pub standby: Response,
    /// The age at which a pool's member is replaced, such as 720h. Each is due up to a tenth earlier. Unset or 0s means never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expire_after: Option<Span>,
}

impl Causes {
    pub fn lifetime(&self) -> Option<Span> {
        self.expire_after.filter(|age| *age > Span::ZERO)
    }
}

impl Default for Causes {
    fn default() -> Self {
        Self {
            interruption: Response::Replace,
            rebalance: Response::Report,
            rebalance_expiry: mins(30),
            scheduled_change: Response::Replace,
            scheduled_change_lead_time: hours(1),
            instance_down: Response::Drain,
            out_of_service_taint: false,
            request: Response::Replace,
            remediation: Response::Replace,
            warm_pool_return: Response::Drain,
            detach: Response::Drain,
            standby: Response::Report,
            expire_after: None,
        }
    }
}

/// How a change reaches a pool's instances.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rollout {
    /// Refresh leaves the order to an instance refresh. Retire replaces one canary, soaks it, and goes on zone by zone at the budget's pace. Under Shared, Retire needs refreshPreferences.disable on the AWSMachinePool.
    pub strategy: Strategy,
    /// How long a change must stand before its rollout starts, so that changes close together make one.
    pub settle: Span,
    /// Under Retire, how long the canary's Node has to stay usable before the next instance is replaced.
    pub soak: Span,
    /// Matches MachinePools. While the rollout of any of them is not Done, poolwarden starts no refresh and retires no outdated instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Selector>,
    /// poolwarden starts no instance refresh, cancels a running one, retires no outdated instance, and shows the drift. The rollout resumes afterwards.
    pub hold: bool,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            strategy: Strategy::Refresh,
            settle: secs(30),
            soak: mins(5),
            after: None,
            hold: false,
        }
    }
}

/// Who picks the instances of a rollout: AWS, or poolwarden.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    Refresh,
    Retire,
}
