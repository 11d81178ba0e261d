//! The loop that sends an instance's heartbeats, and completes its launch hooks.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::announce::tell;
use super::execute::{conclude, execute};
use crate::agent::read;
use crate::agent::state::State;
use crate::agent::state::inventory::Trigger;
use crate::agent::views::instance::instance_view;
use crate::agent::wakes::Change;
use crate::model::facts::instance_view::InstanceView;
use crate::model::ids::InstanceKey;
use crate::plan::hooks::lifecycle;
use crate::plan::hooks::memory::{Memory, Sequel};
use crate::runtime::{PassResult, Priority};

/// This loop's memory of each instance that a hook holds.
#[derive(Default)]
pub struct Waits(Mutex<BTreeMap<InstanceKey, Memory>>);

pub async fn pass(state: Arc<State>, waits: Arc<Waits>, key: InstanceKey) -> PassResult {
    let remembered = waits.0.lock().remove(&key);
    let Some(view) = instance_view(&state, &key) else {
        return Ok(None);
    };
    let now = state.clock.now();
    let Some(mut memory) = Memory::resume(remembered, &view, now) else {
        return Ok(None);
    };
    let plan = lifecycle::plan(&view, &memory, now);
    read::request(&state, plan.reads, &view.scope, Some(&key));

    let results = execute(&state, &plan, &view.scope, &key, Priority::First).await;
    let mut failures = Vec::new();
    for (step, result) in plan.steps.iter().zip(results) {
        match memory.learn(step, result, now) {
            Ok(sequel) => follow_up(&state, &view, sequel),
            Err(failure) => failures.push(Err(failure)),
        }
    }
    if !plan.steps.is_empty() && failures.is_empty() {
        state.wakes.on(Change::HookAnswered(&key));
    }
    if view.is_waiting() || !plan.steps.is_empty() || plan.wake.is_some() {
        waits.0.lock().insert(key, memory);
    }
    conclude(&state, &plan, failures)
}

fn follow_up(state: &State, view: &InstanceView, sequel: Sequel) {
    if let Some(milestone) = sequel.milestone {
        tell(state, milestone, view, &[]);
    }
    if let (Some(text), Some(pool)) = (sequel.event, view.scope.pool()) {
        state.management.event(
            state.management.machine_pools.kind,
            &pool.machine_pool.meta,
            text,
        );
    }
    if sequel.read_group
        && let Some(pool) = view.scope.pool_key()
    {
        state.inventory.want_groups(&pool, Trigger::Event, None);
    }
}
