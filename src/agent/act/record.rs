//! The loop that writes drafts to Retirements, and removes finished ones.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::agent::Agent;
use crate::k8s::kinds;
use crate::model::action::ObjectWrite;
use crate::model::api::names::capi;
use crate::model::api::retirement::{Origin, Phase, Record, Spec, Status};
use crate::model::facts::objects::Retirement;
use crate::model::failure::{Class, Fallible};
use crate::model::ids::InstanceKey;
use crate::model::target::Target;
use crate::model::time::{Span, hours, secs};
use crate::runtime::{PassResult, Priority};

const KEPT_FOR: Span = hours(1);
/// A running clock alone is saved this often. A crash loses that much, which only makes a timeout later.
const CLOCK_STEP: Span = secs(30);

impl Agent {
    pub async fn record_pass(&self, key: &InstanceKey) -> PassResult {
        self.damper.lull().await;
        self.save(key, false).await?;
        let idle = self
            .stored(key)
            .filter(|_| !self.cases.lock().contains_key(key) && self.view(key).is_some());
        let expired = idle.filter(|stored| {
            stored.record.is_finished()
                && stored.record.status.finished_at < Some(self.now() - KEPT_FOR)
        });
        if let Some(stored) = expired {
            self.management
                .write(
                    &ObjectWrite::Delete(Target::Retirement, stored.meta.clone()),
                    Priority::Tidying,
                )
                .await?;
        }
        Ok(None)
    }

    fn stored(&self, key: &InstanceKey) -> Option<Arc<Retirement>> {
        self.management.retirements.get(&key.retirement())
    }

    pub async fn save(&self, key: &InstanceKey, exact_clock: bool) -> Fallible {
        let Some((draft, replaces)) = self
            .cases
            .lock()
            .get(key)
            .map(|case| (case.draft.clone(), case.replaces.clone()))
        else {
            return Ok(());
        };
        if self.config.dry_run {
            self.cases
                .lock()
                .get_mut(key)
                .into_iter()
                .flat_map(|case| case.waiting.drain(..))
                .for_each(|waiting| waiting.send(()).unwrap_or(()));
            return Ok(());
        }
        let saved = self.save_spec(key, &draft, replaces.as_ref()).await;
        // A namespace that is being deleted takes no new objects, and a finished case has nothing to lose.
        if saved.as_ref().is_err_and(|failure| {
            draft.is_finished() && matches!(failure.class, Class::Denied | Class::Gone)
        }) {
            self.close(key, &draft);
        }
        saved?;
        let Some(stored) = self
            .stored(key)
            .filter(|stored| Some(&stored.meta.uid) != replaces.as_ref())
        else {
            return Ok(());
        };
        if let Some(case) = self
            .cases
            .lock()
            .get_mut(key)
            .filter(|case| case.draft.spec.causes == stored.record.spec.causes)
        {
            for waiting in case.waiting.drain(..) {
                let _ = waiting.send(());
            }
        }
        let (old, new) = (&stored.record.status, &draft.status);
        let clock_moved =
            new.drain_time.unwrap_or_default() - old.drain_time.unwrap_or_default() >= CLOCK_STEP;
        if *old
            != (Status {
                counted_to: None,
                drain_time: if clock_moved || exact_clock {
                    new.drain_time
                } else {
                    old.drain_time
                },
                ..new.clone()
            })
        {
            let status = replacing(json!(old), json!(new));
            self.management
                .write(
                    &ObjectWrite::PatchStatus {
                        target: Target::Retirement,
                        of: stored.meta.clone(),
                        status,
                    },
                    Priority::Tidying,
                )
                .await?;
            for (warning, reason, message) in events(old, new) {
                self.management
                    .event(kinds::RETIREMENT, &stored.meta, warning, reason, &message);
            }
        }
        self.close(key, &draft);
        Ok(())
    }

