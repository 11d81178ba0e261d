//! Learns from their messages which hooks reach the queue, and stores their names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::{HEARD_HOOKS, Standalone};
use crate::agent::Agent;
use crate::agent::act::route::{PATIENCE, Routing};
use crate::agent::state::inventory::Tracked;
use crate::k8s::api::{Request, Verb};
use crate::k8s::kinds;
use crate::model::api::retirement::Cause;
use crate::model::facts::group::HookSet;
use crate::model::facts::hook::{self, Transition};
use crate::model::facts::notice::Notice;
use crate::model::failure::{Class, Fallible, unless_gone};
use crate::model::ids::{InstanceId, Key};
use crate::model::time::secs;
use crate::plan::select::standalone::{self, Heard, NO_GROUP};
use crate::runtime::{PassResult, Priority};

/// AWS's own limit on a group.
const MOST_HOOKS: usize = 50;

impl Agent {
    /// AWS cannot be asked which hooks reach the queue, so the message stays until its hook's name is stored.
    pub async fn hook_heard(
        &self,
        notice: &Notice,
        (group, name, transition): (&str, &str, Transition),
        id: &InstanceId,
        leaving: Option<Cause>,
    ) -> Routing {
        let Some(key) = self.config.standalone.as_ref().map(Standalone::pool) else {
            return Routing::Foreign;
        };
        // A new instance's tags take a moment to show.
        let horizon = notice.time.map_or(self.now(), |time| time.min(self.now())) + secs(5);
        let mut routing = Routing::Undecided;
        let follow = async {
            loop {
                let surveyed = self.fleet.surveyed.notified();
                let known = self.fleet.state.lock().pools.get(&key).map(|tracked| {
                    (
                        tracked.may_concern(notice),
                        tracked.surveyed_at,
                        tracked.source.aws_identity.clone(),
                    )
                });
                let (concerned, surveyed_at, aws_identity) = known?;
                let is_tagged = self
                    .tagged
                    .lock()
                    .groups
                    .get(id)
                    .is_some_and(|own| own == group);
                if !concerned || (!is_tagged && surveyed_at >= Some(horizon)) {
                    return Some(Routing::Foreign);
                }
                if is_tagged {
                    break;
                }
                self.loops.sweep.wake(&aws_identity);
                surveyed.await;
            }
            let served = !hook::is_eks(name) && self.learn(&key, group, name, transition);
            let is_member = self.fleet.state.lock().home(id).is_some();
            if is_member {
                self.hook_fired(notice, &key, id, name, leaving).await;
            }
            routing = Routing::Unsaved;
            let is_stored = || {
                self.tagged
                    .lock()
                    .stored
                    .as_ref()
                    .and_then(|stored| stored.get(group))
                    .is_some_and(|hooks| hooks.contains_key(name))
            };
            while served && !is_stored() {
                let _ = tokio::time::timeout(
                    Duration::from_millis(200),
                    self.fleet.surveyed.notified(),
                )
                .await;
            }
            Some(if served && is_member {
                Routing::Handled
            } else {
                Routing::Foreign
            })
        };
        tokio::time::timeout(PATIENCE, follow)
            .await
            .ok()
            .flatten()
            .unwrap_or(routing)
    }

    /// Says whether the hook is now known.
    fn learn(&self, pool: &Key, group: &str, name: &str, transition: Transition) -> bool {
        let mut tagged = self.tagged.lock();
        let hooks = tagged.heard.entry(group.to_owned()).or_default();
        if hooks
            .get(name)
            .is_none_or(|known| known != transition.as_str())
            && (hooks.len() < MOST_HOOKS || hooks.contains_key(name))
        {
            hooks.insert(name.to_owned(), transition.as_str().to_owned());
            self.loops.describe.wake(pool);
            self.loops.pool.wake(pool);
        }
        hooks.contains_key(name)
    }

    pub async fn describe_tagged(&self, key: &Key, tracked: &Tracked) -> PassResult {
        let Some(snapshot) = &tracked.snapshot else {
            return Ok(None);
        };
        let loaded = self.load_heard(&key.namespace).await;
        let account = self.cloud.account(&tracked.source.aws_identity).await;
        let mut hooks = HookSet {
            read_at: self.now(),
            by_group: BTreeMap::new(),
        };
        let named = self
            .pool_scope(key)
            .and_then(|scope| scope.settings.hooks.serve.clone())
            .unwrap_or_default();
        let mut denied = false;
        for group in &snapshot.groups {
            let described = match group.name.as_str() {
                NO_GROUP => Some(Vec::new()),
                _ if denied => None,
                name => match unless_gone(account.hooks(name).await) {
                    Err(failure) if failure.class == Class::Denied => None,
                    other => Some(other?.unwrap_or_default()),
                },
            };
            denied |= described.is_none();
            hooks.by_group.insert(
                group.name.clone(),
                standalone::hooks(described, self.tagged.lock().heard.get(&group.name), &named),
            );
        }
        self.tagged.lock().hooks_denied = denied;
        let changed = tracked
            .hooks
            .as_ref()
            .is_none_or(|old| old.by_group != hooks.by_group);
        self.update(key, &tracked.source, |tracked| {
            tracked.hooks = Some(Arc::new(hooks))
        });
        if changed {
            self.wake_members(key);
        }
        loaded.map(|()| None)
    }

    /// Each time, because an earlier leader may have added to it.
    async fn load_heard(&self, namespace: &str) -> Fallible {
        let read = self
            .management
            .api
            .get(kinds::CONFIG_MAP, &Key::new(namespace, HEARD_HOOKS))
            .await?;
        let stored: Heard = read
            .and_then(|raw| serde_json::from_str(raw.data["hooks"].as_str()?).ok())
            .unwrap_or_default();
        let mut tagged = self.tagged.lock();
        for (group, hooks) in stored.iter() {
            let heard = tagged.heard.entry(group.clone()).or_default();
            for (name, transition) in hooks.iter().filter(|(name, _)| !hook::is_eks(name)) {
                heard
                    .entry(name.clone())
                    .or_insert_with(|| transition.clone());
            }
        }
        tagged.stored = Some(stored);
        Ok(())
    }

    /// Stores the hooks that have been heard, and reports.
    pub async fn standalone_pass(&self, key: &Key) -> PassResult {
        self.report_standalone(key);
        let heard = {
            let mut tagged = self.tagged.lock();
            if tagged
                .stored
                .as_ref()
                .is_none_or(|stored| *stored == tagged.heard)
            {
                return Ok(None);
            }
            // A group without instances is forgotten. Its next hook's message teaches it again.
            let in_use: BTreeSet<String> = tagged.groups.values().cloned().collect();
            tagged.heard.retain(|group, _| in_use.contains(group));
            tagged.heard.clone()
        };
        let body =
            json!({"metadata": {"name": HEARD_HOOKS}, "data": {"hooks": json!(heard).to_string()}});
        self.management
            .api
            .send(
                &Request::new(
                    Verb::Apply,
                    kinds::CONFIG_MAP,
                    &key.sibling(HEARD_HOOKS),
                    body,
                ),
                Priority::Tidying,
            )
            .await?;
        self.tagged.lock().stored = Some(heard);
        self.fleet.surveyed.notify_waiters();
        Ok(None)
    }
}
