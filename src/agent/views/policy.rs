//! The view of one policy.

use std::collections::{BTreeMap, BTreeSet};

use super::instance::instance_view;
use crate::agent::state::State;
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::policy_status::PoolReport;
use crate::model::facts::objects::Policy;
use crate::model::facts::scope::{PoolStage, Scope};
use crate::plan::policy::PolicyView;
use crate::plan::protection::LoneMachines;
use crate::plan::select::scope::{selects_machine, winner};

/// Every pool of the namespace, with its report once it has one.
pub fn pools_in(state: &State, namespace: &str) -> Vec<(Scope, Option<PoolReport>)> {
    let mut pools = Vec::new();
    for key in state.scopes.pools_in(namespace) {
        if let Some(scope) = state.scopes.of_pool(&key) {
            pools.push((scope, state.pools.report(&key)));
        }
    }
    pools
}

pub fn policy_view<'a>(
    state: &'a State,
    policy: &'a Policy,
    pools: &'a [(Scope, Option<PoolReport>)],
) -> PolicyView<'a> {
    let (management, key) = (&state.management, &policy.meta.key);
    let mut view = PolicyView {
        policy,
        mode: &state.config.mode,
        lease: state.config.lease.as_ref(),
        pools,
        machine_winners: BTreeSet::new(),
        machines: Vec::new(),
        marked: Vec::new(),
        strays: Vec::new(),
    };
    add_machines(&mut view, state);
    if policy.is_leaving() {
        view.marked = marked(state, &key.namespace);
    }
    for infra in management.strays_in(&key.namespace) {
        if infra.meta.annotation(names::POLICY) == Some(&key.name) {
            view.strays.push(infra.meta.key.name.clone());
        }
    }
    view
}

/// The Machines outside pools that the policy matches, whoever has them.
fn add_machines(view: &mut PolicyView, state: &State) {
    let (policy, key) = (view.policy, &view.policy.meta.key);
    if policy.settings.machines.is_none() {
        return;
    }
    let rivals = state.management.policies_in(&key.namespace);
    let mut one_of_each_cluster = BTreeMap::new();
    for machine in state.management.machines.within(&key.namespace) {
        let selects = |policy: &Policy| selects_machine(policy, Some(&machine));
        if machine.meta.label(capi::POOL_NAME).is_some()
            || !state.management.share.includes(&machine.meta)
            || !selects(policy)
        {
            continue;
        }
        let Some(won) = winner(&rivals, selects) else {
            continue;
        };
        view.machine_winners.insert(won.meta.key.name.clone());
        if won.meta.key == *key && state.management.instance_of(&machine).is_some() {
            one_of_each_cluster.insert(key.sibling(&machine.cluster), machine);
        }
    }
    for (cluster, machine) in one_of_each_cluster {
        let scope = state.scopes.of_machine(cluster, Some(&machine));
        if scope.stage == PoolStage::Active
            && let Some(workload) = state.clusters.connect(&scope)
        {
            view.machines.push(LoneMachines {
                scope,
                is_cluster_tried: workload.is_tried(),
                workload_failure: workload.failure(),
                troubles: state.setbacks.of_everybody(),
            });
        }
    }
}

/// The scope of each AWSMachine and Machine with a mark of ours.
fn marked(state: &State, namespace: &str) -> Vec<Scope> {
    let management = &state.management;
    let mut keys = BTreeSet::new();
    for aws in management.aws_machines.within(namespace) {
        if aws.is_ours() {
            keys.extend(aws.instance_key());
        }
    }
    for machine in management.machines.within(namespace) {
        if machine.has_our_hooks() {
            keys.extend(management.instance_of(&machine));
        }
    }
    keys.iter()
        .filter_map(|key| instance_view(state, key))
        .map(|view| view.scope)
        .collect()
}
