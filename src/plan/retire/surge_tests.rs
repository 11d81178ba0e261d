use std::sync::Arc;

use serde_json::json;

use super::tries::Tries;
use crate::model::action::WorkloadWrite;
use crate::model::api::names;
use crate::model::api::retirement::CauseKind;
use crate::model::facts::deployment::{DeploymentStrategy, Surged};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::workload::{Criticality, Pod, Readiness, SurgeWish};
use crate::model::failure::{Class, Failure};
use crate::model::lane::{Call, Lane};
use crate::model::target::Target;
use crate::model::time::{Span, Time, mins, secs};
use crate::plan::fixture::run::check;
use crate::plan::fixture::workloads::shop_pod;
use crate::plan::fixture::world::Fixture;

fn leaving() -> Fixture {
    Fixture::serving().terminating()
}

fn auto(change: impl FnOnce(&mut Pod)) -> Fixture {
    leaving()
        .policy(json!({"drain": {"surge": "Auto"}}))
        .shop("a", |pod| {
            pod.surge_wish = SurgeWish::None;
            change(pod);
        })
}

fn surged() -> Fixture {
    leaving().shop("a", |_| {}).retire().world
}

/// What happens to pods, and what the drain then says of the first that is left.
fn pods_within(span: Span) -> impl Fn(Fixture) -> String {
    move |world| {
        let mut run = world.retire_for(span);
        run.actions.retain(|action| {
            !action.contains("Node") && !action.contains("hook") && !action.starts_with("terminate")
        });
        let blocker = run
            .world
            .record
            .iter()
            .flat_map(|record| &record.status.blockers)
            .next();
        run.ending(blocker.map_or("-", |blocker| &blocker.reason))
    }
}

const SURGED: &str = "surge a => Deployment shop has made no successor";
const EVICTED: &str = "evict a => -";

fn failing(world: Fixture, class: Class, ago: Span) -> Fixture {
    let call = Call {
        since: world.now - ago,
        in_flight: false,
        failure: Some(Failure::new(class, "no")),
        failed_at: world.now,
        retry_at: world.now,
    };
    world.with(|world| drop(world.calls.insert(Lane::Surge("a".into()), call)))
}

#[test]
fn which_pods_get_a_surge() {
    let annotated = || leaving().shop("a", |_| {});
    let strategy =
        |world: Fixture, strategy| world.with_deployment(|shop| shop.strategy = strategy);
    check(
        pods_within(Span::ZERO),
        [
            ("annotated", annotated(), SURGED),
            (
                "not annotated",
                leaving().shop("a", |pod| pod.surge_wish = SurgeWish::None),
                EVICTED,
            ),
            (
                "switched off",
                annotated().policy(json!({"drain": {"surge": "Off"}})),
                EVICTED,
            ),
            (
                "not Ready",
                leaving().shop("a", |pod| pod.is_ready = false),
                EVICTED,
            ),
            (
                "no Deployment's",
                leaving().shop("a", |pod| pod.lineage = None),
                EVICTED,
            ),
            (
                "a ReplicaSet that only looks like one's",
                annotated().with(|world| world.deployment = Ok(None)),
                EVICTED,
            ),
            (
                "annotated, whatever its strategy",
                strategy(annotated(), DeploymentStrategy::Recreate),
                SURGED,
            ),
            (
                "on an unreachable Node",
                annotated().with_node(|node| node.readiness = Readiness::Unreachable),
                EVICTED,
            ),
            (
                "awaited",
                leaving().shop("a", |pod| pod.protected_until = Some(Time::NEVER)),
                "=> it is marked not to be disrupted",
            ),
            ("Auto, alone", auto(|_| {}), SURGED),
            (
                "Auto, another stays",
                auto(|_| {}).shop_on("other", "b", |_| {}),
                EVICTED,
            ),
            (
                "Auto, the other is not Ready",
                auto(|_| {}).shop_on("other", "b", |pod| pod.is_ready = false),
                "surge a => its successor b is not Ready",
            ),
            (
                "Auto, the other leaves too",
                auto(|_| {}).shop_on("draining", "b", |_| {}),
                "surge a => its successor b is on a node that is leaving too",
            ),
            (
                "Auto, the other will leave later",
                auto(|_| {})
                    .with_deployment(|shop| shop.replicas = 2)
                    .shop_on("queued", "b", |_| {}),
                SURGED,
            ),
            (
                "Auto, opted out",
                auto(|pod| pod.surge_wish = SurgeWish::Forbidden),
                EVICTED,
            ),
            (
                "Auto, Recreate",
                strategy(auto(|_| {}), DeploymentStrategy::Recreate),
                EVICTED,
            ),
            (
                "Auto, maxSurge 0",
                strategy(auto(|_| {}), DeploymentStrategy::MaxSurgeZero),
                EVICTED,
            ),
            (
                "Auto, a claim",
                auto(|pod| pod.claims = vec!["data".into()]),
                EVICTED,
            ),
            (
                "Auto, a host port",
                auto(|pod| pod.has_host_port = true),
                EVICTED,
            ),
            (
                "Spot",
                Fixture::serving()
                    .cause(CauseKind::SpotInterruption)
                    .shop("a", |_| {}),
                SURGED,
            ),
            (
                "Spot, and its grace period needs all the time",
                Fixture::serving()
                    .cause(CauseKind::SpotInterruption)
                    .shop("a", |pod| pod.grace = mins(2)),
                EVICTED,
            ),
            (
                "the patch is denied",
                failing(annotated(), Class::Denied, Span::ZERO),
                EVICTED,
            ),
            (
                "the patch has failed once",
                failing(annotated(), Class::Unavailable, secs(1)),
                SURGED,
            ),
            (
                "it keeps failing",
                failing(annotated(), Class::Unavailable, secs(30)),
                EVICTED,
            ),
            (
                "Deployments may not be read",
                annotated().with(|world| world.deployment = Err(Failure::new(Class::Denied, "no"))),
                EVICTED,
            ),
            (
                "they are not listed yet",
                annotated().with(|world| world.moved_pods = None),
                "=> -",
            ),
        ],
    );
}

