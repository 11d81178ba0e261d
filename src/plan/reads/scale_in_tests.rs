use super::scale_in::mark;
use crate::model::facts::group::{Group, GroupMember, GroupSnapshot};
use crate::model::facts::lifecycle::Lifecycle;
use crate::model::ids::InstanceId;
use crate::model::time::mins;
use crate::plan::fixture::world::{Fixture, START};

/// Each read is a desired capacity and a letter per member: in service, or terminating. Gives those that are scaled in.
fn scaled_in(reads: &[(i32, &str)]) -> String {
    let mut last: Option<GroupSnapshot> = None;
    for (index, (desired, states)) in reads.iter().enumerate() {
        let members = states
            .chars()
            .enumerate()
            .map(|(number, state)| GroupMember {
                id: InstanceId::parse(&format!("i-{number}")).unwrap(),
                lifecycle: Lifecycle::parse(if state == 'T' {
                    "Terminating"
                } else {
                    "InService"
                }),
                ..Fixture::untouched().member.unwrap()
            });
        let listing = vec![(
            Group {
                desired: *desired,
                ..Group::default()
            },
            members.collect(),
        )];
        let mut next =
            GroupSnapshot::next(last.as_ref(), listing, START + mins(index as i64), |_| {
                false
            });
        mark(last.as_ref(), &mut next);
        last = Some(next);
    }
    let members = last.unwrap().members.into_values();
    let marked = members.filter(|member| member.is_scaled_in);
    Vec::from_iter(marked.map(|member| member.reported.id.to_string())).join(" ")
}

#[test]
fn only_as_many_members_are_scaled_in_as_the_capacity_fell_by() {
    for (reads, expected) in [
        (&[(3, "SSS"), (2, "STS")][..], "i-1"),
        (&[(3, "SSS"), (1, "SSS"), (1, "TSS"), (1, "TTS")], "i-0 i-1"),
        (&[(3, "SSS"), (3, "TSSS")], ""),
        (&[(3, "SSS"), (2, "TSS"), (2, "TTSS")], "i-0"),
        (&[(3, "SSS"), (2, "SSS"), (3, "SSS"), (3, "TSSS")], ""),
        (&[(4, "SSS"), (3, "SSS"), (3, "TSSS")], ""),
        (&[(9, "SSS"), (8, "TSS")], "i-0"),
        (&[(2, "TSS")], ""),
    ] {
        assert_eq!(scaled_in(reads), expected, "{reads:?}");
    }
}
