use serde_json::json;

use crate::model::api::names::capi;
use crate::model::api::retirement::{CauseKind, Recovery};
use crate::model::facts::hook::Transition;
use crate::model::facts::instance::InstanceState;
use crate::model::facts::known::Known;
use crate::model::target::Target;
use crate::model::time::{hours, secs};
use crate::plan::fixture::run::{check, retires, retires_within};
use crate::plan::fixture::world::{Fixture, START, hook};
use crate::plan::retire;

const LET_GO: &str = "complete hook poolwarden-drain with CONTINUE";

#[test]
fn only_our_own_hooks_are_completed_and_only_after_other_controllers_have_let_go() {
    let leaving = || Fixture::serving().terminating();
    let beside =
        |name: &str| leaving().with(|world| world.hooks.push(hook(name, Transition::Terminating)));
    let held = leaving().annotate(
        Target::Machine,
        &format!("{}/backup", capi::PRE_TERMINATE_PREFIX),
        "x",
    );
    let waiting = "delete Machine, cordon Node, Machine: the node is empty";
    check(
        retires,
        [
            (
                "another's hook",
                beside("theirs"),
                &format!("cordon Node, {LET_GO} => Terminating (Drained)"),
            ),
            (
                "a second of ours",
                beside("poolwarden-2"),
                &format!(
                    "cordon Node, {LET_GO}, complete hook poolwarden-2 with CONTINUE => Terminating (Drained)"
                ),
            ),
            (
                "a pre-terminate hook",
                held.clone(),
                &format!("{waiting} => WaitingForHooks (Drained)"),
            ),
            (
                "a completion delay",
                leaving().with(|world| world.options.completion_delay = secs(5)),
                "cordon Node => Drained (Drained)",
            ),
        ],
    );
    let timed_out = retires_within(secs(25))(held.policy(json!({"drain": {"timeout": "20s"}})));
    assert_eq!(
        timed_out,
        format!("{waiting}, {LET_GO} => Terminating (Drained)")
    );
}

#[test]
fn an_instance_is_terminated_only_on_a_fresh_read() {
    let stale = Fixture {
        read_age: Some(secs(16)),
        ..Fixture::serving()
            .policy(json!({"disruption": {"maxNodes": "100%"}}))
            .ordered()
    }
    .retire();
    assert_eq!(stale.actions, ["cordon Node"]);
    let world = stale.world;
    assert!(
        retire::plan(&world.instance_view(), &world.context(), world.now)
            .plan
            .reads
            .group
    );
}

#[test]
fn a_machine_outside_pools_is_left_to_its_owner_to_replace() {
    let lone = || Fixture::untouched().outside_pools().pair().world.pod("app");
    let drained = "cordon Node, evict app, Machine: the node is empty => Terminating (Drained)";
    check(
        retires,
        [
            ("deleted", lone().delete(Target::Machine), drained),
            (
                "ordered",
                lone().ordered(),
                &format!("delete Machine, {drained}"),
            ),
            (
                "reclaimed",
                lone().cause(CauseKind::SpotInterruption),
                &format!("delete Machine, {drained}"),
            ),
        ],
    );
}

#[test]
fn a_retirement_ends_with_its_instance() {
    let drained = || Fixture::serving().terminating().retire().world;
    let warming = Fixture::serving()
        .lifecycle("Warmed:Pending:Wait")
        .retire()
        .world;
    check(
        retires,
        [
            (
                "after its drain",
                drained().terminated(),
                "delete Node => Completed (Drained)",
            ),
            (
                "without one",
                Fixture::serving().pod("app").terminated(),
                "cordon Node, delete app, delete Node => Completed (Interrupted)",
            ),
            (
                "out of sight",
                Fixture {
                    node: Known::Unknown,
                    ..drained().terminated()
                },
                "=> Terminating (Drained)",
            ),
            (
                "with a hook that still waits",
                Fixture::serving()
                    .terminating()
                    .state(InstanceState::Terminated),
                &format!("{LET_GO}, cordon Node, delete Node => Completed (Interrupted)"),
            ),
            (
                "in the warm pool",
                warming.lifecycle("Warmed:Stopped"),
                "=> Completed (Drained)",
            ),
            (
                "stopped, on an old read",
                Fixture {
                    read_age: Some(secs(6)),
                    ..Fixture::serving().pod("app").state(InstanceState::Stopped)
                },
                "=> Pending",
            ),
        ],
    );
}

#[test]
fn a_gone_instance_is_retired_again_only_for_a_node_that_is_left_to_remove() {
    let Known::Present(node) = Fixture::serving().node else {
        panic!("there is no Node")
    };
    let mut held = node.clone();
    held.meta.deletion = Some(START);
    let drained = || Fixture::serving().terminating().retire().world;
    let ended = |node| Fixture {
        node,
        ..drained().terminated().retire().world
    };
    let still_listed = |world: &mut Fixture| world.member = drained().member;
    let without_hooks = |world: &mut Fixture| {
        world
            .record
            .as_mut()
            .unwrap()
            .status
            .completed_hooks
            .clear();
    };
    let before_its_end = |world: &mut Fixture| {
        world.record.as_mut().unwrap().status.finished_at = Some(START - hours(24));
    };
    check(
        retires,
        [
            (
                "somebody's finalizer keeps its Node",
                ended(Known::Present(held.clone())),
                "=> Completed (Drained)",
            ),
            (
                "the same, while its group still lists the wait",
                ended(Known::Present(held.clone())).with(still_listed),
                "=> Completed (Drained)",
            ),
            (
                "the same, after a wait that somebody else has ended",
                ended(Known::Present(held))
                    .with(still_listed)
                    .lifecycle("Terminating:Proceed")
                    .with(without_hooks),
                "=> Completed (Drained)",
            ),
            (
                "its cluster is out of sight",
                ended(Known::Unknown),
                "=> Completed (Drained)",
            ),
            (
                "the same, and the record is of an earlier life",
                ended(Known::Unknown).with(before_its_end),
                "=> Terminating (Skipped)",
            ),
            (
                "its Node is back",
                ended(Known::Present(node)),
                "cordon Node, delete Node => Completed (Interrupted)",
            ),
        ],
    );
}

#[test]
fn a_chosen_departure_gives_its_place_back_once_it_only_has_to_shut_down() {
    let chosen = || {
        Fixture::serving()
            .policy(json!({"drain": {"waitForReplacement": "0s"}}))
            .admitted()
    };
    let with_pods_to_start = |mut world: Fixture| {
        let status = &mut world.record.as_mut().unwrap().status;
        (status.recovery, status.drain_started_at) = (Some(Recovery::Failed), Some(world.now));
        world
    };
    check(
        |world| {
            world
                .retire()
                .world
                .status()
                .vacated_at
                .is_some()
                .to_string()
        },
        [
            ("drained and let go", chosen().terminating(), "true"),
            (
                "with a pod left",
                chosen().pod("guarded").terminating(),
                "false",
            ),
            (
                "its pods are not Ready",
                with_pods_to_start(chosen()).terminating(),
                "false",
            ),
            (
                "not our choice",
                Fixture::serving().desired(0).terminating(),
                "false",
            ),
        ],
    );
}
