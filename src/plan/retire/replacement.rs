//! The replacement comes first: has the group launch it, and holds the evictions until it is usable.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use super::answers::Heartbeats;
use super::causes::Verdict;
use super::end;
use super::pass::Pass;
use super::wait::Wait;
use crate::model::api::retirement::{CauseKind, Replacement};
use crate::model::facts::hook::{Hook, Transition};
use crate::model::facts::known::Known;
use crate::model::facts::lifecycle::{HookStep, Stage};
use crate::model::failure::Failure;
use crate::model::lane::Call;
use crate::model::time::{Span, Time, millis, secs};
use crate::plan::FRESH;
use crate::plan::admission::supply::Progress;

/// How long past its limit a wait goes on while it is not known whether a rollout has caused it.
const REFRESH_PATIENCE: Span = secs(30);
const HOOKS_POLL: Span = millis(500);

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

/// Before any mark, so that a termination which AWS refuses costs the pool nothing.
pub fn start_first(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Wait> {
    let is_due = pass.replaces_first
        && verdict.lead.choice.is_some()
        && pass.status.termination_requested_at.is_none()
        && !pass.view.is_terminating();
    if is_due {
        start(pass, verdict)
    } else {
        Continue(())
    }
}

/// For an instance that is still in service.
fn start(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Wait> {
    let view = pass.view;
    if !verdict.lead.response.replaces() || verdict.urgent || pass.spec.is_forced_order() {
        return Continue(());
    }
    if pass.replaces_first {
        pass.status.replacement = Some(Replacement::Awaited);
        terminate_into_hook(pass, verdict, "so that its replacement comes first");
        let call = view.termination_call();
        let refusal = call
            .and_then(Call::refusal)
            .filter(|why| !why.is_transient());
        // Once AWS will not wait, the pods are better moved than kept.
        if refusal.is_some() && verdict.lead.choice.is_none() {
            pass.status.replacement = None;
            return Continue(());
        }
        return Break(Wait::Termination(refusal.map(Failure::to_string)));
    }
    if pass.status.drained_at.is_some() {
        return Continue(());
    }
    let has_asked = pass.status.termination_requested_at.is_some();
    pass.watch_unscheduled =
        !has_asked && view.has_drain_hook() && pass.status.pods_remaining > Some(0);
    if pass.context.has_unschedulable_pod {
        terminate_into_hook(
            pass,
            verdict,
            "its pods have nowhere to go until it is replaced",
        );
    }
    if has_asked && pass.is_replacement_worth_a_wait() {
        return Break(Wait::Termination(None));
    }
    Continue(())
}

/// That makes its group launch another. It has pods, so the hook must have been seen just now.
fn terminate_into_hook(pass: &mut Pass, verdict: &Verdict, reason: &'static str) {
    let view = pass.view;
    if !view.is_free() || !view.has_proven_drain_hook() {
        return;
    }
    if view.hooks_read_at < Some(pass.now - FRESH) {
        pass.plan.reads.hooks = true;
        // A read that finds the hooks as they were wakes nobody.
        return pass.plan.wake_at(pass.now + HOOKS_POLL);
    }
    let admitted_at = pass.status.admitted_at();
    end::terminate(pass, admitted_at.unwrap_or(verdict.lead.since), reason);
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

/// Whoever ends an outdated member, its replacement is the rollout's. An order or a repair goes by its own rules, though.
fn is_for_rollout(pass: &Pass) -> bool {
    let is_outdated = pass.standing(CauseKind::Outdated).is_some();
    let is_for_it = pass.status.cause == Some(CauseKind::Outdated) || !pass.is_termination_ours();
    pass.status.refresh.is_some() || (is_outdated && is_for_it)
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
        // One that has just been cancelled may have taken it unseen.
        let failed = pass
            .view
            .findings
            .rollout
            .as_ref()
            .and_then(|rollout| rollout.failed_refresh.as_ref());
        pass.status.refresh = refresh.present().or(failed).cloned();
    }
    pass.status.launch_seen |= supply.is_some_and(|supply| supply.has_launched);
    if progress == Some(Progress::NotTried) && !pass.status.launch_seen {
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
    } else if is_for_rollout(pass) {
        pass.status.replacement = Some(Replacement::Overdue);
        pass.status.launch_seen |= progress == Some(Progress::Starting);
        until = deadline.unwrap_or(Time::NEVER);
    } else if refresh != Known::Unknown
        || pass.is_termination_ours()
        || pass.plan.reached(until + REFRESH_PATIENCE)
    {
        return Continue(Replacement::TimedOut);
    }
    pass.plan.poll_group(pass.view, since, secs(2));
    if progress.is_none() && pass.status.replacement.is_none() {
        return Break(Wait::Confirmation);
    }
    let progress = progress.unwrap_or(Progress::NotLaunched(None));
    if pass.status.replacement == Some(Replacement::Overdue) {
        return Break(Wait::Overdue {
            progress,
            until,
            refresh: pass.status.refresh.clone(),
        });
    }
    Break(Wait::Replacement { progress, until })
}
