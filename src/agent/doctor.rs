//! What `doctor` learns from an agent that runs dry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::state::State;
use super::views::instance::{instance_view, instances_of};
use super::views::policy::{policy_view, pools_in};
use crate::k8s::workload::Workload;
use crate::model::api::policy::{Ownership, Strategy, Surge};
use crate::model::api::policy_status::{PolicyStatus, PoolReport};
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::mode::Mode;
use crate::model::facts::objects::Policy;
use crate::model::facts::scope::{Operator, PoolStage, Scope};
use crate::model::ids::{InstanceKey, Key};
use crate::model::time::Span;
use crate::plan::policy;
use crate::plan::reads::capacity;

/// One selected pool, as `doctor` judges it.
pub struct PoolCheck {
    pub key: Key,
    /// `None` if AWS or its cluster did not answer in time.
    pub report: Option<PoolReport>,
    pub policy: Option<Arc<Policy>>,
    /// cluster-autoscaler may size its group, and the MachinePool does not say so.
    pub fights_autoscaler: bool,
    pub has_direct_hook: bool,
    /// `None` if the agent would start no launch for it.
    pub launch: Option<Launch>,
}

/// What a pool's instances are launched from.
pub struct Launch {
    pub identity: AwsIdentity,
    pub template: String,
    pub subnet: Option<String>,
    pub ownership: Ownership,
}

/// One workload cluster, as `doctor` judges it.
pub struct ClusterCheck {
    pub key: Key,
    pub workload: Arc<Workload>,
    pub is_selected: bool,
    /// A policy of its namespace has not turned `drain.surge` off.
    pub surges: bool,
    /// Worker Nodes that nothing looks after.
    pub unprotected: Vec<String>,
}

/// What an identity is used for.
#[derive(Clone, Default)]
pub struct Usage {
    pub full: bool,
    /// A budget or a wait for a replacement goes by its groups' capacity.
    pub counts_capacity: bool,
    /// A policy has the strategy Retire.
    pub retires: bool,
    pub waits_for_load_balancers: bool,
    pub protects_deletion: bool,
}

/// Everything that the agent looks after, once it has been read.
pub struct DoctorSnapshot {
    pub pools: Vec<PoolCheck>,
    /// Each policy with the status that the agent would give it.
    pub policies: Vec<(Arc<Policy>, PolicyStatus)>,
    pub clusters: Vec<ClusterCheck>,
    pub accounts: BTreeMap<AwsIdentity, Usage>,
}

/// Waits at most `patience` for every pool and cluster to have been tried.
pub async fn snapshot(state: &State, patience: Duration) -> DoctorSnapshot {
    let mut pools = BTreeMap::new();
    for key in state.scopes.pools() {
        if let Some(scope) = state.scopes.of_pool(&key)
            && scope.stage != PoolStage::Orphaned
        {
            pools.insert(key, scope);
        }
    }
    for cluster in state.management.clusters.all() {
        if state.management.share.includes(&cluster.meta) {
            state
                .clusters
                .connect(&state.scopes.of_machine(cluster.meta.key.clone(), None));
        }
    }
    let workloads = state.clusters.all();
    let all_are_tried = || {
        pools.keys().all(|key| state.pools.report(key).is_some())
            && workloads.iter().all(|(_, workload)| workload.is_tried())
    };
    let until = tokio::time::Instant::now() + patience;
    while !all_are_tried() && tokio::time::Instant::now() < until {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }

    let mut snapshot = DoctorSnapshot {
        pools: Vec::new(),
        policies: Vec::new(),
        clusters: Vec::new(),
        accounts: BTreeMap::new(),
    };
    for policy in state.management.policies.all() {
        let pools = pools_in(state, &policy.meta.key.namespace);
        let view = policy_view(state, &policy, &pools);
        for machines in &view.machines {
            if let Ok(identity) = &machines.scope.aws_identity {
                snapshot.accounts.entry(identity.clone()).or_default();
            }
        }
        let status = policy::status(&view, state.clock.now());
        snapshot
            .policies
            .extend(status.map(|status| (policy.clone(), status)));
    }
    for (key, scope) in &pools {
        snapshot.pools.push(check_pool(state, key, scope));
        if let Ok(identity) = &scope.aws_identity {
            let can_be_full = scope
                .pool()
                .is_some_and(|pool| pool.operator != Operator::Eks);
            let usage = snapshot.accounts.entry(identity.clone()).or_default();
            usage.full |= can_be_full && scope.settings.ownership == Ownership::Full;
            usage.protects_deletion |= can_be_full && scope.settings.protect_deletion;
            usage.retires |= scope.settings.rollout.strategy == Strategy::Retire;
            usage.waits_for_load_balancers |=
                scope.settings.drain.wait_for_load_balancers > Span::ZERO;
            usage.counts_capacity |= capacity::is_needed(&scope.settings);
        }
    }
    let mut selected: BTreeSet<Key> = pools.into_values().map(|scope| scope.cluster_key).collect();
    for (key, workload) in workloads {
        let unprotected = unprotected_nodes(state, &key, &workload, &mut selected);
        let policies = state.management.policies.within(&key.namespace);
        snapshot.clusters.push(ClusterCheck {
            surges: policies.is_empty()
                || policies
                    .iter()
                    .any(|policy| policy.settings.drain.surge != Surge::Off),
            is_selected: selected.contains(&key),
            key,
            workload,
            unprotected,
        });
    }
    snapshot
}

