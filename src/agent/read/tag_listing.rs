//! Standalone mode: asks EC2 which instances carry the tag. No drain of a known member waits for that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join, join_all};

use crate::agent::state::State;
use crate::agent::state::inventory::Trigger;
use crate::agent::state::tagged::{Extent, Find};
use crate::agent::wakes::Change;
use crate::aws::Account;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::instance::Instance;
use crate::model::facts::mode::{Mode, Standalone};
use crate::model::failure::Failure;
use crate::model::ids::InstanceId;
use crate::runtime::PassResult;

/// A listing that takes longer may be held up by a zone's outage.
const PATIENCE: Duration = Duration::from_secs(3);

pub async fn pass(state: Arc<State>, identity: AwsIdentity) -> PassResult {
    let Mode::Standalone(standalone) = &state.config.mode else {
        return Ok(None);
    };
    let account = state.cloud.account(&identity).await;
    let (read_at, trigger) = (state.clock.now(), state.tagged.take_trigger());
    let mut listing = account.tagged(standalone.tag.as_deref());
    let by_zone = find_by_zone(&state, standalone, account.as_ref());
    let answer = match tokio::time::timeout(PATIENCE, &mut listing).await {
        Ok(Ok(found)) => Ok(found),
        Ok(Err(failure)) => {
            by_zone.await;
            Err(failure)
        }
        Err(_) => join(listing, by_zone).await.0,
    };
    state
        .tagged
        .set_failure(answer.as_ref().err().map(Failure::to_string));
    state.wakes.on(Change::PoolFacts(&standalone.pool()));
    state.tagged.offer(Find {
        instances: shared(answer?),
        read_at,
        extent: Extent::Complete,
    });
    state
        .inventory
        .want_groups(&standalone.pool(), trigger, None);
    Ok(None)
}

fn shared(found: Vec<(InstanceId, Instance)>) -> BTreeMap<InstanceId, Arc<Instance>> {
    let found = found.into_iter();
    found
        .map(|(id, instance)| (id, Arc::new(instance)))
        .collect()
}

/// While a zone is out, EC2 answers only calls that name instances of other zones. The Nodes give their names.
async fn find_by_zone(state: &State, standalone: &Standalone, account: &dyn Account) {
    let Some(workload) = state.clusters.get(&standalone.cluster()) else {
        return;
    };
    let known = state.tagged.listing();
    let mut zones: BTreeMap<String, Vec<InstanceId>> = BTreeMap::new();
    for node in workload.nodes.all() {
        if let Some(id) = node
            .instance
            .as_ref()
            .filter(|id| !known.instances.contains_key(*id))
        {
            zones.entry(node.zone.clone()).or_default().push(id.clone());
        }
    }
    let read_at = state.clock.now();
    join_all(zones.values().map(|ids| async move {
        let mut instances = shared(account.instances(ids).await.unwrap_or_default());
        instances.retain(|_, instance| {
            standalone
                .tag
                .as_ref()
                .is_none_or(|tag| instance.tags.contains_key(tag))
        });
        if !instances.is_empty() {
            state.tagged.offer(Find {
                instances,
                read_at,
                extent: Extent::Partial,
            });
            state
                .inventory
                .want_groups(&standalone.pool(), Trigger::Event, None);
        }
    }))
    .await;
}
