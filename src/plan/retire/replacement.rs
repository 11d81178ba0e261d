//! The replacement comes first: has the group launch it, and holds the evictions until it is usable.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use super::answers::Heartbeats;
use super::causes::Verdict;
use super::end;
use super::pass::Pass;
use super::wait::Wait;
use crate::model::api::policy::Response;
use crate::model::api::retirement::Replacement;
use crate::model::facts::hook::{Hook, Transition};
use crate::model::facts::known::Known;
use crate::model::facts::lifecycle::{HookStep, Stage};
use crate::model::failure::Failure;
use crate::model::lane::{Call, Lane};
use crate::model::time::{Span, Time, secs};
use crate::plan::admission::supply::Progress;

/// How long past its limit a wait goes on while it is not known whether a rollout has caused it.
const REFRESH_PATIENCE: Span = secs(30);

/// Continues once pods may be evicted.
pub fn await_it(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Wait> {
    if !pass.view.is_terminating() {
        return start(pass, verdict);
    }
    if !pass.status.may_await_replacement(pass.terminated_at()) {
        return Continue(());
    }
    let state = if pass.is_replacement_worth_a_wait() && is_held(pass) {
        follow(pass, verdict)?
    } else {
        Replacement::NotNeeded
    };
    // A wait that never began leaves no trace.
    if state != Replacement::NotNeeded || pass.status.replacement.is_some() {
        pass.status.replacement = Some(state);
    }
    Continue(())
}

/// Terminates the instance into its hook, which makes its group launch another.
fn start(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Wait> {
    let view = pass.view;
    if !verdict.lead.response.replaces() || verdict.urgent || pass.spec.is_forced_order() {
        return Continue(());
    }
    let is_starved = pass.context.has_unschedulable_pod && pass.status.drained_at.is_none();
    let is_first = verdict.lead.response == Response::ReplaceFirst;
    pass.watch_unscheduled = !is_first
        && view.has_drain_hook()
        && pass.status.pods_remaining > Some(0)
        && pass.status.drain_started_at.is_some()
        && pass.status.termination_requested_at.is_none();
    if (is_first || is_starved) && view.has_drain_hook() && view.is_free() {
        let reason = if is_first {
            "so that its replacement comes first"
        } else {
            "its pods have nowhere to go until it is replaced"
        };
        let decided_at = pass.status.cordoned_at.unwrap_or(verdict.lead.since);
        end::terminate(pass, decided_at, reason);
    }
    let has_asked = pass.status.termination_requested_at.is_some();
    if is_first {
        pass.status.replacement = Some(Replacement::Awaited);
    } else if !(has_asked && pass.status.drained_at.is_none() && pass.is_replacement_worth_a_wait())
    {
        return Continue(());
    }
    let call = view.calls.get(&Lane::Termination(view.key.id.clone()));
    Break(Wait::Termination(
        call.and_then(Call::refusal).map(Failure::to_string),
    ))
}

/// Whether a hook of ours holds the instance, or is about to.
fn is_held(pass: &Pass) -> bool {
    let view = pass.view;
    let is_before_its_end = view.member().is_some_and(|member| {
        let lifecycle = member.reported.lifecycle;
        lifecycle.stage == Stage::Terminating && lifecycle.step != HookStep::After
    });
    is_before_its_end
        && pass.status.completed_hooks.is_empty()
        && (view.hooks.is_none() || view.has_drain_hook())
}

/// From when the hook can no longer be counted on, so that the pods had better leave while it holds.
fn hook_fails_at(pass: &Pass, since: Time) -> Time {
    let hooks = pass.view.served(Transition::Terminating);
    let pace = hooks.map(Hook::heartbeat_pace).min().unwrap_or_default();
    let unanswered = match pass.context.heartbeats {
        Heartbeats::Answered => Time::NEVER,
        Heartbeats::FailingSince(first) => first + pace,
        Heartbeats::Denied => since,
    };
    let last_heartbeat = pass.view.scope.settings.drain_options.heartbeat_until;
    unanswered.min(last_heartbeat.map_or(Time::NEVER, |limit| since + limit / 2))
}

/// Continues with how the wait has ended.
fn follow(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Wait, Replacement> {
    let supply = pass.context.supply.as_ref();
    let progress = supply.map(|supply| supply.progress.clone());
    if let Some(Progress::Usable(newcomer)) = &progress {
        pass.status.replaced_by = newcomer.as_ref().map(ToString::to_string);
        let was_needed = newcomer.is_some() || pass.status.replacement.is_some();
        return Continue(if was_needed {
            Replacement::Usable
        } else {
            Replacement::NotNeeded
        });
    }
    let refresh = supply.map_or(Known::Unknown, |supply| supply.refresh.clone());
    if pass.status.refresh.is_none() && !pass.is_termination_ours() {
        pass.status.refresh = refresh.present().cloned();
    }
    if progress == Some(Progress::NotTried) {
        return Continue(Replacement::NotTried);
    }

    let since = pass.terminated_at().unwrap_or(pass.now);
    // The drain gets at least half of the time before a deadline.
    let deadline = verdict.deadline.map(|deadline| deadline.at);
    let mut until = (since + pass.replacement_patience())
        .min(deadline.map_or(Time::NEVER, |deadline| since + (deadline - since) / 2));
    if pass.plan.reached(hook_fails_at(pass, since)) || pass.is_at_deadline(verdict) {
        return Continue(Replacement::TimedOut);
    }
    if !pass.plan.reached(until) {
        // Until the pool has answered, it may be a scale-in, which is not to count as a wait.
        if progress.is_some() {
            pass.status.replacement.get_or_insert(Replacement::Awaited);
        }
    } else if pass.status.refresh.is_some() {
        pass.status.replacement = Some(Replacement::Overdue);
        until = deadline.unwrap_or(Time::NEVER);
    } else if refresh != Known::Unknown
        || pass.is_termination_ours()
        || pass.plan.reached(until + REFRESH_PATIENCE)
    {
        return Continue(Replacement::TimedOut);
    }
    pass.plan.poll_group(pass.view, since, secs(2));
    Break(match progress {
        None if pass.status.replacement.is_none() => Wait::Confirmation,
        progress => Wait::Replacement {
            progress: progress.unwrap_or(Progress::NotLaunched(None)),
            until,
            failed_refresh: pass
                .status
                .refresh
                .clone()
                .filter(|_| pass.status.replacement == Some(Replacement::Overdue)),
        },
    })
}
