//! The loop of a namespace's policies.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::execute::execute_on_objects;
use crate::agent::state::State;
use crate::agent::views::instance::instance_view;
use crate::model::facts::scope::Scope;
use crate::model::failure::Fallible;
use crate::plan::policy;
use crate::plan::policy::PolicyView;
use crate::runtime::PassResult;

pub async fn pass(state: Arc<State>, namespace: String) -> PassResult {
    state.damper.lull().await;
    let mut pools = Vec::new();
    for key in state.scopes.pools_in(&namespace) {
        if let Some(scope) = state.scopes.of_pool(&key) {
            pools.push((scope, state.pools.report(&key)));
        }
    }
    let mut results = Vec::new();
    for policy in state.management.policies_in(&namespace) {
        let marked = if policy.is_leaving() {
            marked(&state, &namespace)
        } else {
            Vec::new()
        };
        let view = PolicyView {
            policy: &policy,
            mode: &state.config.mode,
            pools: &pools,
            marked,
        };
        let plan = policy::plan(&view, state.clock.now());
        results.push(execute_on_objects(&state, &plan, &policy.meta.key).await);
    }
    let again = results
        .into_iter()
        .collect::<Fallible<Vec<_>>>()?
        .into_iter()
        .flatten()
        .min();
    // A dry run releases nothing, so there is nothing to wait for.
    Ok(if state.config.dry_run { None } else { again })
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
