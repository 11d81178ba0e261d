//! Heartbeats, and the launch hooks that we serve. Nothing here waits on a drain or on Kubernetes.

use super::memory::Memory;
use crate::model::action::{AwsWrite, LifecycleAction};
use crate::model::facts::course::{Age, RolloutTurn};
use crate::model::facts::group::Member;
use crate::model::facts::hook::{Hook, HookResult, Transition};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::known::Known;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::scope::PoolStage;
use crate::model::lane::Lane;
use crate::model::text::fnv1a;
use crate::model::time::{Span, Time, secs};
use crate::plan::retire::{causes, end};
use crate::plan::{FRESH, Plan};

pub fn plan(view: &InstanceView, memory: &Memory, now: Time) -> Plan {
    let mut plan = Plan::new(now);
    let Some(member) = view.member() else {
        return plan;
    };
    if view.scope.stage == PoolStage::Orphaned {
        return plan;
    }
    let stage = member.reported.lifecycle.stage;
    let announced = view
        .open_record()
        .and_then(causes::held_by_hook)
        .map(|cause| cause.time);
    let wait = HookWait {
        view,
        member,
        memory,
        announced,
    };

    if !view.is_waiting() {
        // While reads are failing or behind, the message alone keeps the hook alive.
        let has_message = view
            .open_record()
            .and_then(causes::held_by_hook)
            .is_some_and(|cause| cause.id.is_some());
        if announced.is_some()
            && (stage.is_serving() || (has_message && end::is_before_hooks(view)))
        {
            for hook in wait.open_hooks(Transition::Terminating) {
                wait.heartbeat(hook, announced, &mut plan);
            }
        }
        return plan;
    }

    // Without a message, an instance that enters the warm pool is taken to be new, unless its wait is older than our reads.
    let is_arriving = stage == Stage::Pending
        || (stage == Stage::Warming && announced.is_none() && member.not_before.is_some());
    if !is_arriving {
        let began = match (member.not_before, announced) {
            (Some(bound), Some(announced)) => Some(bound.max(announced - secs(5))),
            (bound, _) => bound,
        };
        for hook in wait.open_hooks(Transition::Terminating) {
            wait.heartbeat(hook, began, &mut plan);
        }
    }
    if stage == Stage::Pending
        || (stage == Stage::Warming && !(member.has_served && announced.is_some()))
    {
        for hook in wait.open_hooks(Transition::Launching) {
            let result = launch_result(view, member, memory, &mut plan);
            if let Some((result, reason)) = result {
                plan.act(
                    AwsWrite::Complete(LifecycleAction::new(member, hook), result),
                    reason,
                );
            }
            // A completion that fails or hangs must not let the hook lapse.
            if result.is_none()
                || view
                    .calls
                    .contains_key(&Lane::Completion(hook.name.clone()))
            {
                wait.heartbeat(hook, member.not_before, &mut plan);
            } else {
                plan.wake_at(now + hook.heartbeat_pace() / 2);
            }
        }
    }
    // The end of a wait may come without a message, and the first reads may not show it.
    if let Some(settled_at) = memory.settled.values().max() {
        plan.poll_group(view, *settled_at, secs(2));
    }
    plan
}

/// An instance that hooks hold, or are said to.
struct HookWait<'a> {
    view: &'a InstanceView,
    member: &'a Member,
    memory: &'a Memory,
    /// When its terminate hook fired, if that is recorded.
    announced: Option<Time>,
}

impl HookWait<'_> {
    fn open_hooks(&self, transition: Transition) -> impl Iterator<Item = &Hook> {
        self.view
            .served(transition)
            .filter(|hook| !self.is_completed(hook))
    }

    fn is_completed(&self, hook: &Hook) -> bool {
        let is_recorded = self.view.record.as_ref().is_some_and(|record| {
            (!record.is_finished() || self.view.is_terminating())
                && !causes::may_wait_twice(&record.spec)
                && record.status.completed_hooks.contains(&hook.name)
        });
        is_recorded || self.memory.settled.contains_key(&hook.name)
    }

    /// `began` is the earliest time at which the hook's timeout can have started.
    fn heartbeat(&self, hook: &Hook, began: Option<Time>, plan: &mut Plan) {
        let waiting_since = self
            .announced
            .unwrap_or(self.member.since)
            .min(self.member.since);
        if let Some(limit) = self.view.scope.settings.drain_options.heartbeat_until
            && plan.now >= waiting_since + limit
        {
            return;
        }
        let last = self.memory.heartbeats.get(&hook.name).copied().or(began);
        if last.is_none_or(|last| plan.reached(last + pace(hook, self.view))) {
            plan.act(
                AwsWrite::Heartbeat(LifecycleAction::new(self.member, hook)),
                "to keep the hook from lapsing",
            );
        }
    }
}

/// The id spreads a mass termination's heartbeats apart.
fn pace(hook: &Hook, view: &InstanceView) -> Span {
    let mut longest = hook.heartbeat_pace();
    if let Some(interval) = view.scope.settings.drain_options.heartbeat_interval {
        longest = longest.min(interval);
    }
    let percent = 60 + i64::from(fnv1a(view.key.id.as_str()) % 41);
    longest * percent / 100
}

fn launch_result(
    view: &InstanceView,
    member: &Member,
    memory: &Memory,
    plan: &mut Plan,
) -> Option<(HookResult, &'static str)> {
    if member.reported.lifecycle.stage == Stage::Warming {
        // The same hook runs again on promotion, so an old read must not complete it.
        let is_fresh = plan.group_is_fresh(view.group_read_at(), plan.now - FRESH / 3);
        return is_fresh.then_some((HookResult::Continue, "warming needs no Node"));
    }
    if view.is_node_usable() {
        let due = memory.ready_since.unwrap_or(plan.now)
            + view.scope.settings.drain_options.completion_delay;
        return plan
            .reached(due)
            .then_some((HookResult::Continue, "its Node is usable"));
    }
    // AWS may refuse to terminate an instance that a launch hook holds.
    if let Some(admitted) = admitted_as_outdated(view)
        && view.is_free()
        && plan.group_is_fresh(view.group_read_at(), admitted)
    {
        return Some((
            HookResult::Abandon,
            "it is out of date, and has no usable Node",
        ));
    }
    let limit = member.since.max(memory.watching_since?) + view.scope.settings.hooks.launch_timeout;
    let is_outdated = view
        .findings
        .rollout
        .as_ref()
        .is_some_and(|rollout| rollout.age == Age::Stale);
    // In a new cluster no Node is usable until its network plugin is installed, and other instances would fare no better.
    let failed = view.is_free()
        && (view.findings.has_group_joined || is_outdated)
        && plan.reached(limit)
        && plan.nodes_are_fresh(view, limit)
        && plan.group_is_fresh(view.group_read_at(), limit);
    match view.node {
        Known::Present(_) if failed && view.is_node_ready() => Some((
            HookResult::Abandon,
            "its Node still had a start-up taint after hooks.launchTimeout",
        )),
        Known::Present(_) if failed => Some((
            HookResult::Abandon,
            "its Node was not Ready within hooks.launchTimeout",
        )),
        Known::Absent if failed && !view.may_have_anonymous_node => Some((
            HookResult::Abandon,
            "no Node joined within hooks.launchTimeout",
        )),
        _ => None,
    }
}

fn admitted_as_outdated(view: &InstanceView) -> Option<Time> {
    let admission = view.open_record()?.status.admission.as_ref()?;
    let rollout = view.findings.rollout.as_ref()?;
    (rollout.turn == Some(RolloutTurn::Now)).then_some(admission.time)
}
