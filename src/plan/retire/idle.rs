//! An instance that has no open retirement.

use super::causes::table::{AfterDrain, Pressure, rules};
use super::marks::Marks;
use super::{causes, marks, put_back};
use crate::model::api::retirement::{CauseKind, Phase, Record};
use crate::model::facts::hook::Transition;
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::known::Known;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::scope::PoolStage;
use crate::model::time::{mins, secs};
use crate::plan::Plan;

/// Asks AWS about an instance that shows signs of having left, in case every message about it was lost.
pub fn look_for_trouble(view: &InstanceView, plan: &mut Plan) {
    if !view.is_ours() || view.is_gone() || view.scope.stage == PoolStage::Orphaned {
        return;
    }
    // Its Node may be one of those without an AWS id, which only its addresses can tell.
    plan.reads.instance |= view.node == Known::Unknown && view.nodes_listed_at.is_some();
    if let Membership::Unlisted { since, .. } = view.membership {
        if !view.is_detached() {
            plan.poll_instance(view, since, secs(1));
            if !view.is_irreversible() {
                plan.poll_absence(view);
            }
        }
        return;
    }
    if let Some(member) = view.member()
        && !view.is_down()
        && view.instance_state().is_some_and(|state| !state.is_up())
    {
        plan.poll_instance(view, member.since, secs(1));
    }
    let unhealthy = view.member().is_some_and(|member| !member.reported.healthy);
    if (unhealthy || view.is_node_unreachable()) && !view.is_warm() {
        plan.reads.instance |= view
            .instance_read_at()
            .is_none_or(|last| plan.reached(last + secs(30)));
    }
    // After this long, its wait is a sign of a return to the warm pool.
    if let Some(member) = view.member()
        && view.stage() == Some(Stage::Warming)
    {
        plan.reached(member.since + mins(1));
    }
}

/// Whether a cause that still shows is the one that a finished retirement has dealt with.
pub fn is_dealt_with(kind: CauseKind, view: &InstanceView, finished: &Record) -> bool {
    let rules = rules(kind);
    if rules.after_drain == AfterDrain::LeftRunning {
        return finished.standing(kind).is_some();
    }
    if !view.is_gone() || view.has_node_to_remove() {
        return false;
    }
    if rules.pressure == Pressure::AlreadyDown {
        // A Node that is out of sight has been removed, unless the retirement was over before the instance.
        return view.node != Known::Unknown || finished.status.finished_at >= view.state_since();
    }
    // The group still lists the wait that this retirement ended.
    rules.pressure == Pressure::HeldByHook
        && rules.ends_instance
        && !causes::may_wait_twice(&finished.spec)
        && view
            .served(Transition::Terminating)
            .all(|hook| finished.status.completed_hooks.contains(&hook.name))
}

/// A detached instance that has been drained is no longer ours, whatever a late message says.
pub fn is_let_go(view: &InstanceView, record: &Record) -> bool {
    record.is_finished() && record.standing(CauseKind::Detached).is_some() && view.is_detached()
}

/// Undoes the marks of an instance that is back at work, or whose Retirement was deleted.
pub fn unmark_if_back(view: &InstanceView, plan: &mut Plan) {
    let completed = view
        .record
        .as_ref()
        .is_some_and(|record| record.status.phase == Phase::Completed);
    let is_back = match view.membership {
        _ if view.scope.stage == PoolStage::Orphaned => !completed,
        Membership::Ungrouped => view.has_pair() && !view.is_pair_deleted(),
        _ => view
            .stage()
            .is_some_and(|stage| stage.is_serving() || (stage == Stage::Other && !completed)),
    };
    if is_back && !view.is_down() {
        marks::set(view, &Marks::default(), plan);
    }
    // A drain can also leave a pod behind on an instance that lives on.
    if is_back || completed {
        put_back::all(view, plan);
    }
}
