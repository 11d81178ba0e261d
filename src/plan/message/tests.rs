use super::disposal::{Disposal, QueueUse, Routing, Verdict};
use super::notice::Tagging;
use super::{disposal, hook, notice, state_change};
use crate::model::api::policy::Hooks;
use crate::model::api::retirement::CauseKind;
use crate::model::facts::hook::{DRAIN_HOOK, Hook, Transition};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::notice::Path;
use crate::model::facts::notice::{Entity, Event, Notice};
use crate::model::facts::tracked_pool::{GroupProblem, TrackedPool};
use crate::model::time::{Span, hours, mins, secs};
use crate::plan::fixture::run::check;
use crate::plan::fixture::world;
use crate::plan::fixture::world::{Fixture, START, id};

fn at_start(event: Event) -> Notice {
    Notice {
        id: Some("event".into()),
        account: None,
        region: None,
        time: Some(START),
        event,
    }
}

fn hook_event(transition: Transition, to_warm_pool: bool) -> Event {
    Event::Hook {
        group: "web".into(),
        instance: id(),
        name: "drain".into(),
        transition,
        to_warm_pool,
        path: Path::EventBridge,
    }
}

fn maintenance() -> Event {
    Event::ScheduledChange {
        arn: "arn".into(),
        start: Some(START + hours(1)),
        entities: vec![Entity {
            instance: id(),
            closed: false,
        }],
    }
}

#[test]
fn a_message_is_deleted_only_once_nothing_can_be_lost_with_it() {
    use QueueUse::{Exclusive, Shared};
    for (event, routing, receives, queue, expected) in [
        (
            Event::Test,
            Routing::Handled,
            1,
            Shared,
            Some(Disposal::Delete),
        ),
        (
            Event::Test,
            Routing::Foreign,
            1,
            Exclusive,
            Some(Disposal::Delete),
        ),
        (
            Event::Test,
            Routing::Foreign,
            1,
            Shared,
            Some(Disposal::Release),
        ),
        (Event::Test, Routing::Unsaved, 99, Exclusive, None),
        (Event::Test, Routing::Undecided, 4, Exclusive, None),
        (
            Event::Test,
            Routing::Undecided,
            5,
            Exclusive,
            Some(Disposal::Delete),
        ),
        (maintenance(), Routing::Undecided, 99, Exclusive, None),
    ] {
        assert_eq!(
            disposal::of_notice(&event, routing, receives).disposal(queue),
            expected,
            "{routing:?} {receives} {queue:?}"
        );
    }
    assert!(disposal::may_discard(5, Exclusive));
    assert!(!disposal::may_discard(4, Exclusive) && !disposal::may_discard(99, Shared));
    assert_eq!(
        Verdict::Discarded.disposal(Exclusive),
        Some(Disposal::Delete)
    );
}

#[test]
fn each_notice_carries_its_cause_and_deadline() {
    let warning = |kind| Event::Warning {
        instance: id(),
        kind,
    };
    let state = |state| Event::State {
        instance: id(),
        state,
    };
    for (event, expected) in [
        (
            hook_event(Transition::Terminating, false),
            Some((CauseKind::Termination, None)),
        ),
        (
            hook_event(Transition::Terminating, true),
            Some((CauseKind::WarmPoolReturn, None)),
        ),
        (hook_event(Transition::Launching, false), None),
        (
            warning(CauseKind::SpotInterruption),
            Some((CauseKind::SpotInterruption, Some(START + mins(2)))),
        ),
        (
            warning(CauseKind::Rebalance),
            Some((CauseKind::Rebalance, None)),
        ),
        (
            state(InstanceState::Stopping),
            Some((CauseKind::InstanceDown, None)),
        ),
        (state(InstanceState::Running), None),
        (
            maintenance(),
            Some((CauseKind::ScheduledChange, Some(START + hours(1)))),
        ),
    ] {
        let notice = at_start(event.clone());
        let found = Vec::from_iter(
            notice::causes(&notice, START + secs(9)).map(|(_, cause)| (cause.kind, cause.deadline)),
        );
        assert_eq!(found, Vec::from_iter(expected), "{event:?}");
    }
}

