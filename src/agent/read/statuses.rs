//! Polls an account's scheduled events and status checks, and asks EKS which node groups it repairs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::agent::state::State;
use crate::agent::state::statuses::Poll;
use crate::agent::wakes::Change;
use crate::aws::Account;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::instance_status::{StatusFilter, StatusRead};
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::failure::{Class, Fallible};
use crate::model::ids::{AdmissionKey, InstanceId, InstanceKey};
use crate::model::time::{Span, Time, mins};
use crate::plan::select::node_group::node_group_of;
use crate::runtime::PassResult;

/// How often a poll that IAM denies is tried again.
const DENIED_RETRY: Span = mins(10);

/// The identities that have pools, or Machines that a policy may select.
pub fn identities(state: &State) -> BTreeSet<AwsIdentity> {
    let pools = state.inventory.pools().into_values();
    let mut identities =
        BTreeSet::from_iter(pools.map(|tracked| tracked.source.aws_identity.clone()));
    for cluster in state.management.clusters.all() {
        let scope = state.scopes.of_machine(cluster.meta.key.clone(), None);
        if scope.stage == PoolStage::Active && state.management.share.includes(&cluster.meta) {
            identities.extend(scope.aws_identity);
        }
    }
    identities
}

pub async fn pass(state: Arc<State>, identity: AwsIdentity) -> PassResult {
    if state.config.is_releasing {
        return Ok(None);
    }
    let account = state.cloud.account(&identity).await;
    let pools = state
        .inventory
        .pools_where(|_, tracked| tracked.source.aws_identity == identity);
    let scopes = pools.keys().filter_map(|key| state.scopes.of_pool(key));
    let repaired = Vec::from_iter(scopes.filter(|scope| scope.settings.repair.is_some()));
    for scope in &repaired {
        ask_eks(&state, account.as_ref(), scope).await;
    }
    let last = state.statuses.last(&identity);
    if matches!(last, Some(Poll::Denied(at)) if state.clock.now() < at + DENIED_RETRY) {
        return Ok(None);
    }
    let mut filters = vec![StatusFilter::WithEvents];
    if !repaired.is_empty() {
        filters.extend([StatusFilter::SystemImpaired, StatusFilter::InstanceImpaired]);
    }
    let (poll, result) = match read(account.as_ref(), &filters, state.clock.now()).await {
        Ok(read) => (Some(Poll::Read(Arc::new(read))), Ok(None)),
        // That has been logged once, and all else works without it.
        Err(failure) if failure.class == Class::Denied => {
            (Some(Poll::Denied(state.clock.now())), Ok(None))
        }
        Err(failure) => (None, Err(failure)),
    };
    state.statuses.set(&identity, poll.clone());
    if last.is_some() != poll.is_some() {
        for key in repaired.iter().filter_map(Scope::pool_key) {
            state.wakes.on(Change::Places(&AdmissionKey::Pool(key)));
        }
    }
    for poll in last.iter().chain(&poll) {
        if let Poll::Read(read) = poll {
            read.by_instance.keys().for_each(|id| announce(&state, id));
        }
    }
    result
}

async fn read(
    account: &dyn Account,
    filters: &[StatusFilter],
    read_at: Time,
) -> Fallible<StatusRead> {
    let mut by_instance = BTreeMap::new();
    for filter in filters {
        by_instance.extend(account.statuses(*filter).await?);
    }
    Ok(StatusRead {
        read_at,
        by_instance,
    })
}

fn announce(state: &State, id: &InstanceId) {
    if let Some(pool) = state.inventory.home(id) {
        state
            .wakes
            .on(Change::Drain(&InstanceKey::new(&pool.namespace, id)));
        state.wakes.on(Change::Places(&AdmissionKey::Pool(pool)));
    }
    for machine in state.management.machines.find(id.as_str()) {
        state.wakes.on(Change::Drain(&InstanceKey::new(
            &machine.meta.key.namespace,
            id,
        )));
    }
}

async fn ask_eks(state: &State, account: &dyn Account, scope: &Scope) {
    let aws = state.inventory.of_pool(scope);
    let (Some(tracked), Some(key)) = (&aws.tracked, scope.pool_key()) else {
        return;
    };
    let mut answers = BTreeMap::new();
    for group in tracked.groups() {
        if let Some((cluster, name)) = node_group_of(tracked, group, &aws.instance_reads) {
            let answer = match (
                account.node_group(cluster, name).await,
                tracked.eks_repairs.get(&group.name),
            ) {
                (Ok(found), _) => Ok(found.repairs_itself),
                (Err(failure), Some(last)) if failure.is_transient() => last.clone(),
                (Err(failure), _) => Err(failure.to_string()),
            };
            answers.insert(group.name.clone(), answer);
        }
    }
    if answers != tracked.eks_repairs {
        state.inventory.update(&key, &tracked.source, |tracked| {
            tracked.eks_repairs = answers
        });
    }
}
