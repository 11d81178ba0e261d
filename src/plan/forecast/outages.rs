//! Which workloads would be left without a Ready pod, and which pods without a node for their volume.

use std::collections::{BTreeMap, BTreeSet};

use super::budgets::surge_advice;
use super::scene::{Leaver, Problem, Scene};
use crate::model::api::forecast::FindingKind;
use crate::model::api::names;
use crate::model::facts::survey::{LabelledNode, Volume};
use crate::model::facts::workload::{Node, Pod, Readiness};
use crate::model::ids::Key;
use crate::plan::retire::surge_rules;

/// A workload with a `blocked` pod has its finding already.
pub fn of_workloads<'a>(scene: &Scene<'a>, blocked: &BTreeSet<&Key>) -> Vec<(&'a Pod, Problem)> {
    let mut by_workload: BTreeMap<Key, Vec<&Leaver>> = BTreeMap::new();
    for leaver in scene
        .leavers
        .iter()
        .filter(|leaver| leaver.pod.is_serving())
    {
        if let Some(key) = leaver.pod.workload_key() {
            by_workload.entry(key).or_default().push(leaver);
        }
    }
    let mut found = Vec::new();
    for (key, leavers) in by_workload {
        let serving = scene.by_workload[&key]
            .iter()
            .filter(|pod| pod.is_serving());
        let is_kept = |leaver: &&Leaver| {
            blocked.contains(&leaver.pod.meta.key)
                || leaver
                    .budgets
                    .iter()
                    .any(|budget| budget.desired > 0 && budget.healthy <= leavers.len())
        };
        if key.name.starts_with("Job/")
            || serving.count() > leavers.len()
            || leavers.iter().any(is_kept)
        {
            continue;
        }
        if let Some(problem) = outage(scene, &leavers) {
            found.extend(leavers.iter().map(|leaver| (leaver.pod, problem.clone())));
        }
    }
    found
}

/// `leavers` are all the Ready pods of one workload, and no budget keeps one.
fn outage(scene: &Scene, leavers: &[&Leaver]) -> Option<Problem> {
    let first = leavers[0];
    let nodes = BTreeSet::from_iter(leavers.iter().map(|leaver| leaver.pod.node.clone()));
    if scene.surges(first, &nodes) {
        return None;
    }
    // A second budget would make its pods unevictable.
    let budget = match first.budgets.first() {
        Some(budget) => format!(
            "have the budget {} keep one of its pods Ready",
            budget.key.name
        ),
        None => "add a PodDisruptionBudget with maxUnavailable: 1".to_owned(),
    };
    if nodes.len() > 1 {
        let is_one_pool = leavers
            .iter()
            .all(|leaver| leaver.placement.pool == first.placement.pool);
        let message = format!(
            "no budget keeps one of its pods, and its {} nodes may all leave at once",
            nodes.len()
        );
        return (is_one_pool && nodes.len() <= first.placement.places)
            .then(|| Problem::new(FindingKind::NoBudget, message, budget));
    }
    let (message, mut fix) = match leavers.len() {
        1 => (
            "its only Ready pod would be evicted".to_owned(),
            format!("run a second replica and {budget}"),
        ),
        count => (
            format!("all {count} of its Ready pods are on one node, and would be evicted together"),
            format!("{budget}, or spread them"),
        ),
    };
    let hindrance = scene
        .deployment(first.pod)
        .and_then(|deployment| surge_rules::hindrance(first.pod, deployment));
    if let Some(advice) = surge_advice(scene, first) {
        fix = format!("{fix}; or {advice}");
    } else if let Some(why) = hindrance {
        fix = format!("{fix}; a surge is not advised, because {why}");
    }
    Some(Problem::new(FindingKind::NoReadyPod, message, fix))
}

pub fn of_volumes(scene: &Scene, leaver: &Leaver) -> Option<Problem> {
    let pod = leaver.pod;
    // The claim of an ephemeral volume is named after its pod, and is made anew with it.
    let own = format!("{}-", pod.meta.key.name);
    let claims = pod
        .claims
        .iter()
        .filter(|claim| pod.workload.is_some() && !claim.starts_with(&own));
    let volumes = Vec::from_iter(
        claims.filter_map(|claim| scene.survey.volumes.get(&pod.meta.key.sibling(claim))),
    );
    let fits = |node: &LabelledNode| {
        volumes.iter().all(|volume| {
            volume.affinity.is_empty()
                || volume
                    .affinity
                    .iter()
                    .any(|term| term.matches(&node.labels))
        })
    };
    let is_tied = volumes.iter().any(|volume| !volume.affinity.is_empty());
    if is_tied
        && !scene
            .nodes
            .iter()
            .any(|other| other.name() != pod.node && takes_pods(&other.node) && fits(other))
    {
        return Some(stranded(&volumes));
    }
    if volumes.iter().any(|volume| !volume.is_shareable) && scene.surges(leaver, &BTreeSet::new()) {
        let message = "it asks for a surge, but its successor cannot mount a volume that it still holds, so the drain waits until its timeout";
        return Some(Problem::new(
            FindingKind::SurgeCannotMount,
            message,
            format!("take the annotation {} off", names::SURGE),
        ));
    }
    None
}

fn takes_pods(node: &Node) -> bool {
    let is_reserved =
        node.is_control_plane && node.taints.iter().any(|taint| taint.effect == "NoSchedule");
    node.readiness == Readiness::Ready && !node.cordoned && !is_reserved
}

fn stranded(volumes: &[&Volume]) -> Problem {
    let mut zones = BTreeSet::new();
    let mut is_zonal = true;
    for term in volumes.iter().flat_map(|volume| &volume.affinity) {
        let listed = term
            .match_expressions
            .iter()
            .flat_map(|wanted| wanted.values.iter().map(|value| (&wanted.key, value)));
        for (key, value) in listed.chain(&term.match_labels) {
            // Each storage driver has a zone label of its own.
            if key.ends_with("/zone") {
                zones.insert(value.as_str());
            }
            is_zonal &= key.ends_with("/zone") || key.ends_with("/region");
        }
    }
    let (message, fix) = if is_zonal && !zones.is_empty() {
        let zone = Vec::from_iter(zones).join(" or ");
        (
            format!("its volume is in {zone}, which has no other node to take it"),
            format!(
                "add a node in {zone} first; a group does not promise to replace an instance in its own zone"
            ),
        )
    } else {
        (
            "its volume can be mounted on no other node".into(),
            "move the data first, or delete the claim so that it starts empty".into(),
        )
    };
    Problem::new(FindingKind::VolumeHasNoOtherNode, message, fix)
}
