//! Standalone mode: reads each group's hooks where IAM allows that, and the names of those that were heard.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::agent::state::State;
use crate::k8s::kinds;
use crate::model::api::names::standalone::{HEARD_HOOKS, NO_GROUP};
use crate::model::facts::group::{Group, HookSet};
use crate::model::facts::hook::Hook;
use crate::model::failure::{Class, Fallible, unless_gone};
use crate::model::ids::Key;
use crate::runtime::PassResult;

pub async fn pass(state: Arc<State>, key: Key) -> PassResult {
    let (Some(tracked), Some(scope)) = (state.inventory.pool(&key), state.scopes.of_pool(&key))
    else {
        return Ok(None);
    };
    let Some(snapshot) = &tracked.snapshot else {
        return Ok(None);
    };
    let mut result = load(&state, &key).await;
    let account = state.cloud.account(&tracked.source.aws_identity).await;
    let read_at = state.clock.now();

    let mut described = BTreeMap::new();
    let mut is_denied = false;
    for group in snapshot
        .groups
        .iter()
        .filter(|group| group.name != NO_GROUP)
    {
        match unless_gone(account.hooks(&group.name).await) {
            Ok(hooks) => {
                described.insert(&group.name, hooks.unwrap_or_default());
            }
            Err(failure) if failure.class == Class::Denied => {
                is_denied = true;
                break;
            }
            Err(failure) => {
                let known = tracked
                    .hooks
                    .as_ref()
                    .and_then(|known| known.by_group.get(&group.name));
                described.extend(
                    known
                        .filter(|hooks| {
                            hooks
                                .iter()
                                .all(|hook| hook.timeout != Hook::UNKNOWN_TIMEOUT)
                                && !hooks.is_empty()
                        })
                        .map(|hooks| (&group.name, hooks.clone())),
                );
                result = Err(failure);
            }
        }
    }

    let heard = state.heard_hooks.heard();
    let named = scope.settings.hooks.serve.as_deref().unwrap_or_default();
    let mut by_group = BTreeMap::new();
    for Group { name, .. } in &snapshot.groups {
        let hooks = match described.remove(name) {
            Some(hooks) => heard.mark(name, hooks),
            None if name == NO_GROUP => Vec::new(),
            None => heard.assume(name, named),
        };
        by_group.insert(name.clone(), hooks);
    }
    state.heard_hooks.set_reading_is_denied(is_denied);
    state
        .inventory
        .store_hooks(&key, &tracked.source, HookSet { read_at, by_group });
    result.map(|()| None)
}

/// Each time, because an earlier leader may have added to it.
async fn load(state: &State, pool: &Key) -> Fallible {
    let config_map = state
        .management
        .api
        .get(kinds::CONFIG_MAP, &pool.sibling(HEARD_HOOKS))
        .await?;
    let stored = config_map.and_then(|raw| serde_json::from_str(raw.data["hooks"].as_str()?).ok());
    state.heard_hooks.set_stored(stored.unwrap_or_default());
    Ok(())
}