fn check_pool(state: &State, key: &Key, scope: &Scope) -> PoolCheck {
    let mut check = PoolCheck {
        key: key.clone(),
        report: state.pools.report(key),
        policy: state.management.policy_of(scope),
        fights_autoscaler: false,
        has_direct_hook: false,
        launch: None,
    };
    let Some(tracked) = state.inventory.of_pool(scope).tracked else {
        return check;
    };
    // Retire starts no refresh, so only a group of our own needs these rights.
    let needs_rights = scope.settings.rollout.strategy == Strategy::Refresh
        || scope.settings.ownership == Ownership::Full;
    if needs_rights
        && let Some(template) = tracked
            .launch
            .as_ref()
            .and_then(|facts| facts.template.as_ref())
    {
        check.launch = Some(Launch {
            identity: tracked.source.aws_identity.clone(),
            template: template.id.clone(),
            subnet: tracked
                .groups()
                .first()
                .and_then(|group| group.shape.subnets.first().cloned()),
            ownership: scope.settings.ownership,
        });
    }
    // EKS tags every managed group for the autoscaler, whether one runs or not.
    let is_sized_by_replicas = scope
        .pool()
        .is_some_and(|pool| pool.operator != Operator::Eks && !pool.machine_pool.is_autoscaled());
    check.fights_autoscaler = is_sized_by_replicas
        && tracked
            .groups()
            .iter()
            .any(|group| group.tags.contains_key("k8s.io/cluster-autoscaler/enabled"));
    let mut targets = tracked.all_hooks().filter_map(|hook| hook.target.as_ref());
    check.has_direct_hook =
        targets.any(|arn| state.config.queues.iter().any(|queue| queue.has_arn(arn)));
    check
}

/// Also adds the cluster to `selected` if a Machine outside pools is looked after.
fn unprotected_nodes(
    state: &State,
    cluster: &Key,
    workload: &Workload,
    selected: &mut BTreeSet<Key>,
) -> Vec<String> {
    // A standalone agent also knows Nodes that have no provider id.
    let mut of_members = BTreeSet::new();
    if let Mode::Standalone(standalone) = &state.config.mode {
        for view in instances_of(state, &standalone.pool())
            .iter()
            .filter_map(|key| instance_view(state, key))
        {
            of_members.extend(view.node.present().map(|node| node.meta.key.clone()));
        }
    }
    let mut unprotected = Vec::new();
    for node in workload.nodes.all() {
        if node.is_control_plane || of_members.contains(&node.meta.key) {
            continue;
        }
        match node
            .instance
            .as_ref()
            .and_then(|id| instance_view(state, &InstanceKey::new(&cluster.namespace, id)))
        {
            Some(view) if view.is_ours() && view.scope.stage != PoolStage::Orphaned => {
                selected.insert(view.scope.cluster_key);
            }
            _ => unprotected.push(node.meta.key.name.clone()),
        }
    }
    unprotected
}