    fn close(&self, key: &InstanceKey, saved: &Record) {
        let mut open = self.cases.lock();
        if saved.is_finished() && open.get(key).is_some_and(|case| case.draft == *saved) {
            open.remove(key);
        }
    }

    async fn save_spec(
        &self,
        key: &InstanceKey,
        draft: &Record,
        replaces: Option<&String>,
    ) -> Fallible {
        let (target, mut stored) = (Target::Retirement, self.stored(key));
        if let Some(finished) = stored.take_if(|stored| Some(&stored.meta.uid) == replaces) {
            self.management
                .write(
                    &ObjectWrite::Delete(target, finished.meta.clone()),
                    Priority::Tidying,
                )
                .await?;
        }
        let labels = self
            .management
            .share
            .watch_filter
            .iter()
            .map(|value| (capi::WATCH_FILTER, value.as_str()));
        let labels: std::collections::BTreeMap<_, _> = labels.collect();
        let write = match stored {
            None => {
                // Only a person gives orders. If theirs was just deleted, this must not bring it back.
                let spec = Spec {
                    origin: Origin::Agent,
                    ..draft.spec.clone()
                };
                let body =
                    json!({"metadata": {"name": key.id.as_str(), "labels": labels}, "spec": spec});
                ObjectWrite::Create {
                    target,
                    key: key.retirement(),
                    body,
                }
            }
            Some(stored) => {
                let (old, new) = (&stored.record.spec, &draft.spec);
                if (&old.causes, &old.cluster, &old.pool) == (&new.causes, &new.cluster, &new.pool)
                {
                    return Ok(());
                }
                let body = json!({"metadata": {"labels": labels}, "spec": {"causes": new.causes, "cluster": new.cluster, "pool": new.pool}});
                ObjectWrite::Patch {
                    target,
                    of: stored.meta.clone(),
                    body,
                }
            }
        };
        self.management.write(&write, Priority::Tidying).await
    }
}

/// The merge patch that turns one flat object into another.
fn replacing(old: Value, mut new: Value) -> Value {
    if let (Value::Object(old), Value::Object(new)) = (old, &mut new) {
        for (key, _) in old {
            new.entry(key).or_insert(Value::Null);
        }
    }
    new
}

/// Whether each is a warning, its reason and its message.
fn events(old: &Status, new: &Status) -> Vec<(bool, &'static str, String)> {
    let node = new.node.as_deref().unwrap_or("none");
    let cause = new
        .cause
        .map(|kind| format!("{kind:?}"))
        .unwrap_or_default();
    let entered = |phase| new.phase == phase && old.phase != phase;
    let blocked = |status: &Status| {
        status
            .blockers
            .iter()
            .any(|blocker| blocker.budget.is_some())
    };
    let all = [
        (
            entered(Phase::Reported) || entered(Phase::Scheduled),
            false,
            "Noticed",
            format!("{cause}: {}", new.message),
        ),
        (
            new.cordoned_at.is_some() && old.cordoned_at.is_none(),
            false,
            "Cordoned",
            format!("Cordoned Node {node} because of {cause}"),
        ),
        (
            blocked(new) && !blocked(old),
            true,
            "DrainBlocked",
            new.message.clone(),
        ),
        (
            new.forced && !old.forced,
            true,
            "PodsForced",
            format!("Out of time; deleting the remaining pods of Node {node}"),
        ),
        (
            new.completed_hooks.len() > old.completed_hooks.len(),
            false,
            "HookCompleted",
            format!("Completed {}", new.completed_hooks.join(", ")),
        ),
        (
            entered(Phase::Completed),
            false,
            "Completed",
            new.message.clone(),
        ),
        (
            entered(Phase::Cancelled),
            false,
            "Cancelled",
            new.message.clone(),
        ),
        (
            entered(Phase::Rejected),
            true,
            "Rejected",
            new.message.clone(),
        ),
    ];
    all.into_iter()
        .filter(|(happened, ..)| *happened)
        .map(|(_, warning, reason, message)| (warning, reason, message))
        .collect()
}
