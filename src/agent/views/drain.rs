//! What a retirement sees beyond its own instance: its node's pods, and the other retirements.

use std::collections::BTreeMap;

use crate::agent::state::State;
use crate::agent::state::retirements::{OpenRetirement, Revision};
use crate::agent::wakes::{Audience, Change};
use crate::model::facts::instance_view::InstanceView;
use crate::model::ids::Key;
use crate::plan::retire::pass::Context;
use crate::plan::retire::pods::Pods;
use crate::plan::retire::{admission, pods};

pub fn drain_context(state: &State, revision: &Revision, view: &InstanceView) -> Context {
    let open = revision.open();
    Context {
        pods: open.and_then(|open| pods_of(state, open, view)),
        watching_pods: open.is_some_and(|open| open.pods.is_some()),
        staying_volumes: open.and_then(|open| open.memory.staying_volumes.clone()),
        cordons_pending: view.open_record().is_some()
            && state
                .cordons
                .are_pending(&view.scope.cluster_key, &view.key.id, state.clock.now()),
        peers: if admission::needs_peers(view) {
            revision.peers()
        } else {
            Vec::new()
        },
    }
}

/// `None` until all that decides about the pods has been listed.
fn pods_of(state: &State, open: &OpenRetirement, view: &InstanceView) -> Option<Pods> {
    let (node, followed) = open.pods.as_ref()?;
    if *node != view.node.present()?.meta.key.name || !followed.store.health.borrow().is_current() {
        return None;
    }
    let mut list = followed.store.all();
    // In a dry run no pod ever leaves, so one try has to do.
    if state.config.dry_run {
        list.retain(|pod| !open.memory.attempts.contains_key(&pod.meta.uid));
    }

    let rules = pods::rules_for(
        view,
        state.management.drain_rules.within(&view.key.namespace),
    );
    let mut namespace_labels = BTreeMap::new();
    if rules
        .iter()
        .flat_map(|rule| &rule.spec.pods)
        .any(|term| !term.parent.is_empty())
    {
        let workload = state.clusters.connect(&view.scope)?;
        let (wakes, drains) = (
            state.wakes.clone(),
            Audience::DrainsIn(view.key.namespace.clone()),
        );
        let namespaces = workload.namespaces(move || wakes.on(Change::Shared(drains.clone())));
        namespaces.health.borrow().listed_at?;
        for pod in &list {
            if let Some(namespace) = namespaces.get(&Key::global(&pod.meta.key.namespace)) {
                namespace_labels.insert(
                    namespace.meta.key.name.clone(),
                    namespace.meta.labels.clone(),
                );
            }
        }
    }
    let own_pod = list
        .iter()
        .find(|pod| Some(&pod.meta.key) == state.config.own_pod.as_ref());
    Some(Pods {
        own_pod_uid: state
            .config
            .own_pod_uid
            .clone()
            .or(own_pod.map(|pod| pod.meta.uid.clone())),
        attempts: open.memory.attempts.clone(),
        list,
        rules,
        namespace_labels,
    })
}
