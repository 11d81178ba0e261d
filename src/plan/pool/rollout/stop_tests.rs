use serde_json::json;

use crate::model::api::names;
use crate::model::api::retirement::{Record, Replacement};
use crate::model::facts::launch_template::RefreshState;
use crate::model::target::Target;
use crate::model::time::{hours, mins, secs};
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::Fixture;

/// What is done to refreshes in a minute, and the phase then.
fn rolls(world: Fixture) -> String {
    let mut run = world.pool_for(mins(1));
    run.actions.retain(|action| action.contains("refresh"));
    run.ending(run.world.report().rollout.unwrap().phase)
}

fn hold(world: Fixture, hold: bool) -> Fixture {
    world.policy(json!({"rollout": {"hold": hold}}))
}

fn changed() -> Fixture {
    Fixture::serving().new_version("ami-2")
}

/// As CAPA starts it.
fn rolling() -> Fixture {
    changed().refresh(RefreshState::Running).pool().world
}

#[test]
fn a_hold_or_a_freeze_cancels_anybodys_refresh_which_resumes_afterwards() {
    let frozen = |world: Fixture| world.annotate(Target::Policy, names::FROZEN, "incident");
    let lifted = |world: Fixture| hold(hold(world, true).pool_for(secs(10)).world, false);
    let by_hand = || Fixture::serving().refresh(RefreshState::Running);
    let (cancelled, resumed) = (
        "cancel the instance refresh => Held",
        "start an instance refresh => Rolling",
    );
    let being_cancelled = rolling().with(|world| world.refreshes[0].state = RefreshState::Stopping);
    let cancelled_by_hand =
        lifted(being_cancelled).with(|world| world.refreshes[0].state = RefreshState::Cancelled);
    let next_is_cancelled = || {
        let held = hold(rolling(), true).pool_for(secs(10)).world;
        held.refresh(RefreshState::Cancelled)
    };
    check(
        rolls,
        [
            ("a hold", hold(rolling(), true), cancelled),
            ("a freeze", frozen(rolling()), cancelled),
            (
                "our own",
                frozen(changed().pool_for(mins(1)).world),
                cancelled,
            ),
            (
                "one for no change that we know of",
                frozen(by_hand()),
                cancelled,
            ),
            ("the hold is lifted", lifted(rolling()), resumed),
            ("the same for no change", lifted(by_hand()), resumed),
            (
                "our cancellation has hit the next one",
                hold(next_is_cancelled().pool().world, false),
                resumed,
            ),
            (
                "somebody else has cancelled it",
                cancelled_by_hand,
                "=> Failed",
            ),
            (
                "a pause forbids the call",
                hold(rolling(), true).paused(),
                "=> Held",
            ),
        ],
    );
}

#[test]
fn our_refresh_starts_only_in_a_window_and_then_runs_on() {
    let within = |world: Fixture, zone: &str| {
        let windows = [json!({"start": "22:00", "duration": "1h"})];
        world.policy(json!({"disruption": {"timeZone": zone, "windows": windows}}))
    };
    check(
        rolls,
        [
            ("outside", within(changed(), "UTC"), "=> Held"),
            (
                "inside",
                within(changed(), "UTC").later(hours(14)),
                "start an instance refresh => Rolling",
            ),
            (
                "a wrong zone",
                within(changed(), "Mars").later(hours(14)),
                "=> Held",
            ),
            (
                "a budget of zero",
                changed().policy(json!({"disruption": {"maxNodes": 0}})),
                "=> Held",
            ),
            ("it has begun", within(rolling(), "UTC"), "=> Rolling"),
        ],
    );
}

#[test]
fn a_rollout_whose_replacement_is_overdue_fails_and_is_not_started_again() {
    let overdue = |refresh: &str| {
        let mut record = Record::by_agent();
        record.status.replacement = Some(Replacement::Overdue);
        record.status.refresh = Some(refresh.into());
        Fixture {
            record: Some(record),
            ..rolling()
        }
    };
    let failed = overdue("refresh-1").pool_for(secs(10)).world;
    let later = Fixture {
        record: None,
        ..failed
    }
    .later(hours(1));
    assert!(
        later
            .report()
            .rollout
            .unwrap()
            .message
            .contains("the replacement of i-1")
    );
    check(
        rolls,
        [
            (
                "its own",
                overdue("refresh-1"),
                "cancel the instance refresh => Failed",
            ),
            ("an earlier refresh's", overdue("refresh-0"), "=> Rolling"),
            ("later", later, "=> Failed"),
        ],
    );
}
