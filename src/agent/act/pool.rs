//! The loop of a Cluster API pool.

use std::sync::Arc;

use super::execute::{conclude, dispatch, execute, execute_on_objects};
use crate::agent::act::announce::announce_rollout;
use crate::agent::read;
use crate::agent::state::State;
use crate::agent::views::pool::pool_view;
use crate::agent::views::rollout::add_receipts;
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::Scope;
use crate::model::failure::Fallible;
use crate::model::ids::Key;
use crate::plan::pool::answers::Answers;
use crate::plan::pool::{marks, report};
use crate::plan::{Step, pool};
use crate::runtime::{PassResult, Priority};

pub async fn pass(state: Arc<State>, key: Key) -> PassResult {
    let calls = state.pool_lanes.calls(&key);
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
    let mut view = PoolView {
        calls,
        ..pool_view(&state, &scope, objects)
    };
    let (mut plan, mut report) = state.rollouts.decide(&key, &scope.settings, |peers| {
        view.peers = peers;
        let (plan, report, course) = pool::plan(&view, state.clock.now());
        state.rollouts.publish(
            &key,
            [(String::new(), course)].into(),
            report.rollout.as_ref(),
        );
        (plan, report)
    });
    if report::is_worth_writing(&view, &plan, state.pools.report(&key).as_ref()) {
        add_receipts(&state, &scope, &key, &mut report, &mut plan);
        announce_rollout(&state, &scope, &key, &report);
        state.pools.set_report(&key, report);
    }
    read::request_for_pool(&state, &plan, &scope, &key);
    dispatch(&state.pool_lanes, &key, &view.calls, &mut plan, |steps| {
        send(state.clone(), key.clone(), scope.clone(), steps)
    });
    conclude(&state, &plan, [])
}

pub async fn send(state: Arc<State>, key: Key, scope: Scope, steps: Vec<Step>) -> Fallible {
    let answers = Answers::of(
        &steps,
        execute(&state, &steps, &scope, &key, Priority::Tidying).await,
    );
    // A dry run has written nothing, so reading again would only plan the same writes.
    if !state.config.dry_run {
        let now = state.clock.now();
        state.inventory.store_answers(&key, &answers, now);
        state.pools.learn(&key, &answers, now);
    }
    answers.failure.map_or(Ok(()), Err)
}
