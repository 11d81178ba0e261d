//! Turns a change that many depend on into one for each of them.

use std::sync::Arc;

use super::state::State;
use super::views::instance::instances_of;
use super::wakes::{Audience, Change};
use crate::model::api::names::capi;
use crate::model::api::retirement::Phase;
use crate::model::ids::{AdmissionKey, Key};
use crate::runtime::PassResult;

pub async fn pass(state: Arc<State>, audience: Audience) -> PassResult {
    match &audience {
        Audience::MembersOf(pool) => wake_members(&state, pool),
        Audience::Cluster(cluster) => wake_cluster(&state, cluster),
        Audience::Namespace(namespace) => wake_namespace(&state, namespace),
        Audience::DrainsIn(namespace) => state.retirements.wake(namespace, |_| true),
        Audience::AdmissionsIn(cluster) => wake_admissions(&state, cluster),
        Audience::GatheringDrainsIn(namespace) => state.retirements.wake(namespace, |phase| {
            matches!(phase, Phase::Pending | Phase::Cordoned)
        }),
        Audience::EveryNamespace => {
            if let Some(standalone) = state.config.mode.standalone() {
                wake_namespace(&state, &standalone.namespace);
            }
            for policy in state.management.policies.all() {
                state.wakes.on(Change::Shared(Audience::Namespace(
                    policy.meta.key.namespace.clone(),
                )));
            }
        }
    }
    Ok(None)
}

fn wake_members(state: &State, pool: &Key) {
    for key in instances_of(state, pool) {
        state.wakes.on(Change::Instance(&key));
    }
}

fn pools_of(state: &State, cluster: &Key) -> Vec<Key> {
    let mut pools = state.scopes.pools_in(&cluster.namespace);
    // A standalone agent's pool has no MachinePool, and there is no other cluster.
    pools.retain(|pool| {
        let machine_pool = state.management.machine_pools.get(pool);
        machine_pool.is_none_or(|pool| pool.cluster == cluster.name)
    });
    pools
}

fn wake_cluster(state: &State, cluster: &Key) {
    for pool in pools_of(state, cluster) {
        state.wakes.on(Change::PoolFacts(&pool));
        wake_members(state, &pool);
    }
    wake_loners(state, &cluster.namespace);
    // Machines outside pools have no report whose change would do this.
    state.wakes.on(Change::PolicyStatus(&cluster.namespace));
}

fn wake_admissions(state: &State, cluster: &Key) {
    let pools = pools_of(state, cluster).into_iter().map(AdmissionKey::Pool);
    for key in pools.chain([AdmissionKey::Machines(cluster.clone())]) {
        state.wakes.on(Change::Places(&key));
    }
}

fn wake_namespace(state: &State, namespace: &str) {
    for pool in state.scopes.pools_in(namespace) {
        state.wakes.on(Change::PoolObjects(&pool));
    }
    for infra in state.management.strays_in(namespace) {
        state.wakes.on(Change::Stray(&infra.meta.key));
    }
    for template in state.management.machine_templates.within(namespace) {
        state.wakes.on(Change::Template(&template.meta.key));
    }
    wake_loners(state, namespace);
    state.wakes.on(Change::PolicyStatus(namespace));
}

/// Machines outside pools and open Retirements, which no pool's pass would wake.
fn wake_loners(state: &State, namespace: &str) {
    let management = &state.management;
    for cluster in management.clusters.within(namespace) {
        let machines = AdmissionKey::Machines(cluster.meta.key.clone());
        state.wakes.on(Change::Places(&machines));
    }
    for machine in management.machines.within(namespace) {
        if machine.meta.label(capi::POOL_NAME).is_none()
            && let Some(key) = management.instance_of(&machine)
        {
            state.wakes.on(Change::Instance(&key));
        }
    }
    for stored in management.retirements.within(namespace) {
        if stored.open_record().is_some()
            && let Some(key) = stored.instance_key()
        {
            state.wakes.on(Change::Instance(&key));
        }
    }
}
