//! Judges the causes that AWS has begun or will not wait for. `None` withdraws the cause.

use super::demand::{Demand, EAGER, Inquiry};
use crate::model::api::policy::Response;
use crate::model::facts::hook::{Hook, Transition};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::instance_view::Membership;
use crate::model::facts::lifecycle::Stage;
use crate::model::time::{Span, mins, secs};
use crate::plan::Plan;

/// An interruption that has not happened this long after its deadline is not going to.
const LONG_PAST: Span = mins(5);
/// From an interruption's warning to the interruption.
pub const NOTICE: Span = mins(2);

/// If EC2 has not said by then whether an instance can be interrupted, the warning is believed.
const EC2_PATIENCE: Span = secs(5);

fn await_group(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let view = inquiry.view;
    let noticed_at = inquiry.cause.noticed_at;
    plan.poll_group(
        view,
        view.member()
            .map_or(noticed_at, |member| member.since.max(noticed_at)),
        EAGER,
    );
    if inquiry.is_group_read_firm() {
        return None;
    }
    Some(inquiry.denied_so_far(view.group_read_at(), Response::Drain))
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
        // The hook's message does not tell these from a termination, and they have causes of their own.
        Membership::Listed { .. } if view.stage().is_some_and(Stage::runs_terminate_hooks) => None,
        Membership::Listed { .. } if view.is_warm() && inquiry.has_left(Stage::is_serving) => None,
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
        _ if inquiry.has_left(Stage::is_warm) => None,
        // Between the group's list and the warm pool's, it can be in neither.
        Membership::Unlisted { .. } if !view.is_detached() => Some(inquiry.unread(plan)),
        _ => await_group(inquiry, plan),
    }
}

pub fn root_volume_replacement(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let view = inquiry.view;
    match view.membership {
        _ if view.stage() == Some(Stage::ReplacingRootVolume) => Some(held(inquiry)),
        _ if view.is_terminating()
            || inquiry.has_left(|stage| stage == Stage::ReplacingRootVolume) =>
        {
            None
        }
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
        None if plan.reached(inquiry.cause.noticed_at + EC2_PATIENCE) => Some(Demand {
            deadline: Some(deadline),
            ..inquiry.confirmed(response.min(Response::Drain))
        }),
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
    plan.poll_instance(
        view,
        inquiry
            .cause
            .noticed_at
            .max(view.state_since().unwrap_or_default()),
        EAGER,
    );
    let was_down = view
        .instance_read
        .as_ref()
        .and_then(|read| read.left.last().flatten())
        .is_some_and(|left| left > InstanceState::Running);
    let restarted = was_down && inquiry.status.outcome.is_some();
    if restarted || inquiry.is_instance_read_firm() {
        return None;
    }
    Some(inquiry.denied_so_far(view.instance_read_at(), response))
}

pub fn detached(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    match inquiry.view.membership {
        _ if inquiry.view.is_detached() => Some(inquiry.confirmed(inquiry.settings.detach)),
        Membership::Unknown | Membership::Unlisted { .. } => Some(inquiry.unread(plan)),
        Membership::Listed { .. } | Membership::Ungrouped => None,
    }
}
