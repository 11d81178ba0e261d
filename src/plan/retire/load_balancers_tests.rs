use serde_json::json;

use crate::model::api::retirement::{CauseKind, Outcome};
use crate::model::facts::target_group::{TargetGroup, TargetRead, TargetState};
use crate::model::time::{mins, secs};
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::Fixture;
use crate::plan::retire::ourselves::needs_agent;
fn waiting(world: Fixture) -> Fixture {
    world
        .policy(json!({"drain": {"waitForLoadBalancers": "1m"}}))
        .pod("web")
}

fn target(mut world: Fixture, states: &[TargetState]) -> Fixture {
    let group = |state: &TargetState| {
        (
            TargetGroup {
                name: format!("{state:?}"),
                arn: String::new(),
                vpc: None,
            },
            *state,
        )
    };
    world.targets = Some(TargetRead {
        groups: Some(states.iter().map(group).collect()),
        failure: states
            .contains(&TargetState::Unread)
            .then(|| "denied".into()),
        ..TargetRead::default()
    });
    world
}

/// In how many seconds the pod is evicted, and the hook completed.
fn times(mut world: Fixture) -> String {
    let (start, mut times) = (world.now, Vec::new());
    while times.len() < 2 && world.now < start + mins(5) {
        let run = world.retire();
        for _ in run
            .actions
            .iter()
            .filter(|action| action.starts_with("evict") || action.starts_with("complete"))
        {
            // Each pass takes a millisecond, so this rounds to tens.
            times.push((run.world.now - start).whole_seconds() / 10 * 10);
        }
        world = run.world.later(secs(1));
    }
    format!(
        "{times:?} {:?}",
        world
            .status()
            .load_balancers
            .as_ref()
            .map(|wait| wait.state)
    )
}

#[test]
fn each_wait_ends_when_the_target_groups_say_so_or_at_its_bound() {
    use TargetState::{Draining, Serving, Unread};
    let leaving = || waiting(Fixture::serving().terminating());
    let after = |world: Fixture, states| target(world.retire_for(secs(10)).world, states);
    check(
        times,
        [
            (
                "in no group",
                target(leaving(), &[]),
                "[0, 0] Some(Deregistered)",
            ),
            (
                "it leaves them",
                after(target(leaving(), &[Serving]), &[]),
                "[0, 0] Some(Deregistered)",
            ),
            (
                "it never ends draining",
                target(leaving(), &[Draining]),
                "[0, 60] Some(TimedOut)",
            ),
            (
                "a read that lags",
                after(target(leaving(), &[Draining]), &[Serving]),
                "[50] Some(TimedOut)",
            ),
            (
                "nothing deregisters it",
                target(leaving(), &[Serving]),
                "[60, 60] Some(TimedOut)",
            ),
            (
                "only one group does",
                target(leaving(), &[Serving, Draining]),
                "[60, 120] Some(TimedOut)",
            ),
            (
                "denied",
                target(leaving(), &[Unread]),
                "[60, 60] Some(TimedOut)",
            ),
            ("no answer", leaving(), "[60, 60] Some(TimedOut)"),
            (
                "the pods get half of the timeout",
                target(leaving(), &[Serving]).policy(json!({"drain": {"timeout": "40s"}})),
                "[20, 20] Some(TimedOut)",
            ),
            (
                "Spot",
                target(
                    waiting(Fixture::serving().cause(CauseKind::SpotInterruption)),
                    &[Serving],
                ),
                "[0, 0] None",
            ),
            (
                "not asked for",
                target(Fixture::serving().terminating().pod("web"), &[Serving]),
                "[0, 0] None",
            ),
        ],
    );
}

#[test]
fn a_hook_that_waits_for_deregistration_needs_the_agent() {
    let world = waiting(Fixture::serving().terminating())
        .policy(json!({"drain": {"waitForLoadBalancers": "5m"}}));
    let world = target(world, &[TargetState::Draining])
        .retire_for(mins(2))
        .world;
    assert!(needs_agent(world.record.as_ref().unwrap(), world.now));
}

#[test]
fn neither_wait_outlasts_a_deadline() {
    for state in [
        TargetState::Serving,
        TargetState::Draining,
        TargetState::Unread,
    ] {
        let world = waiting(Fixture::serving())
            .policy(json!({"drain": {"waitForLoadBalancers": "1h"}}))
            .maintenance_in(mins(3));
        let run = target(world, &[state]).retire_for(secs(170));
        assert!(
            run.actions
                .iter()
                .any(|action| action.starts_with("complete")),
            "{state:?}: {:?}",
            run.actions
        );
        assert_eq!(run.world.status().outcome, Some(Outcome::Drained));
    }
}
