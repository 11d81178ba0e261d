//! Lets the instance go: Machine hooks, lifecycle hooks and termination.

use super::causes::Verdict;
use super::{Pass, TICK};
use crate::model::action::{AwsWrite, LifecycleAction, ObjectWrite};
use crate::model::api::names::{self, capi};
use crate::model::api::policy::Response;
use crate::model::api::retirement::{CauseKind, Phase};
use crate::model::facts::group::Stage;
use crate::model::facts::hook::{HookResult, Transition};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::instance_view::Membership;
use crate::model::target::Target;
use crate::model::time::{Span, Time, secs};
use crate::plan::pair;

/// How long a termination that AWS accepted may take to show before it is asked for again.
const TERMINATION_LAG: Span = secs(30);

impl Pass<'_> {
    /// What starts before the drain: the replacement, and other controllers' Machine hooks.
    pub(super) fn act_early(&mut self, verdict: &Verdict) {
        let view = self.view;
        if verdict.replace_early
            && view.served(Transition::Terminating).next().is_some()
            && !view.is_down()
        {
            let noticed = self
                .record
                .spec
                .causes
                .iter()
                .map(|cause| cause.noticed_at)
                .max()
                .unwrap_or_default();
            self.terminate(noticed, "to start its replacement early");
        }
        let Some(machine) = view
            .machine
            .as_ref()
            .filter(|machine| !machine.meta.is_deleting())
        else {
            return;
        };
        let hooked = [capi::PRE_DRAIN_PREFIX, capi::PRE_TERMINATE_PREFIX]
            .iter()
            .any(|prefix| !machine.foreign_hooks(prefix).is_empty());
        let replaced = verdict.lead.response == Response::Replace
            || (verdict.replace_early && machine.meta.controller_kind.is_some());
        let reason = match view.membership {
            Membership::Ungrouped if replaced => "for its owner to replace",
            _ if hooked && verdict.ending => "to run other controllers' hooks",
            _ => return,
        };
        // Without our hooks, Cluster API would drain it too, and not wait for us.
        if machine.has_our_hooks() {
            self.plan.act(
                ObjectWrite::Delete(Target::Machine, machine.meta.clone()),
                reason,
            );
        }
    }

    /// Lets Cluster API move on to the pre-terminate stage, and waits there for other controllers.
    pub(super) fn machine_hooks_allow(&mut self, verdict: &Verdict) -> bool {
        let (view, now) = (self.view, self.plan.now);
        let Some(machine) = view
            .machine
            .as_ref()
            .filter(|_| verdict.ending && view.is_free())
        else {
            return true;
        };
        let hooks = machine.foreign_hooks(capi::PRE_TERMINATE_PREFIX);
        if hooks.is_empty()
            || view.membership == Membership::Ungrouped
            || view
                .instance_state()
                .is_some_and(InstanceState::is_irreversible)
        {
            return true;
        }
        if machine.meta.is_deleting() {
            let edit = machine
                .meta
                .edit()
                .unset(names::PRE_DRAIN_HOOK)
                .set(capi::EXCLUDE_DRAIN, names::AGENT)
                .set(capi::EXCLUDE_VOLUME_WAIT, names::AGENT);
            self.plan.edit(Target::Machine, edit, "the node is drained");
        }
        let since = *self.status().drained_at.get_or_insert(now);
        let limit = since
            + (view.scope.settings.drain.timeout
                - self.record.status.drain_time.unwrap_or_default());
        self.status().counted_to = None;
        self.status().enter(
            Phase::WaitingForHooks,
            format!("waiting for {}", hooks.join(", ")),
        );
        self.plan.reached(limit)
            || verdict
                .deadline
                .is_some_and(|(at, _)| self.plan.reached(at))
    }

    /// The node is empty: let the instance go.
    pub(super) fn release(&mut self, verdict: &Verdict) {
        let view = self.view;
        let drained_at = self.record.status.drained_at.unwrap_or(self.plan.now);
        self.status().enter(Phase::Drained, "the node is empty");
        if self
            .plan
            .reached(drained_at + view.scope.settings.drain_options.completion_delay)
        {
            self.complete_hooks("the node is drained");
        }
        if self.is_released() {
            return self.await_end(verdict);
        }
        if let Some(machine) = view.machine.as_ref().filter(|machine| {
            view.membership == Membership::Ungrouped && machine.meta.is_deleting()
        }) {
            if !view.is_paused() {
                self.plan.edit(
                    Target::Machine,
                    pair::let_go(machine),
                    "the node is drained",
                );
            }
        } else if verdict.lead.response == Response::Replace && view.is_free() {
            self.terminate(drained_at, "the node is drained");
        }
        self.plan.poll_instance(view, drained_at + TICK, TICK);
    }

    fn terminate(&mut self, decided_at: Time, reason: &'static str) {
        let view = self.view;
        if !view.stage().is_some_and(Stage::is_serving) {
            return;
        }
        if let Some(asked) = self.record.status.termination_requested_at {
            self.plan.poll_group(view, asked, secs(1) / 4);
            if view.group_read_at() < Some(asked + TERMINATION_LAG) {
                return;
            }
        }
        if self.plan.group_is_fresh(view.group_read_at(), decided_at) {
            self.plan.act(
                AwsWrite::Terminate {
                    instance: view.key.id.clone(),
                    lower_capacity: false,
                },
                reason,
            );
        }
    }

    /// `None` while the group's hooks are unread.
    fn pending_hooks(&self) -> Option<Vec<LifecycleAction>> {
        let view = self.view;
        let held = |stage: Stage| stage.is_terminating() || stage == Stage::Warming;
        let Some(member) = view
            .member()
            .filter(|member| view.is_waiting() && held(member.reported.lifecycle.stage))
        else {
            return Some(Vec::new());
        };
        view.hooks.as_ref()?;
        let pending = view
            .served(Transition::Terminating)
            .filter(|hook| !self.record.status.completed_hooks.contains(&hook.name));
        Some(
            pending
                .map(|hook| LifecycleAction {
                    group: member.group.clone(),
                    hook: hook.name.clone(),
                    instance: view.key.id.clone(),
                })
                .collect(),
        )
    }

    /// Says whether no hook of ours is left.
    pub(super) fn complete_hooks(&mut self, reason: &'static str) -> bool {
        let Some(pending) = self.pending_hooks() else {
            return false;
        };
        let done = pending.is_empty();
        for action in pending {
            self.plan
                .act(AwsWrite::Complete(action, HookResult::Continue), reason);
        }
        done
    }

    /// Drained, with nothing of ours holding the instance any more.
    pub(super) fn is_released(&self) -> bool {
        let view = self.view;
        let let_go = match &view.membership {
            Membership::Listed { member, .. } => {
                let stage = member.reported.lifecycle.stage;
                (stage.is_terminating() || stage.is_warm())
                    && self.pending_hooks().is_some_and(|hooks| hooks.is_empty())
            }
            Membership::Unlisted { .. } => true,
            Membership::Ungrouped => view
                .machine
                .as_ref()
                .is_none_or(|machine| machine.meta.is_deleting() && !machine.has_our_hooks()),
            Membership::Unknown => false,
        };
        let_go && self.record.status.drained_at.is_some()
    }

    pub(super) fn await_end(&mut self, verdict: &Verdict) {
        let (view, now) = (self.view, self.plan.now);
        let since = self.record.status.drained_at.unwrap_or(now);
        self.status().pods_remaining = None;
        if view.stage() == Some(Stage::Warm) {
            return self
                .status()
                .finish(Phase::Completed, "in the warm pool", now);
        }
        if verdict.lead.kind == CauseKind::Detached {
            return self.status().finish(
                Phase::Completed,
                "detached and drained; the instance lives on",
                now,
            );
        }
        // Events bring the end; the polls are for when they are lost.
        if view.stage() == Some(Stage::Warming) {
            self.plan.poll_group(view, since + secs(2), secs(2));
            return self
                .status()
                .enter(Phase::Drained, "returning to the warm pool");
        }
        self.plan.poll_instance(view, since + TICK, TICK);
        self.status()
            .enter(Phase::Terminating, "waiting for the instance to end");
    }
}
