//! Judges the causes whose response is of our own choosing. `None` withdraws the cause.

use super::demand::{Choice, Demand, Inquiry, Order};
use crate::model::api::policy::Response;
use crate::model::api::retirement::CauseKind;
use crate::model::facts::instance_view::Membership;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::scope::PoolStage;
use crate::model::time::{Span, Time, hours};
use crate::plan::Plan;
use crate::plan::admission::calendar::Calendar;
use crate::plan::retire::wait::Wait;

/// Covers a lost "closed" message.
pub const MAINTENANCE_WINDOW: Span = hours(24);

/// The response, as far as the pool and the instance allow one of our own choosing.
pub fn choose(inquiry: &Inquiry, response: Response, plan: &mut Plan) -> Option<Demand> {
    if inquiry.view.scope.stage != PoolStage::Active {
        return None;
    }
    choose_for_instance(inquiry, response, plan)
}

fn choose_for_instance(inquiry: &Inquiry, response: Response, plan: &mut Plan) -> Option<Demand> {
    let view = inquiry.view;
    if view.is_detached() {
        return None;
    }
    if response == Response::Report || view.is_terminating() {
        return Some(inquiry.confirmed(Response::Report));
    }
    let is_out_of_service = matches!(
        view.stage(),
        Some(Stage::Standby | Stage::Detaching | Stage::ReplacingRootVolume | Stage::Other)
    );
    let is_ordered_first =
        inquiry.cause.kind == CauseKind::Requested && inquiry.order == Order::ReplaceFirst;
    // What a later version may have begun is not ours to undo.
    let is_later_versions = view.scope.is_policy_unread || view.has_unreadable_record;
    match view.membership {
        _ if view.is_warm() => None,
        Membership::Unlisted { .. } | Membership::Unknown => Some(inquiry.unread(plan)),
        _ if view.is_paused() && (view.scope.stage != PoolStage::Active || is_later_versions) => {
            Some(inquiry.undecided(Wait::Pause))
        }
        _ if is_out_of_service && response.replaces() => {
            Some(inquiry.undecided(Wait::NotInService))
        }
        _ if view.is_down() => {
            let demand = inquiry.chosen(response.min(Response::Replace));
            // Nothing waits for a dead instance, apart from the guards against replacing a whole pool at once.
            Some(match inquiry.cause.kind {
                CauseKind::Remediation
                | CauseKind::Outdated
                | CauseKind::Expired
                | CauseKind::Unhealthy => demand,
                _ => force(inquiry, demand),
            })
        }
        // Only a group launches on a termination. An order is not bent, though.
        Membership::Ungrouped if !is_ordered_first => {
            Some(inquiry.chosen(response.min(Response::Replace)))
        }
        _ => Some(inquiry.chosen(response)),
    }
}

/// The demand without its need for admission. It still waits out a pause.
fn force(inquiry: &Inquiry, demand: Demand) -> Demand {
    if demand.choice.is_some() && inquiry.view.is_paused() {
        return inquiry.undecided(Wait::Pause);
    }
    Demand {
        choice: None,
        ..demand
    }
}

/// A replacement whose drain has begun outlives its cause.
fn is_under_way(inquiry: &Inquiry, response: Response) -> bool {
    let status = inquiry.status;
    response.replaces()
        && status
            .drain_started_at
            .or(status.termination_requested_at)
            .is_some()
}

pub fn rebalance(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let response = inquiry.settings.rebalance;
    if !is_under_way(inquiry, response)
        && plan.reached(inquiry.cause.time + inquiry.settings.rebalance_expiry)
    {
        return None;
    }
    if response == Response::Report {
        return choose(inquiry, response, plan);
    }
    match inquiry.is_interruptible(plan) {
        Some(true) => choose(inquiry, response, plan),
        Some(false) => None,
        None => Some(inquiry.undecided(Wait::Confirmation)),
    }
}

