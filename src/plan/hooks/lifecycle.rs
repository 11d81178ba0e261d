//! Heartbeats, and the launch hooks that we serve. Nothing here waits on a drain or on Kubernetes.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::action::{AwsWrite, LifecycleAction};
use crate::model::api::retirement::CauseKind;
use crate::model::facts::group::{Member, Stage};
use crate::model::facts::hook::{Hook, HookResult, Transition};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::known::Known;
use crate::model::facts::scope::PoolStage;
use crate::model::text::fnv1a;
use crate::model::time::{Span, Time, secs};
use crate::plan::{FRESH, Plan};

/// What this process has done during one wait. Losing it costs an early heartbeat at most.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    /// Identifies the wait: the first read that showed it.
    pub wait: Time,
    pub heartbeats: BTreeMap<String, Time>,
    pub settled: BTreeSet<String>,
    /// Since when the Nodes have been in sight without a break.
    pub watching_since: Option<Time>,
    pub ready_since: Option<Time>,
}

pub fn plan(view: &InstanceView, memory: &Memory, now: Time) -> Plan {
    let mut plan = Plan::new(now);
    let Some(member) = view
        .member()
        .filter(|_| view.scope.stage != PoolStage::Orphaned)
    else {
        return plan;
    };
    let stage = member.reported.lifecycle.stage;
    let completed = |hook: &Hook| {
        let recorded = view
            .record
            .as_ref()
            .filter(|record| !record.is_finished() || stage.is_terminating());
        memory.settled.contains(&hook.name)
            || recorded.is_some_and(|record| record.status.completed_hooks.contains(&hook.name))
    };
    let open = |transition| view.served(transition).filter(|hook| !completed(hook));
    let action = |hook: &Hook| LifecycleAction {
        group: member.group.clone(),
        hook: hook.name.clone(),
        instance: view.key.id.clone(),
    };
    let announced = view
        .record
        .as_ref()
        .filter(|record| !record.is_finished())
        .and_then(|record| {
            record
                .standing(CauseKind::Termination)
                .or(record.standing(CauseKind::WarmPoolReturn))
        });
    let announced_at = announced.map(|cause| cause.time);
    let beat = |hook: &Hook, began: Option<Time>, plan: &mut Plan| {
        let last = memory.heartbeats.get(&hook.name).copied().or(began);
        let began = announced_at.unwrap_or(member.since).min(member.since);
        let given_up = view
            .scope
            .settings
            .drain_options
            .heartbeat_until
            .is_some_and(|limit| now >= began + limit);
        if !given_up && last.is_none_or(|last| plan.reached(last + pace(hook, view))) {
            plan.act(
                AwsWrite::Heartbeat(action(hook)),
                "to keep the hook from lapsing",
            );
        }
    };
    if !view.is_waiting() {
        // While reads are failing, the message alone keeps the hook alive.
        if let Some(cause) = announced.filter(|_| stage.is_serving()) {
            open(Transition::Terminating).for_each(|hook| beat(hook, Some(cause.time), &mut plan));
        }
        return plan;
    }
    let began = member
        .not_before
        .map(|bound| announced.map_or(bound, |cause| bound.max(cause.time - secs(5))));
    if stage != Stage::Pending {
        open(Transition::Terminating)
            .filter(|_| stage != Stage::Warming || announced.is_some())
            .for_each(|hook| beat(hook, began, &mut plan));
    }
    if stage.is_terminating() {
        return plan;
    }
    for hook in open(Transition::Launching) {
        match launch_result(view, member, memory, &mut plan) {
            Some((result, reason)) => plan.act(AwsWrite::Complete(action(hook), result), reason),
            None => beat(hook, member.not_before, &mut plan),
        }
    }
    plan
}

/// The id spreads a mass termination's heartbeats apart.
fn pace(hook: &Hook, view: &InstanceView) -> Span {
    view.scope
        .settings
        .drain_options
        .heartbeat_interval
        .map_or(hook.heartbeat_pace(), |longest| {
            longest.min(hook.heartbeat_pace())
        })
        * (60 + i64::from(fnv1a(view.key.id.as_str()) % 41))
        / 100
}

fn launch_result(
    view: &InstanceView,
    member: &Member,
    memory: &Memory,
    plan: &mut Plan,
) -> Option<(HookResult, &'static str)> {
    if member.reported.lifecycle.stage == Stage::Warming {
        // The same hook runs again on promotion, so an old read must not complete it.
        return plan
            .group_is_fresh(view.group_read_at(), plan.now - FRESH / 3)
            .then_some((HookResult::Continue, "warming needs no Node"));
    }
    if view.is_node_ready() {
        let due = memory.ready_since.unwrap_or(plan.now)
            + view.scope.settings.drain_options.completion_delay;
        return plan
            .reached(due)
            .then_some((HookResult::Continue, "its Node is Ready"));
    }
    let limit = member.since.max(memory.watching_since?) + view.scope.settings.hooks.launch_timeout;
    let failed = view.is_free()
        && plan.reached(limit)
        && plan.nodes_are_fresh(view, limit)
        && plan.group_is_fresh(view.group_read_at(), limit);
    match view.node {
        Known::Present(_) if failed => Some((
            HookResult::Abandon,
            "its Node was not Ready within hooks.launchTimeout",
        )),
        Known::Absent if failed => Some((
            HookResult::Abandon,
            "no Node joined within hooks.launchTimeout",
        )),
        _ => None,
    }
}
