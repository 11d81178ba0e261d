//! Standalone mode: the desired capacity of each group, which the reads of its members do not give.

use std::collections::BTreeSet;

use crate::model::api::disruption::MaxNodes;
use crate::model::api::policy::Settings;
use crate::model::facts::group::{Group, GroupListing, GroupMember, GroupSnapshot};
use crate::model::facts::lag;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::time::{Span, Time};

/// One read of the groups themselves, beside what is known of their members.
pub struct CapacityRead<'a> {
    pub described: Fallible<GroupListing>,
    pub read_at: Time,
    /// The last complete listing by tag.
    pub listed_at: Option<Time>,
    pub previous: Option<&'a GroupSnapshot>,
}

/// Whether a budget, a rollout or a wait for a replacement goes by the desired capacity. Under NTH's settings none does, and its role may not read it.
pub fn is_needed(settings: &Settings) -> bool {
    settings.disruption.max_nodes != MaxNodes::NO_LIMIT
        || settings.drain.wait_for_replacement > Span::ZERO
        || settings.replaces_unasked()
}

/// IAM's refusal of the last read, which is worth another try only with a listing by tag.
pub fn denial(previous: Option<&GroupSnapshot>) -> Option<Failure> {
    let mut failures = previous?
        .groups
        .iter()
        .flat_map(|group| &group.desired_unread);
    failures
        .find(|failure| failure.class == Class::Denied)
        .cloned()
}

/// A read that got no answer leaves the last figures.
pub fn add(listing: &mut GroupListing, read: &CapacityRead) {
    for (group, members) in listing {
        let mut earlier = read.previous.iter().flat_map(|snapshot| &snapshot.groups);
        let known =
            earlier.find(|known| known.name == group.name && known.desired_unread.is_none());
        match (&read.described, known) {
            (Ok(described), _) => match described.iter().find(|(one, _)| one.name == group.name) {
                Some((described, listed)) => {
                    take_figures(group, described);
                    leave_out_untagged(group, members, listed, known, read);
                }
                None => {
                    group.desired_unread =
                        Some(Failure::new(Class::Gone, "the group was not found"))
                }
            },
            (Err(failure), Some(known)) if failure.is_transient() => {
                take_figures(group, known);
                group.untagged.clone_from(&known.untagged);
            }
            (Err(failure), _) => group.desired_unread = Some(failure.clone()),
        }
    }
}

fn take_figures(group: &mut Group, from: &Group) {
    (group.desired, group.desired_unread) = (from.desired, None);
    group.shape.clone_from(&from.shape);
    group.other_templates.clone_from(&from.other_templates);
}

/// An instance without the tag would pass for a missing one for ever. Until a listing has had time to show it, it may be a new member.
fn leave_out_untagged(
    group: &mut Group,
    members: &[GroupMember],
    listed: &[GroupMember],
    known: Option<&Group>,
    read: &CapacityRead,
) {
    let ids = BTreeSet::from_iter(members.iter().map(|member| &member.id));
    for other in listed {
        if ids.contains(&other.id) || !other.lifecycle.stage.is_serving() {
            continue;
        }
        let since = known.and_then(|known| known.untagged.get(&other.id));
        let since = since.copied().unwrap_or(read.read_at);
        group.untagged.insert(other.id.clone(), since);
        if lag::shows(read.listed_at, since) {
            group.desired -= other.weight;
        }
    }
}
