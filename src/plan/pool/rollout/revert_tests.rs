use serde_json::json;

use crate::plan::fixture::run::check;
use crate::plan::fixture::world::{Fixture, id};

/// CAPA writes a version, and keeps only the one before.
fn set(world: Fixture, image: &str) -> Fixture {
    let pruned = world.with(|world| world.template.as_mut().unwrap().older.clear());
    pruned.new_version(image).pool().world
}

#[test]
fn under_shared_a_revert_makes_an_instance_current_again_although_its_version_is_pruned() {
    let held = || Fixture::serving().policy(json!({"rollout": {"hold": true}}));
    let other_hardware = |world: Fixture| {
        let changed = world
            .new_version("ami-1")
            .with(|world| world.template.as_mut().unwrap().latest.hardware = "other".into());
        changed.pool().world
    };
    check(
        |world| format!("{:?}", world.course.age_of(&id())),
        [
            ("changed", set(held(), "ami-2"), "Stale"),
            ("reverted", set(set(held(), "ami-2"), "ami-1"), "Current"),
            (
                "after two changes",
                set(set(set(held(), "ami-2"), "ami-3"), "ami-1"),
                "Current",
            ),
            ("a third image", set(set(held(), "ami-2"), "ami-3"), "Stale"),
            (
                "the image alone is back",
                other_hardware(set(set(held(), "ami-2"), "ami-2")),
                "Stale",
            ),
            (
                "a change that no instance shows",
                set(other_hardware(held()), "ami-1"),
                "Current",
            ),
        ],
    );
}
