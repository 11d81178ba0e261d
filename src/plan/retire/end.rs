//! Lets the instance go: Machine hooks, lifecycle hooks and termination.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use super::causes::Verdict;
use super::causes::table::{AfterDrain, rules};
use super::pass::{Pass, TICK};
use super::wait::Wait;
use crate::model::action::{AwsWrite, LifecycleAction, ObjectWrite};
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::policy::Response;
use crate::model::api::retirement::Phase;
use crate::model::facts::group::Stage;
use crate::model::facts::hook::{HookResult, Transition};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::instance_view::Membership;
use crate::model::target::Target;
use crate::model::time::{Span, Time, secs};
use crate::plan::pair::machine_hooks;

/// How long a termination that AWS accepted may take to show before it is asked for again.
const TERMINATION_LAG: Span = secs(30);
const DRAINED: &str = "the node is drained";

/// What starts before the drain: the replacement, and other controllers' Machine hooks.
pub fn begin_early(pass: &mut Pass, verdict: &Verdict) {
    let view = pass.view;
    if verdict.replace_early
        && view.served(Transition::Terminating).next().is_some()
        && !view.is_down()
    {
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
    let replaced = verdict.lead.response == Response::Replace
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
        && !view
            .instance_state()
            .is_some_and(InstanceState::is_irreversible);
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
        pass.plan.edit(Target::Machine, edit, DRAINED);
    }
    // They get what is left of the timeout, so its clock stands.
    pass.status.counted_to = None;
    let left = view.scope.settings.drain.timeout - pass.status.drain_time.unwrap_or_default();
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
    pass.show(Wait::Release);
    if pass
        .plan
        .reached(drained_at + view.scope.settings.drain_options.completion_delay)
    {
        complete_hooks(pass, DRAINED);
    }
    if is_released(pass) {
        return await_end(pass, verdict);
    }
    if let (Membership::Ungrouped, Some(machine)) = (&view.membership, &view.machine)
        && machine.meta.is_deleting()
    {
        if !view.is_paused() {
            pass.plan
                .edit(Target::Machine, machine_hooks::let_go(machine), DRAINED);
        }
    } else if verdict.lead.response == Response::Replace && view.is_free() {
        terminate(pass, drained_at, DRAINED);
    }
    pass.plan.poll_instance(view, drained_at + TICK, TICK);
}

fn terminate(pass: &mut Pass, decided_at: Time, reason: &'static str) {
    let view = pass.view;
    if !view.stage().is_some_and(Stage::is_serving) {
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
    let is_held =
        view.is_waiting() && (view.is_terminating() || view.stage() == Some(Stage::Warming));
    if !is_held {
        return Some(Vec::new());
    }
    view.hooks.as_ref()?;
    let pending = view
        .served(Transition::Terminating)
        .filter(|hook| !pass.status.completed_hooks.contains(&hook.name));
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

/// Drained, with nothing of ours holding the instance any more.
pub fn is_released(pass: &Pass) -> bool {
    let view = pass.view;
    let let_go = match &view.membership {
        Membership::Listed { .. } => {
            (view.is_terminating() || view.is_warm())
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

/// Events bring the end; the polls are for when they are lost.
pub fn await_end(pass: &mut Pass, verdict: &Verdict) {
    let view = pass.view;
    let since = pass.status.drained_at.unwrap_or(pass.now);
    pass.status.pods_remaining = None;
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
    } else {
        pass.plan.poll_instance(view, since + TICK, TICK);
        pass.show(Wait::InstanceEnd);
    }
}
