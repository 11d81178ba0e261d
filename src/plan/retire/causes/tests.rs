use serde_json::json;

use crate::model::api::names::capi;
use crate::model::api::retirement::CauseKind::*;
use crate::model::facts::instance::InstanceState;
use crate::model::target::Target;
use crate::model::time::{hours, mins, secs};
use crate::plan::fixture::run::{check, retires};
use crate::plan::fixture::world::{Fixture, START};

fn busy() -> Fixture {
    Fixture::serving().pod("app")
}

fn responding(cause: &str, response: &str) -> Fixture {
    busy().policy(json!({"causes": {cause: response}}))
}

fn unread(world: Fixture) -> Fixture {
    Fixture {
        read_age: None,
        ..world
    }
}

#[test]
fn each_cause_gets_the_response_that_the_policy_names() {
    let drained = "cordon Node, evict app, complete hook poolwarden-drain with CONTINUE";
    let replaced = "cordon Node, evict app, terminate, complete hook poolwarden-drain with CONTINUE => Terminating (Drained)";
    let early = "cordon Node, terminate, evict app, complete hook poolwarden-drain with CONTINUE => Terminating (Drained)";
    check(
        retires,
        [
            ("none", busy(), "=> no Retirement"),
            (
                "a termination",
                busy().terminating(),
                &format!("{drained} => Terminating (Drained)"),
            ),
            ("a Spot warning", busy().cause(SpotInterruption), early),
            (
                "a reservation's warning",
                busy().cause(CapacityReservationInterruption),
                early,
            ),
            (
                "a Spot warning, only drained",
                responding("interruption", "Drain").cause(SpotInterruption),
                "cordon Node, evict app => Drained (Drained)",
            ),
            ("rebalance advice", busy().cause(Rebalance), "=> Reported"),
            (
                "rebalance advice, cordoned",
                responding("rebalance", "Cordon").cause(Rebalance),
                "cordon Node => Cordoned",
            ),
            (
                "rebalance advice, replaced",
                responding("rebalance", "Replace").cause(Rebalance),
                replaced,
            ),
            (
                "maintenance tomorrow",
                busy().maintenance_in(hours(24)),
                "=> Scheduled",
            ),
            (
                "maintenance within the lead time",
                busy().maintenance_in(mins(59)),
                replaced,
            ),
            ("an order", busy().ordered(), replaced),
            (
                "an order, only drained",
                responding("request", "Drain").ordered(),
                "cordon Node, evict app => Drained (Drained)",
            ),
            (
                "a deleted Machine",
                busy().delete(Target::Machine),
                replaced,
            ),
            (
                "a deleted AWSMachine",
                busy().delete(Target::AwsMachine),
                replaced,
            ),
            ("a failed health check", busy().unhealthy(), replaced),
            (
                "a Machine that skips remediation",
                busy()
                    .unhealthy()
                    .annotate(Target::Machine, capi::SKIP_REMEDIATION, ""),
                "=> no Retirement",
            ),
            (
                "a return to the warm pool",
                busy().lifecycle("Warmed:Pending:Wait"),
                &format!("{drained} => Drained (Drained)"),
            ),
            ("standby", busy().lifecycle("Standby"), "=> no Retirement"),
            (
                "standby, cordoned",
                responding("standby", "Cordon")
                    .lifecycle("Standby")
                    .desired(0),
                "cordon Node => Cordoned",
            ),
            (
                "a detachment",
                busy().unlisted().later(secs(17)),
                "cordon Node, evict app => Completed (Drained)",
            ),
            (
                "a detachment, only reported",
                responding("detach", "Report").unlisted().later(secs(17)),
                "=> Completed",
            ),
            (
                "a stopped instance",
                busy().state(InstanceState::Stopped),
                "cordon Node, delete app => Drained (Interrupted)",
            ),
        ],
    );
}

