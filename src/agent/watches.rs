//! Says which `Change` each change to a watched object of the management cluster is.

use std::sync::Arc;

use super::state::State;
use super::state::inventory::Trigger;
use super::wakes::{Audience, Change};
use crate::k8s::store::{Object, Store};
use crate::model::api::names::capi;
use crate::model::api::retirement::Replacement;
use crate::model::facts::cluster::Cluster;
use crate::model::facts::meta::Meta;
use crate::model::facts::objects::{Policy, Retirement, UnreadableRecord};
use crate::model::facts::pool::InfraPool;
use crate::model::ids::{AdmissionKey, InstanceKey};

pub fn connect(state: &Arc<State>) {
    let management = &state.management;
    on_change(state, &management.policies, policy_changed);
    on_change(state, &management.clusters, cluster_changed);
    on_change(state, &management.aws_pools, infra_pool_changed);
    on_change(state, &management.managed_pools, infra_pool_changed);
    on_change(state, &management.retirements, retirement_changed);
    on_each(state, &management.namespaces, |state, namespace| {
        whole_namespace(state, &namespace.meta.key.name)
    });
    for store in [&management.aws_clusters, &management.control_planes] {
        on_each(state, store, |state, aws| {
            whole_namespace(state, &aws.meta.key.namespace)
        });
    }
    for store in &management.identities {
        on_each(state, store, |state, _| {
            state.wakes.on(Change::Shared(Audience::EveryNamespace))
        });
    }
    on_each(state, &management.machine_pools, |state, pool| {
        state.wakes.on(Change::PoolObjects(&pool.meta.key));
        if let Some(infra) = state.management.infra_pool(pool)
            && state.management.is_stray(&infra)
        {
            state.wakes.on(Change::Stray(&infra.meta.key));
        }
        state
            .wakes
            .on(Change::PolicyStatus(&pool.meta.key.namespace));
    });
    on_each(state, &management.machines, |state, machine| {
        if machine.meta.label(capi::POOL_NAME).is_none() {
            let cluster = machine.meta.key.sibling(&machine.cluster);
            state
                .wakes
                .on(Change::Places(&AdmissionKey::Machines(cluster)));
            state
                .wakes
                .on(Change::PolicyStatus(&machine.meta.key.namespace));
        }
        pair_changed(state, &machine.meta, state.management.instance_of(machine))
    });
    on_each(state, &management.aws_machines, |state, aws| {
        if let Some((template, _)) = aws.cloned.as_deref() {
            state
                .wakes
                .on(Change::Template(&aws.meta.key.sibling(template)));
        }
        pair_changed(state, &aws.meta, aws.instance_key());
    });
    on_each(state, &management.machine_templates, |state, template| {
        state.wakes.on(Change::Template(&template.meta.key))
    });
    on_each(state, &management.drain_rules, |state, rule| {
        state.wakes.on(Change::Shared(Audience::DrainsIn(
            rule.meta.key.namespace.clone(),
        )))
    });

    // Scopes depend on whether the first CRD is there, which may come later. Nothing is admitted while the others are unwatched.
    for health in [
        &management.drain_rules.health,
        &management.policies.health,
        &management.retirements.health,
    ] {
        let (mut health, wakes) = (health.subscribe(), state.wakes.clone());
        tokio::spawn(async move {
            while health.changed().await.is_ok() {
                wakes.on(Change::Shared(Audience::EveryNamespace));
            }
        });
    }
    // The first list came before anybody listened.
    for stored in management.retirements.all() {
        warn_if_unreadable(&stored);
    }
}

fn on_change<T: Object>(
    state: &Arc<State>,
    store: &Store<T>,
    react: impl Fn(&State, Option<&T>, Option<&T>) + Send + Sync + 'static,
) {
    let state = Arc::downgrade(state);
    store.on_change(move |old, new| {
        if let Some(state) = state.upgrade() {
            react(&state, old, new);
        }
    });
}

