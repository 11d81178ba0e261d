//! Asks a group why it lacks an instance, while another waits for that as its replacement.

use std::sync::Arc;

use crate::agent::state::State;
use crate::agent::wakes::GroupOfPool;
use crate::model::facts::tracked_pool::Locator;
use crate::runtime::PassResult;

/// A read that fails is not retried: the admission asks again at its own pace.
pub async fn pass(state: Arc<State>, group: GroupOfPool) -> PassResult {
    let Some(tracked) = state.inventory.pool(&group.pool) else {
        return Ok(None);
    };
    let account = state.cloud.account(&tracked.source.aws_identity).await;
    let read_at = state.clock.now();
    let refreshes = async {
        match tracked.source.locator {
            Locator::Tagged => match account.refreshes(&group.name).await {
                Err(failure) if failure.is_transient() => None,
                answer => Some(answer.unwrap_or_default()),
            },
            Locator::Group(_) | Locator::NodeGroup(_) => None,
        }
    };
    let (launch, refreshes) = futures::join!(account.unfinished_launch(&group.name), refreshes);
    state
        .inventory
        .update(&group.pool, &tracked.source, |tracked| {
            let known = tracked.activities.entry(group.name).or_default();
            known.read_at = Some(read_at);
            known.failure = launch.as_ref().err().map(ToString::to_string);
            if let Ok(launch) = launch {
                known.launch = launch;
            }
            if let Some(refreshes) = refreshes {
                known.refreshes = refreshes;
                known.refreshes_read_at = Some(read_at);
            }
        });
    Ok(None)
}