#[test]
fn a_groups_name_counts_only_in_its_own_region_and_if_the_group_is_ours() {
    let (tracked, notice) = (Fixture::serving().tracked(), at_start(Event::Test));
    assert!(notice::is_about_pool(&notice, "web", &tracked));
    assert!(!notice::is_about_pool(&notice, "db", &tracked));
    let elsewhere = Notice {
        region: Some("mars-1".into()),
        ..notice.clone()
    };
    assert!(!notice::is_about_pool(&elsewhere, "web", &tracked));
    let anothers = TrackedPool {
        group_problem: Some(GroupProblem::NotOwned(String::new())),
        ..tracked
    };
    assert!(!notice::is_about_pool(&notice, "web", &anothers));
}

#[test]
fn an_unknown_instance_is_anothers_only_on_a_read_later_than_its_notice() {
    let notice = at_start(Event::Test);
    let read = |after: Option<Span>| TrackedPool {
        members_read_at: after.map(|after| START + after),
        ..Fixture::serving().tracked()
    };
    for (after, outdated, anothers) in [
        (None, true, false),
        (Some(secs(1)), true, false),
        (Some(secs(3)), false, false),
        (Some(secs(5)), false, true),
    ] {
        assert_eq!(
            notice::outdates(&notice, START + secs(2), &read(after)),
            outdated,
            "{after:?}"
        );
        let tagging =
            |listed_in| notice::tagging(&notice, START + secs(2), &read(after), "web", listed_in);
        assert_eq!(tagging(None) == Tagging::Foreign, anothers, "{after:?}");
        assert_eq!(tagging(Some("web")), Tagging::Tagged);
    }
}

#[test]
fn a_terminate_message_cordons_on_cached_identity_alone() {
    let unread = |world: Fixture| Fixture {
        read_age: None,
        ..world
    };
    let follow = |world: Fixture| {
        let view = world.instance_view();
        format!(
            "{:?}, shown: {}",
            hook::follow(Some(&view), Transition::Terminating),
            hook::has_shown(&view, Transition::Terminating)
        )
    };
    check(
        follow,
        [
            ("a member", Fixture::serving(), "NoteCause, shown: false"),
            (
                "read already",
                Fixture::serving().terminating(),
                "AlreadySeen, shown: true",
            ),
            (
                "still launching",
                Fixture::serving().lifecycle("Pending:Wait"),
                "NoteCause, shown: false",
            ),
            (
                "known by its pair",
                unread(Fixture::serving()),
                "NoteCause, shown: false",
            ),
            (
                "not known",
                unread(Fixture::untouched()),
                "ReadGroup, shown: false",
            ),
            (
                "down",
                Fixture::serving().state(InstanceState::Stopped),
                "ReadGroup, shown: false",
            ),
        ],
    );
    assert_eq!(
        hook::follow(
            Some(&Fixture::serving().instance_view()),
            Transition::Launching
        ),
        hook::Follow::ReadGroup
    );
}

#[test]
fn only_a_served_hooks_message_is_ours() {
    let routing =
        |name, defined: Option<&Hook>| hook::routing(name, defined, &Hooks::default(), &[]);
    let theirs = world::hook("backup", Transition::Terminating);
    assert_eq!(routing(DRAIN_HOOK, None), Routing::Handled);
    assert_eq!(routing("backup", Some(&theirs)), Routing::Foreign);
    assert_eq!(
        routing(
            "backup",
            Some(&Hook {
                heard: true,
                ..theirs
            })
        ),
        Routing::Handled
    );
}

#[test]
fn only_an_unexpected_shutdown_is_a_cause() {
    let reaction = |world: Fixture| {
        format!(
            "{:?}",
            state_change::reaction(&world.instance_view(), InstanceState::ShuttingDown)
        )
    };
    check(
        reaction,
        [
            ("in service", Fixture::serving(), "NoteCauseAndRead"),
            (
                "known already",
                Fixture::serving().state(InstanceState::ShuttingDown),
                "Nothing",
            ),
            ("gone", Fixture::serving().terminated(), "Nothing"),
            (
                "terminating",
                Fixture::serving().terminating(),
                "ReadInstance",
            ),
            (
                "warm",
                Fixture::serving().lifecycle("Warmed:Stopped"),
                "ReadInstance",
            ),
            (
                "drained",
                Fixture::serving().terminating().retire().world,
                "Nothing",
            ),
        ],
    );
}
