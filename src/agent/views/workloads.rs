//! What a retirement sees of the workloads whose pods it moves.

use std::sync::Arc;

use crate::agent::state::State;
use crate::agent::state::retirements::Beyond;
use crate::agent::state::retirements::Revision;
use crate::agent::wakes::Change;
use crate::k8s::shared_watches::Followed;
use crate::k8s::store::{Object, Store};
use crate::k8s::workload::{MARKED, Workload};
use crate::model::api::retirement::Record;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::workload::{Node, Pod};
use crate::model::failure::{Class, Fallible};
use crate::model::ids::InstanceKey;
use crate::plan::retire::pass::Workloads;

pub fn workloads(
    state: &State,
    revision: &Revision,
    beyond: &Beyond,
    view: &InstanceView,
) -> Workloads {
    let mut seen = Workloads::default();
    for key in &beyond.wanted.workloads {
        let pods = look(beyond.pods.get(&key.namespace), |store| {
            store.find(&key.name)
        });
        seen.pods.extend(pods.map(|pods| (key.clone(), pods)));
    }
    for key in &beyond.wanted.deployments {
        let found = look(beyond.deployments.get(&key.namespace), |store| {
            store.get(key)
        });
        seen.deployments
            .extend(found.map(|found| (key.clone(), found)));
    }
    if let (false, Some(workload)) = (
        seen.deployments.is_empty(),
        state.clusters.get(&view.scope.cluster_key),
    ) {
        for (key, Record { spec, status }) in revision.others() {
            let is_running = status.drain_started_at.is_some() && status.finished_at.is_none();
            let is_here = key.namespace == view.key.namespace
                && spec.cluster.as_ref() == Some(&view.scope.cluster_key.name);
            if is_running && is_here {
                seen.draining.extend(status.node.clone());
            }
        }
        seen.draining.extend(view.node_name().map(str::to_owned));
        seen.leaving.clone_from(&seen.draining);
        for node in workload
            .nodes
            .find(MARKED)
            .iter()
            .filter(|node| node.cordoned)
        {
            seen.leaving.insert(node.meta.key.name.clone());
        }
    }
    seen
}

/// `None` until the list has been tried.
fn look<T: Object, R>(
    watch: Option<&Arc<Followed<T>>>,
    read: impl FnOnce(&Store<T>) -> R,
) -> Option<Fallible<R>> {
    let store = &watch?.store;
    let health = store.health.borrow().clone();
    match health.failure {
        Some(failure) => Some(Err(failure)),
        None => health.listed_at.map(|_| Ok(read(store))),
    }
}

pub fn watch_surged(state: &State, workload: &Workload, namespace: &str) -> Arc<Followed<Pod>> {
    let (wakes, namespace) = (state.wakes.clone(), namespace.to_owned());
    workload.watch_surged(move |id| wakes.on(Change::Drain(&InstanceKey::new(&namespace, &id))))
}

/// The instance's surged pods that are not terminating; `None` until they are listed. A Node keeps a mark of ours for as long as it may have one.
pub fn surged_on(
    state: &State,
    workload: &Workload,
    key: &InstanceKey,
    node: &Node,
) -> Option<Vec<Arc<Pod>>> {
    let store = match workload.surged() {
        // What a dry run finds is another agent's.
        _ if state.config.dry_run => return Some(Vec::new()),
        Some(store) => store,
        None if node.is_marked() => watch_surged(state, workload, &key.namespace).store.clone(),
        None => return Some(Vec::new()),
    };
    let health = store.health.borrow().clone();
    let is_denied = health
        .failure
        .as_ref()
        .is_some_and(|failure| failure.class == Class::Denied);
    let mut pods = store.find(key.id.as_str());
    pods.retain(|pod| {
        pod.surged.is_some() && pod.node == node.meta.key.name && !pod.meta.is_deleting()
    });
    (health.is_current() || is_denied || !node.is_marked() || !pods.is_empty()).then_some(pods)
}
