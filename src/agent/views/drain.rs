//! What a retirement sees beyond its own instance: its node's pods, and the other retirements.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::workloads::workloads;
use crate::agent::state::State;
use crate::agent::state::cordons::Expectation;
use crate::agent::state::retirements::{OpenRetirement, Revision};
use crate::agent::wakes::{Audience, Change};
use crate::model::api::retirement::Status;
use crate::model::api::selector::Labels;
use crate::model::facts::drain_rule::DrainRule;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::workload::{Pod, Readiness};
use crate::model::ids::Key;
use crate::plan::retire::pass::Context;
use crate::plan::retire::pods::Pods;
use crate::plan::retire::{causes, ourselves, pods, starved};

pub fn drain_context(state: &State, revision: &Revision, view: &InstanceView) -> Context {
    let open = revision.open();
    let pods = open.and_then(|open| pods_of(state, open, view));
    let up_to = if view
        .open_record()
        .is_some_and(causes::has_two_minute_notice)
    {
        Expectation::Announced
    } else {
        Expectation::Admitted
    };
    let cordons_pending = view.open_record().is_some()
        && state.cordons.are_pending(
            &view.scope.cluster_key,
            &view.key.id,
            up_to,
            state.clock.now(),
        );
    let is_last_agent = pods.as_ref().is_some_and(|pods| pods.ourselves().is_some())
        && (cordons_pending
            || revision
                .others()
                .any(|(_, other)| ourselves::needs_agent(other, state.clock.now())))
        && !has_open_node(state, view);
    let admission = view.scope.admission_key();
    Context {
        has_unschedulable_pod: open
            .zip(pods.as_ref())
            .is_some_and(|(open, pods)| is_starved(open, pods, view)),
        refusal: state.rulings.refusal(&admission, &view.key.id),
        supply: state.rulings.supply(&admission, &view.key.id),
        is_admission_stored: is_stored(state, view, |status| &status.admission),
        are_workloads_stored: is_stored(state, view, |status| &status.workloads),
        workload_pods: open.and_then(|open| workload_pods(open, view)),
        heartbeats: open.map(|open| open.memory.heartbeats).unwrap_or_default(),
        pods,
        cordons_pending,
        is_last_agent,
        workloads: open
            .map(|open| workloads(state, revision, &open.beyond, view))
            .unwrap_or_default(),
        targets: open.and_then(|open| open.memory.targets.clone()),
        is_dry_run: state.config.dry_run,
        turn: revision.turn(view),
        completed_at: open.and_then(|open| open.memory.completed_at),
        watching_pods: open.is_some_and(|open| open.pods.is_some()),
        staying_volumes: open.and_then(|open| open.memory.staying_volumes.clone()),
    }
}

fn is_stored<T: PartialEq>(state: &State, view: &InstanceView, part: fn(&Status) -> &T) -> bool {
    let stored = state.retirements.stored(&view.key);
    let stored = stored.as_ref().and_then(|stored| stored.open_record());
    state.config.dry_run
        || stored
            .zip(view.open_record())
            .is_some_and(|(stored, draft)| part(&stored.status) == part(&draft.status))
}

fn workload_pods(open: &OpenRetirement, view: &InstanceView) -> Option<Vec<Arc<Pod>>> {
    let mut pods = Vec::new();
    for workload in &view.open_record()?.status.workloads {
        let store = &open.beyond.pods.get(&workload.namespace)?.store;
        if !store.health.borrow().is_current() {
            return None;
        }
        pods.extend(store.find(&workload.controller));
    }
    Some(pods)
}

fn is_starved(open: &OpenRetirement, pods: &Pods, view: &InstanceView) -> bool {
    let (Some(unscheduled), Some(record)) = (&open.unscheduled, view.open_record()) else {
        return false;
    };
    let unscheduled = unscheduled.store.all();
    starved::has_unschedulable_pod(&unscheduled, pods, &record.status, &open.memory.budgets)
}

/// Whether the cluster has a worker Node that takes any pod.
fn has_open_node(state: &State, view: &InstanceView) -> bool {
    let nodes = state
        .clusters
        .get(&view.scope.cluster_key)
        .map(|workload| workload.nodes.all());
    nodes.iter().flatten().any(|node| {
        node.readiness == Readiness::Ready
            && !node.cordoned
            && !node.is_control_plane
            && node
                .taints
                .iter()
                .all(|taint| taint.effect == "PreferNoSchedule")
            && Some(node.meta.key.name.as_str()) != view.node_name()
    })
}

/// `None` until the list of pods has been tried.
fn pods_of(state: &State, open: &OpenRetirement, view: &InstanceView) -> Option<Pods> {
    let watched = open.pods.as_ref()?;
    if watched.node != view.node_name()? {
        return None;
    }
    let (health, mut list) = watched.seen()?;
    // In a dry run no pod ever leaves, so one try has to do.
    if state.config.dry_run {
        list.retain(|pod| {
            !open
                .memory
                .evicted
                .iter()
                .any(|told| told.meta.uid == pod.meta.uid)
        });
    }

    let daemon_sets = open.daemon_sets.as_ref().map(|followed| &followed.store);
    let listing = daemon_sets
        .map(|store| store.health.borrow().clone())
        .unwrap_or_default();
    let mut orphans = BTreeSet::new();
    for pod in list.iter().filter(|_| listing.is_current()) {
        if daemon_sets
            .zip(pod.daemon_set.as_ref())
            .is_some_and(|(store, name)| store.get(&pod.meta.key.sibling(name)).is_none())
        {
            orphans.insert(pod.meta.uid.clone());
        }
    }
    let awaits_daemon_sets = !listing.is_tried() && list.iter().any(|pod| pod.daemon_set.is_some());

    let rules = pods::rules_for(
        view,
        state.management.drain_rules.within(&view.key.namespace),
    );
    let namespace_labels = if DrainRule::any_needs_namespaces(&rules) {
        namespace_labels(state, view, &list)
    } else {
        Some(BTreeMap::new())
    };
    let own_pod = list
        .iter()
        .find(|pod| Some(&pod.meta.key) == state.config.own_pod.as_ref());
    Some(Pods {
        own_pod_uid: state
            .config
            .own_pod_uid
            .clone()
            .or(own_pod.map(|pod| pod.meta.uid.clone())),
        own_namespace: state
            .config
            .own_pod
            .as_ref()
            .map(|own| own.namespace.clone()),
        failure: health.failure.map(|failure| failure.to_string()),
        tries: open.memory.tries.clone(),
        orphans,
        awaits_daemon_sets,
        list,
        rules,
        namespace_labels,
    })
}

/// For a watch that all drains of the instance's namespace share.
pub fn wake_drains(state: &State, view: &InstanceView) -> impl Fn() + Send + Sync + use<> {
    let wakes = state.wakes.clone();
    let drains = Audience::DrainsIn(view.key.namespace.clone());
    move || wakes.on(Change::Shared(drains.clone()))
}

/// `None` until the namespaces are listed.
fn namespace_labels(
    state: &State,
    view: &InstanceView,
    pods: &[Arc<Pod>],
) -> Option<BTreeMap<String, Labels>> {
    let workload = state.clusters.connect(&view.scope)?;
    let namespaces = workload.namespaces(wake_drains(state, view));
    namespaces.health.borrow().listed_at?;
    let known = pods
        .iter()
        .filter_map(|pod| namespaces.get(&Key::global(&pod.meta.key.namespace)));
    Some(
        known
            .map(|namespace| {
                (
                    namespace.meta.key.name.clone(),
                    namespace.meta.labels.clone(),
                )
            })
            .collect(),
    )
}
