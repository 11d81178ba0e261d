//! Judges the causes whose response is of our own choosing. `None` withdraws the cause.

use super::demand::{Demand, Inquiry};
use crate::model::api::policy::Response;
use crate::model::api::retirement::Origin;
use crate::model::facts::instance_view::Membership;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::scope::PoolStage;
use crate::model::time::{Span, hours};
use crate::plan::Plan;
use crate::plan::retire::admission::Turn;
use crate::plan::retire::wait::Wait;

/// Covers a lost "closed" message.
const MAINTENANCE_WINDOW: Span = hours(24);

/// The response, as far as the pool and the instance allow one of our own choosing.
fn choose(inquiry: &Inquiry, response: Response, plan: &mut Plan) -> Option<Demand> {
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
    match view.membership {
        _ if view.is_warm() => None,
        Membership::Unlisted { .. } | Membership::Unknown => Some(inquiry.unread(plan)),
        _ if view.is_paused() => Some(inquiry.undecided(Wait::Pause)),
        _ if is_out_of_service && response == Response::Replace => {
            Some(inquiry.undecided(Wait::NotInService))
        }
        _ => Some(inquiry.confirmed(response)),
    }
}

/// A replacement whose drain has begun outlives its cause.
fn is_under_way(inquiry: &Inquiry, response: Response) -> bool {
    response == Response::Replace && inquiry.status.drain_started_at.is_some()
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
    let response = inquiry.settings.scheduled_change;
    let start = inquiry.cause.deadline?;
    if !is_under_way(inquiry, response) && plan.reached(start + MAINTENANCE_WINDOW) {
        return None;
    }
    let begin = start - inquiry.settings.scheduled_change_lead_time;
    if response != Response::Report && !plan.reached(begin) {
        let demand = choose(inquiry, Response::Report, plan)?;
        return Some(Demand {
            deadline: Some(start),
            wait: Wait::LeadTime { start, begin },
            ..demand
        });
    }
    let mut demand = choose(inquiry, response, plan)?;
    demand.since = begin.max(inquiry.cause.noticed_at);
    // A start that had passed before we heard of it is no reason to break a budget.
    if start > inquiry.cause.noticed_at {
        demand.deadline = Some(start);
    }
    Some(demand)
}

pub fn requested(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    match inquiry.origin {
        Origin::User => choose(inquiry, inquiry.settings.request, plan),
        Origin::Agent => None,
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
    // Whether it stands must not depend on its turn, which depends on whether it stands.
    let demand = choose(inquiry, inquiry.settings.remediation, plan)?;
    match inquiry.remediation_turn {
        Turn::Now => Some(demand),
        Turn::Later => Some(Demand {
            wait: Wait::RemediationTurn,
            ..inquiry.confirmed(Response::Report)
        }),
    }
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
