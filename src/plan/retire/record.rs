//! The Retirement object: when one begins, what is written to it, its Events, and when it goes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::causes::table::rules;
use super::wait::{MARKS_REFUSED, missed_replacement};
use crate::model::action::ObjectWrite;
use crate::model::api::names::capi;
use crate::model::api::receipt::Receipt;
use crate::model::api::retirement::{
    Blocker, Cause, Outcome, Phase, Record, Replacement, Spec, Status,
};
use crate::model::event::EventText;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::meta::Meta;
use crate::model::facts::objects::Retirement;
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::failure::{Class, Failure};
use crate::model::ids::InstanceKey;
use crate::model::target::Target;
use crate::model::time::{Span, Time, hours, secs};

const KEPT_FOR: Span = hours(1);
/// A running clock alone is saved this often. A crash loses that much, which only makes a timeout later.
const CLOCK_STEP: Span = secs(30);

/// A record as it should be stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Draft {
    pub record: Record,
    /// It begins a new retirement in place of a finished one.
    pub renewed: bool,
}

/// How much of a running drain clock is worth a write.
#[derive(Clone, Copy, PartialEq)]
pub enum SaveClock {
    InSteps,
    /// The agent is stopping.
    Exactly,
}

impl Draft {
    /// The open record, or a new one.
    pub fn continuing(known: Option<&Record>) -> Self {
        match known {
            Some(finished) if finished.is_finished() => Self {
                record: finished.successor(),
                renewed: true,
            },
            _ => Self {
                record: known.cloned().unwrap_or_else(Record::by_agent),
                renewed: false,
            },
        }
    }

    /// With the cause that a message carries. `None` if the message says nothing new.
    pub fn with_cause(known: Option<&Record>, scope: &Scope, cause: Cause) -> Option<Self> {
        if known.is_some_and(|known| !known.is_new(&cause)) {
            return None;
        }
        let mut draft = Self::continuing(known);
        draft.place_in(scope);
        draft.record.put(cause);
        Some(draft)
    }

    pub fn place_in(&mut self, scope: &Scope) {
        self.record.spec.cluster = Some(scope.cluster_key.name.clone());
        self.record.spec.pool = scope.pool_name().map(str::to_owned);
    }
}

/// Creates the Retirement, or brings its causes up to date. Its origin is the user's to change.
pub fn spec_write(
    key: &InstanceKey,
    stored: Option<(&Meta, &Record)>,
    new: &Spec,
    watch_filter: Option<&str>,
) -> Option<ObjectWrite> {
    let target = Target::Retirement;
    let labels = BTreeMap::from_iter(watch_filter.map(|value| (capi::WATCH_FILTER, value)));
    let Some((meta, Record { spec: old, .. })) = stored else {
        // Only a person gives orders. If theirs was just deleted, this must not bring it back.
        let mut spec = new.clone();
        spec.take_order_from(&Record::by_agent().spec);
        let body = json!({"metadata": {"name": key.id.as_str(), "labels": labels}, "spec": spec});
        return Some(ObjectWrite::Create {
            target,
            key: key.retirement(),
            body,
        });
    };
    if old.causes == new.causes && old.cluster == new.cluster && old.pool == new.pool {
        return None;
    }
    let spec = json!({"causes": new.causes, "cluster": new.cluster, "pool": new.pool});
    Some(ObjectWrite::Patch {
        target,
        of: meta.clone(),
        body: json!({"metadata": {"labels": labels}, "spec": spec}),
    })
}

pub fn status_write(
    meta: &Meta,
    old: &Status,
    new: &Status,
    clock: SaveClock,
) -> Option<ObjectWrite> {
    let mut worth_saving = Status {
        counted_to: None,
        ..new.clone()
    };
    let unsaved_time = new.drain_time.unwrap_or_default() - old.drain_time.unwrap_or_default();
    if clock == SaveClock::InSteps && unsaved_time < CLOCK_STEP {
        worth_saving.drain_time = old.drain_time;
    }
    // The next agent can count a running outage on from what is stored.
    if is_same_but_for_downtime(old, new) {
        worth_saving.receipt = old.receipt;
        worth_saving.outages.clone_from(&old.outages);
    }
    if worth_saving == *old {
        return None;
    }
    // A merge patch keeps what it does not name.
    let mut status = json!(new);
    for name in json!(old).as_object()?.keys() {
        status.as_object_mut()?.entry(name).or_insert(Value::Null);
    }
    Some(ObjectWrite::PatchStatus {
        target: Target::Retirement,
        of: meta.clone(),
        status,
    })
}

fn is_same_but_for_downtime(old: &Status, new: &Status) -> bool {
    let counts = |status: &Status| {
        status.receipt.map(|receipt| Receipt {
            downtime: Span::ZERO,
            ..receipt
        })
    };
    let starts = |status: &Status| Vec::from_iter(status.outages.iter().map(|outage| outage.since));
    !new.outages.is_empty() && counts(old) == counts(new) && starts(old) == starts(new)
}

