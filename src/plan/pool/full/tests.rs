use serde_json::json;

use crate::model::api::names::capi;
use crate::model::facts::known::Known;
use crate::model::facts::pool_spec::Bootstrap;
use crate::model::target::Target;
use crate::model::time::secs;
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::{Fixture, START};

/// Its writes to AWS. What it stores beside them has to settle too.
fn provisions(world: Fixture) -> String {
    let mut actions = world.later(secs(1)).pool().actions;
    actions.retain(|action| !action.contains("Pool: "));
    actions.join(", ")
}

fn deleted() -> Fixture {
    Fixture::full()
        .delete(Target::MachinePool)
        .delete(Target::AwsMachinePool)
}

#[test]
fn the_template_and_the_group_follow_the_spec() {
    let new_token = |world: &mut Fixture| {
        world.bootstrap = Known::Present(Bootstrap {
            hash: "next".into(),
            ..world.bootstrap.present().unwrap().clone()
        })
    };
    let nothing = Fixture {
        group: None,
        template: None,
        member: None,
        ..Fixture::untouched()
    };
    let connected = Fixture::full()
        .with(|world| world.instance.interface = Some("eni-1".into()))
        .pool()
        .world;
    check(
        provisions,
        [
            ("settled", Fixture::full(), ""),
            (
                "from nothing",
                nothing.policy(json!({"ownership": "Full"})),
                "create launch template, create group",
            ),
            (
                "more replicas",
                Fixture::full().replicas(3),
                "resize group to Sizes { min: 0, max: 9, desired: Some(3) }",
            ),
            (
                "autoscaled",
                Fixture::full().replicas(3).annotate(
                    Target::MachinePool,
                    capi::REPLICAS_MANAGED_BY,
                    "x",
                ),
                "",
            ),
            (
                "a new join token",
                Fixture::full().with(new_token),
                "add a version to launch template",
            ),
            (
                "capacity rebalance",
                Fixture::full().pool_spec(json!({"capacityRebalance": true})),
                "update group",
            ),
            (
                "a suspended process",
                Fixture::full()
                    .pool_spec(json!({"suspendProcesses": {"processes": {"azRebalance": true}}})),
                "suspend AZRebalance",
            ),
            (
                "a tag, in place",
                Fixture::full().pool_spec(json!({"additionalTags": {"team": "a"}})),
                "add a version to launch template, tag 1 resources, tag group, tag 1 resources",
            ),
            (
                "a security group, in place",
                connected.pool_spec(
                    json!({"awsLaunchTemplate": {"additionalSecurityGroups": [{"id": "sg-3"}]}}),
                ),
                "add a version to launch template, set the security groups of eni-1",
            ),
            (
                "on an old read",
                Fixture {
                    read_age: Some(secs(9)),
                    ..Fixture::full().replicas(3)
                },
                "",
            ),
        ],
    );
}

#[test]
fn a_deleted_pool_is_emptied_before_its_group_goes() {
    let emptied = "resize group to Sizes { min: 0, max: 0, desired: Some(0) }";
    let with_cluster = deleted().with(|world| {
        world.cluster.as_mut().unwrap()["metadata"]["deletionTimestamp"] = json!(START)
    });
    check(
        provisions,
        [
            ("with a member", deleted(), emptied),
            (
                "empty",
                deleted().unlisted(),
                &format!("{emptied}, delete group, delete launch template"),
            ),
            (
                "with its Cluster",
                with_cluster,
                "delete group, delete launch template",
            ),
        ],
    );
    assert_eq!(
        deleted()
            .unlisted()
            .pool()
            .world
            .get(Target::AwsMachinePool),
        None
    );
}

#[test]
fn cluster_api_is_told_the_members_and_an_autoscalers_size() {
    let left = Fixture::full().unlisted().pool().world;
    let infra = left.get(Target::AwsMachinePool).unwrap();
    assert_eq!(
        (
            &infra["spec"]["providerIDList"],
            &infra["status"]["replicas"]
        ),
        (&json!([]), &json!(0))
    );
    let scaled = Fixture::full()
        .replicas(3)
        .annotate(Target::MachinePool, capi::REPLICAS_MANAGED_BY, "x")
        .pool()
        .world;
    assert_eq!(
        scaled.get(Target::MachinePool).unwrap()["spec"]["replicas"],
        1
    );
}
