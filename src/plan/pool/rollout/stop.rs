//! Cancels a running instance refresh, whoever started it: for a hold or a freeze, and when its rollout has failed.

use super::counts::{Counts, Progress};
use super::inputs::RolloutInputs;
use crate::model::api::names;
use crate::model::api::policy_status::RolloutPhase;
use crate::model::api::rollout_state::{FailedRefresh, RolloutState};
use crate::model::facts::launch_template::{Refresh, RefreshState};
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::Scope;
use crate::model::failure::Class;
use crate::model::lane::Lane;
use crate::model::provision::{HeldInstances, Provision};
use crate::model::time::{Time, secs};
use crate::plan::Plan;
use crate::plan::admission::calendar;
use crate::plan::admission::refusal::Refusal;
use crate::plan::pool::rollout::guard;

pub const HELD_BY_POLICY: &str = "held by the policy's rollout.hold";

/// What neither lets a refresh start nor lets one run.
pub fn hold(view: &PoolView, plan: &mut Plan) -> Option<String> {
    let freeze = calendar::freeze(&view.scope, plan);
    if view.scope.settings.rollout.hold {
        return Some(HELD_BY_POLICY.into());
    }
    freeze.map(|frozen| frozen.to_string())
}

/// Why the policy lets no refresh start and no outdated instance be retired, and until when.
pub fn bar(scope: &Scope, plan: &mut Plan) -> Option<(String, Option<Time>)> {
    if scope.settings.rollout.hold {
        return Some((HELD_BY_POLICY.into(), None));
    }
    match calendar::stop(scope, plan).or_else(|| calendar::closed(scope, plan))? {
        Refusal::Paused => Some(("held by a pause".into(), None)),
        refusal => Some((refusal.to_string(), refusal.until())),
    }
}

/// Records that the refresh has failed, if the replacement of an instance that it has taken is overdue.
pub fn note_overdue(view: &PoolView, refresh: &Refresh, state: &mut RolloutState) {
    if let Some(instance) = view.overdue(&refresh.id)
        && state.superseded.as_ref() != Some(&refresh.id)
        && failure(refresh, state).is_none()
    {
        state.failed = Some(FailedRefresh {
            id: refresh.id.clone(),
            reason: guard::overdue(instance),
        });
    }
}

/// A cancellation names no refresh, so one that is sent on a lagging read can hit the next. That one is resumed too.
pub fn note_successor(inputs: &RolloutInputs, state: &mut RolloutState, plan: &mut Plan) {
    if let [newest, stopped, ..] = inputs.facts.refreshes.as_slice()
        && state.superseded.as_ref() == Some(&stopped.id)
        && matches!(
            newest.state,
            RefreshState::Stopping | RefreshState::Cancelled
        )
        && !state.asked
        && state
            .ended
            .as_ref()
            .is_none_or(|ended| ended.id != newest.id)
        && failure(newest, state).is_none()
        && hold(inputs.view, plan).is_some()
    {
        state.superseded = Some(newest.id.clone());
    }
}

/// `None` if the refresh may run on.
pub fn running(
    inputs: &RolloutInputs,
    refresh: &Refresh,
    counts: &Counts,
    state: &mut RolloutState,
    plan: &mut Plan,
) -> Option<Progress> {
    let view = inputs.view;
    let is_superseded = state.superseded.as_ref() == Some(&refresh.id);
    if let Some(mut failed) = failure(refresh, state).or(state.failure().map(failed)) {
        failed.message += &cancel(inputs, refresh, "its rollout has failed", plan);
        return Some(failed);
    }

    let hold = hold(view, plan)?;
    if !is_superseded {
        // One that somebody else has cancelled stays cancelled.
        if refresh.state != RefreshState::Running {
            return None;
        }
        state.superseded = Some(refresh.id.clone());
        state.asked = false;
        // No change that we know of explains it, so it is taken to be for every instance that is older.
        if counts.stale == 0 && counts.unread == 0 {
            state.restarted_at = state.restarted_at.max(refresh.started);
            state.since = state.since.max(refresh.started);
        }
    }
    let trouble = cancel(inputs, refresh, "the rollout is held", plan);
    let message = format!("{hold}; stopping instance refresh {}{trouble}", refresh.id);
    Some(Progress::new(RolloutPhase::Held, &message))
}

/// The report for a refresh that we have given up on.
pub fn failure(refresh: &Refresh, state: &RolloutState) -> Option<Progress> {
    let given_up = state.failed.as_ref().filter(|one| one.id == refresh.id)?;
    Some(failed(&format!(
        "instance refresh {} failed: {}",
        given_up.id, given_up.reason
    )))
}

pub fn failed(reason: &str) -> Progress {
    let fix = format!(
        "Correct the spec, or try again with poolwarden rollout restart, which changes {}",
        names::RESTARTED_AT
    );
    Progress::new(
        RolloutPhase::Failed,
        &format!("{}. {fix}", reason.trim_end_matches('.')),
    )
}

/// Gives what to add to the message if the refresh runs on.
fn cancel(
    inputs: &RolloutInputs,
    refresh: &Refresh,
    reason: &'static str,
    plan: &mut Plan,
) -> String {
    let view = inputs.view;
    plan.reads.launch |= plan.reached(inputs.facts.read_at + secs(5));
    if let (RefreshState::Stopping, Some(held)) = (refresh.state, view.overdue(&refresh.id)) {
        return format!(
            "; AWS ends its cancellation when {held} has left, which poolwarden retire --force allows"
        );
    }
    let (Some(group), RefreshState::Running) = (inputs.snapshot.groups.first(), refresh.state)
    else {
        return String::new();
    };
    if view.scope.paused {
        return "; it runs on while the pool is paused".into();
    }
    plan.act(
        Provision::CancelRefresh {
            group: group.name.clone(),
            held: HeldInstances::Leave,
        },
        reason,
    );
    let call = view.calls.get(&Lane::Refresh);
    match call.and_then(|call| call.refusal()) {
        Some(refusal) if refusal.class != Class::Gone => format!("; it runs on: {refusal}"),
        _ => String::new(),
    }
}
