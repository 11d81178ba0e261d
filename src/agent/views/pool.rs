//! The view of one pool.

use std::collections::BTreeSet;

use super::instance::instance_view;
use crate::agent::state::State;
use crate::agent::views::rollout::rollout_facts;
use crate::agent::views::workloads::surged_on;
use crate::k8s::management::Management;
use crate::k8s::store::pool_term;
use crate::k8s::workload::Workload;
use crate::model::api::names::capi;
use crate::model::facts::group::Member;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::{Pool, PoolStage, Scope};
use crate::model::ids::{InstanceKey, Key};
use crate::model::lane::Calls;
use crate::plan::pool::is_draining;
use crate::plan::pool::rollout::staleness::staying;

pub fn pool_view(state: &State, scope: &Scope, pool: &Pool) -> PoolView {
    let key = &pool.machine_pool.meta.key;
    let aws = state.inventory.of_pool(scope);
    let tracked = aws.tracked.as_deref();
    let recalled = state.pools.recall(pool, state.clock.now());
    let mut view = PoolView {
        rollout: rollout_facts(state, scope, key, &aws),
        peers: Vec::new(),
        troubles: state.setbacks.of(key, state.clock.now()),
        scope: scope.clone(),
        pool: pool.clone(),
        snapshot: tracked.and_then(|tracked| tracked.snapshot.clone()),
        group_problem: tracked.and_then(|tracked| tracked.group_problem.clone()),
        hooks: tracked.and_then(|tracked| tracked.hooks.clone()),
        hook_refusal: tracked.and_then(|tracked| {
            tracked
                .hook_refusal
                .clone()
                .or(tracked.hooks_failure.clone())
        }),
        launch: tracked.and_then(|tracked| tracked.launch.clone()),
        launch_failure: tracked.and_then(|tracked| tracked.launch_failure.clone()),
        calls: Calls::new(),
        group_asked_at: tracked
            .map(|tracked| tracked.group_asked_at)
            .unwrap_or_default(),
        refresh_asked_at: tracked
            .map(|tracked| tracked.refresh_asked_at)
            .unwrap_or_default(),
        written_at: tracked
            .map(|tracked| tracked.written_at)
            .unwrap_or_default(),
        instance_reads: aws.instance_reads,
        instance_reads_failing: aws.instance_reads_failing,
        queues: state.config.queues.clone(),
        cluster: state.management.cluster_defaults(scope),
        injections: recalled.injections,
        spec_refused_at: recalled.spec_refused_at,
        machine_kind_tries: recalled.machine_kind_tries,
        policy_deleted_at: recalled.policy_deleted_at,
        protection_asked_at: tracked
            .map(|tracked| tracked.protection_asked_at)
            .unwrap_or_default(),
        stored_object: tracked.and_then(|tracked| tracked.stored_object.clone()),
        replicas_seen_at: recalled.replicas_seen_at,
        bootstrap: recalled.bootstrap,
        bootstrap_watch_failed: recalled.bootstrap_watch_failed,
        workload_failure: None,
        nodes_listed: true,

        paired: BTreeSet::new(),
        ready_machines: 0,
        leftovers: 0,
        marked_for_deletion: Vec::new(),
        unlisted_draining: BTreeSet::new(),
    };
    add_objects(&mut view, &state.management, key);
    if let Some(workload) = state.clusters.connect(scope) {
        add_nodes(&mut view, &workload);
        add_surged(&mut view, state, &workload);
    }
    add_taints(&mut view);
    add_unlisted(&mut view, state);
    view
}

fn add_objects(view: &mut PoolView, management: &Management, pool: &Key) {
    let term = pool_term(pool);
    let machines = management.machines.find(&term);
    let mut referenced = BTreeSet::new();
    for machine in &machines {
        referenced.insert(&machine.infrastructure.name);
        if machine.ready {
            view.ready_machines += 1;
        }
        if machine.has_our_hooks() {
            view.leftovers += 1;
        }
        if machine.meta.has(capi::DELETE_MACHINE)
            && !machine.meta.is_paused_by_user()
            && let Some(key) = management.instance_of(machine)
            && management
                .retirements
                .get(&key.retirement())
                .is_none_or(|stored| stored.record.is_ok())
        {
            view.marked_for_deletion.push(key.id);
        }
    }
    for aws in management.aws_machines.find(&term) {
        if referenced.contains(&aws.meta.key.name) {
            view.paired.extend(aws.instance.clone());
        }
        if aws.is_ours() {
            view.leftovers += 1;
        }
    }
    let retirements = management.retirements.find(&term);
    view.leftovers += retirements
        .iter()
        .filter(|stored| stored.open_record().is_some())
        .count();
}

fn add_nodes(view: &mut PoolView, workload: &Workload) {
    // By the facts, which were taken before: half a list could pass for the whole.
    view.nodes_listed = view.rollout.nodes_listed_at.is_some()
        || (view.snapshot.is_none() && workload.has_listed_nodes());
    view.workload_failure = workload.failure();
}

/// A pool is not let go while a pod of it has no controller.
fn add_surged(view: &mut PoolView, state: &State, workload: &Workload) {
    if view.scope.stage == PoolStage::Active || view.workload_failure.is_some() {
        return;
    }
    for (id, node) in &view.rollout.nodes {
        let key = InstanceKey::new(&view.scope.cluster_key.namespace, id);
        view.leftovers += surged_on(state, workload, &key, node).map_or(1, |pods| pods.len());
    }
}

/// The taints of a cluster that cannot be reached do not hold up a release.
fn add_taints(view: &mut PoolView) {
    let (Some(snapshot), None) = (&view.snapshot, &view.workload_failure) else {
        return;
    };
    let is_tainted = |member: &&Member| {
        view.rollout
            .nodes
            .get(&member.reported.id)
            .is_some_and(|node| node.is_tainted_outdated())
    };
    view.leftovers +=
        staying(snapshot).filter(is_tainted).count() + usize::from(!view.nodes_listed);
}

fn add_unlisted(view: &mut PoolView, state: &State) {
    let Some(snapshot) = &view.snapshot else {
        return;
    };
    for id in &view.pool.infra.listed {
        let key = InstanceKey::new(&view.scope.cluster_key.namespace, id);
        if snapshot.stage_of(id).is_none_or(Stage::is_warm)
            && instance_view(state, &key).is_some_and(|instance| is_draining(&instance))
        {
            view.unlisted_draining.insert(id.clone());
        }
    }
}
