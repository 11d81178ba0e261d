use std::collections::BTreeMap;

use serde_json::json;

use crate::model::api::retirement::CauseKind;
use crate::model::facts::course::{Age, Course, RolloutTurn};
use crate::model::time::secs;
use crate::plan::fixture::run::{check, retires};
use crate::plan::fixture::world::{Fixture, id};

const TAINTS: &str = "mark Node";

fn outdated(world: Fixture, turn: Option<RolloutTurn>) -> Fixture {
    world.with(|world| {
        world.course.ages = Some([(id(), Age::Stale)].into());
        world.course.turns = BTreeMap::from_iter(turn.map(|turn| (id(), turn)));
    })
}

#[test]
fn an_outdated_member_is_tainted_and_leaves_only_at_its_turn() {
    let later = || {
        Some(RolloutTurn::Later {
            why: "later".into(),
            until: None,
        })
    };
    let queued = || outdated(Fixture::serving(), later()).retire().world;
    let course = |course| Fixture { course, ..queued() };
    check(
        retires,
        [
            (
                "left to a refresh",
                outdated(Fixture::serving(), None),
                &format!("{TAINTS} => no Retirement"),
            ),
            (
                "not yet",
                outdated(Fixture::serving(), later()),
                &format!("{TAINTS} => Queued"),
            ),
            (
                "its turn",
                outdated(queued(), Some(RolloutTurn::Now)),
                "terminate, cordon Node => WaitingForReplacement",
            ),
            (
                "current again",
                course(Course::idle()),
                &format!("{TAINTS} => Cancelled"),
            ),
            (
                "a new agent cannot tell yet",
                course(Course::default()),
                "=> Queued",
            ),
            (
                "released",
                queued().releasing(),
                &format!("{TAINTS} => Cancelled"),
            ),
        ],
    );
}

#[test]
fn an_expired_member_waits_for_a_window_and_for_its_pools_rollout() {
    let expired = || Fixture::serving().policy(json!({"causes": {"expireAfter": "1h"}}));
    let closed = || {
        expired().policy(json!({"disruption": {"windows": [{"start": "22:00", "duration": "1h"}]}}))
    };
    check(
        retires,
        [
            (
                "young",
                expired().policy(json!({"causes": {"expireAfter": "2h"}})),
                "=> no Retirement",
            ),
            (
                "old",
                expired(),
                "terminate, cordon Node => WaitingForReplacement",
            ),
            ("no window", closed(), "=> Queued"),
            (
                "not on the admission of a cordon",
                closed()
                    .policy(json!({"causes": {"rebalance": "Cordon"}}))
                    .cause(CauseKind::Rebalance),
                "cordon Node => Cordoned",
            ),
            (
                "a change that is held",
                outdated(expired().policy(json!({"rollout": {"hold": true}})), None),
                &format!("{TAINTS} => Queued"),
            ),
            (
                "a change that is left to a refresh",
                outdated(expired(), None),
                &format!("{TAINTS} => Queued"),
            ),
            (
                "a failed rollout",
                expired().with(|world| world.course.has_failed = true),
                "=> Queued",
            ),
        ],
    );
}

#[test]
fn a_repair_keeps_to_its_rules_beside_a_cause_that_only_cordons() {
    let ill = |most: i32| {
        let conditions = [json!({"type": "KernelReady", "status": "False", "after": "1s"})];
        let world = Fixture::serving().policy(json!({"causes": {"rebalance": "Cordon"}, "repair": {"conditions": conditions, "maxUnhealthy": most}}));
        let cordoned = world.cause(CauseKind::Rebalance).retire().world;
        cordoned.with_node(|node| node.conditions = vec![("KernelReady".into(), "False".into())])
    };
    let is_terminated = |world: Fixture| {
        world
            .retire_for(secs(5))
            .actions
            .iter()
            .any(|action| action == "terminate")
    };
    assert!(is_terminated(ill(1)));
    assert!(!is_terminated(ill(0)));
}
