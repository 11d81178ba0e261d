use super::groups::{Difference, News, hooks_at_risk, is_listing_due};
use super::instances::{after_listing, after_read};
use super::launch;
use crate::model::facts::group::HookSet;
use crate::model::facts::hook::Transition;
use crate::model::facts::instance::{Instance, InstanceState};
use crate::model::facts::scope::Operator;
use crate::model::facts::tracked_pool::TrackedPool;
use crate::model::time::{hours, mins, secs};
use crate::plan::fixture::run::check;
use crate::plan::fixture::world;
use crate::plan::fixture::world::{Fixture, START};

fn difference(old: Fixture, new: Fixture) -> Difference {
    Difference::between(old.snapshot().as_deref(), new.snapshot().as_deref())
}

#[test]
fn a_read_of_the_groups_tells_what_has_changed() {
    let told = |world| {
        let Difference {
            changed,
            leaving,
            news,
            regrouped,
            ..
        } = difference(Fixture::untouched(), world);
        format!(
            "{} changed, {} leaving, {news:?}{}",
            changed.len(),
            leaving.len(),
            if regrouped { ", regrouped" } else { "" }
        )
    };
    let to = |state| Fixture::untouched().lifecycle(state);
    check(
        told,
        [
            ("nothing", Fixture::untouched(), "0 changed, 0 leaving, []"),
            (
                "held",
                to("Terminating:Wait"),
                "1 changed, 1 leaving, [WaitingHook]",
            ),
            (
                "without a hook",
                to("Terminating"),
                "1 changed, 1 leaving, []",
            ),
            (
                "to the warm pool",
                to("Warmed:Pending:Wait"),
                "1 changed, 1 leaving, [WaitingHook]",
            ),
            ("standby", to("Standby"), "1 changed, 0 leaving, []"),
            (
                "vanished",
                Fixture::untouched().unlisted(),
                "1 changed, 0 leaving, [GoneInstance]",
            ),
            (
                "the group is gone",
                Fixture {
                    group: None,
                    ..Fixture::untouched()
                },
                "1 changed, 0 leaving, [GoneInstance], regrouped",
            ),
        ],
    );
    assert_eq!(
        difference(to("Terminating"), Fixture::untouched().unlisted()).news,
        []
    );
    assert_eq!(
        difference(Fixture::untouched().unlisted(), to("Pending")).news,
        [News::NewInstance]
    );
    assert_eq!(
        difference(to("Warmed:Stopped"), to("Pending"))
            .promoted
            .len(),
        1
    );
}

#[test]
fn a_new_wait_has_old_hooks_read_again() {
    let waiting = difference(Fixture::untouched(), Fixture::untouched().terminating());
    let hooks = HookSet {
        read_at: START,
        ..HookSet::default()
    };
    assert!(!waiting.outdates_hooks(Some(&hooks), START + secs(5)));
    assert!(waiting.outdates_hooks(Some(&hooks), START + secs(6)));
    assert!(!Difference::default().outdates_hooks(Some(&hooks), START + hours(1)));
}

#[test]
fn a_group_is_read_within_a_third_of_a_hooks_timeout() {
    let world = Fixture::serving()
        .with(|world| world.hooks = vec![world::hook("drain", Transition::Terminating)]);
    assert_eq!(
        hooks_at_risk(&world.tracked(), world.now + mins(4)).len(),
        0
    );
    assert_eq!(
        hooks_at_risk(&world.tracked(), world.now + mins(5)).len(),
        1
    );
}

#[test]
fn termination_is_final_and_a_state_keeps_its_first_read() {
    use InstanceState::{Running, Stopped, Terminated};
    let instance = |state| Instance {
        state,
        ..Instance::default()
    };
    let later = START + secs(9);
    for (old, new, expected, since) in [
        (Running, Some(Running), Some(Running), START),
        (Running, Some(Stopped), Some(Stopped), later),
        (Running, None, Some(Running), START),
        (Stopped, Some(Running), Some(Stopped), START),
        (Terminated, Some(Running), Some(Terminated), START),
        (Terminated, None, Some(Terminated), START),
    ] {
        let first = after_read(None, Some(instance(old)), START);
        let second = after_read(Some(&first), new.map(instance), later);
        assert_eq!(
            (second.instance_state(), second.since, second.read_at),
            (expected, since, later),
            "{old:?} {new:?}"
        );
        if let Some(new) = new {
            assert_eq!(
                after_listing(Some(&first), &instance(new), later).is_some(),
                since == later,
                "{old:?} {new:?}"
            );
            assert_eq!(
                after_listing(Some(&first), &instance(new), START),
                None,
                "an older listing"
            );
        }
    }
}

#[test]
fn tagged_instances_are_listed_every_half_period() {
    let tracked = Fixture::untouched().tracked();
    assert_eq!(
        [30, 31].map(|after| is_listing_due(&tracked, mins(1), START + secs(after))),
        [false, true]
    );
}

#[test]
fn old_template_versions_are_read_again_after_a_write_and_a_change_of_operator() {
    let world = Fixture::untouched();
    let read = TrackedPool {
        launch: world.pool_view().launch,
        ..world.tracked()
    };
    assert!(launch::reusable(&read, Operator::Poolwarden).is_some());
    assert!(launch::reusable(&read, Operator::Capa).is_none());
    assert!(
        launch::reusable(
            &TrackedPool {
                written_at: START,
                ..read
            },
            Operator::Poolwarden
        )
        .is_none()
    );
}

#[test]
fn an_instance_that_has_restarted_is_not_believed_to_be_stopped_again_at_once() {
    use InstanceState::{Pending, Running, Stopped};
    let mut read = None;
    for (second, state) in [(0, Stopped), (60, Pending), (62, Running), (64, Stopped)] {
        read = Some(after_read(
            read.as_ref(),
            Some(Instance {
                state,
                ..Instance::default()
            }),
            START + secs(second),
        ));
    }
    assert_eq!(read.unwrap().instance_state(), Some(Running));
}
