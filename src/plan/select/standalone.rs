//! Standalone mode: which tagged instances are this cluster's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::api::names;
use crate::model::api::names::capa;
use crate::model::api::names::standalone::NO_GROUP;
use crate::model::facts::group::{Group, GroupListing, GroupMember, GroupSnapshot, Member};
use crate::model::facts::instance::{Instance, InstanceState};
use crate::model::facts::lag;
use crate::model::facts::lifecycle::{HookStep, Lifecycle, Stage};
use crate::model::failure::{Class, Failure};
use crate::model::ids::InstanceId;
use crate::model::time::Time;

/// An instance that has the managed tag, with its group's name if it is in one.
pub struct Candidate<'a> {
    pub id: &'a InstanceId,
    pub instance: &'a Instance,
    pub has_node: bool,
    pub membership: Option<&'a (String, GroupMember)>,
}

/// Clusters share the managed tag. So a group counts only if it has had a Node here, or carries this cluster's tag.
pub fn members(
    candidates: &[Candidate],
    previous: Option<&GroupSnapshot>,
    cluster: Option<&str>,
) -> GroupListing {
    let mut groups: BTreeMap<&str, Vec<GroupMember>> = BTreeMap::new();
    for group in previous.iter().flat_map(|snapshot| &snapshot.groups) {
        groups.insert(&group.name, Vec::new());
    }
    for candidate in candidates {
        if let Some((group, _)) = candidate.membership
            && (candidate.has_node || has_cluster_tag(candidate.instance, cluster))
        {
            groups.insert(group, Vec::new());
        }
    }
    for candidate in candidates {
        if let Some((group, reported)) = candidate.membership {
            if let Some(members) = groups.get_mut(group.as_str()) {
                members.push(reported.clone());
            }
        } else if is_ungrouped_member(candidate, previous) {
            let lifecycle = Lifecycle {
                stage: Stage::Other,
                step: HookStep::Before,
            };
            let reported = GroupMember {
                id: candidate.id.clone(),
                zone: String::new(),
                lifecycle,
                healthy: true,
                protected: false,
                weight: 1,
                template: None,
            };
            groups.entry(NO_GROUP).or_default().push(reported);
        }
    }
    let named = |name: &str| Group {
        name: name.to_owned(),
        desired_unread: Some(Failure::new(Class::Gone, "it has not been asked for")),
        // Auto Scaling is not asked about the group itself, so only its members show that.
        has_warm_pool: previous.is_some_and(|snapshot| {
            snapshot.members.values().any(|member| {
                &*member.group == name
                    && (member.reported.lifecycle.stage.is_warm() || member.may_have_been_warm)
            })
        }),
        ..Group::default()
    };
    groups
        .into_iter()
        .map(|(name, members)| (named(name), members))
        .collect()
}

fn has_cluster_tag(instance: &Instance, cluster: Option<&str>) -> bool {
    let Some(name) = cluster else { return false };
    capa::is_owned(&instance.tags, name)
        || instance
            .tags
            .get(names::eks::CLUSTER)
            .is_some_and(|tag| tag == name)
}

fn is_ungrouped_member(candidate: &Candidate, previous: Option<&GroupSnapshot>) -> bool {
    // The first read takes in terminated instances too, so that their Nodes are removed.
    let Some(previous) = previous else {
        return candidate.has_node;
    };
    let left_a_group = previous.departed.contains_key(candidate.id)
        || previous
            .members
            .get(candidate.id)
            .is_some_and(|member| &*member.group != NO_GROUP);
    candidate.has_node && !left_a_group && candidate.instance.state != InstanceState::Terminated
}

/// Adds the instances that a listing lacks and that are still to be asked about: those that are leaving, and those that may be too new for it.
/// Gives the others that it lacks. They have lost their tag, which is no detachment.
pub fn keep_known(
    found: &mut BTreeMap<InstanceId, Arc<Instance>>,
    earlier: &BTreeMap<InstanceId, Arc<Instance>>,
    previous: Option<&GroupSnapshot>,
    listed_at: Time,
) -> BTreeSet<InstanceId> {
    let mut untagged = BTreeSet::new();
    let Some(previous) = previous else {
        return untagged;
    };
    for (id, instance) in earlier {
        if found.contains_key(id) || !previous.knows(id) {
            continue;
        }
        let is_settled = |member: &Member| {
            !member.reported.lifecycle.stage.is_terminating()
                && lag::shows(Some(listed_at), member.since)
        };
        if previous.members.get(id).is_some_and(is_settled) {
            untagged.insert(id.clone());
        } else {
            found.insert(id.clone(), instance.clone());
        }
    }
    untagged
}
