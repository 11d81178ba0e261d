//! Says what draining some nodes, one at a time, would meet. It treats each pod as a drain does, and is no scheduler.

pub mod budgets;
pub mod outages;
pub mod placement;
pub mod scene;
#[cfg(test)]
mod tests;
pub mod windows;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use placement::Placement;
use scene::{Leaver, Problem, Scene};

use crate::model::api::forecast::{ClusterForecast, Finding, FindingKind, WorkloadForecast};
use crate::model::api::names;
use crate::model::facts::survey::{LabelledNode, Survey};
use crate::model::facts::workload::Pod;
use crate::model::ids::Key;
use crate::model::time::Time;
use crate::plan::retire::evictions::MARGIN;
use crate::plan::retire::pods::Treatment;

/// What Jobs have on their pods, and take off by themselves.
const JOB_FINALIZER: &str = "batch.kubernetes.io/job-tracking";

/// `nodes` are all of the cluster's, and `chosen` those to drain.
pub fn forecast(
    survey: &Survey,
    nodes: &[LabelledNode],
    chosen: &[Placement],
    now: Time,
) -> ClusterForecast {
    let scene = Scene::new(survey, nodes, chosen, now);
    let mut findings = Findings::default();
    let mut blocked = BTreeSet::new();
    let bare = budgets::bare_pods(&scene);
    for leaver in &scene.leavers {
        let blocks = Vec::from_iter(
            own_block(leaver, now)
                .into_iter()
                .chain(budgets::block(&scene, leaver, &bare)),
        );
        if !blocks.is_empty() {
            blocked.insert(&leaver.pod.meta.key);
        }
        for problem in blocks.into_iter().chain(losses(&scene, leaver)) {
            findings.add(leaver.pod, problem);
        }
    }
    for (pod, problem) in outages::of_workloads(&scene, &blocked) {
        findings.add(pod, problem);
    }
    ClusterForecast {
        nodes: chosen.len(),
        pods: scene.leavers.len(),
        workloads: findings.worst_first(),
        windows: windows::of(chosen, now),
        assumed_surges: assumed_surges(&scene),
        ..ClusterForecast::default()
    }
}

/// Without a policy, poolwarden may not be what drains the node.
fn assumed_surges(scene: &Scene) -> usize {
    let unselected = scene
        .leavers
        .iter()
        .filter(|leaver| leaver.placement.policy.is_none());
    let surging = unselected.filter(|leaver| scene.surges(leaver, &BTreeSet::new()));
    BTreeSet::from_iter(surging.map(|leaver| leaver.pod.workload_key())).len()
}

fn own_block(leaver: &Leaver, now: Time) -> Option<Problem> {
    if leaver.placement.is_unreachable {
        return None;
    }
    if let Some(end) = leaver.pod.meta.deletion {
        let fix = "see to its finalizers, or to its node's kubelet";
        return (now > end + MARGIN).then(|| {
            Problem::new(
                FindingKind::StuckTerminating,
                "it is still terminating after its grace period",
                fix,
            )
        });
    }
    let Treatment::Await(why) = leaver.treatment else {
        return None;
    };
    let timeout = leaver.placement.settings.drain.timeout;
    let message = format!("{why}, so a drain waits for it to end, up to its timeout of {timeout}");
    Some(Problem::new(
        FindingKind::Awaited,
        message,
        "let it finish first, or take that mark off",
    ))
}

/// What the pod loses by leaving.
fn losses(scene: &Scene, leaver: &Leaver) -> Vec<Problem> {
    let (pod, mut problems) = (leaver.pod, Vec::new());
    if pod.meta.is_deleting() {
        return problems;
    }
    if pod.workload.is_none() {
        problems.push(Problem::new(
            FindingKind::BarePod,
            "it has no controller, so nothing makes it again",
            "run it from a Deployment, StatefulSet or Job",
        ));
    }
    problems.extend(outages::of_volumes(scene, leaver));
    if pod.has_local_data || pod.has_host_path {
        let volume = if pod.has_local_data {
            "an emptyDir"
        } else {
            "a hostPath"
        };
        problems.push(Problem::new(
            FindingKind::LocalData,
            format!("what it keeps in {volume} volume stays behind"),
            "if that matters, keep it in a PersistentVolumeClaim",
        ));
    }
    if let Some(name) = pod
        .meta
        .finalizers
        .iter()
        .find(|name| *name != JOB_FINALIZER)
    {
        problems.push(Problem::new(
            FindingKind::Finalizer,
            format!("a drain waits until its finalizer {name} is taken off"),
            "make sure that the controller of that finalizer runs",
        ));
    }
    if pod.meta.controller_kind.as_deref() == Some("Job")
        && !pod.is_idle
        && matches!(leaver.treatment, Treatment::Evict { .. })
    {
        let fix = format!(
            "to have a drain wait for it, label the pod {}: wait-completed",
            names::capi::DRAIN
        );
        problems.push(Problem::new(
            FindingKind::JobInterrupted,
            "its running pods would be interrupted",
            fix,
        ));
    }
    problems
}

/// By workload and problem: the pods and their nodes.
#[derive(Default)]
struct Findings(BTreeMap<Key, BTreeMap<Problem, Vec<(String, String)>>>);

impl Findings {
    fn add(&mut self, pod: &Pod, problem: Problem) {
        let key = &pod.meta.key;
        let workload = pod
            .workload_key()
            .unwrap_or_else(|| key.sibling(format!("Pod/{}", key.name)));
        let pods = self
            .0
            .entry(workload)
            .or_default()
            .entry(problem)
            .or_default();
        pods.push((key.to_string(), pod.node.clone()));
    }

    fn worst_first(self) -> Vec<WorkloadForecast> {
        let mut workloads = Vec::new();
        for (key, problems) in self.0 {
            let mut findings = Vec::new();
            for (Problem { kind, message, fix }, places) in problems {
                let (pods, nodes) = places.into_iter().unzip();
                findings.push(Finding {
                    kind,
                    severity: kind.severity(),
                    message,
                    fix,
                    pods,
                    nodes,
                });
            }
            let (kind, name) = key.name.split_once('/').unwrap_or_default();
            workloads.push(WorkloadForecast {
                kind: kind.into(),
                name: name.into(),
                namespace: key.namespace,
                severity: findings[0].severity,
                findings,
            });
        }
        workloads.sort_by_key(|workload| {
            (
                workload.findings[0].kind,
                Reverse(workload.findings[0].nodes.len()),
            )
        });
        workloads
    }
}