#[test]
fn when_a_surged_pod_goes() {
    let two = || {
        leaving()
            .with_deployment(|shop| shop.replicas = 2)
            .shop("a", |_| {})
            .shop("b", |_| {})
            .retire()
            .world
    };
    let another_drains = |pod: &mut Pod| {
        pod.surged = Some(Surged::default());
        pod.lineage.as_mut().unwrap().ready = 2;
    };
    let one_of_two = |other| {
        leaving()
            .with_deployment(|shop| shop.replicas = 2)
            .shop("a", |_| {})
            .shop_on("draining", other, another_drains)
            .retire()
            .world
    };
    check(
        pods_within(Span::ZERO),
        [
            (
                "its successor is Ready",
                surged().shop_on("other", "s", |_| {}),
                EVICTED,
            ),
            (
                "it starts",
                surged().shop_on("other", "s", |pod| pod.is_ready = false),
                "=> its successor s is not Ready",
            ),
            (
                "it has no room",
                surged().shop_on("", "s", |pod| {
                    (pod.is_ready, pod.is_unschedulable) = (false, true)
                }),
                "=> its successor s fits on no node",
            ),
            (
                "it has to leave too",
                surged().shop_on("draining", "s", |_| {}),
                "=> its successor s is on a node that is leaving too",
            ),
            (
                "its node waits for a turn",
                surged().shop_on("queued", "s", |_| {}),
                EVICTED,
            ),
            (
                "it has landed on this node",
                surged().shop("s", |_| {}),
                "evict s => Deployment shop has made no successor",
            ),
            (
                "a new ReplicaSet has made it",
                surged().shop_on("other", "s", |pod| pod.maker = "rolled".into()),
                EVICTED,
            ),
            (
                "scaled up meanwhile",
                surged()
                    .with_deployment(|shop| shop.replicas = 5)
                    .shop_on("other", "s", |_| {}),
                EVICTED,
            ),
            (
                "one successor for two",
                two().shop_on("other", "s", |_| {}),
                "evict a => Deployment shop has made no successor",
            ),
            (
                "scaled down meanwhile",
                two()
                    .with_deployment(|shop| shop.replicas = 1)
                    .shop_on("other", "s", |_| {}),
                "evict a, evict b => -",
            ),
            (
                "a broken third, and another drain's successor came before",
                leaving()
                    .with_deployment(|shop| shop.replicas = 3)
                    .shop("a", |_| {})
                    .shop_on("draining", "z", another_drains)
                    .shop_on("other", "s", |_| {})
                    .shop_on("draining", "unready", |pod| pod.is_ready = false),
                "surge a, evict a => -",
            ),
            (
                "the successor is ours",
                one_of_two("z").shop_on("other", "s", |_| {}),
                EVICTED,
            ),
            (
                "it is another drain's",
                one_of_two("0").shop_on("other", "s", |_| {}),
                "=> Deployment shop has made no successor",
            ),
        ],
    );
}

