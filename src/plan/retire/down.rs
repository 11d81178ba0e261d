//! Clears up after an instance that is down or gone.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use super::end;
use super::pass::{Pass, TICK};
use super::pods::Pods;
use super::tries::{Tries, is_due};
use super::wait::Wait;
use crate::model::action::WorkloadWrite;
use crate::model::api::policy::Response;
use crate::model::api::retirement::{Outcome, Phase};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::known::Known;
use crate::model::facts::scope::PoolStage;
use crate::model::facts::workload::{Answer, Pod};
use crate::model::time::{Span, secs};
use crate::plan::Plan;
use crate::plan::retire::recovery;

/// How long the Node of a terminated instance may stay for its pods to be cleared and its volumes detached.
pub const CLEARING: Span = secs(30);

/// Whether anything can still be running on a down instance.
#[derive(Clone, Copy, PartialEq)]
enum Kubelet {
    MayRun,
    /// Only now are pods removed without its word.
    Off,
}

/// The instance is going down whatever we do, so nothing waits for its pods. Continues once it may go.
pub fn clear(pass: &mut Pass) -> ControlFlow<()> {
    let view = pass.view;
    // A stopped instance can start again, so anything more is done only on a fresh read.
    let has_pods = pass
        .context
        .pods
        .as_ref()
        .is_some_and(|pods| to_delete(pods, Kubelet::Off).next().is_some());
    let more_to_do =
        has_pods || pass.status.drained_at.is_none() || view.is_waiting() || view.is_node_ready();
    let may_restart = !view.is_irreversible();
    let is_doubted = view
        .instance_read
        .as_ref()
        .is_some_and(|read| read.is_doubted);
    if more_to_do && may_restart && (is_doubted || view.instance_read_at() < Some(pass.now - TICK))
    {
        pass.plan.reads.instance |= pass
            .plan
            .reached(view.instance_read_at().unwrap_or_default() + secs(1));
        pass.watch_pods = pass.context.pods.is_some();
        return Break(());
    }
    pass.status.outcome.get_or_insert(Outcome::Interrupted);
    let since = view.state_since().unwrap_or(pass.now);
    pass.plan.poll_instance(view, since, secs(2));
    let is_off = view.instance_state().is_some_and(InstanceState::is_off);
    let cleared = delete_pods(
        pass,
        if is_off {
            Kubelet::Off
        } else {
            Kubelet::MayRun
        },
    );
    pass.show(Wait::PodsOfDownInstance);
    if cleared || pass.plan.reached(since + TICK) {
        Continue(())
    } else {
        Break(())
    }
}

fn to_delete(pods: &Pods, kubelet: Kubelet) -> impl Iterator<Item = &Arc<Pod>> {
    pods.list.iter().filter(move |pod| {
        let is_deleted =
            pod.meta.is_deleting() && (kubelet == Kubelet::MayRun || pod.grace == Span::ZERO);
        !pod.bound_to_node && !pod.finished && !is_deleted
    })
}

/// A pod that is terminating took the last deletion, and now needs one without a grace period.
fn is_deletion_due(pod: &Pod, tries: &Tries, plan: &mut Plan) -> bool {
    let last = tries.deletions.get(&pod.meta.uid);
    let was_graceful = pod.meta.is_deleting()
        && last.is_some_and(|last| last.count == 1 && last.answer == Some(Answer::Accepted));
    was_graceful || is_due(last, plan)
}

/// Whatever their budgets: the pods are lost either way. Says whether none is left to delete.
fn delete_pods(pass: &mut Pass, kubelet: Kubelet) -> bool {
    let Some(node) = pass.view.node.present() else {
        return true;
    };
    let marked = pass.cordon(node);
    if pass.view.scope.settings.causes.instance_down < Response::Drain {
        return marked;
    }
    let Some(pods) = &pass.context.pods else {
        pass.status.pods_remaining = None;
        return false;
    };
    let grace = (kubelet == Kubelet::Off).then_some(Span::ZERO);
    let mut remaining = 0;
    for pod in to_delete(pods, kubelet) {
        remaining += 1;
        if is_deletion_due(pod, &pods.tries, &mut pass.plan) {
            pass.plan.act(
                WorkloadWrite::DeletePod {
                    pod: pod.clone(),
                    grace,
                },
                "the instance is down",
            );
        }
    }
    pass.status.pods_remaining = Some(remaining);
    marked && remaining == 0
}

/// The instance is terminated: remove its Node and complete any hook that still waits.
pub fn clean_up(pass: &mut Pass) {
    const REASON: &str = "the instance is gone";
    let view = pass.view;
    let since = view.state_since().unwrap_or(pass.now);
    if pass.status.cause.is_none() {
        pass.status.cause = pass
            .spec
            .causes
            .iter()
            .find(|cause| !cause.withdrawn)
            .map(|cause| cause.kind);
    }
    let undrained = if pass.status.node.is_some() {
        Outcome::Interrupted
    } else {
        Outcome::Skipped
    };
    let outcome = *pass.status.outcome.get_or_insert(undrained);
    let hooks_done = end::complete_hooks(pass, REASON);
    pass.show(Wait::CleanUp);
    match &view.node {
        // One that somebody's finalizer keeps is theirs to end.
        Known::Present(node) if !node.meta.is_deleting() => {
            let detaching = view.scope.settings.causes.out_of_service_taint
                && !node.attached_volumes.is_empty();
            let cleared =
                (outcome == Outcome::Drained && !detaching) || delete_pods(pass, Kubelet::Off);
            if (cleared && !detaching) || pass.plan.reached(since + CLEARING) {
                pass.plan
                    .act(WorkloadWrite::DeleteNode(node.meta.clone()), REASON);
            }
        }
        Known::Unknown if view.scope.stage == PoolStage::Active => {
            pass.show(Wait::ClusterForCleanUp)
        }
        // The group may yet notice the end and fire its hook.
        _ if !hooks_done || (view.member().is_some() && !view.is_terminating()) => {
            pass.plan.poll_group(view, since, secs(2))
        }
        _ if recovery::keeps_place(pass) => pass.show(Wait::Workloads),
        _ => pass.finish(Phase::Completed, REASON),
    }
}
