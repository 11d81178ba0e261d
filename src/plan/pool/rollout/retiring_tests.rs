use std::sync::Arc;

use serde_json::json;

use crate::model::api::retirement::{Recovery, Replacement, Status};
use crate::model::facts::activity::LaunchTry;
use crate::model::facts::rollout_facts::BlockedNodes;
use crate::model::facts::workload::Readiness;
use crate::model::time::{hours, mins, secs};
use crate::plan::fixture::rollout::{Rolling, named};

#[track_caller]
fn check<const N: usize>(rows: [(&str, Rolling, &str); N]) {
    for (name, rolling, expected) in rows {
        assert_eq!(rolling.after(secs(1)).outcome(), expected, "{name}");
    }
}

fn pool() -> Rolling {
    Rolling::new(&["a1", "a2", "a3", "a4", "b1", "b2"])
}

fn begun() -> Rolling {
    pool().after(secs(1))
}

fn soaking() -> Rolling {
    begun().replaced("a1", "c1")
}

fn passed() -> Rolling {
    soaking().after(mins(5))
}

fn blocking(rolling: Rolling, names: &[&str]) -> Rolling {
    let names = names.iter().map(ToString::to_string).collect();
    rolling.with(|rolling| {
        rolling.facts.blocked = Some(Arc::new(BlockedNodes {
            names,
            ..BlockedNodes::default()
        }))
    })
}

#[test]
fn the_unusable_go_first_then_a_canary_then_each_zone_and_last_the_blocked() {
    let unusable = |rolling: Rolling| {
        rolling
            .node("b1", Readiness::NotReady)
            .node("b2", Readiness::Unreachable)
    };
    let only_a4_is_left = || passed().replaced("a2", "c2").replaced("a3", "c3");
    check([
        ("the canary", pool(), "a1 => Rolling"),
        ("it has left", begun().leaves("a1"), "=> Rolling"),
        ("soaking", soaking().after(mins(4)), "=> Rolling"),
        ("passed", passed(), "a2, a3 => Rolling"),
        ("one place is taken", passed().leaves("a2"), "a3 => Rolling"),
        (
            "one is only shutting down",
            passed().vacated("a2", "c2"),
            "a3, a4 => Rolling",
        ),
        (
            "so is the zone's last",
            only_a4_is_left().vacated("a4", "c4").after(secs(3)),
            "b1, b2 => Rolling",
        ),
        (
            "a zone ends before the next begins",
            only_a4_is_left().leaves("a4"),
            "=> Rolling",
        ),
        (
            "the next zone",
            only_a4_is_left().replaced("a4", "c4"),
            "b1, b2 => Rolling",
        ),
        (
            "unusable, before the canary",
            unusable(pool()),
            "b1 => Rolling",
        ),
        (
            "until its successor is usable",
            unusable(pool()).after(secs(1)).leaves("b1").launches("c1"),
            "=> Rolling",
        ),
        (
            "unusable, after it",
            unusable(passed()),
            "b1, b2 => Rolling",
        ),
        (
            "a blocked node is no canary",
            blocking(pool(), &["a1"]),
            "a2 => Rolling",
        ),
        (
            "and holds up no zone",
            blocking(only_a4_is_left(), &["a4"]),
            "b1, b2 => Rolling",
        ),
        (
            "all are blocked",
            blocking(only_a4_is_left(), &["a4", "b1", "b2"]),
            "a4 => Rolling",
        ),
        (
            "a paused member",
            pool().with(|rolling| rolling.facts.paused = [named("a1")].into()),
            "a2 => Rolling",
        ),
        (
            "an old read of the template",
            passed().with(|rolling| rolling.is_template_read = false),
            "=> Rolling",
        ),
        (
            "the last is the canary",
            Rolling::new(&["a1"]).after(secs(1)).replaced("a1", "c1"),
            "=> Rolling",
        ),
        (
            "and has soaked",
            Rolling::new(&["a1"])
                .after(secs(1))
                .replaced("a1", "c1")
                .after(mins(5)),
            "=> Done",
        ),
    ]);
}

