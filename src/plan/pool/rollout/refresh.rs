//! Starts the instance refresh for a change, and cancels ours for an earlier one.

use super::counts::{Counts, Progress, bad_ending};
use super::inputs::RolloutInputs;
use super::{changes, stop};
use crate::model::api::policy::Strategy;
use crate::model::api::policy_status::RolloutPhase;
use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::group::Group;
use crate::model::facts::launch_template::{Refresh, RefreshState};
use crate::model::facts::pool_view::PoolView;
use crate::model::failure::Failure;
use crate::model::lane::Lane;
use crate::model::provision::{HeldInstances, Provision};
use crate::model::time::{Time, secs};
use crate::plan::pool::rollout::peers;
use crate::plan::{FRESH, Plan};

pub const RETIRE_NEEDS_DISABLE: &str =
    "under Shared, Retire needs refreshPreferences.disable: true on the AWSMachinePool";

/// `None` if no instance needs replacing.
pub fn advance(
    inputs: &RolloutInputs,
    counts: &Counts,
    state: &mut RolloutState,
    plan: &mut Plan,
) -> Option<Progress> {
    let facts = inputs.facts;
    let active = facts.refreshes.iter().find(|refresh| refresh.is_active());
    if let Some(newest) = facts.refreshes.first() {
        stop::note_overdue(inputs.view, newest, state);
    }
    let mut rolling = None;
    if let Some(refresh) = active {
        plan.reads.launch |= plan.reached(facts.read_at + secs(30));
        if let Some(stopped) = stop::running(inputs, refresh, counts, state, plan) {
            return Some(stopped);
        }
        let message = format!(
            "instance refresh {} is running. {}",
            refresh.id, refresh.reason
        );
        rolling = Some(Progress::new(RolloutPhase::Rolling, &message));
        // Only under Full does a newer change cancel a refresh, and only our own.
        if state.full.is_none() || state.superseded.as_ref() != Some(&refresh.id) {
            return rolling;
        }
    }
    if let Some(obstacle) = changes::obstacle(inputs, counts, state) {
        return rolling.or(Some(Progress::pending(&obstacle)));
    }
    if let Some(reason) = state.failure() {
        let newest = facts.refreshes.first();
        let failed = newest.and_then(|newest| stop::failure(newest, state));
        return failed.or(Some(stop::failed(reason)));
    }
    if counts.stale == 0 && active.is_none() {
        // Its last instance may be the one that is held.
        if let Some(newest) = facts.refreshes.first()
            && inputs.view.overdue(&newest.id).is_some()
            && let Some(failed) = stop::failure(newest, state)
        {
            return Some(failed);
        }
        return (counts.unread > 0).then(|| Progress::pending("reading the instances"));
    }
    // One that was superseded while it was pending can get a start time later than the change.
    if let Some(newest) = facts.refreshes.first()
        && newest.started >= state.since.max(counts.unexplained)
        && state.superseded.as_ref() != Some(&newest.id)
    {
        if let Some(failed) = stop::failure(newest, state) {
            return Some(failed);
        }
        return Some(stop::failed(&format!(
            "instance refresh {}",
            bad_ending(newest)
        )));
    }
    if let Some(hold) = hold(inputs.view, plan) {
        let message = format!("{} instances are out of date; {hold}", counts.stale);
        return rolling.or(Some(Progress::new(RolloutPhase::Held, &message)));
    }

    let group = inputs.snapshot.groups.first()?;
    if !plan.reached(settled_at(inputs.view, state)) {
        return rolling.or(Some(Progress::pending("waiting for the change to settle")));
    }
    let message = if !inputs.may_end_instances {
        "waiting for the drain hook; see the condition LifecycleHookReady"
    } else if inputs
        .revision
        .as_ref()
        .is_some_and(|revision| !revision.is_in_template)
    {
        "updating the launch template"
    } else {
        start(inputs, group, active, state, plan);
        &starting(inputs.view)
    };
    Some(Progress::pending(message))
}

/// The message while a refresh is being started, which names what AWS has against it.
pub fn starting(view: &PoolView) -> String {
    let refusal = view
        .calls
        .get(&Lane::Refresh)
        .and_then(|call| call.failure.as_ref());
    refusal.map_or(
        "starting an instance refresh".to_owned(),
        Failure::to_string,
    )
}

fn settled_at(view: &PoolView, state: &RolloutState) -> Time {
    state.noticed_at + view.scope.settings.rollout.settle
}

/// Why no refresh may start.
fn hold(view: &PoolView, plan: &mut Plan) -> Option<String> {
    if let Some(hold) = stop::hold(view, plan) {
        Some(hold)
    } else if view.scope.settings.rollout.strategy == Strategy::Retire
        && view.is_refreshed_by_capa()
    {
        Some(RETIRE_NEEDS_DISABLE.into())
    } else if view.pool.infra.refresh.disable {
        Some("held by refreshPreferences.disable".into())
    } else {
        let barred = stop::bar(&view.scope, plan).map(|(why, _)| why);
        barred.or_else(|| peers::after(&view.pool.machine_pool.meta.key, &view.peers).hold)
    }
}

/// One step at a time: cancel the superseded refresh, record the decision, start the new one.
fn start(
    inputs: &RolloutInputs,
    group: &Group,
    superseded: Option<&Refresh>,
    state: &mut RolloutState,
    plan: &mut Plan,
) {
    let facts = inputs.facts;
    let settled_at = settled_at(inputs.view, state);
    let group = group.name.clone();
    if superseded.is_some_and(|refresh| refresh.state == RefreshState::Stopping) {
        plan.reads.launch = plan.reached(facts.read_at + secs(5));
    } else if facts.read_at < settled_at.max(plan.now - FRESH / 3) {
        plan.reads.launch = true;
    } else if superseded.is_some() {
        plan.act(
            Provision::CancelRefresh {
                group,
                held: HeldInstances::Await,
            },
            "a newer change supersedes it",
        );
    } else if !state.asked {
        state.asked = true;
        state.since = changes::after_all(&facts.refreshes);
    } else if plan.group_is_fresh(Some(inputs.snapshot.read_at), settled_at) {
        let preferences = inputs.view.pool.infra.refresh.clone();
        plan.act(
            Provision::StartRefresh { group, preferences },
            "instances are out of date",
        );
    }
}
