//! The causes that a pool's own passes find: `Outdated`, `Expired` and `Unhealthy`. `None` withdraws a cause.

use crate::model::api::policy::{Response, Strategy};
use crate::model::api::retirement::{CauseKind, Phase};
use crate::model::facts::course::{Age, RolloutTurn};
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::lag;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::scope::PoolStage;
use crate::model::time::{Time, secs};
use crate::plan::Plan;
use crate::plan::admission::refusal::Refusal;
use crate::plan::pool::rollout::stop::HELD_BY_POLICY;
use crate::plan::retire::causes::chosen::choose;
use crate::plan::retire::causes::demand::{Choice, Demand, Inquiry};
use crate::plan::retire::causes::signs::Scene;
use crate::plan::retire::wait::Wait;

const FAILED: &str =
    "the pool's rollout has failed, and a replacement would come from the same launch template";

fn if_found(scene: &Scene, is_found: bool) -> Option<Time> {
    let view = scene.view;
    let may_leave = view.scope.stage == PoolStage::Active
        && view
            .stage()
            .is_some_and(|stage| stage.is_serving() || stage == Stage::Standby)
        && !view.is_gone();
    (is_found && may_leave).then_some(scene.now)
}

pub fn shows_outdated(scene: &Scene) -> Option<Time> {
    let rollout = scene.view.findings.rollout.as_ref();
    if_found(scene, rollout.is_some_and(|rollout| rollout.turn.is_some()))
}

pub fn shows_expired(scene: &Scene) -> Option<Time> {
    let view = scene.view;
    let is_expired = view
        .findings
        .wear
        .as_ref()
        .is_some_and(|wear| wear.is_expired);
    if_found(
        scene,
        is_expired && view.scope.settings.causes.lifetime().is_some(),
    )
}

pub fn shows_unhealthy(scene: &Scene) -> Option<Time> {
    let view = scene.view;
    let is_due = view
        .findings
        .illness()
        .is_some_and(|illness| illness.is_due);
    if_found(scene, is_due && view.scope.settings.repair.is_some())
}

/// `holds` is `None` until the pool's pass has said. Once the instance is being terminated, that pass no longer looks at it.
fn judge(
    inquiry: &Inquiry,
    holds: Option<bool>,
    response: Response,
    plan: &mut Plan,
) -> Option<Demand> {
    let (view, status) = (inquiry.view, inquiry.status);
    let is_past_recall = view.is_terminating()
        || view.member().is_none()
        || status.termination_requested_at.is_some();
    let call = view.termination_call();
    let unanswered = call.filter(|call| call.may_have_landed());
    match holds {
        _ if is_past_recall && view.membership != Membership::Unknown => {
            choose(inquiry, response, plan)
        }
        Some(true) => choose(inquiry, response, plan),
        // The call is not made again, and the group is read until it is known whether it has landed.
        Some(false)
            if let Some(call) = unanswered
                && (call.in_flight || !lag::shows(view.group_read_at(), call.failed_at)) =>
        {
            plan.poll_group(view, call.failed_at, secs(2));
            Some(inquiry.undecided(Wait::Confirmation))
        }
        Some(false) => None,
        // So that a new agent does not rewrite a long queue.
        None if status.phase == Phase::Queued
            && status.admission.is_none()
            && status.cordoned_at.is_none() =>
        {
            let refusal = Refusal::Rollout {
                why: status.message.clone(),
                until: status.waiting_until,
            };
            Some(inquiry.undecided(Wait::Admission {
                refusal,
                forced_at: None,
            }))
        }
        None => Some(inquiry.undecided(Wait::Confirmation)),
    }
}

fn in_windows(demand: Demand) -> Demand {
    Demand {
        choice: demand.choice.map(|choice| Choice {
            needs_window: true,
            ..choice
        }),
        ..demand
    }
}

pub fn outdated(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let holds = match &inquiry.view.findings.rollout {
        _ if inquiry.view.scope.stage != PoolStage::Active => return None,
        Some(rollout) if rollout.age != Age::Unread => Some(rollout.turn.is_some()),
        _ => None,
    };
    judge(inquiry, holds, Response::ReplaceFirst, plan).map(in_windows)
}

pub fn expired(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let view = inquiry.view;
    let holds = match &view.findings.wear {
        _ if inquiry.settings.lifetime().is_none() => Some(false),
        Some(wear) if view.instance().is_some() => Some(wear.is_expired),
        _ => None,
    };
    judge(inquiry, holds, Response::ReplaceFirst, plan).map(in_windows)
}

/// It has been due once, so a new agent does not count its time again.
pub fn unhealthy(inquiry: &Inquiry, plan: &mut Plan) -> Option<Demand> {
    let view = inquiry.view;
    let holds = match &view.findings.wear {
        _ if view.scope.settings.repair.is_none() => Some(false),
        Some(wear) if wear.illness.is_some() => Some(true),
        Some(wear) if !wear.is_health_unread => Some(false),
        _ => None,
    };
    judge(inquiry, holds, Response::Replace, plan)
}

/// Any replacement comes from the launch template, so what holds a change back holds these causes too.
pub fn held_by_rollout(kind: CauseKind, view: &InstanceView) -> Option<Refusal> {
    use CauseKind::{Expired, Outdated, Unhealthy};
    let settings = &view.scope.settings.rollout;
    let Some(rollout) = &view.findings.rollout else {
        return (kind == Expired).then_some(Refusal::Confirmation);
    };
    let retires = settings.strategy == Strategy::Retire;
    let (why, until) = match (kind, &rollout.turn, rollout.age) {
        (Outdated, Some(RolloutTurn::Later { why, until }), _) => (&**why, *until),
        (Outdated | Expired, _, Age::Stale) if settings.hold => (HELD_BY_POLICY, None),
        (Expired, ..) if rollout.has_failed => (FAILED, None),
        // One that is still usable is worth more than what would replace it.
        (Unhealthy, ..) if rollout.has_failed && view.is_node_usable() => (FAILED, None),
        (Expired, _, Age::Stale) => ("it leaves with the pool's rollout", None),
        (Expired, _, Age::Unread) if retires => (
            "cannot tell whether it is out of date; see the pool's rollout",
            None,
        ),
        _ => return None,
    };
    Some(Refusal::Rollout {
        why: why.into(),
        until,
    })
}
