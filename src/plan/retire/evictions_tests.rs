use std::sync::Arc;

use super::evictions::{self, Deadline, Evict, Limits};
use super::pods::Pods;
use crate::model::action::{Action, WorkloadWrite};
use crate::model::api::policy::{AtDeadline, Drain};
use crate::model::facts::meta::Meta;
use crate::model::facts::workload::{Answer, Attempt, Pod};
use crate::model::ids::Key;
use crate::model::time::{Time, secs};
use crate::plan::Plan;

fn pod(name: String, grace: i64) -> Pod {
    Pod {
        meta: Meta {
            key: Key::new("default", &name),
            uid: name,
            ..Meta::default()
        },
        grace: secs(grace),
        ..Pod::default()
    }
}

fn refused() -> Attempt {
    Attempt {
        at: Time(0),
        count: 1,
        was_deletion: false,
        answer: Answer::Refused {
            budget: Some("budget".into()),
            reason: String::new(),
        },
    }
}

#[test]
fn a_blocked_pod_is_deleted_at_the_last_moment_that_fits_its_grace_period() {
    let (settings, drain_options) = (Drain::default(), Default::default());
    let pods = Pods {
        list: vec![Arc::new(pod("db".into(), 60))],
        attempts: [("db".to_owned(), refused())].into(),
        ..Pods::default()
    };
    let limits = Limits {
        settings: &settings,
        drain_options: &drain_options,
        deadline: Some(Deadline {
            at: Time(120_000),
            since: Time(0),
        }),
        timed_out: false,
        evict: Evict::InOrder,
        unreachable: false,
    };
    let forced_at = |now| evictions::plan(&pods, &limits, &mut Plan::new(Time(now))).forced;
    assert!(!forced_at(56_999) && forced_at(57_000));
}

#[test]
fn whatever_the_pods_none_is_forced_early_and_none_that_stays_is_touched() {
    let mut deletions = 0;
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut pods = Pods::default();
        for index in 0..random.usize(..6) {
            let mut pod = pod(format!("pod-{index}"), random.i64(0..200));
            (pod.bound_to_node, pod.finished, pod.do_not_disrupt) = (
                random.u8(..5) == 0,
                random.u8(..5) == 0,
                random.u8(..4) == 0,
            );
            pod.meta.deletion = (random.u8(..5) == 0).then(|| Time(random.i64(0..200_000)));
            pods.attempts
                .extend(random.bool().then(|| (pod.meta.uid.clone(), refused())));
            pods.list.push(Arc::new(pod));
        }
        let settings = Drain {
            at_deadline: if random.bool() {
                AtDeadline::Hold
            } else {
                AtDeadline::DeletePods
            },
            ..Drain::default()
        };
        let (deadline, timed_out) = (
            random.bool().then_some(Deadline {
                at: Time(120_000),
                since: Time(0),
            }),
            random.u8(..4) == 0,
        );
        let limits = Limits {
            settings: &settings,
            drain_options: &Default::default(),
            deadline,
            timed_out,
            evict: if random.bool() {
                Evict::OverdueOnly
            } else {
                Evict::InOrder
            },
            unreachable: false,
        };
        let mut plan = Plan::new(Time(random.i64(0..150_000)));
        let progress = evictions::plan(&pods, &limits, &mut plan);

        let may_force =
            settings.at_deadline == AtDeadline::DeletePods && (timed_out || deadline.is_some());
        for step in &plan.steps {
            let Action::Workload(
                write @ (WorkloadWrite::Evict { pod, .. } | WorkloadWrite::DeletePod { pod, .. }),
            ) = &step.action
            else {
                panic!("seed {seed}")
            };
            let deletes = matches!(write, WorkloadWrite::DeletePod { .. });
            deletions += usize::from(deletes);
            assert!(
                !pod.bound_to_node && !pod.finished && !pod.meta.is_deleting(),
                "seed {seed}"
            );
            assert!(may_force || !(deletes || pod.do_not_disrupt), "seed {seed}");
            assert!(
                !deletes || pods.attempts.contains_key(&pod.meta.uid),
                "seed {seed}: an eviction is tried first"
            );
        }
        let leaving = pods
            .list
            .iter()
            .filter(|pod| !pod.bound_to_node && !pod.finished)
            .count();
        assert!(
            timed_out || progress.remaining as usize == leaving,
            "seed {seed}: an accepted eviction is not a gone pod"
        );
    }
    assert!(deletions > 100);
}
