//! Asks EC2 about instances. Reads that are wanted at the same time share calls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::agent::state::State;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::ids::InstanceId;
use crate::runtime::PassResult;

pub async fn pass(state: Arc<State>, identity: AwsIdentity) -> PassResult {
    let account = state.cloud.account(&identity).await;
    let asked = state.inventory.take_wanted_instances(&identity);
    let ids: Vec<InstanceId> = asked.iter().map(|key| key.id.clone()).collect();
    let read_at = state.clock.now();
    match account.instances(&ids).await {
        Ok(found) => {
            state
                .inventory
                .store_instances(&identity, &asked, &BTreeMap::from_iter(found), read_at)
        }
        Err(failure) => {
            state.inventory.fail_instances(&identity, &asked);
            return Err(failure);
        }
    }
    // In a burst, the next read is worth filling up.
    if asked.len() > 1 && state.damper.is_on() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(None)
}
