use serde_json::json;

use crate::model::api::names;
use crate::model::api::retirement::{CauseKind, Origin, Status};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::known::Known;
use crate::model::failure::{Class, Failure};
use crate::model::lane::{Call, Lane};
use crate::model::target::Target;
use crate::model::time::{hours, mins, secs};
use crate::plan::admission;
use crate::plan::fixture::run::{check, retires};
use crate::plan::fixture::world::{Fixture, START, id};

const REPLACED: &str = "cordon Node, evict app, terminate, complete hook poolwarden-drain with CONTINUE => Terminating (Drained)";

fn busy() -> Fixture {
    Fixture::serving().pod("app")
}

fn frozen(world: Fixture) -> Fixture {
    world.annotate(Target::Policy, names::FROZEN, "true")
}

/// The pool lacks an instance, which takes its one place.
fn full(world: Fixture) -> Fixture {
    world.desired(2)
}

fn closed(world: Fixture) -> Fixture {
    world.policy(json!({"disruption": {"maxNodes": 0}}))
}

fn forced(world: Fixture) -> Fixture {
    world
        .ordered()
        .with(|world| world.record.as_mut().unwrap().spec.force = true)
}

/// The fixture starts on a Friday at 08:00.
fn nightly(world: Fixture) -> Fixture {
    world.policy(json!({"disruption": {"windows": [{"start": "22:00", "duration": "2h"}]}}))
}

#[test]
fn every_chosen_cause_waits_unmarked_and_no_forced_one_does() {
    let dated = |world: Fixture| {
        let freeze = json!({"from": START, "until": START + hours(9)});
        world.policy(json!({"disruption": {"freezes": [freeze]}}))
    };
    let stops: [fn(Fixture) -> Fixture; 4] = [frozen, full, closed, dated];
    for stop in stops {
        let responding = |cause: &str, response: &str| {
            stop(busy())
                .policy(json!({"causes": {cause: response, "scheduledChangeLeadTime": "5h"}}))
        };
        let stopped = || responding("request", "Replace");
        #[rustfmt::skip]
        check(retires, [
            ("an order", stopped().ordered(), "=> Queued"),
            ("a deleted Machine", stopped().delete(Target::Machine), "=> Queued"),
            ("remediation", stopped().unhealthy(), "=> Queued"),
            ("advice to cordon", responding("rebalance", "Cordon").cause(CauseKind::Rebalance), "=> Queued"),
            ("standby", responding("standby", "Drain").lifecycle("Standby"), "=> Queued"),
            ("maintenance with time to spare", stopped().maintenance_in(hours(3)), "=> Queued"),
            ("maintenance at its last safe moment", stopped().maintenance_in(hours(1)), REPLACED),
            ("an order for a dead instance", stopped().state(InstanceState::Stopped).ordered(),
                "cordon Node, delete app, terminate, complete hook poolwarden-drain with CONTINUE => Terminating (Interrupted)"),
            ("a forced order", forced(stopped()), REPLACED),
            ("a Spot warning beside an order", stopped().ordered().cause(CauseKind::SpotInterruption),
                "cordon Node, terminate, evict app, complete hook poolwarden-drain with CONTINUE => Terminating (Drained)"),
            ("a termination", stopped().terminating(),
                "cordon Node, evict app, complete hook poolwarden-drain with CONTINUE => Terminating (Drained)"),
            ("a dead instance", stopped().state(InstanceState::Stopped).cause(CauseKind::InstanceDown),
                "cordon Node, delete app => Drained (Interrupted)"),
        ]);
    }
}

#[test]
fn a_stop_undoes_the_marks_of_a_drain_that_can_be_withdrawn_which_then_queues_again() {
    let draining = || Fixture::serving().pod("guarded").ordered().retire().world;
    let stopped = "uncordon Node => Queued";
    let thawed = frozen(draining()).retire().world.patch(
        Target::Policy,
        json!({"metadata": {"annotations": {names::FROZEN: null}}}),
    );
    let terminated = || {
        draining().with(|world| {
            world
                .record
                .as_mut()
                .unwrap()
                .status
                .termination_requested_at = Some(START)
        })
    };
    check(
        retires,
        [
            ("a freeze", frozen(draining()), stopped),
            ("a pause", draining().paused(), stopped),
            ("a budget of zero", closed(draining()), stopped),
            (
                "a budget that has only filled up",
                full(draining()),
                "=> Draining",
            ),
            (
                "its termination has been asked for",
                frozen(terminated()),
                "=> Draining",
            ),
            ("thawed, with no place", full(thawed.clone()), "=> Queued"),
            ("thawed", thawed, "cordon Node, evict guarded => Draining"),
        ],
    );
}

#[test]
fn no_mark_goes_on_until_the_admission_is_stored_and_an_earlier_releases_drain_finishes() {
    let of_first_release = |status: Status| {
        let draining = Fixture::serving().pod("guarded").ordered().retire().world;
        full(draining).with(|world| world.record.as_mut().unwrap().status = status)
    };
    let queued = || Status {
        cause: Some(CauseKind::Requested),
        cordoned_at: Some(START),
        ..Status::default()
    };
    let draining = Status {
        drain_started_at: Some(START),
        ..queued()
    };
    check(
        retires,
        [
            (
                "unstored",
                busy().ordered().with(|world| world.stores_records = false),
                "=> Queued",
            ),
            ("draining", of_first_release(draining), "=> Draining"),
            (
                "only cordoned",
                of_first_release(queued()),
                "uncordon Node => Queued",
            ),
        ],
    );
}

