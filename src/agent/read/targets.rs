//! Asks each target group once for all the drains of an account that wait for load balancers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;

use crate::agent::state::State;
use crate::aws::Account;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::target_group::{TargetGroup, TargetQuery, TargetRead, TargetState};
use crate::model::failure::Fallible;
use crate::model::ids::InstanceId;
use crate::model::time::Time;
use crate::plan::FRESH;
use crate::plan::retire::answers::Lesson;
use crate::runtime::PassResult;

const CALLS_AT_ONCE: usize = 8;

type Answers = BTreeMap<TargetGroup, Fallible<Vec<(InstanceId, TargetState)>>>;

/// A call that fails is not retried here: each drain asks again at its own pace.
pub async fn pass(state: Arc<State>, identity: AwsIdentity) -> PassResult {
    let account = state.cloud.account(&identity).await;
    let read_at = state.clock.now();
    let wanted = state.targets.wanted(&identity);
    let mut listed = Ok(Vec::new());
    if wanted
        .values()
        .any(|query| matches!(query, TargetQuery::Vpc(_)))
    {
        listed = list(&state, &identity, account.as_ref()).await;
    }
    let asked = wanted
        .values()
        .flat_map(|query| groups_for(query, &listed).unwrap_or_default());
    let calls = BTreeSet::from_iter(asked).into_iter().map(|group| {
        let account = account.clone();
        async move {
            let targets = account.targets(&group).await;
            (group, targets)
        }
    });
    let answers: Answers = futures::stream::iter(calls)
        .buffered(CALLS_AT_ONCE)
        .collect()
        .await;
    for (key, query) in &wanted {
        let read = match groups_for(query, &listed) {
            Ok(groups) => read_of(&key.id, groups, &answers, read_at),
            Err(failure) => TargetRead {
                read_at,
                groups: None,
                failure: Some(failure.to_string()),
            },
        };
        state.targets.answered(&identity, key);
        state
            .retirements
            .learn(key, Lesson::Targets(read), state.clock.now());
    }
    Ok(None)
}

async fn list(
    state: &State,
    identity: &AwsIdentity,
    account: &dyn Account,
) -> Fallible<Vec<TargetGroup>> {
    let now = state.clock.now();
    if let Some(groups) = state.targets.groups_since(identity, now - FRESH) {
        return Ok(groups);
    }
    let groups = account.target_groups().await?;
    state.targets.set_groups(identity, groups.clone(), now);
    Ok(groups)
}

fn groups_for(
    query: &TargetQuery,
    listed: &Fallible<Vec<TargetGroup>>,
) -> Fallible<Vec<TargetGroup>> {
    match query {
        TargetQuery::Groups(groups) => Ok(groups.clone()),
        TargetQuery::Vpc(vpc) => {
            let mut groups = listed.clone()?;
            groups.retain(|group| vpc.is_none() || group.vpc == *vpc);
            Ok(groups)
        }
    }
}

fn read_of(
    id: &InstanceId,
    asked: Vec<TargetGroup>,
    answers: &Answers,
    read_at: Time,
) -> TargetRead {
    let (mut groups, mut failure) = (Vec::new(), None);
    for group in asked {
        let state = match &answers[&group] {
            Ok(targets) => targets
                .iter()
                .filter(|(own, _)| own == id)
                .map(|(_, state)| *state)
                .max(),
            Err(error) => {
                failure.get_or_insert_with(|| error.to_string());
                Some(TargetState::Unread)
            }
        };
        groups.extend(state.map(|state| (group, state)));
    }
    TargetRead {
        read_at,
        groups: Some(groups),
        failure,
    }
}
