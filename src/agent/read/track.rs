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
    let ours = scope
        .as_ref()
        .filter(|scope| scope.stage != PoolStage::Orphaned);
    if let Some(scope) = ours {
        state.clusters.connect(scope);
    }
    // Our deletion protection has to be lifted even from a pool that has lost its Cluster or its policy.
    let protected = scope.as_ref().filter(|scope| {
        scope
            .pool()
            .is_some_and(|pool| pool.infra.has_our_protection())
    });
    state
        .inventory
        .track(key, ours.or(protected).and_then(Source::of));
    state.pools.track(key, ours);
}
