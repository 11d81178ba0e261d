//! Asks a pool's cluster which Nodes a PodDisruptionBudget blocks, so that its rollout can leave them for last.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::agent::state::State;
use crate::k8s::budgets::blocked_nodes;
use crate::model::facts::rollout_facts::BlockedNodes;
use crate::model::ids::Key;
use crate::runtime::PassResult;

/// That only decides an order, so the rollout goes on without it.
pub async fn pass(state: Arc<State>, key: Key) -> PassResult {
    let Some(tracked) = state.inventory.pool(&key) else {
        return Ok(None);
    };
    let Some(workload) = state.clusters.get(&tracked.source.cluster) else {
        return Ok(None);
    };
    let read_at = state.clock.now();
    let blocked = match blocked_nodes(&workload.api()?).await {
        Ok(names) => BlockedNodes {
            read_at,
            names,
            failure: None,
        },
        Err(failure) if failure.is_transient() && workload.failure().is_some() => {
            return Err(failure);
        }
        Err(failure) => BlockedNodes {
            read_at: state.clock.now(),
            names: BTreeSet::new(),
            failure: Some(failure.to_string()),
        },
    };
    state.inventory.update(&key, &tracked.source, |tracked| {
        tracked.blocked = Some(Arc::new(blocked))
    });
    Ok(None)
}
