//! Keeps the list of pools to read in step with the objects.

use std::sync::Arc;

use crate::agent::state::State;
use crate::model::facts::scope::PoolStage;
use crate::model::facts::tracked_pool::Source;
use crate::model::ids::Key;
use crate::runtime::PassResult;

pub async fn pass(state: Arc<State>, key: Key) -> PassResult {
    track(&state, &key);
    Ok(None)
}

pub fn track(state: &State, key: &Key) {
    let scope = state.scopes.of_pool(key);
    state.rollouts.track(key, scope.as_ref());
    let scope = scope.filter(|scope| scope.stage != PoolStage::Orphaned);
    if let Some(scope) = &scope {
        state.clusters.connect(scope);
    }
    state
        .inventory
        .track(key, scope.as_ref().and_then(Source::of));
    state.pools.track(key, scope.as_ref());
}
