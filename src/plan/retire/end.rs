//! Lets the instance go: Machine hooks, lifecycle hooks and termination.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use super::causes::Verdict;
use super::causes::table::{AfterDrain, rules};
use super::pass::{Pass, TICK};
use super::wait::Wait;
use super::{causes, ourselves};
use crate::model::action::{AwsWrite, LifecycleAction, ObjectWrite};
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::retirement::{Outcome, Phase, Status};
use crate::model::facts::hook::{HookResult, Transition};
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::lag;
use crate::model::facts::lifecycle::{HookStep, Stage};
use crate::model::target::Target;
use crate::model::time::{Span, Time, secs};
use crate::plan::pair::machine_hooks;

/// How long a termination that AWS accepted may take to show before it is asked for again.
const TERMINATION_LAG: Span = secs(30);

/// The reason for what follows a drain. Only a list of pods justifies the word "empty".
fn ending(status: &Status) -> &'static str {
    match status.outcome {
        Some(Outcome::Drained) => "the node is empty",
        Some(Outcome::Forced) if status.blockers.is_empty() => "the drain ran out of time",
        Some(Outcome::Forced) => "the drain ran out of time, and has left pods behind",
        Some(Outcome::Interrupted) => "the instance is down",
        Some(Outcome::Skipped) | None => "it has no Node, or is not to be drained",
    }
}

/// What starts before the drain: the replacement, and other controllers' Machine hooks.
pub fn begin_early(pass: &mut Pass, verdict: &Verdict) {
    let view = pass.view;
    if verdict.replace_early && view.has_drain_hook() && !view.is_down() {
        let noticed = pass
            .spec
            .causes
            .iter()
            .map(|cause| cause.noticed_at)
            .max()
            .unwrap_or_default();
        terminate(pass, noticed, "to start its replacement early");
    }
    let Some(machine) = &view.machine else { return };
    // Without our hooks, Cluster API would drain it too, and not wait for us.
    if machine.meta.is_deleting() || !machine.has_our_hooks() {
        return;
    }
    let has_foreign_hooks = [capi::PRE_DRAIN_PREFIX, capi::PRE_TERMINATE_PREFIX]
        .iter()
        .any(|prefix| !machine.foreign_hooks(prefix).is_empty());
    let replaced = verdict.lead.response.replaces()
        || (verdict.replace_early && machine.meta.controller_kind.is_some());
    let delete = ObjectWrite::Delete(Target::Machine, machine.meta.clone());
    if view.membership == Membership::Ungrouped && replaced {
        pass.plan.act(delete, "for its owner to replace");
    } else if has_foreign_hooks && verdict.ending {
        pass.plan.act(delete, "to run other controllers' hooks");
    }
}

/// Lets Cluster API move on to the pre-terminate stage, and waits there for other controllers.
fn await_pre_terminate_hooks(
    pass: &mut Pass,
    verdict: &Verdict,
    drained_at: Time,
) -> ControlFlow<Wait> {
    let view = pass.view;
    let Some(machine) = &view.machine else {
        return Continue(());
    };
    let hooks = machine.foreign_hooks(capi::PRE_TERMINATE_PREFIX);
    let is_ours_to_end = verdict.ending
        && view.is_free()
        && view.membership != Membership::Ungrouped
        && !view.is_irreversible();
    if hooks.is_empty() || !is_ours_to_end {
        return Continue(());
    }
    if machine.meta.is_deleting() {
        let edit = machine
            .meta
            .edit()
            .unset(names::PRE_DRAIN_HOOK)
            .set(capi::EXCLUDE_DRAIN, names::AGENT)
            .set(capi::EXCLUDE_VOLUME_WAIT, names::AGENT);
        pass.plan.edit(Target::Machine, edit, ending(&pass.status));
    }
    // They get what is left of the timeout, so its clock stands.
    pass.status.counted_to = None;
    let left = view.drain_timeout() - pass.status.drain_time.unwrap_or_default();
    if pass.plan.reached(drained_at + left) || pass.is_at_deadline(verdict) {
        return Continue(());
    }
    Break(Wait::MachineHooks(hooks.join(", ")))
}

/// The node is empty: let the instance go.
pub fn release(pass: &mut Pass, verdict: &Verdict) {
    let view = pass.view;
    let drained_at = *pass.status.drained_at.get_or_insert(pass.now);
    if let Break(wait) = await_pre_terminate_hooks(pass, verdict, drained_at) {
        return pass.show(wait);
    }
    if ourselves::must_go_last(pass, verdict) {
        return pass.show(Wait::OtherHooks);
    }
    pass.show(Wait::Release(ending(&pass.status)));
    if pass
        .plan
        .reached(drained_at + view.scope.settings.drain_options.completion_delay)
    {
        complete_hooks(pass, ending(&pass.status));
    }
    if is_released(pass) {
        return await_end(pass, verdict);
    }
    if let (Membership::Ungrouped, Some(machine)) = (&view.membership, &view.machine)
        && machine.meta.is_deleting()
    {
        if !view.is_paused() {
            pass.plan.edit(
                Target::Machine,
                machine_hooks::let_go(machine),
                ending(&pass.status),
            );
        }
    } else if verdict.lead.response.replaces() && view.is_free() {
        terminate(pass, drained_at, ending(&pass.status));
    }
    let hook_may_hold = view.is_waiting() || (verdict.ending && view.has_drain_hook());
    if !hook_may_hold && !verdict.lead.response.replaces() {
        ourselves::leave(pass);
    }
    pass.plan.poll_instance(view, drained_at + TICK, TICK);
}

