//! Holds a retirement's chosen causes back until it has been admitted, and again when everything is to stop.

use super::causes::demand::{Certainty, Demand};
use super::pass::Pass;
use super::wait::Wait;
use crate::model::api::names;
use crate::model::api::policy::Response;
use crate::model::api::retirement::CauseKind;
use crate::model::facts::instance_view::Membership;
use crate::model::facts::known::Known;
use crate::model::facts::lag;
use crate::model::facts::scope::PoolStage;
use crate::model::time::secs;
use crate::plan::admission::calendar;
use crate::plan::admission::departure::{Application, Purpose};
use crate::plan::admission::refusal::Refusal;
use crate::plan::retire::causes::routine;

/// Lowers each chosen demand to a report unless it may go on, and applies for admission where that is all that it lacks.
pub fn hold_back(pass: &mut Pass, demands: &mut [Demand]) {
    let is_new_repair = is_new_repair(pass, demands);
    if is_new_repair {
        pass.status.admission = None;
    }
    let is_let_in =
        pass.status.admission.is_some() || (has_begun_unadmitted(pass, demands) && !is_new_repair);
    if is_out_of_our_hands(pass)
        || pass.view.scope.stage != PoolStage::Active
        || (is_let_in && may_be_terminated(pass, demands))
    {
        return;
    }
    refuse_out_of_turn(pass, demands);
    refuse_without_hook(pass, demands);
    let Some(application) = application(pass, demands) else {
        let mut demands = demands.iter();
        if demands.all(|demand| demand.certainty != Certainty::Undecided) {
            pass.status.admission = None;
        }
        return;
    };
    let status = &pass.status;
    // A crash must not forget a place that marks or a termination have used.
    let is_unstored = status.admission.is_some()
        && status.drain_started_at.is_none()
        && !pass.context.is_admission_stored;
    let refusal = if let Some(stop) = stop(pass) {
        pass.status.admission = None;
        stop
    } else if !is_let_in {
        let ruling = pass.context.refusal.clone();
        ruling.unwrap_or(Refusal::Confirmation)
    } else if is_unstored {
        Refusal::Unstored
    } else {
        return;
    };
    // The pool's admission knows nothing of a pair's own pause, and would take an unknown Node for one that needs no place.
    let view = pass.view;
    if view.node != Known::Unknown && (view.scope.paused || !view.is_paused()) {
        pass.application = Some(application.clone());
    }
    let wait = match refusal {
        Refusal::Confirmation | Refusal::Unseen(_) if view.node == Known::Unknown => {
            Wait::Cluster(view.workload_failure.clone())
        }
        refusal => Wait::Admission {
            refusal,
            forced_at: application.forced_at,
        },
    };
    for demand in demands.iter_mut().filter(|demand| needs_admission(demand)) {
        demand.response = Response::Report;
        demand.wait = wait.clone();
    }
}

/// A repair must not get past its own rules on the admission of a cordon.
fn is_new_repair(pass: &Pass, demands: &[Demand]) -> bool {
    let status = &pass.status;
    let chosen = Vec::from_iter(demands.iter().filter(|demand| needs_admission(demand)));
    let admitted_at = status.admitted_at();
    let noticed_at = pass
        .standing(CauseKind::Unhealthy)
        .map(|cause| cause.noticed_at);
    status.drain_started_at.is_none()
        && !pass.is_termination_ours()
        && !pass.view.is_terminating()
        && admitted_at < noticed_at
        && !chosen.is_empty()
        && purpose(&chosen) == Purpose::Repair
}

fn needs_admission(demand: &Demand) -> bool {
    demand.choice.is_some() && demand.response > Response::Report
}

/// One application for all the chosen causes together. `None` if there are none.
fn application(pass: &Pass, demands: &[Demand]) -> Option<Application> {
    let chosen = Vec::from_iter(demands.iter().filter(|demand| needs_admission(demand)));
    let choices = || chosen.iter().filter_map(|demand| demand.choice);
    let response = chosen.iter().map(|demand| demand.response).max()?;
    Some(Application {
        since: choices().map(|choice| choice.noticed_at).min()?,
        forced_at: choices().filter_map(|choice| choice.forced_at).min(),
        needs_window: choices().all(|choice| choice.needs_window),
        may_have_hidden_node: pass.view.may_have_anonymous_node,
        drains: response >= Response::Drain
            && !pass.view.is_down()
            && pass.view.node != Known::Absent,
        purpose: purpose(&chosen),
    })
}