#[test]
fn what_aws_has_not_confirmed_costs_a_cordon_at_most() {
    let on_demand = |world: Fixture| {
        world
            .with(|world| world.instance.interruptible = false)
            .patch(
                Target::AwsMachine,
                json!({"status": {"interruptible": false}}),
            )
    };
    check(
        retires,
        [
            (
                "a hook's message",
                busy().cause(Termination),
                "cordon Node => Pending",
            ),
            (
                "a state change's message",
                busy().cause(InstanceDown),
                "cordon Node => Pending",
            ),
            (
                "a Spot warning for an instance on demand",
                on_demand(busy()).cause(SpotInterruption),
                "=> Cancelled",
            ),
            (
                "the same, before EC2 has answered",
                unread(on_demand(busy())).cause(SpotInterruption),
                "cordon Node => Pending",
            ),
            (
                "a Spot warning needs no read",
                unread(busy()).cause(SpotInterruption),
                "cordon Node, evict app => Drained (Drained)",
            ),
            (
                "an order, before the group is read",
                unread(busy()).ordered(),
                "=> Pending",
            ),
            (
                "one read that lacks the instance",
                busy().unlisted(),
                "=> no Retirement",
            ),
        ],
    );
}

#[test]
fn a_cause_that_goes_away_takes_our_marks_with_it() {
    let after = |world: Fixture, span| world.retire().world.later(span);
    let undone = "uncordon Node => Cancelled";
    let guarded = || Fixture::serving().pod("guarded");
    check(
        retires,
        [
            (
                "an untrue hook message",
                after(busy().cause(Termination), secs(17)),
                undone,
            ),
            (
                "the same, while reads may lag",
                after(busy().cause(Termination), secs(15)),
                "=> Pending",
            ),
            (
                "advice that has expired",
                after(responding("rebalance", "Cordon").cause(Rebalance), mins(31)),
                undone,
            ),
            (
                "an interruption that never came",
                after(
                    responding("interruption", "Cordon").cause(SpotInterruption),
                    mins(8),
                ),
                undone,
            ),
            (
                "back from standby",
                after(
                    responding("standby", "Cordon")
                        .lifecycle("Standby")
                        .desired(0),
                    secs(17),
                )
                .lifecycle("InService"),
                undone,
            ),
            (
                "an order whose policy is deleted",
                guarded().ordered().retire().world.releasing(),
                undone,
            ),
            (
                "a deleted Retirement",
                guarded()
                    .ordered()
                    .retire()
                    .world
                    .with(|world| world.record = None),
                "uncordon Node => no Retirement",
            ),
            (
                "somebody else's cordon",
                after(
                    busy()
                        .with_node(|node| node.cordoned = true)
                        .cause(Termination),
                    secs(17),
                ),
                "mark Node => Cancelled",
            ),
        ],
    );
}

#[test]
fn what_we_choose_stops_for_a_pause_and_what_aws_forces_does_not() {
    check(
        retires,
        [
            ("an order", busy().paused().ordered(), "=> Queued"),
            (
                "an order for an instance in standby",
                busy().lifecycle("Standby").ordered(),
                "=> Pending",
            ),
            (
                "a failed health check",
                busy().paused().unhealthy(),
                "=> no Retirement",
            ),
            (
                "a Spot warning",
                busy().paused().cause(SpotInterruption),
                "cordon Node, evict app => Drained (Drained)",
            ),
            (
                "a termination",
                busy().paused().terminating(),
                "cordon Node, evict app, complete hook poolwarden-drain with CONTINUE => Terminating (Drained)",
            ),
        ],
    );
}

#[test]
fn the_strongest_response_and_then_the_nearest_deadline_leads() {
    let leads = |world: Fixture| {
        let status = world.pod("guarded").retire().world.status().clone();
        format!(
            "{:?} {:?}",
            status.cause.unwrap(),
            status.deadline.map(|at| (at - START).whole_seconds())
        )
    };
    let draining = || responding("interruption", "Drain");
    check(
        leads,
        [
            (
                "AWS's cap on the hook",
                busy().terminating(),
                "Termination Some(89983)",
            ),
            (
                "a warning beats advice",
                draining().cause(Rebalance).cause(SpotInterruption),
                "SpotInterruption Some(121)",
            ),
            (
                "a warning beats a hook",
                draining().terminating().cause(SpotInterruption),
                "SpotInterruption Some(121)",
            ),
            (
                "an order that is admitted leads, under the warning's deadline",
                draining().admitted().cause(SpotInterruption),
                "Requested Some(121)",
            ),
        ],
    );
}
