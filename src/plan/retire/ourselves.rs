//! The node that the agent itself runs on. Its pod never holds a hook, and leaves only when no hook depends on it.

use super::causes::Verdict;
use super::pass::Pass;
use super::{causes, evictions};
use crate::model::api::retirement::Deregistration;
use crate::model::api::retirement::Outcome;
use crate::model::api::retirement::Record;
use crate::model::time::{Span, Time, mins, secs};

/// Nothing wakes this retirement when another's hook is completed.
const POLL: Span = secs(1);

/// With no node for a successor, the agent has to see the other hooks through before it lets its own instance go.
pub fn must_go_last(pass: &mut Pass, verdict: &Verdict) -> bool {
    let must_stay = pass.context.is_last_agent
        && !verdict.urgent
        && !pass.view.is_down()
        && !pass.is_at_deadline(verdict);
    if must_stay {
        pass.plan.wake_at(pass.now + POLL);
    }
    must_stay
}

/// Whether an open retirement has a hook that only a running agent will complete.
pub fn needs_agent(record: &Record, now: Time) -> bool {
    let status = &record.status;
    let is_deregistering = status
        .load_balancers
        .as_ref()
        .is_some_and(|wait| wait.state == Deregistration::Deregistering);
    let is_done = !status.completed_hooks.is_empty()
        || (!is_deregistering && status.drained_at.is_some_and(|at| now - at > mins(1)));
    !record.is_finished() && causes::held_by_hook(record).is_some() && !is_done
}

pub fn keep_in_sight(pass: &mut Pass) {
    pass.watch_pods |= pass
        .context
        .pods
        .as_ref()
        .is_some_and(|pods| pods.ourselves().is_some());
}

/// Hands over to a successor before the instance goes, if the agent's budget allows it.
pub fn leave(pass: &mut Pass) {
    keep_in_sight(pass);
    if let Some(pods) = &pass.context.pods
        && let Some(own) = pods.ourselves()
        && pass.status.outcome != Some(Outcome::Skipped)
        && !pass.context.is_last_agent
    {
        evictions::evict(
            own,
            &pods.tries,
            pass.view.scope.settings.drain_options.pod_grace,
            &mut pass.plan,
        );
    }
}