/// A cause with rules of its own has them unless another would have the instance replaced too.
fn purpose(chosen: &[&Demand]) -> Purpose {
    let any_replaces = chosen.iter().any(|demand| demand.response.replaces());
    let all = |kinds: &[CauseKind]| {
        let mut deciding = chosen
            .iter()
            .filter(|demand| demand.response.replaces() || !any_replaces);
        deciding.all(|demand| kinds.contains(&demand.kind))
    };
    if all(&[CauseKind::Unhealthy]) {
        Purpose::Repair
    } else if all(&[CauseKind::Unhealthy, CauseKind::Remediation]) {
        Purpose::Remediation
    } else if all(&[CauseKind::Expired]) {
        Purpose::Expiry
    } else {
        Purpose::Other
    }
}

/// Lowers what the pool's rollout forbids, and an expiry that would pass on another cause's admission.
fn refuse_out_of_turn(pass: &mut Pass, demands: &mut [Demand]) {
    let chosen = || demands.iter().filter(|demand| needs_admission(demand));
    let is_repaired =
        chosen().any(|demand| matches!(demand.kind, CauseKind::Unhealthy | CauseKind::Remediation));
    let needs_no_window =
        chosen().any(|demand| demand.choice.is_some_and(|choice| !choice.needs_window));
    for demand in demands.iter_mut().filter(|demand| needs_admission(demand)) {
        let refusal =
            routine::held_by_rollout(demand.kind, pass.view).or_else(|| match demand.kind {
                CauseKind::Expired if is_repaired => Some(Refusal::Remediation),
                CauseKind::Expired if needs_no_window => {
                    calendar::closed(&pass.view.scope, &mut pass.plan)
                }
                _ => None,
            });
        if let Some(refusal) = refusal {
            demand.response = Response::Report;
            demand.wait = Wait::Admission {
                refusal,
                forced_at: None,
            };
        }
    }
}

fn stop(pass: &mut Pass) -> Option<Refusal> {
    let view = pass.view;
    calendar::stop(&view.scope, &mut pass.plan).or(view.is_paused().then_some(Refusal::Paused))
}

/// The instance's other causes go on. Hooks that are unread are no reason to give a place up, and nothing is terminated without them.
fn refuse_without_hook(pass: &Pass, demands: &mut [Demand]) {
    let view = pass.view;
    let is_known = view.hooks.is_some() || view.membership == Membership::Ungrouped;
    if !is_known || view.has_proven_drain_hook() {
        return;
    }
    for demand in demands {
        if let (Response::ReplaceFirst, Some(choice)) = (demand.response, demand.choice) {
            demand.response = Response::Report;
            demand.wait = Wait::Admission {
                refusal: Refusal::NoHook,
                forced_at: choice.forced_at,
            };
        }
    }
}

/// What has begun finishes, also if an earlier release began it, or its scheduled change has moved since.
fn has_begun_unadmitted(pass: &Pass, demands: &[Demand]) -> bool {
    let status = &pass.status;
    let mut chosen = demands.iter().filter(|demand| needs_admission(demand));
    let is_cordoned = status.cordoned_at.is_some();
    chosen.any(|demand| {
        let has_begun = status.drain_started_at.is_some()
            || (is_cordoned && demand.response == Response::Cordon);
        has_begun && Some(demand.kind) == status.cause
    })
}

/// A call that got no answer may have landed. In a stop, or once the rollout holds the instance, it is not made again, and the group is read until that is known.
fn may_be_terminated(pass: &mut Pass, demands: &[Demand]) -> bool {
    let view = pass.view;
    if pass.status.termination_requested_at.is_some() {
        return true;
    }
    let Some(call) = view.termination_call() else {
        return false;
    };
    if !call.may_have_landed() {
        return false;
    }
    let mut acting = demands
        .iter()
        .filter(|demand| demand.response > Response::Report);
    let is_out_of_turn = acting
        .clone()
        .all(|demand| routine::held_by_rollout(demand.kind, view).is_some());
    if acting.any(|demand| demand.choice.is_none()) || (stop(pass).is_none() && !is_out_of_turn) {
        return true;
    }
    pass.is_stopping = true;
    pass.plan.poll_group(view, call.failed_at, secs(2));
    call.in_flight || !lag::shows(view.group_read_at(), call.failed_at)
}

/// Its group or Cluster API is taking the instance.
fn is_out_of_our_hands(pass: &Pass) -> bool {
    let view = pass.view;
    let is_left_to_cluster_api = view.membership == Membership::Ungrouped
        && view.machine.as_ref().is_none_or(|machine| {
            machine.meta.is_deleting() && !machine.meta.has(names::PRE_DRAIN_HOOK)
        });
    view.is_terminating() || is_left_to_cluster_api
}
