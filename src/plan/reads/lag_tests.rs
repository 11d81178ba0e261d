use crate::model::facts::group::{Group, GroupMember, GroupSnapshot};
use crate::model::facts::launch_template::{LaunchFacts, RefreshState};
use crate::model::facts::lifecycle::Lifecycle;
use crate::model::time::secs;
use crate::plan::fixture::world::{Fixture, START, id};

use super::launch;

/// The state that is believed after reads at these seconds.
fn believed(reads: &[(i64, &str)]) -> Lifecycle {
    let (mut snapshot, template) = (None, Fixture::untouched().member.unwrap());
    for (second, state) in reads {
        let member = GroupMember {
            lifecycle: Lifecycle::parse(state),
            ..template.clone()
        };
        let group = Group {
            has_warm_pool: reads.iter().any(|(_, state)| state.starts_with("Warmed")),
            ..Group::default()
        };
        snapshot = Some(GroupSnapshot::next(
            snapshot.as_ref(),
            vec![(group, vec![member])],
            START + secs(*second),
            |_| false,
        ));
    }
    snapshot.unwrap().members[&id()].reported.lifecycle
}

#[test]
fn a_step_ahead_is_believed_at_once_a_step_back_only_later_and_a_termination_for_ever() {
    for (reads, expected) in [
        (
            &[(0, "InService"), (1, "Terminating:Wait")][..],
            "Terminating:Wait",
        ),
        (
            &[(0, "Terminating:Wait"), (3600, "InService")],
            "Terminating:Wait",
        ),
        (
            &[(0, "Terminating:Wait"), (15, "Terminating")],
            "Terminating:Wait",
        ),
        (&[(0, "Standby"), (15, "InService")], "Standby"),
        (&[(0, "Standby"), (17, "InService")], "InService"),
        (
            &[(0, "Standby"), (17, "InService"), (20, "Standby")],
            "InService",
        ),
        (&[(0, "InService"), (5, "Pending:Wait")], "InService"),
        (
            &[
                (0, "Warmed:Stopped"),
                (1, "Pending"),
                (2, "InService"),
                (3, "Warmed:Pending:Proceed"),
            ],
            "InService",
        ),
        (
            &[(0, "ReplacingRootVolume:Wait"), (1, "Pending:Wait")],
            "Pending:Wait",
        ),
        (
            &[(0, "Terminating:Wait"), (1, "Terminating:Retained")],
            "Terminating:Retained",
        ),
    ] {
        assert_eq!(believed(reads), Lifecycle::parse(expected), "{reads:?}");
    }
}

#[test]
fn however_reads_lag_a_life_is_never_seen_backwards() {
    let life = [
        "Pending",
        "Pending:Wait",
        "InService",
        "Terminating",
        "Terminating:Wait",
        "Terminating:Proceed",
    ];
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let pace = random.i64(1..30);
        let (mut reads, mut furthest) = (Vec::new(), 0);
        for second in (0..pace * 6).step_by(random.usize(1..8)) {
            let shown = ((second - random.i64(0..=15)).max(0) / pace) as usize;
            furthest = furthest.max(shown);
            reads.push((second, life[shown]));
            assert_eq!(
                believed(&reads),
                Lifecycle::parse(life[furthest]),
                "seed {seed}: {reads:?}"
            );
        }
    }
}

#[test]
fn a_version_or_a_refresh_that_has_shown_outlasts_a_read_that_may_be_older() {
    let facts = |world: Fixture, second| LaunchFacts {
        read_at: START + secs(second),
        template: world.template,
        refreshes: world.refreshes,
        ..LaunchFacts::default()
    };
    let newer = Fixture::untouched()
        .new_version("ami-2")
        .refresh(RefreshState::Cancelled);
    let known = launch::after_read(None, facts(newer, 0));
    for (second, version, refreshes) in [(15, 2, 1), (17, 1, 0)] {
        let after = launch::after_read(Some(&known), facts(Fixture::untouched(), second));
        assert_eq!(
            (after.template.unwrap().latest.number, after.refreshes.len()),
            (version, refreshes)
        );
    }
    let running = facts(Fixture::untouched().refresh(RefreshState::Running), 5);
    assert_eq!(
        launch::after_read(Some(&known), running).refreshes[0].state,
        RefreshState::Cancelled
    );
}
