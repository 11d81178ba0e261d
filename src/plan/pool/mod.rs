//! What concerns a pool as a whole: its hooks, who operates it, our marks on it, waking CAPA and its report.

pub mod answers;
#[cfg(test)]
mod answers_tests;
pub mod deletion_guard;
#[cfg(test)]
mod deletion_guard_tests;
pub mod emptying;
pub mod full;
pub mod health;
#[cfg(test)]
mod health_tests;
pub mod held_deletion;
pub mod marks;
pub mod ownership;
pub mod report;
#[cfg(test)]
mod report_tests;
pub mod rollout;
pub mod scale_in;
pub mod standalone;
#[cfg(test)]
mod stored_tests;
pub mod stray;
#[cfg(test)]
mod stray_tests;
#[cfg(test)]
mod tests;
pub mod upkeep;
pub mod version;
pub mod wake_capa;
pub mod writes;

use self::full::{capi_fields, ignition};
use super::Plan;
use super::hooks::declared;
use crate::model::action::Action;
use crate::model::api::policy_status::PoolReport;
use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::course::Course;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::known::Known;
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::{Operator, Pool, PoolStage, Scope};
use crate::model::lane::Lane;
use crate::model::time::{Span, Time, secs};
use crate::plan::pool::scale_in::ScaleIn;

/// Nothing wakes a pool when its last drain ends or its last pair goes.
const LEFTOVER_POLL: Span = secs(1);

/// How long after its policy a pool may be deleted, and still count as deleted with it.
const ONE_COMMAND: Span = secs(10);

pub fn plan(view: &PoolView, now: Time) -> (Plan, PoolReport, Course) {
    let mut plan = Plan::new(now);
    let scope = &view.scope;
    let is_lingering = lingers(view, &mut plan);
    // The claim goes on first and comes off last, so that a release can always tell what is left to undo.
    let is_claiming = scope.is_free() && !is_lingering && marks::claim(view, &mut plan);
    // A pool is neither let go nor deleted while a write to AWS may yet land.
    let is_leaving =
        scope.stage != PoolStage::Active || view.pool.operator == Operator::HandingBack;
    let is_writing = view
        .calls
        .iter()
        .any(|(lane, call)| call.in_flight && !matches!(lane, Lane::Object(_)));
    let may_act = !(scope.paused || is_claiming || is_lingering || (is_leaving && is_writing));

    // A pool that may not be changed is planned all the same, for its report.
    let mut unused = Plan::new(now);
    let hooks = declared::plan(
        view,
        if is_claiming || is_lingering {
            &mut unused
        } else {
            &mut plan
        },
    );
    let mut scale_in = ScaleIn::ByGroup;
    if may_act && scope.stage == PoolStage::Active {
        scale_in = scale_in::plan(view, &mut plan);
    }
    let mut upkeep = ownership::plan(
        view,
        &hooks,
        scale_in,
        if may_act { &mut plan } else { &mut unused },
    );
    plan.instances_to_read.append(&mut unused.instances_to_read);

    if may_act {
        deletion_guard::plan(view, &hooks, &mut plan);
        match scope.stage {
            PoolStage::Active => {
                marks::machine_kind(view, &mut plan);
                wake_capa::plan(view, &mut plan);
                capi_fields::wake_owner(view, &mut plan);
            }
            PoolStage::Releasing | PoolStage::Orphaned => marks::release(view, &hooks, &mut plan),
            PoolStage::WindingDown => {}
        }
    }
    if scope.paused && view.pool.operator == Operator::Poolwarden {
        ignition::keep_through_pause(view, &mut plan);
    }
    if !view.unlisted_draining.is_empty()
        || scope.stage == PoolStage::Releasing
        || (is_leaving && is_writing)
    {
        plan.wake_at(now + LEFTOVER_POLL);
    }
    keep_one_write_per_object(&mut plan);
    let course = upkeep
        .course
        .take()
        .unwrap_or_else(|| unplanned_course(view));
    let report = report::report(view, hooks, upkeep, &mut plan);
    (plan, report, course)
}

/// One command that deletes a policy and its pool sends two requests. A pool that was let go between them would go undrained.
fn lingers(view: &PoolView, plan: &mut Plan) -> bool {
    let would_let_go =
        view.pool.operator == Operator::HandingBack || held_deletion::is_unwanted(view);
    would_let_go
        && view.scope.stage != PoolStage::WindingDown
        && view
            .policy_deleted_at
            .is_some_and(|at| !plan.reached(at + ONE_COMMAND))
}

fn unplanned_course(view: &PoolView) -> Course {
    if view.pool.operator == Operator::Eks || view.scope.stage != PoolStage::Active {
        return Course::idle();
    }
    Course::unread(&RolloutState::of(&view.pool.infra.meta).unwrap_or_default())
}

/// Whether the pool is selected, or still has something of ours to be rid of.
pub fn is_our_concern(scope: &Scope, pool: &Pool) -> bool {
    scope.stage != PoolStage::Orphaned || pool.infra.is_marked()
}

/// Whether an instance that the group no longer lists may still have pods to lose.
pub fn is_draining(view: &InstanceView) -> bool {
    let is_done = view
        .record
        .as_ref()
        .is_some_and(|record| record.is_finished() || record.status.drained_at.is_some());
    view.is_ours() && view.node != Known::Absent && !view.is_down() && !is_done
}

/// A second write to one object would conflict with the first, whose result wakes the next pass anyway.
fn keep_one_write_per_object(plan: &mut Plan) {
    let mut written = Vec::new();
    plan.steps.retain(|step| {
        let Action::Object(write) = &step.action else {
            return true;
        };
        let is_first = !written.contains(&write.target());
        written.push(write.target());
        is_first
    });
}
