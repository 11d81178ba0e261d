use std::sync::Arc;

use super::forecast;
use super::placement::Placement;
use crate::model::api::forecast::WorkloadForecast;
use crate::model::api::policy::{Settings, Surge};
use crate::model::api::selector::Selector;
use crate::model::facts::deployment::{Deployment, DeploymentStrategy};
use crate::model::facts::survey::{DisruptionBudget, LabelledNode, Survey, Volume};
use crate::model::facts::workload::{Node, Pod, Readiness, SurgeWish};
use crate::model::ids::Key;
use crate::model::time::{Time, mins};
use crate::plan::fixture::workloads::shop_pod;
use crate::plan::fixture::world::{START, meta};

/// The nodes a1, a2 and b1, each in the zone that its name begins with, and the Deployment `shop`.
#[derive(Clone)]
struct Case {
    pods: Vec<Pod>,
    budgets: Vec<DisruptionBudget>,
    volume: Volume,
    strategy: DeploymentStrategy,
    settings: Settings,
    places: usize,
    is_unreachable: bool,
}

/// Its pods, by their nodes.
fn shop(nodes: &[&str]) -> Case {
    let pod = |(index, node): (usize, &&str)| Pod {
        surge_wish: SurgeWish::None,
        ..shop_pod(&format!("p{index}"), node)
    };
    Case {
        pods: nodes.iter().enumerate().map(pod).collect(),
        budgets: Vec::new(),
        volume: Volume::default(),
        strategy: DeploymentStrategy::Surges,
        settings: Settings::default(),
        places: 1,
        is_unreachable: false,
    }
}

impl Case {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn each(self, change: impl Fn(&mut Pod)) -> Self {
        self.with(|case| case.pods.iter_mut().for_each(change))
    }

    fn budget(mut self, desired: usize) -> Self {
        let healthy = self.pods.iter().filter(|pod| pod.is_ready).count();
        self.budgets.push(DisruptionBudget {
            key: Key::new("fleet", format!("budget-{}", self.budgets.len())),
            selector: Some(Selector::default()),
            allowed: healthy.saturating_sub(desired),
            expected: self.pods.len(),
            healthy,
            desired,
            ..DisruptionBudget::default()
        });
        self
    }

    fn volume(mut self, key: &str, value: &str) -> Self {
        self.volume.affinity = vec![Selector {
            match_labels: [(key.into(), value.into())].into(),
            ..Selector::default()
        }];
        self.each(|pod| pod.claims = vec!["data".into()])
    }

    fn workloads(self) -> Vec<WorkloadForecast> {
        let deployment = Deployment {
            replicas: self.pods.len(),
            strategy: self.strategy,
            ..Deployment::default()
        };
        let survey = Survey {
            pods: self.pods.into_iter().map(Arc::new).collect(),
            budgets: self.budgets,
            deployments: [(Key::new("fleet", "shop"), deployment)].into(),
            volumes: [(Key::new("fleet", "data"), self.volume)].into(),
            ..Survey::default()
        };
        let names = ["a1", "a2", "b1"];
        let nodes = names.map(|name| LabelledNode {
            node: Node {
                meta: meta(name),
                readiness: Readiness::Ready,
                ..Node::default()
            },
            labels: [
                ("ebs/zone".into(), name[..1].into()),
                ("hostname".into(), name.into()),
            ]
            .into(),
        });
        let settings = Arc::new(self.settings);
        let chosen = names.map(|name| Placement {
            node: name.into(),
            settings: settings.clone(),
            places: self.places,
            is_unreachable: self.is_unreachable,
            ..Placement::default()
        });
        forecast(&survey, &nodes, &chosen, START).workloads
    }

    fn findings(self) -> String {
        let workloads = self.workloads();
        let findings = workloads.iter().flat_map(|workload| &workload.findings);
        let told = findings.map(|finding| {
            format!(
                "{:?} {}",
                finding.kind,
                Vec::from_iter(finding.pods.iter().cloned()).join(" ")
            )
        });
        Vec::from_iter(told).join(", ").replace("fleet/", "")
    }
}

