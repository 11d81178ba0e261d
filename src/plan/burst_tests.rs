use serde_json::json;

use super::burst::{self, BURST, Haste, LONG_WAIT, Messages, SHORT_WAIT};
use super::fixture::run::check;
use super::fixture::world::Fixture;
use super::message::pace::{Arrival, Pace, Pacer};
use crate::model::api::retirement::{CauseKind, MovedWorkload, Phase, Record};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::workload::Readiness;
use crate::model::time::{Span, millis, secs};

fn blocked() -> Fixture {
    let world = Fixture::serving().pod("guarded");
    world.desired(0).terminating().retire().world
}

fn drained() -> Fixture {
    Fixture::serving().desired(0).terminating().retire().world
}

fn chosen() -> Fixture {
    Fixture::serving().admitted().terminating().retire().world
}

fn record(world: Fixture) -> Record {
    world.record.unwrap()
}

#[test]
fn only_news_of_a_drained_instance_that_its_group_is_ending_can_wait() {
    let advised = Fixture::serving()
        .policy(json!({"causes": {"rebalance": "Drain"}}))
        .cause(CauseKind::Rebalance);
    check(
        |world| format!("{:?}", burst::haste_of_news(&world.instance_view())),
        [
            ("drained and ending", drained(), "Unhurried"),
            ("gone", drained().terminated().retire().world, "Unhurried"),
            ("in service", Fixture::serving(), "Now"),
            ("with pods left", blocked(), "Now"),
            ("drained and left running", advised.retire().world, "Now"),
            ("a chosen departure", chosen(), "Now"),
        ],
    );
}

#[test]
fn a_read_that_only_guards_against_a_lost_message_can_wait_too() {
    check(
        |world| format!("{:?}", burst::haste_of_read(&world.instance_view())),
        [
            ("drained and ending", drained(), "Unhurried"),
            ("with pods left", blocked(), "Unhurried"),
            (
                "a warning to confirm",
                blocked().cause(CauseKind::SpotInterruption),
                "Now",
            ),
            (
                "it has stopped",
                blocked().state(InstanceState::Stopped),
                "Now",
            ),
            (
                "its Node is silent",
                blocked().with_node(|node| node.readiness = Readiness::Unreachable),
                "Now",
            ),
            ("in service", Fixture::serving(), "Now"),
        ],
    );
}

#[test]
fn a_burst_counts_open_terminations_that_are_not_our_choice() {
    let finished = record(drained().terminated().retire().world);
    assert!(finished.is_finished());
    let nearly = vec![record(blocked()); BURST - 1];
    let with = |last: Record| burst::is_burst(nearly.iter().chain([&last]), BURST);
    assert!(with(record(drained())));
    assert!(!with(finished) && !with(record(chosen())));
}

#[test]
fn a_write_waits_the_less_the_more_depends_on_it() {
    let (leaving, order) = (record(blocked()), record(Fixture::serving().ordered()));
    let mut admitted = record(Fixture::serving().admitted());
    admitted.status.phase = Phase::Queued;
    let mut moving = order.clone();
    moving.status.workloads.push(MovedWorkload::default());
    for (name, draft, stored, messages, wait) in [
        ("a report", &leaving, None, Messages::None, LONG_WAIT),
        ("a held message", &leaving, None, Messages::Held, SHORT_WAIT),
        ("an order", &order, None, Messages::None, SHORT_WAIT),
        ("an admission", &admitted, None, Messages::None, Span::ZERO),
        (
            "new workloads",
            &moving,
            Some(&order),
            Messages::None,
            Span::ZERO,
        ),
        (
            "stored ones",
            &moving,
            Some(&moving),
            Messages::None,
            SHORT_WAIT,
        ),
    ] {
        assert_eq!(
            burst::wait_to_store(draft, stored, messages),
            wait,
            "{name}"
        );
    }
}

#[test]
fn a_queue_is_left_to_fill_only_once_it_has_been_read_to_its_end_and_had_nothing_urgent() {
    let some = |count: usize, haste, waited: i64| {
        let waited = Some(millis(waited));
        vec![Arrival { waited, haste }; count]
    };
    let returned = |count| {
        let (waited, haste) = (None, Haste::Now);
        vec![Arrival { waited, haste }; count]
    };
    let (calm, urgent) = (Haste::Unhurried, Haste::Now);
    for (name, batch, expected) in [
        ("nothing", Vec::new(), Pace::Even),
        ("one warning", some(1, urgent, 5), Pace::Even),
        ("a full batch", some(10, urgent, 5), Pace::Behind),
        ("junk that has come back", returned(10), Pace::Behind),
        ("one that has come back", returned(1), Pace::Even),
        (
            "a short batch of old ones",
            some(2, calm, secs(6).0),
            Pace::Behind,
        ),
        (
            "a trickle of shutdowns",
            some(3, calm, 200),
            Pace::Pause(millis(500)),
        ),
        ("what a pause has gathered", some(10, calm, 200), Pace::Even),
        ("its older part alone", some(3, calm, 1500), Pace::Even),
        (
            "a warning among them",
            [some(3, calm, 200), some(1, urgent, 5)].concat(),
            Pace::Even,
        ),
    ] {
        assert_eq!(Pacer::default().after(&batch), expected, "{name}");
    }

    let (mut pacer, trickle) = (Pacer::default(), some(3, calm, 200));
    let pauses = [(); 7].map(|()| pacer.after(&trickle));
    assert_eq!(pauses[1], Pace::Pause(secs(1)));
    assert_eq!(pauses[5..], [Pace::Pause(secs(3)); 2]);
    let backlog = [(); 3].map(|()| pacer.after(&some(10, urgent, 5)));
    assert_eq!(backlog, [Pace::Behind, Pace::Behind, Pace::FarBehind]);
    assert_eq!(pacer.after(&trickle), pauses[0]);
}
