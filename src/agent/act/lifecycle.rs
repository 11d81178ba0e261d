//! The loop that sends an instance's heartbeats, and completes its launch hooks.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::announce::tell;
use super::execute::{conclude, dispatch, execute};
use crate::agent::read;
use crate::agent::state::State;
use crate::agent::state::inventory::Trigger;
use crate::agent::views::instance::instance_view;
use crate::agent::wakes::Change;
use crate::model::action::{Action, AwsWrite};
use crate::model::facts::instance_view::InstanceView;
use crate::model::failure::Fallible;
use crate::model::ids::InstanceKey;
use crate::model::time::Time;
use crate::plan::Step;
use crate::plan::hooks::lifecycle;
use crate::plan::hooks::memory::{Memory, Sequel};
use crate::plan::retire::answers::Lesson;
use crate::runtime::{PassResult, Priority};

/// This loop's memory of each instance that a hook holds.
#[derive(Default)]
pub struct Waits(Mutex<BTreeMap<InstanceKey, Memory>>);

pub async fn pass(state: Arc<State>, waits: Arc<Waits>, key: InstanceKey) -> PassResult {
    let calls = state.hook_lanes.calls(&key);
    let view = instance_view(&state, &key);
    let now = state.clock.now();
    let mut memories = waits.0.lock();
    let remembered = memories.remove(&key);
    let Some(view) = view.map(|view| InstanceView { calls, ..view }) else {
        return Ok(None);
    };
    let Some(memory) = Memory::resume(remembered, &view, now) else {
        return Ok(None);
    };
    let mut plan = lifecycle::plan(&view, &memory, now);
    let wait = memory.wait;
    if view.is_waiting() || !plan.steps.is_empty() || plan.wake.is_some() {
        memories.insert(key.clone(), memory);
    }
    drop(memories);

    read::request(&state, plan.reads, &view.scope, Some(&key));
    let view = Arc::new(view);
    dispatch(&state.hook_lanes, &key, &view.calls, &mut plan, |steps| {
        send(state.clone(), waits.clone(), view.clone(), wait, steps)
    });
    conclude(&state, &plan, [])
}

/// `wait` names the wait that the steps were planned for. An answer that comes after its end teaches the next one nothing.
async fn send(
    state: Arc<State>,
    waits: Arc<Waits>,
    view: Arc<InstanceView>,
    wait: Time,
    steps: Vec<Step>,
) -> Fallible {
    let sent_at = state.clock.now();
    let results = execute(&state, &steps, &view.scope, &view.key, Priority::First).await;
    for (step, result) in steps.iter().zip(results) {
        if matches!(step.action, Action::Aws(AwsWrite::Heartbeat(_))) {
            let failure = result.as_ref().err().map(|failure| failure.class);
            let lesson = Lesson::Heartbeat(failure);
            state.retirements.learn(&view.key, lesson, sent_at);
        }
        let sequel = match waits.0.lock().get_mut(&view.key) {
            Some(memory) if memory.wait == wait => memory.learn(step, result, sent_at),
            _ => Memory::default().learn(step, result, sent_at),
        };
        follow_up(&state, &view, sequel?);
    }
    state.wakes.on(Change::HookAnswered(&view.key));
    Ok(())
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
