//! The loop of a Cluster API pool.

use std::sync::Arc;

use super::execute::{conclude, execute, execute_on_objects};
use crate::agent::read;
use crate::agent::state::State;
use crate::agent::views::pool::pool_view;
use crate::model::ids::{InstanceKey, Key};
use crate::plan::pool;
use crate::plan::pool::answers::{Answers, Writes};
use crate::plan::pool::{marks, report};
use crate::runtime::{PassResult, Priority};

pub async fn pass(state: Arc<State>, key: Key) -> PassResult {
    let Some(scope) = state.scopes.of_pool(&key) else {
        return Ok(None);
    };
    let Some(objects) = scope
        .pool()
        .filter(|objects| pool::is_our_concern(&scope, objects))
    else {
        let Some(machine_pool) = state.management.machine_pools.get(&key) else {
            return Ok(None);
        };
        let plan = marks::without_infrastructure(&scope, &machine_pool, state.clock.now());
        return execute_on_objects(&state, &plan, &key).await;
    };
    let view = pool_view(&state, &scope, objects);
    let (plan, report) = pool::plan(&view, state.clock.now());
    if report::is_worth_writing(&view, &plan, state.pools.report(&key).as_ref()) {
        state.pools.set_report(&key, report);
    }
    read::request(&state, plan.reads, &scope, None);
    for id in &plan.instances_to_read {
        state
            .inventory
            .want_instance(&scope, &InstanceKey::new(&key.namespace, id));
    }

    let results = execute(&state, &plan, &scope, &key, Priority::Tidying).await;
    let answers = Answers::of(&plan.steps, results);
    if let Writes::Refused(error) = &answers.provision
        && view
            .write_refusal
            .as_ref()
            .is_none_or(|(_, logged)| logged != error)
    {
        tracing::warn!(pool = %key, error, "retrying");
    }
    // A dry run has written nothing, so reading again would only plan the same writes.
    if !state.config.dry_run {
        let now = state.clock.now();
        state.inventory.store_answers(&key, &answers, now);
        if answers.injected_hook {
            state.pools.note_injection(&key, now);
        }
    }
    conclude(&state, &plan, answers.failure.map(Err))
}
