//! Holds a retirement's chosen causes back until it has been admitted, and again when everything is to stop.

use super::causes::demand::{Certainty, Demand};
use super::pass::Pass;
use super::wait::Wait;
use crate::model::api::names;
use crate::model::api::policy::Response;
use crate::model::api::retirement::{CauseKind, Phase};
use crate::model::facts::instance_view::Membership;
use crate::model::facts::scope::PoolStage;
use crate::model::failure::Class;
use crate::model::lane::Lane;
use crate::plan::admission::calendar;
use crate::plan::admission::departure::Application;
use crate::plan::admission::refusal::Refusal;

/// Lowers each chosen demand to a report unless it may go on, and applies for admission where that is all that it lacks.
pub fn hold_back(pass: &mut Pass, demands: &mut [Demand]) {
    let is_let_in = pass.status.admission.is_some() || has_begun_unadmitted(pass, demands);
    if is_out_of_our_hands(pass)
        || (is_let_in && has_asked_for_termination(pass))
        || pass.view.scope.stage != PoolStage::Active
    {
        return;
    }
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
    let refusal = if let Some(stop) = stop(pass, &application) {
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
    // The pool's admission knows of freezes and budgets, but not what stands in this instance's own way.
    if refusal != Refusal::NoHook && (pass.view.scope.paused || !pass.view.is_paused()) {
        pass.application = Some(application.clone());
    }
    for demand in demands.iter_mut().filter(|demand| needs_admission(demand)) {
        demand.response = Response::Report;
        demand.wait = Wait::Admission {
            refusal: refusal.clone(),
            forced_at: application.forced_at,
        };
    }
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
        needs_hook: response == Response::ReplaceFirst,
        drains: response >= Response::Drain && !pass.view.is_down(),
        remediates: chosen
            .iter()
            .all(|demand| demand.kind == CauseKind::Remediation),
    })
}

fn stop(pass: &mut Pass, application: &Application) -> Option<Refusal> {
    let view = pass.view;
    if let Some(stop) = calendar::stop(&view.scope, &mut pass.plan) {
        Some(stop)
    } else if view.is_paused() {
        Some(Refusal::Paused)
    } else if application.needs_hook && !view.has_drain_hook() {
        // Hooks that are unread are no reason to give a place up, and nothing is terminated without them.
        let is_known = view.hooks.is_some() || view.membership == Membership::Ungrouped;
        is_known.then_some(Refusal::NoHook)
    } else {
        None
    }
}

/// What has begun finishes, also if an earlier release began it, or its scheduled change has moved since.
fn has_begun_unadmitted(pass: &Pass, demands: &[Demand]) -> bool {
    let status = &pass.status;
    let mut chosen = demands.iter().filter(|demand| needs_admission(demand));
    let has_begun = status.drain_started_at.is_some()
        || (status.phase == Phase::Cordoned && status.cordoned_at.is_some());
    has_begun && chosen.any(|demand| Some(demand.kind) == status.cause)
}

/// A call that got no answer may have landed.
fn has_asked_for_termination(pass: &Pass) -> bool {
    let view = pass.view;
    let call = view.calls.get(&Lane::Termination(view.key.id.clone()));
    let may_have_landed = call.is_some_and(|call| {
        let failure = call.failure.as_ref();
        failure.is_none_or(|failure| failure.class == Class::Unavailable)
    });
    pass.status.termination_requested_at.is_some() || may_have_landed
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
