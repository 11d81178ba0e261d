//! The loop that keeps an instance's AWSMachine and Machine.

use std::sync::Arc;

use super::execute::{conclude, execute};
use crate::agent::read;
use crate::agent::state::State;
use crate::agent::views::instance::instance_view;
use crate::model::ids::InstanceKey;
use crate::plan::pair;
use crate::runtime::{Gate, PassResult, Priority};

/// Fewer than the calls in flight to a cluster, which leaves room for everything else.
pub const PAIRS_AT_ONCE: usize = 16;

/// The gate is entered before a pair is planned, so that a large pool's manifests do not all wait in memory.
pub async fn pass(state: Arc<State>, gate: Arc<Gate>, key: InstanceKey) -> PassResult {
    let longest = || state.retirements.wait_to_store(&key);
    state.damper.lull(longest).await;
    let _turn = gate.enter(Priority::Tidying).await;
    Box::pin(keep(&state, &key)).await
}

async fn keep(state: &State, key: &InstanceKey) -> PassResult {
    let Some(view) = instance_view(state, key) else {
        return Ok(None);
    };
    let plan = pair::plan(&view, state.management.capi_version, state.clock.now());
    read::request(state, plan.reads, &view.scope, Some(key));
    let results = execute(state, &plan.steps, &view.scope, key, Priority::Tidying).await;
    conclude(state, &plan, results)
}
