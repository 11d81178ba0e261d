use std::sync::Arc;

use super::evictions;
use super::evictions::{Deadline, Evict, Limits};
use super::pods::Pods;
use super::tries::Attempt;
use crate::model::action::{Action, WorkloadWrite};
use crate::model::api::policy::{AtDeadline, Drain};
use crate::model::facts::meta::Meta;
use crate::model::facts::workload::{Answer, Pod};
use crate::model::ids::Key;
use crate::model::time::{Time, secs};
use crate::plan::Plan;
use crate::plan::retire::evictions::Held;

fn pod(name: String, grace: i64) -> Pod {
    Pod {
        meta: Meta {
            key: Key::new("default", &name),
            uid: name.clone(),
            ..Meta::default()
        },
        maker: name,
        grace: secs(grace),
        ..Pod::default()
    }
}

fn refused() -> Attempt {
    Attempt {
        first_at: Time(0),
        retry_at: Time(1000),
        count: 1,
        answer: Some(Answer::Refused {
            budget: Some("budget".into()),
            reason: String::new(),
        }),
    }
}

#[test]
fn a_blocked_pod_is_deleted_at_the_last_moment_that_fits_its_grace_period() {
    let (settings, drain_options) = (Drain::default(), Default::default());
    let mut pods = Pods {
        list: vec![Arc::new(pod("db".into(), 60))],
        ..Pods::default()
    };
    pods.tries.evictions.insert("db".into(), refused());
    let limits = Limits {
        settings: &settings,
        drain_options: &drain_options,
        deadline: Some(Deadline {
            at: Time(120_000),
            since: Time(0),
        }),
        overtime: None,
        evict: Evict::InOrder,
        unreachable: false,
    };
    let forced_at =
        |now| evictions::plan(&pods, &Held::new(), &limits, &mut Plan::new(Time(now))).forced;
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
            (pod.bound_to_node, pod.finished, pod.protected_until) = (
                random.u8(..5) == 0,
                random.u8(..5) == 0,
                (random.u8(..4) == 0).then_some(Time::NEVER),
            );
            pod.meta.deletion = (random.u8(..5) == 0).then(|| Time(random.i64(0..200_000)));
            pods.tries
                .evictions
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
            overtime: timed_out.then(|| secs(random.i64(0..100))),
            evict: if random.bool() {
                Evict::OverdueOnly
            } else {
                Evict::InOrder
            },
            unreachable: false,
        };
        let mut plan = Plan::new(Time(random.i64(0..150_000)));
        let progress = evictions::plan(&pods, &Held::new(), &limits, &mut plan);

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
            assert!(
                may_force || !(deletes || pod.protected_until.is_some()),
                "seed {seed}"
            );
            assert!(
                !deletes || pods.tries.evictions.contains_key(&pod.meta.uid),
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
