//! The loop of a namespace's policies.

use std::sync::Arc;

use super::execute::execute_on_objects;
use crate::agent::state::State;
use crate::agent::views::policy::{policy_view, pools_in};
use crate::model::failure::Fallible;
use crate::plan::{burst, policy};
use crate::runtime::PassResult;

pub async fn pass(state: Arc<State>, namespace: String) -> PassResult {
    state.damper.lull(|| burst::SHORT_WAIT).await;
    let pools = pools_in(&state, &namespace);
    let mut results = Vec::new();
    for policy in state.management.policies_in(&namespace) {
        let plan = policy::plan(&policy_view(&state, &policy, &pools), state.clock.now());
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
