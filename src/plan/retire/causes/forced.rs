//! Judges the causes that AWS has begun or will not wait for. `None` withdraws the cause.

use super::demand::{Demand, EAGER, Inquiry};
use crate::model::api::policy::Response;
use crate::model::facts::hook::{Hook, Transition};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::instance_view::Membership;
use crate::model::time::{Span, mins, secs};
use crate::plan::Plan;

/// An interruption that has not happened this long after its deadline is not going to.
const LONG_PAST: Span = mins(5);
/// From an interruption's warning to the interruption.
pub const NOTICE: Span = mins(2);

fn await_group(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    plan.poll_group(inquiry.view, inquiry.cause.noticed_at, EAGER);
    if inquiry.is_refuted_at(inquiry.view.group_read_at()) {
        return None;
    }
    Some(inquiry.unconfirmed(Response::Drain))
}

/// A drain that our hooks hold the instance for, up to AWS's cap.
fn held(inquiry: &Inquiry) -> Demand {
    let mut demand = inquiry.confirmed(Response::Drain);
    if inquiry.view.is_waiting() {
        let cap = inquiry
            .view
            .served(Transition::Terminating)
            .map(Hook::longest_wait)
            .min();
        demand.deadline = cap.map(|cap| inquiry.cause.time + cap);
    }
    demand
}

pub fn termination(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let view = inquiry.view;
    match &view.membership {
        Membership::Listed { .. } if view.is_terminating() => Some(held(inquiry)),
        Membership::Listed { .. } if view.is_warm() => None,
        Membership::Listed { .. } | Membership::Unknown => await_group(inquiry, plan),
        Membership::Unlisted { .. } if view.is_detached() => None,
        Membership::Unlisted { .. } if view.is_down() || inquiry.status.drained_at.is_some() => {
            Some(held(inquiry))
        }
        Membership::Unlisted { .. } => Some(inquiry.unread(plan)),
        Membership::Ungrouped => None,
    }
}

pub fn warm_pool_return(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let view = inquiry.view;
    match view.membership {
        _ if view.is_terminating() => None,
        _ if view.is_warm() => Some(held(inquiry)),
        // Between the group's list and the warm pool's, it can be in neither.
        Membership::Unlisted { .. } if !view.is_detached() => Some(inquiry.unread(plan)),
        _ => await_group(inquiry, plan),
    }
}

pub fn interruption(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let response = inquiry.settings.interruption;
    let deadline = inquiry.cause.time + NOTICE;
    if plan.reached(deadline + LONG_PAST) {
        return None;
    }
    match inquiry.is_interruptible(plan) {
        Some(true) => Some(Demand {
            deadline: Some(deadline),
            ..inquiry.confirmed(response)
        }),
        Some(false) => None,
        None => Some(inquiry.unconfirmed(response)),
    }
}

pub fn instance_down(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let view = inquiry.view;
    let response = inquiry.settings.instance_down;
    if view.is_warm() {
        return None;
    }
    if view.is_down() {
        plan.poll_instance(view, inquiry.cause.noticed_at, secs(2));
        return Some(inquiry.confirmed(response));
    }
    plan.poll_instance(view, inquiry.cause.noticed_at, EAGER);
    let restarted =
        inquiry.status.outcome.is_some() && view.instance_state() == Some(InstanceState::Running);
    if restarted || inquiry.is_refuted_at(view.instance_read_at()) {
        return None;
    }
    Some(inquiry.unconfirmed(response))
}

pub fn detached(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    match inquiry.view.membership {
        _ if inquiry.view.is_detached() => Some(inquiry.confirmed(inquiry.settings.detach)),
        Membership::Unknown | Membership::Unlisted { .. } => Some(inquiry.unread(plan)),
        Membership::Listed { .. } | Membership::Ungrouped => None,
    }
}
