//! Carries one instance from its first cause to its end.

pub mod answers;
#[cfg(test)]
mod answers_tests;
pub mod causes;
pub mod down;
pub mod end;
#[cfg(test)]
mod end_tests;
pub mod events;
pub mod evictions;
#[cfg(test)]
mod evictions_tests;
pub mod gate;
#[cfg(test)]
mod gate_tests;
pub mod idle;
pub mod keeping;
pub mod load_balancers;
#[cfg(test)]
mod load_balancers_tests;
pub mod marks;
#[cfg(test)]
mod marks_tests;
pub mod ourselves;
pub mod pass;
pub mod pods;
pub mod put_back;
pub mod receipt;
#[cfg(test)]
mod receipt_tests;
pub mod record;
#[cfg(test)]
mod record_tests;
pub mod recovery;
#[cfg(test)]
mod recovery_tests;
pub mod replacement;
#[cfg(test)]
mod replacement_tests;
pub mod request;
pub mod starved;
pub mod steps;
#[cfg(test)]
mod steps_tests;
pub mod surge;
pub mod surge_rules;
#[cfg(test)]
mod surge_tests;
pub mod timeline;
pub mod tries;
pub mod turns;
#[cfg(test)]
mod turns_tests;
pub mod undrained;
#[cfg(test)]
mod untidy_tests;
pub mod wait;

use std::ops::ControlFlow::{Break, Continue};

use self::causes::demand::Certainty;
use self::causes::table::{Asker, rules};
use self::pass::{Context, Pass};
use self::record::Draft;
use super::Plan;
use super::admission::departure::Application;
use crate::model::api::policy::Response;
use crate::model::api::retirement::{Cause, CauseKind, Origin, Phase, Record};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::scope::PoolStage;
use crate::model::facts::target_group::TargetQuery;
use crate::model::ids::Key;
use crate::model::time::{Time, secs};
use crate::plan::retire::pass::Watches;

/// All that one pass has decided.
#[derive(Debug)]
pub struct Decision {
    pub plan: Plan,
    /// `None` if there is no open retirement, and no reason for one.
    pub draft: Option<Draft>,
    /// What it asks of its pool's admission.
    pub application: Option<Application>,
    pub watch_pods_on: Option<String>,
    /// Its replacement would be started if pods had nowhere to go.
    pub watch_unscheduled: bool,
    pub claims_to_look_up: Vec<Key>,
    pub watches: Watches,
    /// The confirmed causes that ask for a cordon or more.
    pub acting: Vec<CauseKind>,
    pub targets_to_read: Option<TargetQuery>,
}

pub fn plan(view: &InstanceView, context: &Context, now: Time) -> Decision {
    let mut plan = Plan::new(now);
    idle::look_for_trouble(view, &mut plan);
    let mut draft = Draft::continuing(view.record.as_ref());
    if view.scope.stage != PoolStage::Orphaned || draft.record.spec.origin == Origin::User {
        causes::observe(view, &mut draft.record, now);
    }
    let is_over = |cause: &Cause| {
        cause.withdrawn
            || view
                .record
                .as_ref()
                .is_some_and(|finished| idle::is_dealt_with(cause.kind, view, finished))
    };
    if view.open_record().is_none() && draft.record.spec.causes.iter().all(is_over) {
        idle::unmark_if_back(view, &mut plan);
        marks::follow_age(view, &mut plan);
        return follow_finished(view, context, plan);
    }
    if view.is_ours() {
        draft.place_in(&view.scope);
        if let Some(name) = view
            .node_name()
            .filter(|_| view.node.present().is_some() || !view.is_down())
        {
            draft.record.status.node = Some(name.to_owned());
        }
    }
    let mut pass = Pass::new(view, context, draft.record, plan);
    recovery::follow(&mut pass);
    advance(&mut pass);
    end::note_vacated(&mut pass);
    request::note(&mut pass);
    put_back::unwanted(&mut pass);
    receipt::follow(&mut pass);
    pass.show_missed_replacement();
    pass.show_refused_marks();
    pass.show_refused_surge();
    marks::follow_age(view, &mut pass.plan);
    Decision {
        plan: pass.plan,
        application: pass.application,
        watch_unscheduled: pass.watch_unscheduled,
        watch_pods_on: if pass.watch_pods {
            pass.status.node.clone()
        } else {
            None
        },
        claims_to_look_up: pass.claims_to_look_up,
        watches: pass.watches,
        acting: pass.acting,
        targets_to_read: pass.targets_to_read,
        draft: Some(Draft {
            record: Record {
                spec: pass.spec,
                status: pass.status,
            },
            renewed: draft.renewed,
        }),
    }
}