#[test]
fn a_successor_that_is_never_ready_is_named_and_the_timeout_applies() {
    let stuck = |world: Fixture| {
        world
            .shop("a", |_| {})
            .shop_on("other", "s", |pod| pod.is_ready = false)
    };
    for (world, limit) in [
        (
            leaving().policy(json!({"drain": {"timeout": "20s"}})),
            secs(20),
        ),
        (
            leaving().policy(json!({"drain": {"timeout": "20s", "atDeadline": "Hold"}})),
            secs(20),
        ),
        (
            Fixture::serving().cause(CauseKind::SpotInterruption),
            secs(87),
        ),
    ] {
        let waiting = stuck(world).retire_for(limit - secs(12)).world;
        assert!(
            waiting.status().surge_timeouts.is_empty()
                && waiting.status().pods_remaining == Some(1)
        );
        let run = waiting.retire_for(secs(13));
        assert!(
            run.actions.contains(&"evict a".to_owned()),
            "{:?}",
            run.actions
        );
        assert_eq!(
            run.world.status().surge_timeouts[0].reason,
            "its successor s is not Ready"
        );
    }
}

#[test]
fn a_surged_pod_is_put_back_when_its_drain_is_over() {
    let ordered = || {
        Fixture::serving()
            .ordered()
            .shop("a", |_| {})
            .retire()
            .world
    };
    let back = "put a back into its ReplicaSet => -";
    check(
        pods_within(Span::ZERO),
        [
            (
                "withdrawn",
                ordered().with(|world| world.record = None),
                back,
            ),
            (
                "frozen",
                ordered().annotate(Target::Policy, names::FROZEN, "true"),
                back,
            ),
            ("paused", ordered().paused(), back),
            ("released", ordered().releasing(), back),
            (
                "a crash has lost all but the Node's marks",
                ordered().with(|world| (world.record, world.memory) = Default::default()),
                back,
            ),
            (
                "its eviction is under way",
                ordered().with(|world| {
                    let call = Call {
                        since: world.now,
                        in_flight: true,
                        failure: None,
                        failed_at: world.now,
                        retry_at: world.now,
                    };
                    world.calls.insert(Lane::Eviction("a".into()), call);
                    world.record = None;
                }),
                "=> -",
            ),
            (
                "its instance is down",
                ordered()
                    .state(InstanceState::Stopped)
                    .policy(json!({"causes": {"instanceDown": "Report"}}))
                    .with(|world| world.record = None),
                "=> -",
            ),
        ],
    );
    let run = ordered().with(|world| world.record = None).retire();
    assert_eq!(
        run.actions,
        [
            "uncordon Node",
            "put a back into its ReplicaSet",
            "mark Node"
        ]
    );
    assert!(!run.world.node.present().unwrap().is_marked());
}

#[test]
fn a_deployment_that_wants_no_pods_gets_its_own_back_whatever_its_budget() {
    let guarded = || leaving().shop("guarded", |_| {}).retire().world;
    for world in [
        guarded().with_deployment(|shop| shop.replicas = 0),
        guarded().with(|world| world.deployment = Ok(None)),
    ] {
        let actions = world.retire().actions;
        assert!(
            actions.contains(&"put guarded back into its ReplicaSet".to_owned())
                && !actions.contains(&"surge guarded".to_owned()),
            "{actions:?}"
        );
    }
}

#[test]
fn a_surged_pod_does_not_make_a_round_of_evictions_larger() {
    let mut pods = [shop_pod("a", "node-1"), shop_pod("b", "node-1")];
    pods[0].surged = surged().pods.unwrap().remove(0).surged;
    let [old, successor] = pods.map(Arc::new);
    let mut tries = Tries::default();
    tries.see(&[old, successor.clone()]);
    let eviction = WorkloadWrite::Evict {
        pod: successor,
        grace: None,
    };
    tries.note(&eviction.into(), Time::default());
    assert_eq!(tries.rounds_before(&shop_pod("c", "node-1")), 1);
}

#[test]
fn pods_that_an_earlier_agent_has_surged_are_one_round() {
    let mark = surged().pods.unwrap().remove(0).surged;
    let pods = ["a", "b", "c"].map(|name| {
        Arc::new(Pod {
            surged: mark.clone(),
            ..shop_pod(name, "node-1")
        })
    });
    let mut tries = Tries::default();
    tries.see(&pods);
    for pod in pods[..2].iter().cloned() {
        let eviction = WorkloadWrite::Evict { pod, grace: None };
        tries.note(&eviction.into(), Time::default());
    }
    assert_eq!(tries.rounds_before(&pods[2]), 0);
}

#[test]
fn critical_pods_leave_last() {
    let critical = |criticality| move |pod: &mut Pod| pod.criticality = criticality;
    let node = || {
        leaving()
            .pod_with("cni", critical(Criticality::Node))
            .pod_with("dns", critical(Criticality::Cluster))
    };
    check(
        pods_within(Span::ZERO),
        [
            (
                "in order",
                node().pod("app"),
                "evict app, evict dns, evict cni => -",
            ),
            (
                "behind a blocked one",
                node().pod("guarded"),
                "evict guarded => the budget db is spent",
            ),
        ],
    );
}