pub fn scheduled_change(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let view = inquiry.view;
    let mut response = inquiry.settings.scheduled_change;
    let start = inquiry.cause.deadline?;
    if !is_under_way(inquiry, response) && plan.reached(start + MAINTENANCE_WINDOW) {
        return None;
    }
    let lead_time = inquiry.settings.scheduled_change_lead_time;
    let forced_at = start - time_for_drain(inquiry);
    let begin = last_window(inquiry, forced_at).unwrap_or(start - lead_time);
    if response != Response::Report && !plan.reached(begin) {
        let demand = choose(inquiry, Response::Report, plan)?;
        return Some(Demand {
            deadline: Some(start),
            wait: Wait::LeadTime { start, begin },
            ..demand
        });
    }
    let is_forced = plan.reached(forced_at);
    if is_forced && !view.has_proven_drain_hook() {
        response = response.min(Response::Replace);
    }
    let mut demand = choose(inquiry, response, plan)?;
    // An instance that we have terminated ahead of its drain still has to be empty in time.
    if view.is_terminating() && is_under_way(inquiry, response) {
        demand.response = Response::Drain;
    }
    demand.choice = demand.choice.map(|choice| Choice {
        needs_window: true,
        forced_at: Some(forced_at),
        ..choice
    });
    if is_forced {
        demand = force(inquiry, demand);
    }
    demand.since = begin.max(inquiry.cause.noticed_at);
    // A start that had passed before we heard of it is no reason to break a budget.
    if start > inquiry.cause.noticed_at {
        demand.deadline = Some(start);
    }
    Some(demand)
}

/// How long before its start a scheduled change becomes forced. Without windows, the budget gets half of a lead time that the timeout would fill.
fn time_for_drain(inquiry: &Inquiry) -> Span {
    let (timeout, lead_time) = (
        inquiry.view.drain_timeout(),
        inquiry.settings.scheduled_change_lead_time,
    );
    if timeout >= lead_time && inquiry.view.scope.settings.disruption.windows.is_empty() {
        return lead_time / 2;
    }
    timeout.min(lead_time)
}

/// When the last window before `forced_at` opens. If none will, the change queues at once, so that this shows. `None` without windows.
fn last_window(inquiry: &Inquiry, forced_at: Time) -> Option<Time> {
    let scope = &inquiry.view.scope;
    if scope.settings.disruption.windows.is_empty() {
        return None;
    }
    let noticed_at = inquiry.cause.noticed_at;
    let calendar = Calendar::of(scope).ok();
    let last = calendar.and_then(|calendar| calendar.last_opening(noticed_at, forced_at));
    Some(last.map_or(noticed_at, |opening| opening.from))
}

pub fn requested(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let response = inquiry.settings.request;
    match inquiry.order {
        Order::None => None,
        Order::Plain => choose(inquiry, response, plan),
        Order::ReplaceFirst => choose(inquiry, Response::ReplaceFirst, plan),
        Order::Force => {
            let demand = choose(inquiry, response.min(Response::Replace), plan)?;
            Some(force(inquiry, demand))
        }
    }
}

pub fn machine_deleted(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let view = inquiry.view;
    if view.membership != Membership::Ungrouped {
        return if view.is_pair_deleted() {
            choose(inquiry, inquiry.settings.request, plan)
        } else {
            None
        };
    }
    // A deleted Machine outside pools is past recall, and its drain is ours until we let go of it.
    let is_deleted = view.is_pair_deleted() || !view.has_pair();
    if is_deleted && matches!(view.scope.stage, PoolStage::Active | PoolStage::Releasing) {
        return choose_for_instance(inquiry, Response::Replace, plan);
    }
    None
}

pub fn remediation(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    if !inquiry.view.needs_remediation() {
        return None;
    }
    choose(inquiry, inquiry.settings.remediation, plan)
}

pub fn standby(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    match inquiry.view.membership {
        Membership::Unknown => Some(inquiry.unread(plan)),
        _ if inquiry.view.stage() == Some(Stage::Standby) => {
            choose(inquiry, inquiry.settings.standby, plan)
        }
        _ if inquiry.has_left(|stage| stage == Stage::Standby)
            || inquiry.view.is_terminating()
            || inquiry.is_group_read_firm() =>
        {
            None
        }
        _ => Some(inquiry.unread(plan)),
    }
}
