use serde_json::json;

use crate::model::api::names::capi;
use crate::model::facts::instance::InstanceState;
use crate::model::facts::known::Known;
use crate::model::target::Target;
use crate::model::time::secs;
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::Fixture;

fn pairs(world: Fixture) -> String {
    world.pair().actions.join(", ")
}

#[test]
fn each_member_in_service_gets_one_pair() {
    let made = "create AwsMachine, AwsMachine: the instance changed, Machine: a new member";
    let new = Fixture::untouched;
    check(
        pairs,
        [
            ("a new member", new(), made),
            ("in an EKS pool", new().eks(), made),
            ("paired", Fixture::serving(), ""),
            (
                "a crash between the two",
                Fixture::serving().without(Target::Machine),
                "Machine: a new member",
            ),
            (
                "our pause was removed",
                Fixture::serving().patch(
                    Target::AwsMachine,
                    json!({"metadata": {"annotations": {capi::PAUSED: null}}}),
                ),
                "AwsMachine: to keep CAPA off the live instance",
            ),
            (
                "stopped",
                Fixture::serving().state(InstanceState::Stopped),
                "AwsMachine: the instance changed, Machine: Cluster API does not watch its paused AWSMachine",
            ),
            ("leaving", new().terminating(), ""),
            ("warm", new().lifecycle("Warmed:Stopped"), ""),
            ("paused", new().paused(), ""),
            ("pairs are off", new().policy(json!({"pairs": "Off"})), ""),
            (
                "not read yet",
                Fixture {
                    read_age: None,
                    ..new()
                },
                "",
            ),
            (
                "outside pools",
                new().outside_pools(),
                "Machine: so that its drain is ours",
            ),
        ],
    );
}

#[test]
fn a_pair_ends_with_its_instance_and_keeps_the_node_of_one_that_lives_on() {
    let unpaired = "Machine: unpairing, AwsMachine: unpairing, delete AwsMachine, delete Machine, Machine: unpairing";
    let gone = || Fixture::serving().terminated();
    let ended = "delete Machine, Machine: the instance is gone, AwsMachine: the instance is gone";
    check(
        pairs,
        [
            (
                "gone",
                Fixture {
                    node: Known::Absent,
                    ..gone()
                },
                ended,
            ),
            ("gone, while its Node is cleared", gone(), ""),
            (
                "gone, and its Node stays too long",
                gone().later(secs(36)),
                ended,
            ),
            (
                "gone, out of sight of the Nodes",
                Fixture {
                    node: Known::Unknown,
                    ..gone()
                },
                unpaired,
            ),
            ("released", Fixture::serving().releasing(), unpaired),
            (
                "warm",
                Fixture::serving()
                    .lifecycle("Warmed:Stopped")
                    .later(secs(17)),
                unpaired,
            ),
            (
                "warm by reads that may lag",
                Fixture::serving().lifecycle("Warmed:Stopped"),
                "",
            ),
            (
                "detached, and not drained yet",
                Fixture::serving().unlisted().later(secs(17)),
                "",
            ),
            (
                "detached and drained",
                Fixture::serving().unlisted().later(secs(17)).retire().world,
                unpaired,
            ),
            (
                "released, outside pools",
                Fixture::untouched()
                    .outside_pools()
                    .pair()
                    .world
                    .releasing(),
                "Machine: it is no longer ours to drain",
            ),
        ],
    );
}