pub fn terminate(pass: &mut Pass, decided_at: Time, reason: &'static str) {
    let view = pass.view;
    if pass.is_stopping || !view.stage().is_some_and(Stage::is_serving) {
        return;
    }
    if let Some(asked) = pass.status.termination_requested_at {
        pass.plan.poll_group(view, asked, secs(1) / 4);
        if view.group_read_at() < Some(asked + TERMINATION_LAG) {
            return;
        }
    }
    if pass.plan.group_is_fresh(view.group_read_at(), decided_at) {
        pass.plan.act(
            AwsWrite::Terminate {
                instance: view.key.id.clone(),
                lower_capacity: false,
            },
            reason,
        );
    }
}

/// The served hooks that still hold the instance on its way out. Unknown while the group's hooks are unread.
fn pending_hooks(pass: &Pass) -> Option<Vec<LifecycleAction>> {
    let view = pass.view;
    let is_held = view.is_waiting() && view.stage().is_some_and(Stage::runs_terminate_hooks);
    if !is_held {
        return Some(Vec::new());
    }
    view.hooks.as_ref()?;

    let completed_at = pass
        .context
        .completed_at
        .or(pass.status.drained_at)
        .unwrap_or(pass.now);
    let may_be_new_wait = causes::may_wait_twice(&pass.spec)
        && (view.member()?.since > completed_at || lag::shows(view.group_read_at(), completed_at));
    let pending = view
        .served(Transition::Terminating)
        .filter(|hook| may_be_new_wait || !pass.status.completed_hooks.contains(&hook.name));
    let member = view.member()?;
    Some(
        pending
            .map(|hook| LifecycleAction::new(member, hook))
            .collect(),
    )
}

/// Says whether no hook of ours was left.
pub fn complete_hooks(pass: &mut Pass, reason: &'static str) -> bool {
    let Some(pending) = pending_hooks(pass) else {
        return false;
    };
    let done = pending.is_empty();
    for action in pending {
        pass.plan
            .act(AwsWrite::Complete(action, HookResult::Continue), reason);
    }
    done
}

/// The group has begun to take the instance, and has yet to run a hook of ours. That can last minutes.
pub fn is_before_hooks(view: &InstanceView) -> bool {
    let has_hooks = view.hooks.is_none() || view.has_drain_hook();
    let lifecycle = view.member().map(|member| member.reported.lifecycle);
    has_hooks
        && lifecycle.is_some_and(|lifecycle| {
            lifecycle.stage.runs_terminate_hooks() && lifecycle.step == HookStep::Before
        })
}

/// Drained, with nothing of ours holding the instance any more.
pub fn is_released(pass: &Pass) -> bool {
    let view = pass.view;
    let let_go = match &view.membership {
        Membership::Listed { .. } => {
            (view.is_terminating()
                || view.is_warm()
                || view.stage() == Some(Stage::ReplacingRootVolume))
                && pending_hooks(pass).is_some_and(|hooks| hooks.is_empty())
        }
        Membership::Unlisted { .. } => true,
        Membership::Ungrouped => view
            .machine
            .as_ref()
            .is_none_or(|machine| machine.meta.is_deleting() && !machine.has_our_hooks()),
        Membership::Unknown => false,
    };
    let_go && pass.status.drained_at.is_some()
}

/// A shutdown can take minutes, and the next chosen departure has no reason to wait for it.
pub fn note_vacated(pass: &mut Pass) {
    let status = &pass.status;
    if status.admission.is_none() || status.drained_at.is_none() || status.awaits_workloads() {
        pass.status.vacated_at = None;
    } else if pass.view.is_terminating() && is_released(pass) {
        pass.status.vacated_at.get_or_insert(pass.now);
    }
}

/// Another's hook can keep a released instance running. Its pods stay in sight if it takes new ones, or has a two-minute notice.
pub fn may_get_pods(view: &InstanceView, verdict: &Verdict) -> bool {
    let lifecycle = view.member().map(|member| member.reported.lifecycle);
    let is_held = lifecycle.is_some_and(|lifecycle| {
        lifecycle.stage.runs_terminate_hooks() && lifecycle.step != HookStep::After
    });
    !view.is_down()
        && view
            .node
            .present()
            .is_some_and(|node| verdict.urgent || (is_held && !node.cordoned))
}

/// Events bring the end; the polls are for when they are lost.
pub fn await_end(pass: &mut Pass, verdict: &Verdict) {
    let view = pass.view;
    let since = pass.status.drained_at.unwrap_or(pass.now);
    pass.status.pods_remaining = None;
    if !is_before_hooks(view) {
        ourselves::leave(pass);
    } else {
        ourselves::keep_in_sight(pass);
    }
    if view.stage() == Some(Stage::Warm) {
        pass.finish(Phase::Completed, "in the warm pool");
    } else if rules(verdict.lead.kind).after_drain == AfterDrain::LeftRunning {
        pass.finish(
            Phase::Completed,
            "detached and drained; the instance lives on",
        );
    } else if view.stage() == Some(Stage::Warming) {
        pass.plan.poll_group(view, since + secs(2), secs(2));
        pass.show(Wait::WarmPool);
    } else if view.stage() == Some(Stage::ReplacingRootVolume) {
        pass.plan.poll_group(view, since + secs(2), secs(2));
        pass.show(Wait::RootVolume);
    } else {
        pass.plan.poll_instance(view, since + TICK, TICK);
        pass.show(Wait::InstanceEnd);
    }
}
