//! Reads what has to be read pool by pool: an EKS node group's groups, and each group's hooks.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::agent::state::State;
use crate::agent::state::inventory::Trigger;
use crate::aws::Account;
use crate::model::facts::group::{GroupSnapshot, HookSet};
use crate::model::facts::tracked_pool::{GroupProblem, Locator, TrackedPool};
use crate::model::failure::{Class, Fallible, unless_gone};
use crate::model::ids::Key;
use crate::model::time::Time;
use crate::runtime::PassResult;

pub async fn pass(state: Arc<State>, key: Key) -> PassResult {
    let Some(tracked) = state.inventory.pool(&key) else {
        return Ok(None);
    };
    let account = state.cloud.account(&tracked.source.aws_identity).await;
    let named = name_groups(&state, &key, &tracked, account.as_ref()).await;
    if let Some(snapshot) = &tracked.snapshot {
        match read(account.as_ref(), snapshot, state.clock.now()).await {
            Ok(hooks) => state.inventory.store_hooks(&key, &tracked.source, hooks),
            Err(failure) => {
                state.inventory.fail_hooks(&key, &tracked.source, &failure);
                return Err(failure);
            }
        }
    }
    named.map(|()| None)
}

async fn read(account: &dyn Account, snapshot: &GroupSnapshot, read_at: Time) -> Fallible<HookSet> {
    let mut by_group = BTreeMap::new();
    for group in &snapshot.groups {
        by_group.insert(
            group.name.clone(),
            unless_gone(account.hooks(&group.name).await)?.unwrap_or_default(),
        );
    }
    Ok(HookSet { read_at, by_group })
}

/// Asks EKS for a node group's groups, while none of them is known to exist.
async fn name_groups(
    state: &State,
    key: &Key,
    tracked: &TrackedPool,
    account: &dyn Account,
) -> Fallible {
    let source = &tracked.source;
    let (Locator::NodeGroup(name), []) = (&source.locator, tracked.groups()) else {
        return Ok(());
    };
    match unless_gone(account.node_group(&source.aws_name, name).await) {
        Ok(found) => {
            let names: Arc<[String]> = found.unwrap_or_default().groups.into();
            state.inventory.update(key, source, |tracked| {
                tracked.group_names = Some(names.clone())
            });
            if tracked.group_names != Some(names) {
                state.inventory.want_groups(key, Trigger::Event, None);
            }
            Ok(())
        }
        Err(failure) => {
            let problem = match failure.class {
                // EKS refuses the name itself, so no such node group can exist.
                Class::Invalid => GroupProblem::NotOwned(failure.to_string()),
                _ => GroupProblem::Unreadable(failure.clone()),
            };
            state
                .inventory
                .update(key, source, |tracked| tracked.group_problem = Some(problem));
            Err(failure)
        }
    }
}
