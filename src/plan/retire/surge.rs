//! Has a leaving pod's ReplicaSet make its successor first, and holds the eviction until that is Ready.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use super::evictions::{Held, Limits};
use super::pass::Pass;
use super::pods::{Pods, Treatment};
use super::surge_rules::{self, Replicas};
use crate::model::action::WorkloadWrite;
use crate::model::api::retirement::{Blocker, Status};
use crate::model::facts::deployment::Lineage;
use crate::model::facts::workload::Pod;
use crate::model::failure::{Class, Failure};
use crate::model::lane::Lane;
use crate::model::text::line;
use crate::model::time::{Span, millis, secs};

/// How often the watched Deployments and their pods are looked at, since they wake nobody.
const POLL: Span = millis(200);
/// How long a patch may fail or hang before the pod is evicted without it.
const PATIENCE: Span = secs(30);
const MOST_NAMED: usize = 10;

/// What a drain does next with one pod.
enum Next {
    Evict,
    /// The same, although it should have been surged. With the reason.
    Refused(String),
    Start(Lineage),
    /// Its patch or its Deployment has yet to show.
    Look,
    /// With what is wrong with its successor.
    Wait(String),
}

/// Starts the surges that are due, and gives the pods that are not to be evicted yet.
pub fn hold(pass: &mut Pass, pods: &Pods, limits: &Limits) -> Held {
    let mut held = Held::new();
    if limits.unreachable {
        return held;
    }
    for listed in &pods.list {
        // The answer to our patch can be ahead of the watch.
        let mut surged = pass.view.surged.iter().flatten();
        let pod = surged
            .find(|pod| pod.meta.uid == listed.meta.uid)
            .unwrap_or(listed);
        let treatment = pods.treatment(pod, limits.settings, limits.drain_options, &mut pass.plan);
        if listed.meta.is_deleting() || !matches!(treatment, Treatment::Evict { .. }) {
            continue;
        }
        let is_overdue = limits.is_overdue(pod, &mut pass.plan);
        let next = if pod.surged.is_some() {
            follow(pass, pod)
        } else if !is_overdue && surge_rules::is_candidate(pod, limits.settings.surge) {
            consider(pass, pod, pods)
        } else {
            Next::Evict
        };
        let reason = match next {
            Next::Evict => continue,
            Next::Refused(why) => {
                pass.status.surge_refusal.get_or_insert(line(&why, 300));
                continue;
            }
            Next::Wait(why) if is_overdue => {
                note_timeout(&mut pass.status, pod, why);
                continue;
            }
            Next::Wait(why) => Some(why),
            Next::Look => None,
            Next::Start(lineage) => {
                let (pod, instance) = (pod.clone(), pass.view.key.id.clone());
                let write = WorkloadWrite::Surge {
                    pod,
                    instance,
                    lineage: Box::new(lineage),
                };
                pass.plan.act(write, "so that its successor comes first");
                None
            }
        };
        pass.plan.wake_at(pass.now + POLL);
        held.insert(pod.meta.uid.clone(), reason);
    }
    held
}

/// Asks for the pod's Deployment to be watched. Continues with it and all its pods once they can be seen.
fn look_up<'a>(pass: &mut Pass<'a>, pod: &Pod) -> ControlFlow<Next, Replicas<'a>> {
    let (Some(key), Some(workload)) = (pod.deployment_key(), pod.workload_key()) else {
        return Break(Next::Evict);
    };
    pass.watches.deployments.insert(key.clone());
    pass.watches.workloads.insert(workload.clone());
    let seen = &pass.context.workloads;
    match (seen.deployments.get(&key), seen.pods.get(&workload)) {
        (Some(Ok(None)), _) => Break(Next::Evict),
        (Some(Ok(Some(deployment))), Some(Ok(pods))) => Continue(Replicas { deployment, pods }),
        (Some(Err(failure)), _) | (_, Some(Err(failure))) if failure.class == Class::Denied => {
            Break(Next::Refused(failure.to_string()))
        }
        (Some(Err(failure)), _) | (_, Some(Err(failure))) => {
            Break(Next::Wait(format!("cannot see its Deployment: {failure}")))
        }
        _ => Break(Next::Look),
    }
}

fn consider(pass: &mut Pass, pod: &Pod, pods: &Pods) -> Next {
    let replicas = match look_up(pass, pod) {
        Continue(replicas) => replicas,
        Break(next) => return next,
    };
    // A successor that lands on this node would call for another, without end.
    let surged_here = pods
        .list
        .iter()
        .filter(|other| other.surged.is_some() && other.workload_key() == pod.workload_key());
    let has_come_back =
        surged_here.count() >= replicas.deployment.replicas || pods.tries.rounds_before(pod) > 0;
    let call = pass.view.calls.get(&Lane::Surge(pod.meta.uid.clone()));
    if call.is_none()
        && (has_come_back || !replicas.calls_for_surge(pod, &pass.context.workloads.leaving))
    {
        return Next::Evict;
    }
    if pass.context.is_dry_run {
        return Next::Refused("a dry run makes no successor".into());
    }
    if let Some(call) = call {
        let failure = call.failure.as_ref();
        let is_final =
            failure.is_some_and(|failure| matches!(failure.class, Class::Denied | Class::Invalid));
        if is_final || pass.plan.reached(call.since + PATIENCE) {
            return Next::Refused(
                failure.map_or("the patch got no answer".into(), Failure::to_string),
            );
        }
    }
    let lineage = pod.lineage.as_deref().cloned().unwrap_or_default();
    Next::Start(Lineage {
        ready: replicas.to_keep(),
        ..lineage
    })
}

fn follow(pass: &mut Pass, pod: &Pod) -> Next {
    let replicas = match look_up(pass, pod) {
        Continue(replicas) => replicas,
        Break(next) => return next,
    };
    if !surge_rules::makes_successors(replicas.deployment, pod) {
        return Next::Evict;
    }
    // A list that is older than the patch says nothing about successors.
    let mut listed = replicas.pods.iter();
    if !listed.any(|other| other.meta.uid == pod.meta.uid && other.surged.is_some()) {
        return Next::Look;
    }
    let draining = &pass.context.workloads.draining;
    if replicas.can_spare(pod, draining) {
        Next::Evict
    } else {
        Next::Wait(replicas.complaint(draining))
    }
}

fn note_timeout(status: &mut Status, pod: &Pod, reason: String) {
    let (pod, named) = (pod.meta.key.to_string(), &mut status.surge_timeouts);
    if named.len() < MOST_NAMED && named.iter().all(|known| known.pod != pod) {
        named.push(Blocker {
            pod,
            budget: None,
            reason: line(&reason, 200),
        });
    }
}
