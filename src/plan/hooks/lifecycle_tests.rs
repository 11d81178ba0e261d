use serde_json::json;

use super::lifecycle;
use super::memory::Memory;
use crate::model::action::{Action, AwsWrite};
use crate::model::api::retirement::CauseKind;
use crate::model::facts::hook::Transition;
use crate::model::facts::known::Known;
use crate::model::facts::workload::Readiness;
use crate::model::time::{Span, mins, secs};
use crate::plan::fixture::run::{check, describe};
use crate::plan::fixture::views::first_seen;
use crate::plan::fixture::world::{Fixture, START, hook};

/// The seconds at which each call is made within this time, if every one succeeds.
fn calls(mut world: Fixture, span: Span) -> String {
    let mut memory = Memory {
        wait: START,
        watching_since: Some(START),
        ready_since: Some(START),
        ..Memory::default()
    };
    let mut calls = Vec::new();
    while world.now <= START + span {
        let plan = lifecycle::plan(&world.instance_view(), &memory, world.now);
        for step in &plan.steps {
            calls.push(format!(
                "{}s {}",
                (world.now - START).whole_seconds(),
                describe(step)
            ));
            match &step.action {
                Action::Aws(AwsWrite::Heartbeat(action)) => {
                    memory.heartbeats.extend([(action.hook.clone(), world.now)])
                }
                Action::Aws(AwsWrite::Complete(action, _)) => {
                    memory.settled.extend([(action.hook.clone(), world.now)])
                }
                other => panic!("{other}"),
            }
        }
        let again = lifecycle::plan(&world.instance_view(), &memory, world.now);
        assert_eq!(again.steps, [], "planning again changes nothing");
        world = world.later(secs(1));
    }
    calls.join(", ")
}

fn launching() -> Fixture {
    let world = Fixture::serving()
        .policy(json!({"hooks": {"launchTimeout": "1m"}}))
        .lifecycle("Pending:Wait");
    world.with(|world| {
        world
            .hooks
            .push(hook("poolwarden-join", Transition::Launching))
    })
}

#[test]
fn a_held_instance_gets_heartbeats_well_within_the_timeout() {
    let held = || Fixture::serving().terminating();
    let beats = |first, second| {
        format!(
            "{first}s heartbeat hook poolwarden-drain, {second}s heartbeat hook poolwarden-drain"
        )
    };
    check(
        |world| calls(world, mins(10)),
        [
            ("in service", Fixture::serving(), ""),
            ("held", held(), &beats(226, 469)),
            ("completed", held().retire().world, ""),
            (
                "another's hook",
                held().with(|world| world.hooks[0].name = "theirs".into()),
                "",
            ),
            (
                "given up",
                held().with(|world| world.options.heartbeat_until = Some(mins(1))),
                "",
            ),
            (
                "only a message says so",
                Fixture::serving().cause(CauseKind::Termination),
                &beats(244, 487),
            ),
        ],
    );
}

#[test]
fn a_launch_goes_on_once_its_node_is_ready_and_is_abandoned_only_in_plain_sight() {
    let not_ready = || launching().with_node(|node| node.readiness = Readiness::NotReady);
    check(
        |world| calls(world, secs(90)),
        [
            (
                "Ready",
                launching(),
                "1s complete hook poolwarden-join with CONTINUE",
            ),
            (
                "for the warm pool",
                not_ready().lifecycle("Warmed:Pending:Wait"),
                "1s complete hook poolwarden-join with CONTINUE",
            ),
            (
                "not Ready",
                not_ready(),
                "60s complete hook poolwarden-join with ABANDON",
            ),
            (
                "no Node",
                Fixture {
                    node: Known::Absent,
                    ..launching()
                },
                "60s complete hook poolwarden-join with ABANDON",
            ),
            (
                "no sight of the cluster",
                Fixture {
                    node: Known::Unknown,
                    ..launching()
                },
                "",
            ),
            ("paused", not_ready().paused(), ""),
        ],
    );
}

#[test]
fn an_instance_that_is_found_waiting_for_the_warm_pool_may_be_returning() {
    let world = Fixture::untouched()
        .lifecycle("Warmed:Pending:Wait")
        .with(|world| world.hooks = vec![hook("poolwarden-drain", Transition::Terminating)]);
    let mut view = world.instance_view();
    first_seen(&mut view);
    let plan = lifecycle::plan(&view, &Memory::default(), world.now);
    assert_eq!(
        Vec::from_iter(plan.steps.iter().map(describe)),
        ["heartbeat hook poolwarden-drain"]
    );
}