/// A retirement does not stay open for a workload that is down, but its receipt does.
fn follow_finished(view: &InstanceView, context: &Context, plan: Plan) -> Decision {
    let (plan, draft, watches) = match &view.record {
        Some(record) if !record.status.is_closed() => {
            let mut pass = Pass::new(view, context, record.clone(), plan);
            receipt::follow(&mut pass);
            let record = Record {
                spec: pass.spec,
                status: pass.status,
            };
            let draft = Draft {
                record,
                renewed: false,
            };
            (pass.plan, Some(draft), pass.watches)
        }
        _ => (plan, None, Watches::default()),
    };
    Decision {
        plan,
        draft,
        watches,
        acting: Vec::new(),
        application: None,
        watch_pods_on: None,
        watch_unscheduled: false,
        claims_to_look_up: Vec::new(),
        targets_to_read: None,
    }
}

fn advance(pass: &mut Pass) {
    let view = pass.view;
    let was_ours = view.is_ours() || pass.spec.cluster.is_some();
    if view.is_gone() && was_ours {
        return down::clean_up(pass);
    }
    if view.scope.stage == PoolStage::Orphaned {
        return undrained::abandon(pass);
    }
    if was_ours
        && !view.is_ours()
        && view.instance_read.is_none()
        && view.scope.aws_identity.is_ok()
    {
        // Its pair ended while no agent was looking; EC2 tells whether a Node is left to remove.
        pass.plan.reads.instance = true;
        return;
    }
    let mut demands = causes::judge_all(view, &mut pass.spec, &pass.status, &mut pass.plan);
    gate::hold_back(pass, &mut demands);
    for demand in &demands {
        // The end that follows a drain, be it by our own call, is no news.
        let is_sequel = demand.kind == CauseKind::InstanceDown
            || (demand.kind == CauseKind::Termination && pass.is_termination_ours());
        if demand.response >= Response::Cordon
            && demand.certainty == Certainty::Confirmed
            && !is_sequel
        {
            pass.acting.push(demand.kind);
        }
    }
    let Some(verdict) = causes::combine(demands) else {
        return undrained::cancel(pass);
    };
    pass.is_urgent = verdict.urgent;
    // Whoever orders a drain alone, or puts an instance in standby, wants to keep it.
    let is_advised = matches!(rules(verdict.lead.kind).asker.0, Asker::Notice(_))
        && pass.spec.origin != Origin::User;
    pass.is_left_running = is_advised && !verdict.ending && !view.is_waiting();
    pass.replaces_first = verdict.lead.response == Response::ReplaceFirst && !verdict.urgent;
    // The termination that we asked for is not a new reason.
    if !pass.is_termination_ours() || verdict.lead.kind != CauseKind::Termination {
        pass.status.cause = Some(verdict.lead.kind);
    }
    pass.status.deadline = verdict
        .deadline
        .map(|deadline| deadline.at)
        .or(verdict.lead.deadline);
    if view.stage().is_some_and(Stage::is_retained) && !verdict.urgent {
        return pass.finish(
            Phase::Completed,
            "its hook was abandoned, and the group retains it until it is terminated",
        );
    }
    if let Some(member) = view.member()
        && end::is_before_hooks(view)
    {
        pass.plan.poll_group(view, member.since, secs(1));
    }
    if verdict.lead.response < Response::Drain {
        return undrained::hold(pass, &verdict);
    }
    if view.is_free() {
        end::begin_early(pass, &verdict);
    }
    if end::is_released(pass) && !end::may_get_pods(view, &verdict) {
        end::await_end(pass, &verdict);
    } else if view.is_down() {
        if down::clear(pass).is_continue() {
            end::release(pass, &verdict);
        }
    } else {
        match steps::drain(pass, &verdict) {
            Continue(()) => end::release(pass, &verdict),
            Break(wait) => pass.show(wait),
        }
    }
}
