use std::sync::Arc;

use serde_json::json;

use super::answers::Heartbeats;
use crate::model::api::names::node;
use crate::model::api::retirement::{CauseKind, Replacement};
use crate::model::facts::activity::LaunchTry;
use crate::model::facts::launch_template::RefreshState;
use crate::model::facts::workload::{Pod, Readiness};
use crate::model::failure::{Class, Failure};
use crate::model::ids::Key;
use crate::model::lane::{Call, Lane};
use crate::model::target::Target;
use crate::model::time::{Span, hours, mins, secs};
use crate::plan::fixture::admission::member;
use crate::plan::fixture::run::{check, describe, retires};
use crate::plan::fixture::world::{Fixture, START, id, meta};

const WAITS: &str = "=> WaitingForReplacement";
const DRAINS: &str =
    "mark Node, evict app, complete hook poolwarden-drain with CONTINUE => Terminating (Drained)";

fn serving() -> Fixture {
    Fixture::serving().policy(json!({"drain": {"waitForReplacement": "15m"}}))
}

/// Its group has terminated it, and the first passes have run.
fn waiting(world: Fixture) -> Fixture {
    let run = world.pod("app").terminating().retire();
    assert_eq!(run.actions, ["cordon Node"]);
    run.world
}

fn launched(world: Fixture, readiness: Readiness) -> Fixture {
    let now = world.now;
    world.with(|world| world.neighbours = vec![member(2).joined(now, readiness)])
}

fn failing(world: Fixture) -> Fixture {
    let failure = Some("no capacity".to_owned());
    world.with(|world| {
        world.activities.launch = Some(LaunchTry {
            started: START,
            terminating_since: None,
            failure,
        })
    })
}

#[test]
fn evictions_and_load_balancers_wait_for_a_usable_replacement_for_a_bounded_time() {
    let held = || waiting(serving());
    let starting = || launched(held(), Readiness::NotReady);
    let refreshed = || {
        launched(
            waiting(serving().refresh(RefreshState::Running)),
            Readiness::NotReady,
        )
    };
    let overdue = || refreshed().later(mins(16)).retire().world;
    assert!(
        !held()
            .node
            .present()
            .unwrap()
            .meta
            .labels
            .contains_key(node::EXCLUDE_FROM_LOAD_BALANCERS)
    );
    #[rustfmt::skip]
    check(retires, [
        ("it is starting", starting().later(mins(14)), WAITS),
        ("it is usable", launched(held(), Readiness::Ready), DRAINS),
        ("it never is", starting().later(mins(15)), DRAINS),
        ("no launch yet", held().later(mins(2)), WAITS),
        ("no launch was tried", held().later(mins(3)), DRAINS),
        ("launches fail", failing(held()).later(mins(14)), WAITS),
        ("the pool has shrunk meanwhile", held().desired(0), DRAINS),
        ("its own Node is not usable", starting().with_node(|node| node.readiness = Readiness::NotReady), DRAINS),
        ("a Spot warning", starting().cause(CauseKind::SpotInterruption), DRAINS),
        ("heartbeats are denied", starting().with(|world| world.memory.heartbeats = Heartbeats::Denied), DRAINS),
        ("a rollout caused it", overdue().later(hours(20)), WAITS),
        ("and its refresh has been cancelled", overdue().with(|world| world.refreshes.clear()), WAITS),
        ("and the bad instance has been ended", overdue().with(|world| world.neighbours.clear()), WAITS),
        ("and a Node comes after all", launched(overdue(), Readiness::Ready), DRAINS),
        ("and the hook's last moment has come", overdue().later(hours(25) - mins(16) - secs(40)), "evict app => WaitingForReplacement"),
    ]);
    assert_eq!(overdue().status().replacement, Some(Replacement::Overdue));
    assert!(
        failing(held())
            .retire()
            .world
            .status()
            .message
            .ends_with("its launch fails: no capacity")
    );
    assert!(
        held()
            .later(mins(3))
            .retire()
            .world
            .status()
            .message
            .contains("did not try to launch")
    );
}

#[test]
fn the_wait_does_not_count_towards_the_timeout() {
    let hurried = serving().policy(json!({"drain": {"timeout": "10s"}}));
    let waited = waiting(hurried.pod("guarded")).retire_for(secs(20)).world;
    assert_eq!(waited.status().drain_time, None::<Span>);
    let run = launched(waited, Readiness::Ready).retire();
    assert_eq!(run.actions, ["mark Node", "evict app", "evict guarded"]);
}

