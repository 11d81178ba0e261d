//! Which evictions a PodDisruptionBudget would refuse, by the rules of the eviction API.

use std::collections::{BTreeMap, BTreeSet};

use super::scene::{Leaver, Problem, Scene};
use crate::model::api::forecast::FindingKind;
use crate::model::api::names;
use crate::model::api::policy::Surge;
use crate::model::facts::survey::DisruptionBudget;
use crate::model::facts::workload::SurgeWish;
use crate::model::ids::Key;
use crate::plan::retire::surge_rules;

/// By budget: its Ready pods that leave and that nothing makes again.
pub fn bare_pods<'a>(scene: &Scene<'a>) -> BTreeMap<&'a Key, usize> {
    let mut counts = BTreeMap::new();
    for leaver in &scene.leavers {
        if leaver.pod.workload.is_none() && leaver.pod.is_serving() {
            for budget in &leaver.budgets {
                *counts.entry(&budget.key).or_default() += 1;
            }
        }
    }
    counts
}

pub fn block(scene: &Scene, leaver: &Leaver, bare: &BTreeMap<&Key, usize>) -> Option<Problem> {
    let pod = leaver.pod;
    if pod.is_pending || pod.meta.is_deleting() {
        return None;
    }
    let budget = match leaver.budgets[..] {
        [] => return None,
        [budget] => budget,
        _ => {
            let names =
                Vec::from_iter(leaver.budgets.iter().map(|budget| budget.key.name.as_str()));
            let message = format!(
                "it is under several budgets ({}), and Kubernetes never evicts such a pod",
                names.join(", ")
            );
            return Some(Problem::new(
                FindingKind::SeveralBudgets,
                message,
                "narrow their selectors, so that only one matches",
            ));
        }
    };
    let DisruptionBudget {
        key: Key { name, .. },
        allowed,
        healthy,
        desired,
        expected,
        ..
    } = budget;
    if !pod.is_ready && (budget.lets_unready_go || (healthy >= desired && *desired > 0)) {
        return None;
    }
    if budget.is_stale {
        let message = format!(
            "Kubernetes has not computed the budget {name}, and refuses evictions until it has"
        );
        return Some(Problem::new(
            FindingKind::BudgetSpent,
            message,
            "if that lasts, see the budget's Events and kube-controller-manager",
        ));
    }
    if *allowed > 0 {
        let leaving = bare
            .get(&budget.key)
            .filter(|count| *count > allowed && pod.workload.is_none() && pod.is_ready)?;
        let message = format!(
            "the budget {name} lets {allowed} of {leaving} pods without a controller go, and nothing makes them again"
        );
        return Some(Problem::new(
            FindingKind::BudgetRunsOut,
            message,
            "run them from a controller, or lower the budget",
        ));
    }
    if *expected == 0 {
        let message = format!("the budget {name} cannot count its pods, so it allows no eviction");
        return Some(Problem::new(
            FindingKind::BudgetAllowsNone,
            message,
            "give it a number in minAvailable, or its pods a controller that has replicas",
        ));
    }
    // The successor makes one healthy pod more than the budget needs.
    if healthy >= desired && scene.surges(leaver, &BTreeSet::new()) {
        return None;
    }
    if desired >= expected {
        let message = format!(
            "the budget {name} needs {desired} of {expected} Ready, so it never allows an eviction"
        );
        let mut fix = match expected {
            1 => "run a second replica, and give the budget maxUnavailable: 1".to_owned(),
            _ => "give the budget maxUnavailable: 1".to_owned(),
        };
        fix.extend(
            surge_advice(scene, leaver)
                .filter(|_| desired == expected)
                .map(|advice| format!("; or {advice}")),
        );
        return Some(Problem::new(FindingKind::BudgetAllowsNone, message, fix));
    }
    let message = format!(
        "the budget {name} needs {desired} of {expected} Ready and has {healthy}, so it allows no eviction now"
    );
    let fix = if pod.is_ready {
        "mend the pods that are not Ready"
    } else {
        "set unhealthyPodEvictionPolicy: AlwaysAllow on the budget, or mend these pods"
    };
    Some(Problem::new(FindingKind::BudgetSpent, message, fix))
}

/// `None` unless a surge would work for the pod, and is not ruled out.
pub fn surge_advice(scene: &Scene, leaver: &Leaver) -> Option<String> {
    let pod = leaver.pod;
    if surge_rules::hindrance(pod, scene.deployment(pod)?).is_some()
        || pod.surge_wish == SurgeWish::Forbidden
    {
        return None;
    }
    let annotate = format!("annotate the pod template {}: \"true\"", names::SURGE);
    Some(
        match (leaver.placement.settings.drain.surge, pod.surge_wish) {
            (Surge::Off, SurgeWish::Wanted) => "turn the policy's drain.surge on".into(),
            (Surge::Off, _) => format!("turn the policy's drain.surge on, and {annotate}"),
            (_, SurgeWish::Wanted) => return None,
            _ => format!("{annotate}, so that poolwarden starts a successor first"),
        },
    )
}
