use super::stray::{self, Remains, Stray};
use crate::model::api::names;
use crate::model::facts::pool::InfraPool;
use crate::model::target::Target;
use crate::model::time::hours;
use crate::plan::Plan;
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::Fixture;
use serde_json::json;

/// What is left of the pool. An instance with pods counts as draining.
fn left(world: Fixture) -> String {
    let world = world
        .settle(|world| {
            let Some(infra) = world.object(Target::AwsMachinePool) else {
                return Plan::new(world.now);
            };
            let remains = Remains {
                group: world.group.clone(),
                template: world.template.as_ref().map(|template| template.id.clone()),
                is_draining: world.pods.iter().flatten().next().is_some(),
            };
            stray::plan(
                &Stray {
                    infra,
                    policy: world.object(Target::Policy),
                },
                &remains,
                world.now,
            )
        })
        .world;
    let object = match world.object::<InfraPool>(Target::AwsMachinePool) {
        None => "gone",
        Some(infra) if infra.is_held() => "held",
        Some(infra) if infra.is_marked() => "marked",
        Some(_) => "free",
    };
    let group = world.group.map(|group| group.protection);
    format!(
        "{object}, group {group:?}, {} template",
        world.template.iter().count()
    )
}

#[test]
fn a_pool_that_no_machine_pool_refers_to_can_be_deleted_or_released() {
    let deleted = || Fixture::full().delete(Target::AwsMachinePool);
    let protected = Fixture::serving()
        .policy(json!({"protectDeletion": true}))
        .pool()
        .world;
    check(
        left,
        [
            (
                "Full",
                Fixture::full(),
                "held, group Some(None), 1 template",
            ),
            ("deleted", deleted(), "gone, group None, 0 template"),
            (
                "deleted, with pods",
                deleted().pod("shop"),
                "held, group Some(None), 1 template",
            ),
            (
                "and past the timeout",
                deleted().pod("shop").later(hours(24)),
                "gone, group None, 0 template",
            ),
            (
                "released",
                Fixture::full().annotate(Target::Policy, names::RELEASED, "true"),
                "free, group Some(None), 1 template",
            ),
            (
                "Shared, with pods",
                protected.clone().pod("shop"),
                "marked, group Some(AgainstForce), 1 template",
            ),
            ("Shared", protected, "free, group Some(None), 1 template"),
        ],
    );
}
