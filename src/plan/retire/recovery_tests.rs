use crate::model::api::retirement::{CauseKind, MovedWorkload, Outcome, Recovery, Status};
use crate::model::facts::meta::Meta;
use crate::model::facts::workload::Pod;
use crate::model::time::{Span, mins, secs};
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::{Fixture, START, meta};

/// Drained and gone. Each successor is its name and its age; its name says how it does.
fn drained(not_ready: i32, successors: &[(&str, Span)], since: Span) -> Fixture {
    let world = Fixture::serving()
        .cause(CauseKind::Outdated)
        .terminated()
        .later(since);
    world.with(|world| {
        let record = world.record.as_mut().unwrap();
        record.spec.cluster = Some("demo".into());
        let workload = MovedWorkload {
            namespace: "fleet".into(),
            controller: "shop".into(),
            ready: 2,
            not_ready,
        };
        record.status = Status {
            workloads: vec![workload],
            recovery: Some(Recovery::Awaited),
            drain_started_at: Some(START),
            drained_at: Some(START),
            outcome: Some(Outcome::Drained),
            ..Status::default()
        };
        let pod = |(name, after): &(&str, Span)| Pod {
            meta: Meta {
                created: START + *after,
                ..meta(name)
            },
            maker: "shop".into(),
            is_ready: *name == "ready",
            finished: *name == "rejected",
            has_failed: *name == "rejected",
            ..Pod::default()
        };
        world.moved_pods = Some(successors.iter().map(pod).collect());
        world.course.running_since = Some(START);
    })
}

#[test]
fn a_place_is_kept_until_the_moved_pods_are_ready() {
    let (ready, starting) = (("ready", secs(1)), ("starting", secs(1)));
    let stuck = || drained(0, &[ready, starting], mins(16));
    check(
        |world| {
            let world = world.retire().world;
            format!(
                "{:?} {:?}",
                world.status().phase,
                world.status().recovery.unwrap()
            )
        },
        [
            (
                "all Ready",
                drained(0, &[ready, ready], secs(2)),
                "Completed Ready",
            ),
            (
                "one starts",
                drained(0, &[ready, starting], mins(14)),
                "WaitingForWorkloads Awaited",
            ),
            ("it never does", stuck(), "WaitingForWorkloads Failed"),
            (
                "the kubelet rejects them",
                drained(0, &[("rejected", secs(1)), ("rejected", secs(2))], mins(16)),
                "WaitingForWorkloads Failed",
            ),
            (
                "it has rejected one",
                drained(0, &[("rejected", secs(1)), ready, ready], secs(2)),
                "Completed Ready",
            ),
            (
                "the rollout has stored that",
                stuck().with(|world| world.course.running_since = None),
                "Completed Failed",
            ),
            (
                "nor was its predecessor Ready",
                drained(1, &[ready, ready, starting], secs(2)),
                "Completed Ready",
            ),
            (
                "an older pod",
                drained(0, &[ready, ready, ("starting", mins(-9))], secs(2)),
                "Completed Ready",
            ),
            (
                "a later one",
                drained(0, &[ready, ready, ("starting", mins(1))], mins(2)),
                "Completed Ready",
            ),
            (
                "they are made one by one",
                drained(0, &[ready, ("starting", mins(1))], mins(2)),
                "WaitingForWorkloads Awaited",
            ),
            (
                "none is made yet",
                drained(0, &[], secs(9)),
                "WaitingForWorkloads Awaited",
            ),
            (
                "it was scaled down",
                drained(0, &[], secs(31)),
                "Completed Ready",
            ),
            (
                "they cannot be seen",
                stuck().with(|world| world.moved_pods = None),
                "WaitingForWorkloads Awaited",
            ),
        ],
    );
}
