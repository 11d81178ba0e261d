//! The pods that a drain of the chosen nodes would move, and the indexes that the checks share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::placement::Placement;
use crate::model::api::forecast::FindingKind;
use crate::model::facts::deployment::Deployment;
use crate::model::facts::survey::{DisruptionBudget, LabelledNode, Survey};
use crate::model::facts::workload::Pod;
use crate::model::ids::Key;
use crate::model::time::Time;
use crate::plan::Plan;
use crate::plan::retire::pods::{Pods, Treatment};
use crate::plan::retire::surge_rules::{self, Replicas};

/// A cluster, prepared so that no check looks at all pods or all budgets for each pod.
pub struct Scene<'a> {
    pub survey: &'a Survey,
    pub nodes: &'a [LabelledNode],
    pub leavers: Vec<Leaver<'a>>,
    /// Wherever they run.
    pub by_workload: BTreeMap<Key, Vec<Arc<Pod>>>,
}

/// A pod that has to leave its node.
pub struct Leaver<'a> {
    pub pod: &'a Pod,
    pub placement: &'a Placement,
    pub treatment: Treatment,
    pub budgets: Vec<&'a DisruptionBudget>,
}

/// A finding without its pods. Those of one workload that are equal make one finding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub kind: FindingKind,
    pub message: String,
    pub fix: String,
}

impl Problem {
    pub fn new(kind: FindingKind, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            fix: fix.into(),
        }
    }
}

impl<'a> Scene<'a> {
    pub fn new(
        survey: &'a Survey,
        nodes: &'a [LabelledNode],
        chosen: &'a [Placement],
        now: Time,
    ) -> Self {
        let mut scene = Self {
            survey,
            nodes,
            leavers: Vec::new(),
            by_workload: BTreeMap::new(),
        };
        let mut by_node: BTreeMap<&str, Vec<&Pod>> = BTreeMap::new();
        for pod in &survey.pods {
            by_node.entry(&pod.node).or_default().push(pod);
            if let Some(key) = pod.workload_key() {
                scene.by_workload.entry(key).or_default().push(pod.clone());
            }
        }
        let budgets = BudgetIndex::new(&survey.budgets);
        let mut drain = Pods {
            namespace_labels: Some(survey.namespace_labels.clone()),
            ..Pods::default()
        };
        for placement in chosen.iter().filter(|placement| !placement.is_excluded) {
            drain.rules.clone_from(&placement.rules);
            let settings = &placement.settings;
            for pod in by_node.remove(placement.node.as_str()).unwrap_or_default() {
                let treatment = drain.treatment(
                    pod,
                    &settings.drain,
                    &settings.drain_options,
                    &mut Plan::new(now),
                );
                if treatment != Treatment::Skip {
                    scene.leavers.push(Leaver {
                        pod,
                        placement,
                        treatment,
                        budgets: budgets.of(pod),
                    });
                }
            }
        }
        scene
    }

    pub fn deployment(&self, pod: &Pod) -> Option<&'a Deployment> {
        self.survey.deployments.get(&pod.deployment_key()?)
    }

    /// Whether the pod would get a successor first, while its own node and these others are leaving.
    pub fn surges(&self, leaver: &Leaver, others: &BTreeSet<String>) -> bool {
        let pod = leaver.pod;
        let is_evicted = matches!(leaver.treatment, Treatment::Evict { .. });
        if !is_evicted || !surge_rules::is_candidate(pod, leaver.placement.settings.drain.surge) {
            return false;
        }
        let pods = pod
            .workload_key()
            .and_then(|key| self.by_workload.get(&key));
        let (Some(deployment), Some(pods)) = (self.deployment(pod), pods) else {
            return false;
        };
        let mut leaving = others.clone();
        leaving.insert(pod.node.clone());
        Replicas { deployment, pods }.calls_for_surge(pod, &leaving)
    }
}

/// By namespace, and by the first label that a budget requires if it requires any.
struct BudgetIndex<'a>(BTreeMap<(&'a str, Option<Label<'a>>), Vec<&'a DisruptionBudget>>);

type Label<'a> = (&'a String, &'a String);

impl<'a> BudgetIndex<'a> {
    fn new(budgets: &'a [DisruptionBudget]) -> Self {
        let mut index = Self(BTreeMap::new());
        for budget in budgets {
            if let Some(selector) = &budget.selector {
                let place = (
                    budget.key.namespace.as_str(),
                    selector.match_labels.first_key_value(),
                );
                index.0.entry(place).or_default().push(budget);
            }
        }
        index
    }

    fn of(&self, pod: &'a Pod) -> Vec<&'a DisruptionBudget> {
        let (namespace, labels) = (pod.meta.key.namespace.as_str(), &pod.meta.labels);
        let mut found: Vec<&DisruptionBudget> = Vec::new();
        for label in labels.iter().map(Some).chain([None]) {
            found.extend(self.0.get(&(namespace, label)).into_iter().flatten());
        }
        found.retain(|budget| {
            budget
                .selector
                .as_ref()
                .is_some_and(|selector| selector.matches(labels))
        });
        found.sort_by_key(|budget| &budget.key);
        found
    }
}
