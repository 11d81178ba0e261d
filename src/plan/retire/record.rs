//! The Retirement object: when one begins, and what is written to it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::causes::table::{Asker, rules};
use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::receipt::Receipt;
use crate::model::api::retirement::{Cause, Origin, Record, Status};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::meta::Meta;
use crate::model::facts::objects::Retirement;
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::failure::{Class, Failure};
use crate::model::ids::{InstanceKey, pool_label};
use crate::model::target::Target;
use crate::model::time::{Span, secs};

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

/// Creates the Retirement, or brings its causes and labels up to date. Its origin is the user's to change.
pub fn spec_write(
    key: &InstanceKey,
    stored: Option<(&Meta, &Record)>,
    draft: &Record,
    watch_filter: Option<&str>,
) -> Option<ObjectWrite> {
    let target = Target::Retirement;
    let new = &draft.spec;
    let origin = stored.map_or(Origin::Agent, |(_, record)| record.spec.origin);
    let mut labels = labels(draft, origin);
    labels.extend(watch_filter.map(|value| (capi::WATCH_FILTER, value.to_owned())));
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
    let is_labelled = labels
        .iter()
        .all(|(key, value)| meta.label(key) == Some(value));
    if is_labelled && old.causes == new.causes && old.cluster == new.cluster && old.pool == new.pool
    {
        return None;
    }
    let spec = json!({"causes": new.causes, "cluster": new.cluster, "pool": new.pool});
    Some(ObjectWrite::Patch {
        target,
        of: meta.clone(),
        body: json!({"metadata": {"labels": labels}, "spec": spec}),
    })
}

fn labels(record: &Record, origin: Origin) -> BTreeMap<&'static str, String> {
    let cause = record
        .status
        .cause
        .or(record.spec.causes.last().map(|cause| cause.kind));
    let mut labels = BTreeMap::from([(names::ORIGIN, format!("{origin:?}"))]);
    labels.extend(cause.map(|kind| (names::CAUSE, format!("{kind:?}"))));
    labels.extend(
        record
            .spec
            .pool
            .as_ref()
            .map(|pool| (names::POOL, pool_label(pool))),
    );
    labels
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

/// A namespace that is being deleted takes no new objects, and a finished retirement has nothing to lose,
/// unless it is all that keeps a detached instance from being drained again.
pub fn may_go_unsaved(view: Option<&InstanceView>, draft: &Record, failure: &Failure) -> bool {
    let is_needed =
        view.is_some_and(|view| view.scope.stage == PoolStage::Active && view.is_detached());
    draft.is_finished() && !is_needed && matches!(failure.class, Class::Denied | Class::Gone)
}

/// Deleting an order withdraws the order. AWS will not send its notices again, so they go on in a record of our own.
pub fn without_order(deleted: &Record) -> Option<Record> {
    if deleted.spec.origin != Origin::User || deleted.is_finished() {
        return None;
    }
    let mut rest = deleted.successor();
    let mut notices = deleted
        .spec
        .causes
        .iter()
        .filter(|cause| !cause.withdrawn && matches!(rules(cause.kind).asker.0, Asker::Notice(_)))
        .peekable();
    notices.peek()?;
    rest.spec.causes.extend(notices.cloned());
    rest.status.node.clone_from(&deleted.status.node);
    Some(rest)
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
