use super::capacity::{CapacityRead, add};
use crate::model::facts::group::{Group, GroupSnapshot};
use crate::model::failure::{Class, Failure};
use crate::model::time::secs;
use crate::plan::fixture::world::{Fixture, START};

#[test]
fn an_untagged_instance_is_left_out_once_a_listing_must_have_shown_it_and_no_answer_keeps_the_figure()
 {
    let world = Fixture::untouched().desired(3);
    let described = vec![(world.group.clone().unwrap(), Vec::from_iter(world.member))];
    let mut previous = None;
    for (after, failure, expected) in [
        (0, Some(Class::Unavailable), None),
        (1, None, Some(3)),
        (10, None, Some(3)),
        (20, None, Some(2)),
        (30, Some(Class::Unavailable), Some(2)),
        (40, Some(Class::Denied), None),
    ] {
        let now = START + secs(after);
        let mut listing = vec![(
            Group {
                name: "web".into(),
                ..Group::default()
            },
            Vec::new(),
        )];
        let read = CapacityRead {
            described: failure.map_or(Ok(described.clone()), |class| {
                Err(Failure::new(class, "no"))
            }),
            read_at: now,
            listed_at: Some(now),
            previous: previous.as_ref(),
        };
        add(&mut listing, &read);
        let group = &listing[0].0;
        assert_eq!(
            group.desired_unread.is_none().then_some(group.desired),
            expected,
            "{after}"
        );
        previous = Some(GroupSnapshot::next(None, listing, now, |_| false));
    }
}
