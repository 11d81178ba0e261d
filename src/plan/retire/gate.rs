//! Holds a retirement's chosen causes back until it has been admitted, and again when everything is to stop.

use super::causes::demand::{Certainty, Demand};
use super::pass::Pass;
use super::wait::Wait;
use crate::model::api::names;
use crate::model::api::policy::Response;
use crate::model::api::retirement::{Admission, CauseKind, Phase};
use crate::model::facts::instance_view::Membership;
use crate::model::facts::scope::PoolStage;
use crate::model::failure::Class;
use crate::model::lane::Lane;
use crate::plan::admission::calendar;
use crate::plan::admission::departure::Application;
use crate::plan::admission::refusal::Refusal;

/// Lowers each chosen demand to a report unless it may go on, and applies for admission where that is all that it lacks.
pub fn hold_back(pass: &mut Pass, demands: &mut [Demand]) {
    if is_past_recall(pass) || pass.view.scope.stage != PoolStage::Active {
        return;
    }
    let Some(application) = application(pass, demands) else {
        let mut demands = demands.iter();
        if demands.all(|demand| demand.certainty != Certainty::Undecided) {
            pass.status.admission = None;
        }
        return;
    };
    adopt_running_drain(pass, demands);
    let refusal = match (stop(pass, &application), &pass.status.admission) {
        (Some(stop), _) => {
            pass.status.admission = None;
            stop
        }
        (None, None) => {
            let ruling = pass.context.refusal.clone();
            ruling.unwrap_or(Refusal::Confirmation)
        }
        // A crash must not forget a place that marks or a termination have used.
        (None, Some(_))
            if !pass.context.is_admission_stored && pass.status.drain_started_at.is_none() =>
        {
            Refusal::Unstored
        }
        (None, Some(_)) => return,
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

/// A drain that has begun finishes, also if an earlier release began it, or its scheduled change has moved since.
fn adopt_running_drain(pass: &mut Pass, demands: &[Demand]) {
    let status = &mut pass.status;
    let mut chosen = demands.iter().filter(|demand| needs_admission(demand));
    if let (None, Some(time)) = (&status.admission, status.drain_started_at)
        && status.phase != Phase::Queued
        && chosen.any(|demand| Some(demand.kind) == status.cause)
    {
        status.admission = Some(Admission {
            time,
            ..Admission::default()
        });
    }
}

/// The instance's end has been asked for, or may have been.
fn is_past_recall(pass: &Pass) -> bool {
    let view = pass.view;
    let call = view.calls.get(&Lane::Termination(view.key.id.clone()));
    let may_have_landed = call.is_some_and(|call| {
        let failure = call.failure.as_ref();
        failure.is_none_or(|failure| failure.class == Class::Unavailable)
    });
    let is_left_to_cluster_api = view.membership == Membership::Ungrouped
        && view.machine.as_ref().is_none_or(|machine| {
            machine.meta.is_deleting() && !machine.meta.has(names::PRE_DRAIN_HOOK)
        });
    let has_asked = pass.status.termination_requested_at.is_some() || may_have_landed;
    view.is_terminating()
        || is_left_to_cluster_api
        || (has_asked && pass.status.admission.is_some())
}