/// Reacts to the old object and to the new one, whose references may differ.
fn on_each<T: Object>(state: &Arc<State>, store: &Store<T>, react: fn(&State, &T)) {
    on_change(state, store, move |state, old, new| {
        for object in old.into_iter().chain(new) {
            react(state, object);
        }
    });
}

fn whole_namespace(state: &State, namespace: &str) {
    state
        .wakes
        .on(Change::Shared(Audience::Namespace(namespace.to_owned())));
}

fn policy_changed(state: &State, old: Option<&Policy>, new: Option<&Policy>) {
    let Some(policy) = old.or(new) else { return };
    let namespace = &policy.meta.key.namespace;
    if old.is_some_and(|old| !old.meta.is_deleting())
        && new.is_none_or(|new| new.meta.is_deleting())
    {
        state
            .pools
            .note_policy_deletion(namespace, state.clock.now());
    }
    // A change to the spec shows in the generation.
    if old
        .zip(new)
        .is_some_and(|(old, new)| old.meta == new.meta && old.settings == new.settings)
    {
        state.wakes.on(Change::PolicyStatus(namespace));
    } else {
        whole_namespace(state, namespace);
    }
}

fn cluster_changed(state: &State, old: Option<&Cluster>, new: Option<&Cluster>) {
    if let Some(old) = old
        && new.is_none_or(|new| new.meta.uid != old.meta.uid)
    {
        state.clusters.close(&old.meta.key);
    }
    if let Some(cluster) = old.or(new) {
        whole_namespace(state, &cluster.meta.key.namespace);
    }
}

fn infra_pool_changed(state: &State, old: Option<&InfraPool>, new: Option<&InfraPool>) {
    const VERSION: &str = "launchTemplateVersion";
    let Some(infra) = old.or(new) else { return };
    if state.management.is_stray(infra) {
        state.wakes.on(Change::Stray(&infra.meta.key));
    }
    for machine_pool in state.management.pools_referring_to(&infra.meta.key) {
        let pool = &machine_pool.meta.key;
        state.wakes.on(Change::PoolObjects(pool));
        let (Some(old), Some(new)) = (old, new) else {
            continue;
        };
        // CAPA has seen something, or is about to change the hooks.
        if old.listed != new.listed || old.hooks != new.hooks {
            state.inventory.want_groups(pool, Trigger::Event, None);
        }
        if old.status[VERSION] != new.status[VERSION] || old.spec != new.spec {
            state.wakes.on(Change::LaunchOutdated(pool));
        }
        if old.hooks != new.hooks {
            state.wakes.on(Change::HooksOutdated(pool));
        }
    }
    state
        .wakes
        .on(Change::PolicyStatus(&infra.meta.key.namespace));
}

fn pair_changed(state: &State, meta: &Meta, instance: Option<InstanceKey>) {
    if let Some(key) = instance {
        state.wakes.on(Change::Instance(&key));
    }
    if let Some(pool) = state.management.pool_of(meta) {
        state.wakes.on(Change::PoolObjects(&pool));
    }
}

fn retirement_changed(state: &State, old: Option<&Retirement>, new: Option<&Retirement>) {
    if let Some(new) = new
        && old.is_none_or(|old| old.record.is_ok())
    {
        warn_if_unreadable(new);
    }
    state.retirements.stored_changed(old, new);
    let overdue = |stored: Option<&Retirement>| {
        let record = stored?.open_record()?;
        let pool = stored?.meta.key.sibling(record.spec.pool.as_ref()?);
        (record.status.replacement == Some(Replacement::Overdue)).then_some(pool)
    };
    if overdue(old) != overdue(new)
        && let Some(pool) = overdue(old).or(overdue(new))
    {
        state.wakes.on(Change::PoolFacts(&pool));
    }
}

fn warn_if_unreadable(stored: &Retirement) {
    if let Err(UnreadableRecord { error, .. }) = &stored.record {
        tracing::warn!(instance = %stored.meta.key, error, "cannot read its Retirement, which is left alone");
    }
}
