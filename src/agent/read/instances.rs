//! Asks EC2 about instances. Reads that are wanted at the same time share calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use crate::agent::state::State;
use crate::aws::Account;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::failure::Fallible;
use crate::model::ids::{InstanceId, InstanceKey};
use crate::runtime::PassResult;

pub async fn pass(state: Arc<State>, identity: AwsIdentity) -> PassResult {
    let account = state.cloud.account(&identity).await;
    let (asked, were_failing) = state.inventory.take_wanted_instances(&identity);
    let count = asked.len();
    // While a zone is out, EC2 answers only calls that name instances of other zones.
    let mut batches: BTreeMap<Option<String>, BTreeSet<InstanceKey>> = BTreeMap::new();
    for key in asked {
        let zone = if were_failing {
            state.inventory.zone_of(&key.id)
        } else {
            None
        };
        batches.entry(zone).or_default().insert(key);
    }
    let failures = join_all(
        batches
            .values()
            .map(|keys| read(&state, account.as_ref(), keys)),
    )
    .await;
    let mut failed = BTreeSet::new();
    let mut result = Ok(None);
    for (keys, failure) in batches.into_values().zip(failures) {
        if let Err(failure) = failure {
            failed.extend(keys);
            result = Err(failure);
        }
    }
    state.inventory.end_instance_read(&identity, &failed);
    // In a burst, the next read is worth filling up.
    if count > 1 && state.damper.is_on() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    result
}

async fn read(state: &State, account: &dyn Account, keys: &BTreeSet<InstanceKey>) -> Fallible {
    let ids: Vec<InstanceId> = keys.iter().map(|key| key.id.clone()).collect();
    let read_at = state.clock.now();
    let found = BTreeMap::from_iter(account.instances(&ids).await?);
    state.inventory.store_instances(keys, &found, read_at);
    Ok(())
}