#[test]
fn what_a_drain_would_meet() {
    let (one, two) = (|| shop(&["a1"]), || shop(&["a1", "b1"]));
    let annotate = |pod: &mut Pod| pod.surge_wish = SurgeWish::Wanted;
    let bare = |pod: &mut Pod| (pod.workload, pod.lineage) = (None, None);
    let half_ready = || two().with(|case| case.pods[1].is_ready = false);
    let auto = |case: &mut Case| case.settings.drain.surge = Surge::Auto;
    for (name, case, expected) in [
        ("spread", two(), ""),
        (
            "spread, and both nodes may leave at once",
            two().with(|case| case.places = 2),
            "NoBudget p0 p1",
        ),
        (
            "a budget with room",
            two().budget(1).with(|case| case.places = 2),
            "",
        ),
        ("one replica", one(), "NoReadyPod p0"),
        ("one replica that may go", one().budget(0), "NoReadyPod p0"),
        ("both on one node", shop(&["a1", "a1"]), "NoReadyPod p0 p1"),
        (
            "a budget has them go one by one",
            shop(&["a1", "a1"]).budget(1),
            "",
        ),
        ("the other is not Ready", half_ready(), "NoReadyPod p0"),
        (
            "the other is on a node that stays",
            shop(&["a1", "elsewhere"]),
            "",
        ),
        ("a surge", one().each(annotate), ""),
        (
            "a surge that the policy forbids",
            one()
                .each(annotate)
                .with(|case| case.settings.drain.surge = Surge::Off),
            "NoReadyPod p0",
        ),
        ("Auto", one().with(auto), ""),
        (
            "Auto and Recreate",
            one()
                .with(auto)
                .with(|case| case.strategy = DeploymentStrategy::Recreate),
            "NoReadyPod p0",
        ),
        (
            "a budget without room",
            two().budget(2),
            "BudgetAllowsNone p0 p1",
        ),
        ("a surge makes room", one().each(annotate).budget(1), ""),
        (
            "but not enough",
            one().each(annotate).budget(2),
            "BudgetAllowsNone p0",
        ),
        (
            "two budgets",
            two().budget(1).budget(0),
            "SeveralBudgets p0 p1",
        ),
        (
            "another namespace's",
            two()
                .budget(2)
                .with(|case| case.budgets[0].key.namespace = "other".into()),
            "",
        ),
        (
            "one without a selector",
            two().budget(2).with(|case| case.budgets[0].selector = None),
            "",
        ),
        (
            "spent, which lets the unready pod go",
            half_ready().budget(1),
            "BudgetSpent p0",
        ),
        (
            "broken, which does not",
            two().each(|pod| pod.is_ready = false).budget(1),
            "BudgetSpent p0 p1",
        ),
        (
            "unless it says so",
            two()
                .each(|pod| pod.is_ready = false)
                .budget(1)
                .with(|case| case.budgets[0].lets_unready_go = true),
            "",
        ),
        (
            "or they are Pending",
            two()
                .each(|pod| (pod.is_ready, pod.is_pending) = (false, true))
                .budget(1)
                .budget(1),
            "",
        ),
        (
            "bare pods use a budget up",
            two().each(bare).budget(1),
            "BudgetRunsOut p0, BarePod p0, BudgetRunsOut p1, BarePod p1",
        ),
        (
            "marked not to be disrupted",
            one().each(|pod| pod.protected_until = Some(Time::NEVER)),
            "Awaited p0",
        ),
        (
            "terminating",
            two()
                .with(|case| case.pods[0].meta.deletion = Some(START))
                .each(|pod| pod.is_ready = false),
            "",
        ),
        (
            "for too long",
            one().each(|pod| pod.meta.deletion = Some(START - mins(5))),
            "StuckTerminating p0",
        ),
        (
            "on a dead node",
            one()
                .each(|pod| pod.meta.deletion = Some(START - mins(5)))
                .with(|case| case.is_unreachable = true),
            "",
        ),
        (
            "a DaemonSet's",
            one()
                .each(|pod| (pod.bound_to_node, pod.has_local_data) = (true, true))
                .budget(1),
            "",
        ),
        (
            "local data",
            two().each(|pod| pod.has_local_data = true),
            "LocalData p0 p1",
        ),
        (
            "a Job",
            one().each(|pod| {
                (pod.workload, pod.meta.controller_kind) =
                    (Some("Job/x".into()), Some("Job".into()))
            }),
            "JobInterrupted p0",
        ),
        (
            "a zone with another node",
            shop(&["a1", "a2"]).volume("ebs/zone", "a"),
            "",
        ),
        (
            "a zone without",
            shop(&["b1"]).volume("ebs/zone", "b"),
            "VolumeHasNoOtherNode p0, NoReadyPod p0",
        ),
        (
            "a local volume",
            one().volume("hostname", "a1"),
            "VolumeHasNoOtherNode p0, NoReadyPod p0",
        ),
        (
            "a surge cannot share it",
            one().each(annotate).volume("ebs/zone", "a"),
            "SurgeCannotMount p0",
        ),
    ] {
        assert_eq!(case.findings(), expected, "{name}");
    }
}

#[test]
fn no_fix_makes_matters_worse() {
    let fix = |case: Case| case.workloads().remove(0).findings.remove(0).fix;
    assert!(fix(shop(&["a1"])).contains("add a PodDisruptionBudget"));
    assert!(fix(shop(&["a1"]).budget(0)).contains("have the budget budget-0 keep"));
    assert!(fix(shop(&["a1"]).budget(1)).starts_with("run a second replica"));
}