/// The Events for one write of the status.
pub fn events(old: &Status, new: &Status) -> Vec<EventText> {
    let node = new.node.as_deref().unwrap_or("none");
    let cause = new
        .cause
        .map(|kind| format!("{kind:?}"))
        .unwrap_or_default();
    let entered = (new.phase != old.phase).then_some(new.phase);
    let is_blocked = |status: &Status| {
        status
            .blockers
            .iter()
            .any(|blocker| blocker.budget.is_some())
    };
    let mut events = Vec::new();
    if matches!(entered, Some(Phase::Reported | Phase::Scheduled)) {
        events.push(EventText::normal(
            "Noticed",
            format!("{cause}: {}", new.message),
        ));
    }
    if new.cordoned_at.is_some() && old.cordoned_at.is_none() {
        events.push(EventText::normal(
            "Cordoned",
            format!("Cordoned Node {node} because of {cause}"),
        ));
    }
    if old.admission.is_some() && new.admission.is_none() && new.phase == Phase::Queued {
        events.push(EventText::normal(
            "Stopped",
            format!("Stopped the departure of Node {node}: {}", new.message),
        ));
    }
    if new.replacement != old.replacement {
        let is_overdue = new.replacement == Some(Replacement::Overdue);
        if let Some(why) = missed_replacement(new).or(is_overdue.then_some(&new.message)) {
            events.push(EventText::warning(
                "ReplacementMissing",
                format!("Node {node}: {why}"),
            ));
        }
    }
    if is_blocked(new) && !is_blocked(old) {
        events.push(EventText::warning("DrainBlocked", &new.message));
    }
    if new.forced && !old.forced {
        events.push(EventText::warning(
            "PodsForced",
            format!("Out of time; deleting the remaining pods of Node {node}"),
        ));
    }
    if let Some((_, why)) = new.message.split_once(MARKS_REFUSED)
        && !old.message.contains(MARKS_REFUSED)
    {
        events.push(EventText::warning(
            "MarksRefused",
            format!("Cannot mark Node {node}{why}"),
        ));
    }
    if let (None, Some(why)) = (&old.surge_refusal, &new.surge_refusal) {
        events.push(EventText::warning(
            "SurgeRefused",
            format!("Evicting from Node {node} without a surge: {why}"),
        ));
    }
    for Blocker { pod, reason, .. } in new.surge_timeouts.iter().skip(old.surge_timeouts.len()) {
        events.push(EventText::warning(
            "SurgeTimedOut",
            format!("Out of time; evicting {pod} although {reason}"),
        ));
    }
    let overrun = |status: &Status| status.load_balancers.clone()?.message;
    if let Some(what) = overrun(new).filter(|_| overrun(new) != overrun(old)) {
        events.push(EventText::warning(
            "LoadBalancersTimedOut",
            format!("Node {node}: {what}"),
        ));
    }
    if let Some(pods) = left_behind(old, new) {
        events.push(EventText::warning(
            "PodsLeftBehind",
            format!("The drain of Node {node} has ended without {pods}"),
        ));
    }
    if new.completed_hooks.len() > old.completed_hooks.len() {
        events.push(EventText::normal(
            "HookCompleted",
            format!("Completed {}", new.completed_hooks.join(", ")),
        ));
    }
    match entered {
        Some(Phase::Completed) => {
            let receipt = new
                .receipt
                .map(|receipt| format!("; {receipt}"))
                .unwrap_or_default();
            events.push(EventText::normal(
                "Completed",
                format!("{}{receipt}", new.message),
            ));
        }
        Some(Phase::Cancelled) => events.push(EventText::normal("Cancelled", &new.message)),
        Some(Phase::Rejected) => events.push(EventText::warning("Rejected", &new.message)),
        _ => {}
    }
    events
}

/// The pods that a drain has just given up on, each with the reason.
pub fn left_behind(old: &Status, new: &Status) -> Option<String> {
    let has_just_ended = new.outcome == Some(Outcome::Forced) && old.outcome != new.outcome;
    let pods: Vec<_> = new
        .blockers
        .iter()
        .map(|blocker| format!("{} ({})", blocker.pod, blocker.reason))
        .collect();
    (has_just_ended && !pods.is_empty()).then(|| pods.join(", "))
}

/// A namespace that is being deleted takes no new objects, and a finished retirement has nothing to lose,
/// unless it is all that keeps a detached instance from being drained again.
pub fn may_go_unsaved(view: Option<&InstanceView>, draft: &Record, failure: &Failure) -> bool {
    let is_needed =
        view.is_some_and(|view| view.scope.stage == PoolStage::Active && view.is_detached());
    draft.is_finished() && !is_needed && matches!(failure.class, Class::Denied | Class::Gone)
}

pub fn has_expired(record: &Record, now: Time) -> bool {
    record.is_finished() && record.status.finished_at < Some(now - KEPT_FOR)
}

/// In standalone mode the only marks are those of open Retirements. Without its record, a cordon of our own choosing is undone.
pub fn is_deleted_by_release(record: &Record) -> bool {
    !record.is_finished()
        && record
            .spec
            .causes
            .iter()
            .all(|cause| cause.withdrawn || rules(cause.kind).ends_at_release)
}

/// Whether this change to the stored Retirement ends what was drafted from it. What AWS or Cluster API still shows is found again.
pub fn voids_draft(old: &Retirement, new: Option<&Retirement>) -> bool {
    match new {
        // Deleting a Retirement withdraws it.
        None => true,
        Some(new) => new.meta.uid != old.meta.uid || new.record.is_ok() != old.record.is_ok(),
    }
}
