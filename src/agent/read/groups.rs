//! Reads the groups of Cluster API's pools. Reads that are wanted at the same time share calls.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::agent::state::State;
use crate::agent::state::inventory::groups::GroupRead;
use crate::agent::state::inventory::{Trigger, WantedGroups};
use crate::agent::wakes::Change;
use crate::aws::GroupAnswer;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::group::GroupListing;
use crate::model::facts::tracked_pool::{GroupProblem, TrackedPool};
use crate::model::failure::Failure;
use crate::plan::reads::groups::possibly_warm;
use crate::runtime::{PassResult, Priority};

pub async fn pass(state: Arc<State>, identity: AwsIdentity) -> PassResult {
    let inventory = &state.inventory;
    let account = state.cloud.account(&identity).await;
    let WantedGroups {
        pools: wanted,
        mut askers,
    } = inventory.take_wanted_groups(&identity);
    let read_at = state.clock.now();
    let mut pools = Vec::new();
    let mut all_names = BTreeSet::new();
    for (key, trigger) in wanted {
        if let Some(tracked) = inventory.pool(&key)
            && tracked.source.aws_identity == identity
            && let Some(names) = &tracked.group_names
        {
            all_names.extend(names.iter().cloned());
            pools.push((key, trigger, tracked.source.clone(), names.clone()));
        }
    }

    let answer = account.groups(&Vec::from_iter(all_names)).await;
    let mut result = Ok(None);
    let mut woken = BTreeSet::new();
    for (key, trigger, source, names) in &pools {
        inventory.update(key, source, |tracked| tracked.account = account.id());
        let failure = match &answer {
            Ok(answers) => {
                let (groups, failure) = part_of(answers, names, inventory.pool(key).as_deref());
                woken.extend(inventory.store_groups(
                    key,
                    source,
                    GroupRead {
                        groups,
                        disowned: BTreeSet::new(),
                        read_at,
                        trigger: *trigger,
                        failure: failure.clone(),
                    },
                ));
                failure
            }
            Err(failure) => Some(failure.clone()),
        };
        if let Some(failure) = failure {
            inventory.fail_groups(
                key,
                source,
                GroupProblem::Unreadable(failure.clone()),
                *trigger,
            );
            result = Err(failure);
        }
    }
    if answer.is_ok() && !pools.is_empty() {
        woken.append(&mut askers);
    }
    inventory.end_group_read(&identity, &woken, askers);
    result
}

/// One pool's groups, and why a warm pool among them could not be read.
fn part_of(
    answers: &[GroupAnswer],
    names: &[String],
    tracked: Option<&TrackedPool>,
) -> (GroupListing, Option<Failure>) {
    let (mut groups, mut failure) = (Vec::new(), None);
    for GroupAnswer {
        group,
        listed,
        warm,
    } in answers
        .iter()
        .filter(|answer| names.contains(&answer.group.name))
    {
        let warm = warm.clone().unwrap_or_else(|problem| {
            failure = Some(problem);
            possibly_warm(
                tracked.and_then(|tracked| tracked.snapshot.as_deref()),
                &group.name,
                listed,
            )
        });
        groups.push((group.clone(), [listed.clone(), warm].concat()));
    }
    (groups, failure)
}

/// Has every group of an identity read, to place an instance that no pool has. The more members, the less often.
pub async fn all_groups_pass(state: Arc<State>, identity: AwsIdentity) -> PassResult {
    let mut members = 0;
    for (key, tracked) in state.inventory.pools() {
        if tracked.source.aws_identity == identity {
            state.inventory.want_groups(&key, Trigger::Event, None);
            members += tracked
                .snapshot
                .as_ref()
                .map_or(0, |snapshot| snapshot.members.len() as u64);
        }
    }
    tokio::time::sleep(Duration::from_millis(members / 2)).await;
    Ok(None)
}

/// Lets only so many of other people's messages cost a read.
pub async fn stranger_pass(state: Arc<State>, identity: AwsIdentity) -> PassResult {
    state
        .strangers
        .pace(&identity)
        .admit(Priority::Tidying)
        .await;
    state.wakes.on(Change::Newcomer(&identity));
    Ok(None)
}
