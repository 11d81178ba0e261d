use serde_json::{Value, json};

use super::events;
use super::record::{self, Draft, SaveClock};
use crate::model::action::Action;
use crate::model::api::retirement::{Cause, CauseKind, Phase, Status};
use crate::model::facts::objects::Retirement;
use crate::model::ids::InstanceKey;
use crate::model::target::Target;
use crate::model::time::secs;
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::{Fixture, START, id, read};

fn blocked() -> Fixture {
    Fixture::serving().pod("guarded").ordered().retire().world
}

/// Writes the record as the agent would, checks that a second round has nothing to write, and says what was.
fn save(world: &mut Fixture, clock: SaveClock) -> Vec<String> {
    let draft = world.record.clone().unwrap();
    let key = InstanceKey::new("fleet", &id());
    let mut written = Vec::new();
    loop {
        let stored = world.get(Target::Retirement).map(read::<Retirement>);
        let stored = stored
            .as_ref()
            .map(|stored| (&stored.meta, stored.record.as_ref().unwrap()));
        let status = || {
            stored.and_then(|(meta, old)| {
                record::status_write(meta, &old.status, &draft.status, clock)
            })
        };
        let Some(write) = record::spec_write(&key, stored, &draft, None).or_else(status) else {
            return written;
        };
        let action = Action::from(write);
        written.push(action.to_string().replace(" Retirement fleet/i-1", ""));
        assert!(
            written.len() <= 2,
            "planning again keeps writing: {written:?}"
        );
        *world = world.clone().apply(&action);
    }
}

#[test]
fn a_retirement_is_written_only_when_it_has_changed() {
    let mut world = blocked();
    assert_eq!(
        save(&mut world, SaveClock::InSteps),
        ["create", "update the status of"]
    );
    assert_eq!(
        world.get(Target::Retirement).unwrap()["spec"]["origin"],
        "Agent",
        "a deleted order must not come back"
    );

    world = world.retire_for(secs(10)).world;
    assert!(save(&mut world, SaveClock::InSteps).is_empty());
    assert_eq!(
        save(&mut world, SaveClock::Exactly),
        ["update the status of"]
    );
    world = world.retire_for(secs(31)).world;
    assert_eq!(
        save(&mut world, SaveClock::InSteps),
        ["update the status of"]
    );

    world = world.releasing().retire().world;
    assert_eq!(
        save(&mut world, SaveClock::InSteps),
        ["patch", "update the status of"]
    );
    assert_eq!(
        world.get(Target::Retirement).unwrap()["status"]["blockers"],
        Value::Null
    );
}

#[test]
fn a_message_counts_once_and_reopens_only_what_came_after_the_end() {
    let warning = |at| Cause::new(CauseKind::SpotInterruption, at, at);
    let open = Fixture::serving().cause(CauseKind::SpotInterruption);
    let mut finished = open.record.clone().unwrap();
    finished
        .status
        .finish(Phase::Completed, "", START + secs(60));
    for (known, at, renewed) in [
        (None, START, Some(false)),
        (open.record.as_ref(), START + secs(90), None),
        (Some(&finished), START, None),
        (Some(&finished), START + secs(90), Some(true)),
    ] {
        let draft = Draft::with_cause(known, &open.scope(), warning(at));
        assert_eq!(draft.as_ref().map(|draft| draft.renewed), renewed);
        let now_known = draft.as_ref().map(|draft| &draft.record).or(known);
        assert_eq!(
            Draft::with_cause(now_known, &open.scope(), warning(at)),
            None
        );
    }
}

#[test]
fn a_reopened_retirement_keeps_its_claim_on_a_replacement() {
    let mut finished = blocked().record.unwrap();
    finished.status.replaced_by = Some("i-2".into());
    finished.status.finish(Phase::Completed, "", START);
    let next = Draft::continuing(Some(&finished)).record;
    assert_eq!(next.status.replaced_by.as_deref(), Some("i-2"));
}

#[test]
fn each_turning_point_gives_one_event() {
    let events = |world: Fixture| {
        let status = world.retire().world.status().clone();
        assert_eq!(events::of_retirement(&status, &status), []);
        let events = events::of_retirement(&Status::default(), &status);
        Vec::from_iter(
            events
                .iter()
                .map(|event| format!("{:?} {}", event.severity, event.reason)),
        )
        .join(", ")
    };
    check(
        events,
        [
            (
                "advice",
                Fixture::serving().cause(CauseKind::Rebalance),
                "Normal Noticed",
            ),
            (
                "blocked",
                blocked(),
                "Normal Cordoned, Warning DrainBlocked",
            ),
            (
                "forced",
                blocked().policy(json!({"drain": {"timeout": "0s"}})),
                "Normal Cordoned, Warning PodsForced, Normal HookCompleted",
            ),
            (
                "called off",
                blocked().releasing(),
                "Normal Cordoned, Normal Cancelled",
            ),
            (
                "ended",
                Fixture::serving().terminated(),
                "Normal Cordoned, Normal Completed",
            ),
        ],
    );
}

#[test]
fn a_release_deletes_only_what_we_chose() {
    let finished = blocked().releasing().retire().world.record.unwrap();
    assert!(record::is_deleted_by_release(&blocked().record.unwrap()));
    assert!(!record::is_deleted_by_release(
        &blocked().cause(CauseKind::SpotInterruption).record.unwrap()
    ));
    assert!(!record::is_deleted_by_release(&finished));
}

#[test]
fn deleting_an_order_keeps_what_aws_has_announced() {
    let left = |world: Fixture| {
        let rest = record::without_order(&world.retire().world.record.unwrap());
        format!(
            "{:?}",
            rest.map(|rest| Vec::from_iter(rest.spec.causes.iter().map(|cause| cause.kind)))
        )
    };
    check(
        left,
        [
            ("an order alone", blocked(), "None"),
            (
                "with a warning",
                blocked().cause(CauseKind::SpotInterruption),
                "Some([SpotInterruption])",
            ),
            (
                "no order",
                Fixture::serving()
                    .pod("guarded")
                    .cause(CauseKind::SpotInterruption),
                "None",
            ),
        ],
    );
}
