use serde_json::json;

use crate::model::api::names;
use crate::model::facts::group::DeletionProtection;
use crate::model::facts::tracked_pool::GroupProblem;
use crate::model::failure::{Class, Failure};
use crate::model::target::Target;
use crate::model::time::secs;
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::{Fixture, START};

fn asking(world: Fixture) -> Fixture {
    world.policy(json!({"protectDeletion": true}))
}

fn protected() -> Fixture {
    asking(Fixture::serving()).pool().world
}

fn deleted(world: Fixture) -> Fixture {
    let by_capa = json!({"metadata": {"finalizers": [names::DELETION_PROTECTION, names::capa::POOL_FINALIZER]}});
    world
        .patch(Target::AwsMachinePool, by_capa)
        .delete(Target::MachinePool)
        .delete(Target::AwsMachinePool)
}

fn with_protection(world: Fixture, protection: DeletionProtection) -> Fixture {
    world.with(|world| world.group.as_mut().unwrap().protection = protection)
}

/// The group's protection and maximum, and how many of the pool's objects have our finalizer.
fn stands(world: Fixture) -> String {
    let world = world.pool_for(secs(3)).world;
    let held = world
        .objects
        .iter()
        .filter(|(_, object)| object.to_string().contains(names::DELETION_PROTECTION));
    let group = world.group.as_ref().unwrap();
    format!(
        "{:?}, max {}, {} held",
        group.protection,
        group.max,
        held.count()
    )
}

#[test]
fn a_group_is_protected_while_its_policy_asks_and_only_our_own_protection_is_lifted() {
    let off = |world: Fixture| world.policy(json!({"protectDeletion": false}));
    let anothers = |protection| {
        asking(with_protection(Fixture::serving(), protection))
            .pool()
            .world
    };
    let just_deleted = |world: Fixture| Fixture {
        policy_deleted_at: Some(world.now),
        ..world.releasing()
    };
    check(
        stands,
        [
            ("not asked", Fixture::serving(), "None, max 9, 0 held"),
            ("asked", protected(), "AgainstForce, max 9, 2 held"),
            (
                "paused",
                asking(Fixture::serving().paused()),
                "None, max 9, 0 held",
            ),
            (
                "EKS",
                asking(Fixture::serving().eks()),
                "None, max 9, 0 held",
            ),
            (
                "Full",
                protected().policy(json!({"ownership": "Full"})),
                "None, max 9, 0 held",
            ),
            (
                "lifted by somebody",
                with_protection(protected(), DeletionProtection::None),
                "AgainstForce, max 9, 2 held",
            ),
            ("no longer asked", off(protected()), "None, max 9, 0 held"),
            (
                "its policy has just been deleted",
                just_deleted(protected()),
                "AgainstForce, max 9, 2 held",
            ),
            (
                "and a while later",
                just_deleted(protected()).later(secs(10)),
                "None, max 9, 0 held",
            ),
            (
                "another's",
                off(anothers(DeletionProtection::AgainstForce)),
                "AgainstForce, max 9, 0 held",
            ),
            (
                "raised by somebody",
                off(with_protection(protected(), DeletionProtection::AgainstAll)),
                "AgainstAll, max 9, 0 held",
            ),
        ],
    );
}

#[test]
fn a_deleted_pool_keeps_its_protection_until_it_is_empty_or_its_cluster_goes() {
    let without_cluster = |world: Fixture| {
        world.with(|world| {
            world.cluster.as_mut().unwrap()["metadata"]["deletionTimestamp"] = json!(START)
        })
    };
    let scaled_in = || deleted(protected()).pool().world;
    check(
        stands,
        [
            (
                "in service",
                deleted(protected()),
                "AgainstForce, max 0, 2 held",
            ),
            (
                "with its policy",
                deleted(protected().releasing()),
                "AgainstForce, max 0, 2 held",
            ),
            (
                "draining",
                scaled_in().terminating(),
                "AgainstForce, max 0, 2 held",
            ),
            ("empty", scaled_in().terminated(), "None, max 0, 0 held"),
            (
                "with its Cluster",
                without_cluster(deleted(protected())),
                "None, max 9, 0 held",
            ),
            (
                "its Cluster goes first",
                without_cluster(protected()),
                "None, max 9, 0 held",
            ),
        ],
    );
}

#[test]
fn an_instance_that_a_scale_in_passes_over_is_terminated_through_its_group() {
    let terminates = |world: Fixture| {
        deleted(world)
            .pool_for(secs(3))
            .actions
            .contains(&"terminate".to_owned())
            .to_string()
    };
    check(
        terminates,
        [
            ("in service", protected(), "false"),
            ("on standby", protected().lifecycle("Standby"), "true"),
            (
                "protected from scale-in",
                protected().with(|world| world.member.as_mut().unwrap().protected = true),
                "true",
            ),
        ],
    );
}

#[test]
fn neither_another_policy_nor_a_broken_identity_ends_a_protection() {
    let inherited = deleted(protected()).patch(
        Target::Policy,
        json!({"metadata": {"name": "catch-all"}, "spec": {"protectDeletion": false}}),
    );
    assert_eq!(stands(inherited), "AgainstForce, max 0, 2 held");

    let world = protected().policy(json!({"protectDeletion": false}));
    let mut view = world.pool_view();
    (view.scope.aws_identity, view.snapshot) = (Err("no such identity".into()), None);
    assert_eq!(super::plan(&view, world.now).0.steps, []);
}

#[test]
fn a_broken_identity_never_holds_up_the_deletion_of_a_cluster() {
    let world = deleted(protected()).with(|world| {
        world.cluster.as_mut().unwrap()["metadata"]["deletionTimestamp"] = json!(START)
    });
    let refused = GroupProblem::Unreadable(Failure::new(Class::Denied, ""));
    for problem in [None, Some(refused)] {
        let mut view = world.pool_view();
        (view.scope.aws_identity, view.snapshot) = (Err("no such identity".into()), None);
        view.group_problem = problem.clone();
        let steps = super::plan(&view, world.now).0.steps;
        assert!(
            steps
                .iter()
                .any(|step| step.reason == "its deletion is no longer ours to hold up"),
            "{problem:?}: {steps:?}"
        );
    }
}
