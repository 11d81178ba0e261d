//! One instance refresh per change, and the report of how far it has come.
//!
//! Starting a refresh has no idempotency token. So the stored state says from when a refresh counts, and AWS whether there is one.

pub mod changes;
pub mod counts;
pub mod eks;
pub mod history;
pub mod inputs;
pub mod refresh;
pub mod staleness;
pub mod stop;
#[cfg(test)]
mod stop_tests;
#[cfg(test)]
mod tests;

use crate::model::api::policy_status::{RolloutPhase, RolloutReport};
use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::group::Member;
use crate::model::facts::instance::Instance;
use crate::model::facts::launch_template::{RefreshState, TemplateRef};
use crate::model::time::Time;
use crate::plan::Plan;
use crate::plan::pool::rollout::counts::{Age, Counts, Progress};
use crate::plan::pool::rollout::inputs::RolloutInputs;

/// `state` is changed to what must be stored before the plan's writes may be made.
pub fn plan(inputs: &RolloutInputs, state: &mut RolloutState, plan: &mut Plan) -> RolloutReport {
    let facts = history::recall(inputs.facts, state);
    let inputs = &RolloutInputs {
        facts: &facts,
        ..inputs.clone()
    };
    // Nothing is recorded, started or cancelled on a list that cannot be trusted.
    let doubt = match &facts.refreshes_failure {
        Some(failure) => Some(Progress::new(RolloutPhase::Unknown, failure)),
        None if history::may_lack_ours(inputs, state, plan) => {
            Some(Progress::pending(&refresh::starting(inputs.view)))
        }
        None => None,
    };
    if doubt.is_some() {
        return count(inputs, state, plan).report(inputs.view, inputs.snapshot, doubt);
    }
    stop::note_successor(inputs, state, plan);
    changes::note(inputs, state, plan);
    let counts = count(inputs, state, plan);
    history::remember(&facts, &counts, state);
    let progress = refresh::advance(inputs, &counts, state, plan);
    counts.report(inputs.view, inputs.snapshot, progress)
}

fn count(inputs: &RolloutInputs, state: &RolloutState, plan: &mut Plan) -> Counts {
    let RolloutInputs { view, facts, .. } = *inputs;
    let has_rolled = facts
        .refreshes
        .iter()
        .any(|refresh| refresh.started >= state.since && refresh.state == RefreshState::Succeeded);
    let is_restarting = state.restarted_at > Time::default() && !has_rolled;
    let mut counts = Counts::default();
    for member in staleness::staying(inputs.snapshot) {
        if facts.template.is_none() && !is_restarting {
            counts.add(view, member, Age::Current);
            continue;
        }
        let Some(instance) = staleness::instance(view, member, plan) else {
            counts.add(view, member, Age::Unread);
            continue;
        };
        let needs_restart = is_restarting && instance.launched < state.restarted_at;
        counts.restarts |= needs_restart;
        let lags = lags(inputs, member, instance, state);
        let version = member
            .reported
            .template
            .as_ref()
            .and_then(TemplateRef::number);
        if lags
            && state.full.is_none()
            && !state.asked
            && version.is_none_or(|version| version > state.outdated)
        {
            counts.unexplained = counts.unexplained.max(instance.launched);
        }
        counts.add(
            view,
            member,
            if needs_restart || lags {
                Age::Stale
            } else {
                Age::Current
            },
        );
    }
    counts
}

fn lags(
    inputs: &RolloutInputs,
    member: &Member,
    instance: &Instance,
    state: &RolloutState,
) -> bool {
    if let Some(full) = &state.full {
        let wanted = inputs
            .revision
            .as_ref()
            .map_or(&full.revision, |revision| &revision.hash);
        return staleness::revision_of(instance, full) != wanted;
    }
    match (&inputs.facts.template, inputs.snapshot.groups.first()) {
        (Some(template), Some(group)) => staleness::lags(member, instance, group, template, state),
        _ => false,
    }
}
