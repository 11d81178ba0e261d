use serde_json::json;

use crate::model::api::names;
use crate::model::api::retirement::{Record, Replacement};
use crate::model::facts::course::RolloutTurn;
use crate::model::facts::launch_template::RefreshState;
use crate::model::facts::workload::Readiness;
use crate::model::target::Target;
use crate::model::time::secs;
use crate::plan::fixture::rollout::named;
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::{Fixture, id};
use crate::plan::pool;

const STARTS: &str = "start an instance refresh => Rolling";

/// What happens to refreshes within the settling time and a little more.
fn rolls(world: Fixture) -> String {
    let mut run = world.pool_for(secs(40));
    run.actions.retain(|action| action.contains("refresh"));
    run.ending(format!("{:?}", run.world.report().rollout.unwrap().phase))
}

fn with_image(world: Fixture, image: &str) -> Fixture {
    world.pool_spec(json!({"awsLaunchTemplate": {"ami": {"id": image}}}))
}

fn restarted(world: Fixture) -> Fixture {
    world.annotate(Target::MachinePool, names::RESTARTED_AT, "monday")
}

#[test]
fn under_shared_only_a_refresh_that_capa_lost_is_started() {
    let changed = || Fixture::serving().new_version("ami-2");
    check(
        rolls,
        [
            ("no change", Fixture::serving(), "=> Done"),
            (
                "a new join token",
                Fixture::serving().new_version("ami-1"),
                "=> Done",
            ),
            (
                "CAPA has yet to write the version",
                with_image(Fixture::serving(), "ami-2"),
                "=> Pending",
            ),
            (
                "CAPA started it",
                changed().refresh(RefreshState::Running),
                "=> Rolling",
            ),
            ("CAPA lost it", changed(), STARTS),
            (
                "it failed",
                changed().refresh(RefreshState::Failed),
                "=> Failed",
            ),
            ("a restart", restarted(Fixture::serving()), STARTS),
            (
                "a Node is not Ready",
                Fixture::serving().with_node(|node| node.readiness = Readiness::NotReady),
                "=> WaitingForNodes",
            ),
        ],
    );
}

#[test]
fn under_full_each_change_rolls_once() {
    let changed = || with_image(Fixture::full(), "ami-2");
    let rolling = || changed().pool_for(secs(40)).world;
    let cancelled = || rolling().with(|world| world.refreshes[0].state = RefreshState::Cancelled);
    check(
        rolls,
        [
            ("no change", Fixture::full(), "=> Done"),
            (
                "a tag",
                Fixture::full().pool_spec(json!({"additionalTags": {"team": "a"}})),
                "=> Done",
            ),
            ("an image", changed(), STARTS),
            ("under way", rolling(), "=> Rolling"),
            (
                "superseded",
                with_image(rolling(), "ami-3"),
                &format!("cancel the instance refresh, {STARTS}"),
            ),
            ("cancelled by a person", cancelled(), "=> Failed"),
            ("and then restarted", restarted(cancelled()), STARTS),
            (
                "still settling",
                changed().policy(json!({"rollout": {"settle": "1h"}})),
                "=> Pending",
            ),
            (
                "held",
                changed().policy(json!({"rollout": {"hold": true}})),
                "=> Held",
            ),
            (
                "disabled",
                changed().pool_spec(json!({"refreshPreferences": {"disable": true}})),
                "=> Held",
            ),
        ],
    );
}

#[test]
fn an_eks_pool_is_only_reported() {
    let eks = || Fixture::serving().eks();
    let pinned = || {
        eks().with(|world| {
            world
                .group
                .as_mut()
                .unwrap()
                .shape
                .template
                .as_mut()
                .unwrap()
                .version = "2".into()
        })
    };
    check(
        rolls,
        [
            ("no change", eks(), "=> Done"),
            ("a new version", pinned(), "=> Pending"),
            (
                "an update",
                pinned().refresh(RefreshState::Running),
                "=> Rolling",
            ),
            (
                "a failed update",
                pinned().refresh(RefreshState::Failed),
                "=> Failed",
            ),
        ],
    );
}

#[test]
fn an_unusable_instance_is_cleared_for_a_held_node_that_no_refresh_has_taken() {
    let world = Fixture::full()
        .with_node(|node| node.readiness = Readiness::NotReady)
        .pool_spec(json!({"awsLaunchTemplate": {"ami": {"id": "ami-2"}}}));
    let world = world.pool_for(secs(40)).world;
    for (replacement, is_cleared) in [(None, false), (Some(Replacement::Overdue), true)] {
        let (mut view, mut held) = (world.pool_view(), Record::by_agent());
        held.status.replacement = replacement;
        view.rollout.departures.insert(named("held"), held);
        let (_, _, course) = pool::plan(&view, world.now);
        assert_eq!(
            course.turns.get(&id()) == Some(&RolloutTurn::Now),
            is_cleared
        );
    }
}
