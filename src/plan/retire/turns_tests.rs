use serde_json::json;

use super::turns::Lines;
use crate::model::api::retirement::{Admission, CauseKind, Phase, Status};
use crate::model::ids::{InstanceId, InstanceKey};
use crate::model::time::{hours, secs};
use crate::plan::fixture::run::{check, retires};
use crate::plan::fixture::world::{Fixture, START};

fn status(phase: Phase) -> Status {
    let cordoned_at = Some(START);
    match phase {
        Phase::Queued => Status {
            phase,
            cordoned_at,
            ..Status::default()
        },
        Phase::Draining => Status {
            phase,
            cordoned_at,
            admission: Some(Admission::default()),
            drain_started_at: Some(START),
            ..Status::default()
        },
        _ => Status {
            phase,
            drained_at: Some(START),
            termination_requested_at: Some(START),
            ..status(Phase::Draining)
        },
    }
}

fn unbudgeted() -> Fixture {
    Fixture::serving().policy(json!({"disruption": {"maxNodes": "100%"}}))
}

fn phase(world: Fixture) -> String {
    format!("{:?}", world.pod("guarded").retire().world.status().phase)
}

#[test]
fn drains_take_turns_by_deadline_and_then_by_age() {
    let limited = |limit: i32| unbudgeted().policy(json!({"drain": {"maxConcurrent": limit}}));
    let behind = |world: Fixture, peer| world.peer(CauseKind::Requested, peer);
    let draining = || status(Phase::Draining);
    // The place becomes free while both are waiting for it.
    let queued_behind = |world: Fixture| {
        let waiting = world.retire().world;
        waiting.with(|world| world.peers[0].status = status(Phase::Queued))
    };
    let elsewhere = |world: &mut Fixture| world.peers[0].spec.cluster = Some("other".into());
    check(
        phase,
        [
            (
                "no limit",
                behind(unbudgeted().ordered(), draining()),
                "Draining",
            ),
            (
                "below the limit",
                behind(limited(2).ordered(), draining()),
                "Draining",
            ),
            (
                "at the limit",
                behind(limited(1).ordered(), draining()),
                "Queued",
            ),
            (
                "in another cluster",
                behind(limited(1).ordered(), draining()).with(elsewhere),
                "Draining",
            ),
            (
                "the other is drained",
                behind(limited(1).ordered(), status(Phase::Drained)),
                "Draining",
            ),
            (
                "the other is past its timeout",
                behind(
                    limited(1).ordered(),
                    Status {
                        drain_time: Some(hours(1)),
                        ..draining()
                    },
                ),
                "Draining",
            ),
            (
                "the other queued first",
                queued_behind(behind(limited(1).ordered(), draining()).later(secs(1))),
                "Queued",
            ),
            (
                "a deadline goes ahead of it",
                behind(limited(1).terminating(), status(Phase::Queued)),
                "Draining",
            ),
        ],
    );
}

#[test]
fn one_instance_of_a_pool_is_remediated_at_a_time() {
    let behind = |kind, peer| unbudgeted().unhealthy().peer(kind, peer);
    let remediation = |phase| behind(CauseKind::Remediation, status(phase));
    let waiting = Status {
        phase: Phase::Queued,
        ..Status::default()
    };
    check(
        phase,
        [
            (
                "another is draining",
                remediation(Phase::Draining),
                "Queued",
            ),
            (
                "another is drained and still there",
                remediation(Phase::Terminating)
                    .with(|world| world.peers[0].spec.causes[0].withdrawn = true),
                "Queued",
            ),
            (
                "another has ended",
                remediation(Phase::Completed),
                "Draining",
            ),
            (
                "another only waits too",
                behind(CauseKind::Remediation, waiting),
                "Draining",
            ),
            (
                "in another pool",
                remediation(Phase::Draining).with(|world| world.peers[0].spec.pool = None),
                "Draining",
            ),
            (
                "another leaves for another cause",
                behind(CauseKind::Termination, status(Phase::Draining)),
                "Draining",
            ),
        ],
    );
    assert_eq!(
        retires(remediation(Phase::Draining)),
        "=> Queued",
        "it is not even cordoned"
    );
}

#[test]
fn a_drain_that_ends_wakes_a_few_however_many_wait_and_a_pass_that_changes_nothing_wakes_none() {
    let key = |number: usize| {
        InstanceKey::new(
            "fleet",
            &InstanceId::parse(&format!("i-{number:04}")).unwrap(),
        )
    };
    let record = |phase| {
        Fixture::untouched()
            .peer(CauseKind::Requested, status(phase))
            .peers
            .remove(0)
    };
    let mut lines = Lines::default();
    lines.update(&key(0), Some(&record(Phase::Draining)), hours(1));
    for number in 1..1000 {
        assert_eq!(
            lines
                .update(&key(number), Some(&record(Phase::Queued)), hours(1))
                .drains,
            []
        );
    }
    assert_eq!(
        lines
            .update(&key(0), Some(&record(Phase::Draining)), hours(1))
            .drains,
        []
    );
    assert_eq!(
        lines
            .update(&key(0), Some(&record(Phase::Drained)), hours(1))
            .drains,
        [1, 2, 3, 4].map(key)
    );
    assert_eq!(
        lines
            .update(&key(1), Some(&record(Phase::Draining)), hours(1))
            .drains,
        [2, 3, 4, 5].map(key)
    );
}