#[test]
fn a_scheduled_change_takes_the_last_window_and_an_order_needs_none() {
    let in_two_days = || nightly(busy()).maintenance_in(hours(50)).retire().world;
    let misspelt = || nightly(busy()).policy(json!({"disruption": {"timeZone": "Berlin"}}));
    check(
        retires,
        [
            (
                "by default, the budget has half of the lead time",
                full(busy()).maintenance_in(mins(31)),
                "=> Queued",
            ),
            (
                "and then it is forced",
                full(busy()).maintenance_in(mins(30)),
                REPLACED,
            ),
            ("an order", nightly(busy()).ordered(), REPLACED),
            (
                "in the window before the last",
                in_two_days().later(hours(15)),
                "=> Scheduled",
            ),
            ("in the last", in_two_days().later(hours(39)), REPLACED),
            (
                "the last was missed",
                in_two_days().later(hours(41)),
                "=> Queued",
            ),
            ("and time is up", in_two_days().later(hours(49)), REPLACED),
            (
                "a wrong zone",
                misspelt().maintenance_in(hours(50)).later(hours(39)),
                "=> Queued",
            ),
        ],
    );
}

#[test]
fn a_queued_retirement_says_what_it_waits_for_and_until_when() {
    let told = |world: Fixture| {
        let world = world.retire().world;
        let until = world.status().waiting_until.map(|until| until - START);
        format!("{} [{}]", world.status().message, until.unwrap_or_default())
    };
    let annotation = json!({"until": START + mins(30), "reason": "incident\n7"}).to_string();
    let for_a_while = || {
        busy()
            .ordered()
            .annotate(Target::Policy, names::FROZEN, &annotation)
    };
    check(
        told,
        [
            (
                "a freeze",
                for_a_while(),
                "frozen until 2027-01-15T08:30:00Z (incident 7) [30m]",
            ),
            (
                "a window that comes too late",
                nightly(busy())
                    .with(|world| world.now = START)
                    .maintenance_in(hours(3)),
                "waiting for the window that opens at 2027-01-15T22:00:00Z; it goes on anyway at 2027-01-15T10:00:00Z [2h]",
            ),
        ],
    );
    assert_eq!(retires(for_a_while().later(mins(30) + secs(1))), REPLACED);
}

#[test]
fn a_forced_order_deletes_what_refuses_to_leave_whatever_the_policy_holds() {
    let holding = Fixture::serving().policy(json!({"drain": {"atDeadline": "Hold"}}));
    let stuck = holding.pod("guarded").terminating().retire().world;
    let forced = stuck.with(|world| {
        let spec = &mut world.record.as_mut().unwrap().spec;
        (spec.origin, spec.force) = (Origin::User, true);
    });
    assert_eq!(
        retires(forced),
        "delete guarded, complete hook poolwarden-drain with CONTINUE => Terminating (Forced)"
    );
}

#[test]
fn an_instance_whose_node_is_unknown_or_may_be_hidden_is_not_taken_for_one_that_needs_no_place() {
    let decide = |node: Known<_>, may_have_anonymous_node| {
        let mut world = full(busy()).ordered().with(|world| world.node = node);
        let mut view = world.instance_view();
        view.may_have_anonymous_node = may_have_anonymous_node;
        let decision = super::plan(&view, &world.context(), world.now);
        world.application = decision.application;
        world.record = decision.draft.map(|draft| draft.record);
        let mut pool = world.later(secs(1)).admission_view();
        pool.unseen = None;
        admission::plan(&pool, START + secs(5)).admitted.len()
    };
    assert_eq!(decide(Known::Absent, false), 1);
    assert_eq!(decide(Known::Absent, true), 0);
    assert_eq!(decide(Known::Unknown, false), 0);
}

#[test]
fn a_termination_that_got_no_answer_is_not_asked_for_again_in_a_freeze() {
    let unanswered = || {
        let call = Call {
            since: START,
            in_flight: false,
            failure: Some(Failure::new(Class::Unavailable, "no answer")),
            failed_at: START + secs(10),
            retry_at: START + secs(10),
        };
        let draining = Fixture::serving().pod("guarded").ordered().retire().world;
        draining.with(|world| {
            world.pods = Some(Vec::new());
            world.calls.insert(Lane::Termination(id()), call);
        })
    };
    #[rustfmt::skip]
    check(retires, [
        ("no freeze", unanswered(), "terminate, complete hook poolwarden-drain with CONTINUE => Terminating (Drained)"),
        ("it may have landed", frozen(unanswered()), "=> Drained (Drained)"),
        ("it has not", frozen(unanswered()).later(secs(30)), "uncordon Node => Queued"),
        ("a Spot warning", frozen(unanswered()).cause(CauseKind::SpotInterruption),
            "terminate, complete hook poolwarden-drain with CONTINUE => Terminating (Drained)"),
    ]);
}
