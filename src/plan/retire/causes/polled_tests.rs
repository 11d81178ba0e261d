use crate::model::facts::instance_status::{InstanceStatus, ScheduledEvent, StatusRead};
use crate::model::time::{hours, mins};
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::{Fixture, START, id};

/// EC2 lists these events, each with the hours from the fixture's start, and whether it is over.
fn listing(world: Fixture, events: &[(i64, bool)]) -> Fixture {
    let event = |(start, is_closed): &(i64, bool)| ScheduledEvent {
        start: START + hours(*start),
        is_closed: *is_closed,
    };
    let status = InstanceStatus {
        events: events.iter().map(event).collect(),
        impaired_since: None,
    };
    let world = world.later(mins(1));
    let statuses = Some(StatusRead {
        read_at: world.now,
        by_instance: [(id(), status)].into(),
    });
    Fixture { statuses, ..world }.retire().world
}

fn starts(world: Fixture) -> String {
    let causes = world.record.iter().flat_map(|record| &record.spec.causes);
    let starts = causes
        .filter(|cause| !cause.withdrawn)
        .map(|cause| (cause.deadline.unwrap() - START).whole_seconds() / 3600);
    format!("{:?}", Vec::from_iter(starts))
}

#[test]
fn what_ec2_lists_is_merged_with_what_health_has_said() {
    let polled = || listing(Fixture::serving(), &[(50, false)]);
    let told = |world: Fixture| {
        let span = START + hours(50) - world.now;
        world.maintenance_in(span)
    };
    let closed_by_health =
        told(polled()).with(|world| world.record.as_mut().unwrap().spec.causes[1].withdrawn = true);
    check(
        starts,
        [
            ("no message", polled(), "[50]"),
            (
                "the nearest of two",
                listing(Fixture::serving(), &[(70, false), (50, false)]),
                "[50]",
            ),
            ("over", listing(Fixture::serving(), &[(50, true)]), "[]"),
            (
                "long past",
                listing(Fixture::serving(), &[(-30, false)]),
                "[]",
            ),
            ("moved", listing(polled(), &[(90, false)]), "[90]"),
            ("no longer listed", listing(polled(), &[]), "[]"),
            (
                "its message comes",
                listing(told(polled()), &[(50, false)]),
                "[50]",
            ),
            (
                "Health closes it first",
                listing(closed_by_health, &[(50, false)]),
                "[]",
            ),
            (
                "the closing message is lost",
                listing(told(Fixture::serving()), &[(50, true)]),
                "[]",
            ),
            (
                "an earlier event is over",
                listing(told(Fixture::serving()), &[(-9, true)]),
                "[50]",
            ),
            (
                "only Health knows it",
                listing(told(Fixture::serving()), &[]),
                "[50]",
            ),
            (
                "EC2 lists only a later one",
                listing(told(Fixture::serving()), &[(240, false)]),
                "[50]",
            ),
            (
                "the moving message is lost",
                listing(told(Fixture::serving()), &[(20, false)]),
                "[20]",
            ),
        ],
    );
}
