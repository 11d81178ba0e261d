use serde_json::json;

use super::record::{SaveClock, status_write};
use crate::model::api::receipt::Receipt;
use crate::model::api::retirement::Phase;
use crate::model::facts::meta::Meta;
use crate::model::facts::workload::{Pod, SurgeWish};
use crate::model::failure::Class;
use crate::model::failure::Failure;
use crate::model::time::{Span, Time, mins, secs};
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::Fixture;
fn plain(pod: &mut Pod) {
    pod.surge_wish = SurgeWish::None;
}

fn starting(pod: &mut Pod) {
    pod.is_ready = false;
}

fn leaving() -> Fixture {
    Fixture::serving()
        .terminating()
        .policy(json!({"drain": {"timeout": "5s"}}))
}

/// Its one pod has been evicted for ten seconds.
fn down() -> Fixture {
    leaving()
        .shop("a", plain)
        .shop_on("other", "s", starting)
        .retire_for(secs(10))
        .world
}

fn receipt(world: Fixture) -> String {
    let world = world.retire().world;
    let receipt = world.status().receipt.unwrap();
    let rounded = Receipt {
        downtime: secs(receipt.downtime.whole_seconds()),
        ..receipt
    };
    format!("{rounded}; {} open", world.status().outages.len())
}

#[test]
fn the_receipt_counts_pods_and_the_time_without_one() {
    let ready_ago = |world: Fixture, ago| {
        let since = world.now - ago;
        world.shop_on("other", "s", |pod| pod.ready_since = Some(since))
    };
    let after_timeout = |world: Fixture| world.retire_for(secs(9)).world;
    let podless = |deployment| {
        down()
            .with(|world| (world.moved_pods, world.deployment) = (Some(Vec::new()), deployment))
            .later(secs(31))
    };
    let shutting_down = |deployment| {
        down()
            .shop_on("other", "s", |pod| pod.meta.deletion = Some(Time::NEVER))
            .with(|world| world.deployment = deployment)
            .later(secs(31))
    };
    let finished = || down().terminated().retire().world;
    assert_eq!(finished().status().phase, Phase::Completed);
    check(
        receipt,
        [
            (
                "an empty node",
                leaving().retire().world.terminated(),
                "0 pods moved, 0 forced, 0s without a Ready pod; 0 open",
            ),
            (
                "a refused eviction",
                leaving().pod("web").pod("guarded"),
                "1 pod moved, 0 forced, 0s without a Ready pod; 0 open",
            ),
            (
                "against its budget",
                after_timeout(leaving().pod("web").pod("guarded")),
                "1 pod moved, 1 forced, 0s without a Ready pod; 0 open",
            ),
            (
                "against its wish",
                after_timeout(
                    leaving().pod_with("job", |pod| pod.protected_until = Some(Time::NEVER)),
                ),
                "0 pods moved, 1 forced, 0s without a Ready pod; 0 open",
            ),
            (
                "another replica serves",
                leaving().shop("a", plain).shop_on("other", "b", |_| {}),
                "1 pod moved, 0 forced, 0s without a Ready pod; 0 open",
            ),
            (
                "it was down before",
                leaving()
                    .shop("a", starting)
                    .shop_on("other", "s", starting)
                    .retire_for(secs(5))
                    .world,
                "1 pod moved, 0 forced, 0s without a Ready pod; 0 open",
            ),
            (
                "it is down",
                down(),
                "1 pod moved, 0 forced, 10s without a Ready pod; 1 open",
            ),
            (
                "it is back",
                down().shop_on("other", "s", |_| {}),
                "1 pod moved, 0 forced, 10s without a Ready pod; 0 open",
            ),
            (
                "it came back while no agent ran",
                ready_ago(down().later(secs(30)), secs(25)),
                "1 pod moved, 0 forced, 15s without a Ready pod; 0 open",
            ),
            (
                "it has been deleted",
                podless(Ok(None)),
                "1 pod moved, 0 forced, 10s without a Ready pod; 0 open",
            ),
            (
                "its pods are refused",
                podless(down().deployment),
                "1 pod moved, 0 forced, 41s without a Ready pod; 1 open",
            ),
            (
                "either may be so",
                podless(Err(Failure::new(Class::Denied, "no"))),
                "1 pod moved, 0 forced, at least 10s without a Ready pod; 0 open",
            ),
            (
                "it has been deleted, and its pod shuts down",
                shutting_down(Ok(None)),
                "1 pod moved, 0 forced, 10s without a Ready pod; 0 open",
            ),
            (
                "its pod shuts down, and no more is known",
                shutting_down(Err(Failure::new(Class::Denied, "no"))),
                "1 pod moved, 0 forced, 41s without a Ready pod; 1 open",
            ),
            (
                "it outlasts the retirement",
                ready_ago(finished().later(mins(1)), Span::ZERO),
                "1 pod moved, 0 forced, 1m10s without a Ready pod; 0 open",
            ),
            (
                "it never comes back",
                finished().later(mins(15)),
                "1 pod moved, 0 forced, at least 15m10s without a Ready pod; 0 open",
            ),
            (
                "it cannot be seen",
                finished()
                    .with(|world| world.moved_pods = None)
                    .later(mins(15)),
                "1 pod moved, 0 forced, at least 10s without a Ready pod; 0 open",
            ),
        ],
    );
}

#[test]
fn a_running_outage_alone_is_not_written() {
    let before = down();
    let write = |after: Fixture| {
        status_write(
            &Meta::default(),
            before.status(),
            after.retire().world.status(),
            SaveClock::InSteps,
        )
    };
    assert_eq!(write(before.clone().later(secs(1))), None);
    assert!(write(before.clone().shop_on("other", "s", |_| {})).is_some());
}
