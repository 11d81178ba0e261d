//! Asks EC2 about instances. Reads that are wanted at the same time share calls.

use std::time::Duration;

pub async fn pass(state: Arc<State>, identity: AwsIdentity) -> PassResult {
    let account = state.cloud.account(&identity).await;
    let asked = state.inventory.take_wanted_instances(&identity);
    let ids: Vec<InstanceId> = asked.iter().map(|key| key.id.clone()).collect();
    let read_at = state.clock.now();
    match account.instances(&ids).await {
        Ok(found) => state.inventory.store_instances(&identity, &asked, &BTreeMap::from_iter(found), read_at),
        Err(failure) => {
            state.inventory.fail_instances(&identity, &asked);
            return Err(failure);
        }
    }
    // In a burst, the next read is worth filling up.
    if asked.len() > 1 && state.damper.is_on() { tokio::time::sleep(Duration::from_millis(500)).await; }
    Ok(None)
}