#[test]
fn replace_first_terminates_into_the_hook_and_only_then() {
    let first = |world: Fixture| {
        let ordered = world.pod("app").ordered();
        ordered.with(|world| world.record.as_mut().unwrap().spec.replace_first = true)
    };
    let by_policy = |world: Fixture| {
        world
            .policy(json!({"causes": {"request": "ReplaceFirst"}}))
            .pod("app")
            .ordered()
    };
    let lone = || Fixture::untouched().outside_pools().pair().world;
    let started = "terminate, cordon Node => WaitingForReplacement";
    #[rustfmt::skip]
    check(retires, [
        ("by order", first(serving()), started),
        ("by policy", by_policy(serving()), started),
        ("where the policy waits for no other", first(Fixture::serving()), started),
        ("without a hook", first(serving()).with(|world| world.hooks.clear()), "=> Queued"),
        ("with a hook that is only assumed", first(serving()).with(|world| world.hooks[0].timeout = Span::ZERO), "=> Queued"),
        ("with hooks that were read long ago", Fixture { read_age: Some(mins(1)), ..first(serving().policy(json!({"disruption": {"maxNodes": "100%"}}))) }, WAITS),
        ("outside pools, by order", first(lone()), "=> Queued"),
        ("a freeze comes too late", first(serving()).retire().world.policy(json!({"disruption": {"maxNodes": 0}})), WAITS),
        ("its replacement is usable", launched(first(serving()).retire().world, Readiness::Ready), DRAINS),
    ]);
    let refused = |world: Fixture| {
        let failure = Some(Failure::new(Class::Denied, "no"));
        let call = Call {
            since: START,
            in_flight: false,
            failure,
            failed_at: START,
            retry_at: START,
        };
        let mut world = world.with(|world| drop(world.calls.insert(Lane::Termination(id()), call)));
        let mut planned = Vec::new();
        for _ in 0..6 {
            world = world.later(secs(1));
            world.admit();
            let decision = super::plan(&world.instance_view(), &world.context(), world.now);
            (world.record, world.application) = (
                decision.draft.map(|draft| draft.record),
                decision.application,
            );
            for step in decision
                .plan
                .steps
                .iter()
                .filter(|step| describe(step) != "terminate")
            {
                planned.push(describe(step));
                world = world.apply(&step.action);
            }
        }
        format!("{} => {:?}", planned.join(", "), world.status().phase)
    };
    assert_eq!(
        refused(first(serving())),
        " => Queued",
        "a refusal costs no mark"
    );
    let urgent = serving().policy(json!({"causes": {"scheduledChange": "ReplaceFirst"}}));
    assert!(refused(urgent.pod("app").maintenance_in(mins(10))).contains("evict app"));
    let deleted = first(lone()).delete(Target::Machine);
    assert!(
        deleted.retire().actions.contains(&"evict app".to_owned()),
        "its other causes go on"
    );
    let maintained = serving().policy(json!({"causes": {"scheduledChange": "ReplaceFirst"}}));
    let held = maintained
        .pod("app")
        .maintenance_in(mins(10))
        .retire()
        .world;
    assert_eq!(
        retires(failing(held).later(mins(6))),
        DRAINS,
        "AWS's deadline still counts"
    );
    assert!(
        by_policy(lone())
            .retire()
            .actions
            .contains(&"evict app".to_owned())
    );
}

#[test]
fn replace_starts_the_replacement_when_a_pod_has_nowhere_to_go() {
    let blocked = || serving().pod("app").pod("guarded").ordered().retire().world;
    let pending = |world: Fixture, maker: &str, is_unschedulable: bool| {
        let mut pod = Pod {
            meta: meta("new"),
            maker: maker.into(),
            is_unschedulable,
            ..Pod::default()
        };
        pod.meta.labels.insert("app".into(), "db".into());
        world.with(|world| world.unscheduled.push(Arc::new(pod)))
    };
    let budget_selects = |app: &str| {
        let selector = serde_json::from_value(json!({"matchLabels": {"app": app}})).ok();
        blocked().with(|world| {
            drop(
                world
                    .memory
                    .budgets
                    .insert(Key::new("fleet", "db"), selector),
            )
        })
    };
    let (goes_on, starts) = ("=> Draining", "terminate => WaitingForReplacement");
    #[rustfmt::skip]
    check(retires, [
        ("one that it displaced", pending(blocked(), "app", true), starts),
        ("one under the budget that blocks it", pending(budget_selects("db"), "other", true), starts),
        ("one under another budget", pending(budget_selects("web"), "other", true), goes_on),
        ("one that has yet to be scheduled", pending(blocked(), "app", false), goes_on),
        ("without a hook", pending(blocked(), "app", true).with(|world| world.hooks.clear()), goes_on),
    ]);
    let waiting = pending(blocked(), "app", true).retire().world;
    let run = waiting
        .policy(json!({"drain": {"timeout": "10s"}}))
        .retire_for(secs(20));
    assert_eq!(run.actions, [""; 0], "its budget is not broken meanwhile");
}

#[test]
fn a_replacement_is_kept_from_the_autoscaler_and_let_go_again() {
    let pass = |world: Fixture, is_replacement| {
        let mut view = world.instance_view();
        view.is_replacement = is_replacement;
        let plan = super::plan(&view, &world.context(), world.now).plan;
        plan.steps
            .iter()
            .fold(world, |world, step| world.apply(&step.action))
    };
    let is_kept = |world: &Fixture| {
        world
            .node
            .present()
            .unwrap()
            .meta
            .has(node::SCALE_DOWN_DISABLED)
    };
    let kept = pass(serving(), Some(true));
    assert!(is_kept(&kept) && !kept.node.present().unwrap().cordoned);
    assert!(
        is_kept(&pass(kept.clone(), None)),
        "a new agent knows no better yet"
    );
    assert!(!is_kept(&pass(kept, Some(false))));
}