#[test]
fn no_turn_comes_before_the_choice_is_stored() {
    let mut rolling = pool();
    rolling.pass();
    assert_eq!(rolling.outcome(), "=> Rolling");
    rolling.pass();
    assert_eq!(rolling.outcome(), "a1 => Rolling");
}

#[test]
fn a_hold_loses_nothing_and_gives_up_only_a_canary_that_has_not_left() {
    let hold = |rolling: Rolling, hold: bool| {
        rolling
            .policy(json!({"rollout": {"hold": hold}}))
            .after(secs(1))
    };
    check([
        ("held", hold(passed(), true), "=> Held"),
        (
            "lifted",
            hold(hold(passed(), true).after(hours(9)), false),
            "a2, a3 => Rolling",
        ),
        (
            "a soak goes on",
            hold(hold(soaking(), true).after(mins(5)), false),
            "a2, a3 => Rolling",
        ),
    ]);
    assert_eq!(hold(begun(), true).state.attempt, None);
    assert!(hold(begun().leaves("a1"), true).state.running().is_some());
}

#[test]
fn new_instances_that_do_not_work_fail_the_rollout() {
    let starting = || begun().leaves("a1").launches("c1");
    let remove = |rolling: Rolling, name: &str| {
        rolling
            .with(|rolling| drop(rolling.members.remove(&named(name))))
            .after(secs(1))
    };
    let late = |rolling: Rolling, span| rolling.after(span).after(secs(1));
    let refused = |rolling: Rolling| {
        rolling
            .with(|rolling| {
                let launch = LaunchTry {
                    started: rolling.now,
                    terminating_since: None,
                    failure: Some("no capacity".into()),
                };
                rolling
                    .facts
                    .activities
                    .entry("web".into())
                    .or_default()
                    .launch = Some(launch);
            })
            .after(secs(1))
    };
    let canary = |change: fn(&mut Status)| {
        starting().with(|rolling| {
            change(
                &mut rolling
                    .facts
                    .departures
                    .get_mut(&named("a1"))
                    .unwrap()
                    .status,
            )
        })
    };
    let failed = || late(starting(), mins(15));
    check([
        ("still in time", starting().after(mins(14)), "=> Rolling"),
        ("no Node", failed(), "=> Failed"),
        (
            "it comes late",
            failed().node("c1", Readiness::Ready).after(hours(1)),
            "=> Failed",
        ),
        (
            "each is ended in time",
            late(
                remove(starting().after(mins(10)), "c1").launches("c2"),
                mins(5),
            ),
            "=> Failed",
        ),
        (
            "an autoscaler removes it",
            remove(starting().with(|rolling| rolling.desired -= 1), "c1"),
            "=> Failed",
        ),
        (
            "launches fail",
            late(refused(begun().leaves("a1")), mins(15)),
            "=> Failed",
        ),
        (
            "nothing is launched during the hook",
            late(begun().leaves("a1"), hours(1)),
            "=> Rolling",
        ),
        (
            "launches fail long after the last departure",
            late(refused(remove(passed().after(hours(1)), "c1")), mins(15)),
            "a2, a3 => Rolling",
        ),
        (
            "overdue",
            canary(|status| status.replacement = Some(Replacement::Overdue)),
            "=> Failed",
        ),
        (
            "its pods do not start",
            canary(|status| {
                status.recovery = Some(Recovery::Failed);
                status.drain_started_at = status.admitted_at();
            }),
            "=> Failed",
        ),
        (
            "it breaks in the soak",
            soaking()
                .node("c1", Readiness::NotReady)
                .after(secs(1))
                .after(mins(6)),
            "=> Rolling",
        ),
        (
            "and recovers",
            soaking()
                .after(mins(4))
                .node("c1", Readiness::NotReady)
                .after(secs(1))
                .node("c1", Readiness::Ready)
                .after(secs(1))
                .after(mins(4)),
            "=> Rolling",
        ),
        (
            "a moment's trouble, hours later",
            passed()
                .after(hours(2))
                .node("c1", Readiness::NotReady)
                .after(secs(1)),
            "a2, a3 => Rolling",
        ),
        (
            "the canary is scaled in",
            remove(begun().with(|rolling| rolling.desired -= 1), "a1"),
            "a2 => Rolling",
        ),
    ]);
}
