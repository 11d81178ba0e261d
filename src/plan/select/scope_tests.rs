use serde_json::json;

use crate::model::api::names::{self, capi};
use crate::model::target::Target;
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::Fixture;

fn stands(world: Fixture) -> String {
    let scope = world.scope();
    format!(
        "{:?}{}",
        scope.stage,
        if scope.paused { ", paused" } else { "" }
    )
}

#[test]
fn a_pools_stage_follows_its_policy_and_its_deletion() {
    let elsewhere = json!({"selector": {"matchLabels": {"pool": "other"}}});
    let deleted = || Fixture::full().delete(Target::MachinePool);
    let lone = || Fixture::untouched().outside_pools();
    check(
        stands,
        [
            ("selected", Fixture::untouched(), "Active"),
            (
                "never selected",
                Fixture::untouched().policy(elsewhere.clone()),
                "Orphaned",
            ),
            (
                "no longer selected",
                Fixture::serving().policy(elsewhere),
                "Releasing",
            ),
            (
                "its policy is deleted",
                Fixture::serving().releasing(),
                "Releasing",
            ),
            ("deleted", deleted(), "WindingDown"),
            (
                "deleted with its policy",
                deleted().releasing(),
                "WindingDown",
            ),
            (
                "deleted, then released",
                deleted().annotate(Target::Policy, names::RELEASED, "true"),
                "Releasing",
            ),
            (
                "without its Cluster",
                Fixture {
                    cluster: None,
                    ..Fixture::serving()
                },
                "Orphaned",
            ),
            (
                "without its AWSMachinePool",
                Fixture::serving().without(Target::AwsMachinePool),
                "Orphaned",
            ),
            (
                "its Cluster is paused",
                Fixture::serving().paused(),
                "Active, paused",
            ),
            ("our own pause", Fixture::full(), "Active"),
            (
                "a person's pause",
                Fixture::serving().annotate(Target::AwsMachinePool, capi::PAUSED, ""),
                "Active, paused",
            ),
            ("a worker Machine", lone(), "Active"),
            (
                "a control plane Machine",
                lone().patch(
                    Target::Machine,
                    json!({"metadata": {"labels": {capi::CONTROL_PLANE: ""}}}),
                ),
                "Orphaned",
            ),
        ],
    );
}
