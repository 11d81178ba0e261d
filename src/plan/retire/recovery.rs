//! In a Retire rollout: whether the pods that a drain has moved are Ready again.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::api::retirement::{CauseKind, MovedWorkload, Recovery, Status};
use crate::model::facts::scope::PoolStage;
use crate::model::time::{Span, millis, secs};
use crate::plan::retire::pass::Pass;
use crate::plan::retire::pods::Pods;

/// How often the watched pods are looked at. Every pod of their namespaces would otherwise wake the retirement.
const POLL: Span = millis(250);
/// A controller that has made no successor this long after the drain is not going to, as when it was scaled down.
const SUCCESSOR_PATIENCE: Span = secs(30);
/// Kubernetes gives whole seconds, on another clock.
const CLOCK_SLACK: Span = secs(2);
const MOST_NAMED: usize = 10;
const MOST_WORKLOADS: usize = 256;

/// Keeps the list of the node's workloads current until its drain begins.
pub fn note(pass: &mut Pass, pods: &Pods) {
    let status = &pass.status;
    if status.drain_started_at.is_some() || pods.failure.is_some() {
        return;
    }
    let is_replaced = status.admission.is_some() || status.replacement.is_some();
    let mut by_controller: BTreeMap<&str, MovedWorkload> = BTreeMap::new();
    if is_replaced && pass.standing(CauseKind::Outdated).is_some() {
        for pod in pods.list.iter().filter(|pod| {
            pods.is_evicted(pod)
                && (pod.meta.controller_kind.is_some() || pod.surged.is_some())
                && !pod.meta.is_deleting()
        }) {
            let workload = by_controller
                .entry(&pod.maker)
                .or_insert_with(|| MovedWorkload {
                    namespace: pod.meta.key.namespace.clone(),
                    controller: pod.maker.clone(),
                    ..MovedWorkload::default()
                });
            workload.ready += i32::from(pod.is_ready);
            workload.not_ready += i32::from(!pod.is_ready);
        }
    }
    let moved = by_controller
        .into_values()
        .filter(|workload| workload.ready > 0);
    pass.status.workloads = moved.take(MOST_WORKLOADS).collect();
    pass.status.recovery = (!pass.status.workloads.is_empty()).then_some(Recovery::Awaited);
}

/// Whether the successors have to be watched.
pub fn is_followed(status: &Status) -> bool {
    status.awaits_workloads()
        && status.recovery == Some(Recovery::Awaited)
        && !status.phase.is_final()
}

/// It also runs during the drain, which a successor that is never Ready may block.
pub fn follow(pass: &mut Pass) {
    let (true, Some(began)) = (is_followed(&pass.status), pass.status.drain_started_at) else {
        return;
    };
    pass.plan.wake_at(pass.now + POLL);
    let Some(pods) = &pass.context.workload_pods else {
        return;
    };
    let gone_at = pass.view.state_since().filter(|_| pass.view.is_gone());
    let last_call = pass
        .status
        .drained_at
        .or(gone_at)
        .map(|end| end + SUCCESSOR_PATIENCE);
    let limit = pass.now - pass.view.scope.settings.hooks.rollout_timeout();
    let (mut unready, mut is_lacking, mut has_failed) = (BTreeSet::new(), false, false);
    for workload in &pass.status.workloads {
        let made = pods.iter().filter(|pod| {
            pod.maker == workload.controller
                && Some(&pod.node) != pass.status.node.as_ref()
                && !pod.meta.is_deleting()
                && pod.meta.created >= began - CLOCK_SLACK
        });
        let (done, mut starting): (Vec<_>, Vec<_>) =
            made.partition(|pod| pod.is_ready || (pod.finished && !pod.has_failed));
        let has_enough = done.len() >= workload.ready as usize;
        // Later pods are another drain's or an autoscaler's, unless the controller makes ours one by one.
        starting.retain(|pod| {
            !has_enough || (!pod.has_failed && last_call.is_none_or(|end| pod.meta.created <= end))
        });
        let excused = workload.not_ready as usize;
        if starting.len() > excused {
            unready.extend(starting.iter().map(|pod| pod.meta.key.to_string()));
            has_failed |= starting
                .iter()
                .filter(|pod| pod.meta.created < limit)
                .count()
                > excused;
        }
        is_lacking |= !has_enough;
    }
    let is_over = last_call.is_some_and(|end| !is_lacking || pass.now >= end);
    if has_failed {
        pass.status.recovery = Some(Recovery::Failed);
    } else if is_over && unready.is_empty() {
        pass.status.recovery = Some(Recovery::Ready);
    }
    // During the drain each pod is on the list for a moment, which is not worth a write.
    if has_failed || last_call.is_some() {
        pass.status.unready_pods = unready.into_iter().take(MOST_NAMED).collect();
    }
}

/// The retirement stays open until its pods are Ready, or its rollout has stored the failure or has been superseded.
pub fn keeps_place(pass: &Pass) -> bool {
    let view = pass.view;
    let is_awaited = view.findings.rollout.as_ref().is_none_or(|rollout| {
        rollout
            .running_since
            .is_some_and(|since| pass.status.drain_started_at >= Some(since))
    });
    pass.status.awaits_workloads() && view.scope.stage == PoolStage::Active && is_awaited
}
