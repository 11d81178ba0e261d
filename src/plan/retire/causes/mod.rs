//! Finds an instance's causes to leave, checks each against the world, and settles them into one response.

pub mod chosen;
pub mod demand;
pub mod forced;
pub mod polled;
#[cfg(test)]
mod polled_tests;
pub mod routine;
#[cfg(test)]
mod routine_tests;
pub mod signs;
pub mod table;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use self::demand::{Certainty, Demand, Inquiry, Order};
use self::signs::Scene;
use self::table::{KINDS, Pressure, rules};
use super::evictions::Deadline;
use super::wait::Wait;
use crate::model::api::policy::Response;
use crate::model::api::retirement::{Cause, CauseKind, Record, Spec, Status};
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::text::line;
use crate::model::time::{Time, secs};
use crate::plan::Plan;
use crate::plan::retire::causes::table::AfterDrain;

/// What all the causes ask for together.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub lead: Demand,
    /// The nearest of those that call for a drain.
    pub deadline: Option<Deadline>,
    /// One of the causes could not be checked.
    pub undecided: bool,
    /// A two-minute notice, which waits for no other drain.
    pub urgent: bool,
    /// Terminate before the drain, because our hook will hold the instance.
    pub replace_early: bool,
    /// The instance will not come back.
    pub ending: bool,
}

/// Adds the causes that show without a message.
pub fn observe(view: &InstanceView, record: &mut Record, now: Time) {
    let ends = |cause: &Cause| !cause.withdrawn && rules(cause.kind).ends_instance;
    let is_ending = record.status.cordoned_at.is_some() && record.spec.causes.iter().any(ends);
    let scene = Scene {
        view,
        record,
        now,
        is_ending,
    };
    let mut found = Vec::new();
    for &kind in KINDS {
        if record.standing(kind).is_none()
            && let Some(began) = (rules(kind).sign)(&scene)
        {
            found.push(Cause::new(kind, began, now));
        }
    }
    for mut cause in found {
        if cause.kind == CauseKind::Unhealthy {
            cause.id = view
                .findings
                .illness()
                .map(|illness| line(&illness.what, 200));
        }
        record.put(cause);
    }
    polled::merge(view, record, now);
}

/// The standing cause for which a lifecycle hook holds the instance.
pub fn held_by_hook(record: &Record) -> Option<&Cause> {
    let held = KINDS
        .iter()
        .filter(|kind| rules(**kind).pressure == Pressure::HeldByHook);
    held.copied().find_map(|kind| record.standing(kind))
}

pub fn has_two_minute_notice(record: &Record) -> bool {
    let mut standing = record.spec.causes.iter().filter(|cause| !cause.withdrawn);
    standing.any(|cause| rules(cause.kind).pressure == Pressure::TwoMinuteNotice)
}

/// An instance that has come back from one wait can enter another within the same retirement, even between two reads.
pub fn may_wait_twice(spec: &Spec) -> bool {
    spec.causes
        .iter()
        .any(|cause| rules(cause.kind).after_drain == AfterDrain::ComesBack)
}

fn judge(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let view = inquiry.view;
    if view.is_ours() || inquiry.status.drained_at.is_some() {
        return (rules(inquiry.cause.kind).judge)(inquiry, plan);
    }
    // The instance may be too new to show in a read.
    if inquiry.is_group_read_firm() || view.membership == Membership::Ungrouped {
        return None;
    }
    plan.poll_group(view, inquiry.cause.noticed_at, secs(2));
    Some(inquiry.undecided(Wait::Membership))
}

/// What each cause asks for. Those that no longer hold are withdrawn.
pub fn judge_all(
    view: &InstanceView,
    spec: &mut Spec,
    status: &Status,
    plan: &mut Plan,
) -> Vec<Demand> {
    let mut demands = Vec::new();
    let order = Order::of(spec);
    for cause in spec.causes.iter_mut().filter(|cause| !cause.withdrawn) {
        let inquiry = Inquiry {
            cause,
            view,
            settings: &view.scope.settings.causes,
            status,
            order,
        };
        match judge(&inquiry, plan) {
            Some(demand) => demands.push(demand),
            None => cause.withdrawn = true,
        }
    }
    demands
}

/// `None` when no cause is left.
pub fn combine(mut demands: Vec<Demand>) -> Option<Verdict> {
    let mut verdict = Verdict {
        lead: demands.first()?.clone(),
        deadline: None,
        undecided: demands
            .iter()
            .any(|demand| demand.certainty == Certainty::Undecided),
        urgent: false,
        replace_early: false,
        ending: false,
    };
    for demand in demands
        .iter_mut()
        .filter(|demand| demand.response >= Response::Drain)
    {
        let rules = rules(demand.kind);
        verdict.ending |= rules.ends_instance || demand.response.replaces();
        if let Some(at) = demand.deadline {
            let deadline = Deadline {
                at,
                since: demand.since,
            };
            verdict.deadline = Some(
                verdict
                    .deadline
                    .map_or(deadline, |nearest| nearest.min(deadline)),
            );
        }
        if rules.pressure == Pressure::TwoMinuteNotice {
            verdict.urgent = true;
            verdict.replace_early |= demand.response.replaces();
            // An interruption ends the instance by itself, so for the drain it counts as no more than that.
            demand.response = Response::Drain;
        }
    }
    let strongest_then_nearest = |demand: &Demand| {
        (
            Reverse(demand.response),
            !matches!(demand.wait, Wait::Admission { .. }),
            demand.deadline.unwrap_or(Time::NEVER),
        )
    };
    verdict.lead = demands.into_iter().min_by_key(strongest_then_nearest)?;
    Some(verdict)
}
