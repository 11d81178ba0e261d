//! Standalone mode: which tagged instances are this cluster's.

use std::collections::BTreeMap;

use crate::model::api::names::capa;
use crate::model::api::names::standalone::NO_GROUP;
use crate::model::facts::group::{Group, GroupListing, GroupMember, GroupSnapshot};
use crate::model::facts::instance::{Instance, InstanceState};
use crate::model::facts::lifecycle::{HookStep, Lifecycle, Stage};
use crate::model::ids::InstanceId;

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
                template: None,
            };
            groups.entry(NO_GROUP).or_default().push(reported);
        }
    }
    let named = |name: &str| Group {
        name: name.to_owned(),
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
            .get("eks:cluster-name")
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

/// Adds the instances that are already leaving: they are seen through, even if EC2 has forgotten them or their tag.
pub fn keep_leaving(
    found: &mut BTreeMap<InstanceId, Instance>,
    earlier: &BTreeMap<InstanceId, Instance>,
    previous: Option<&GroupSnapshot>,
) {
    let Some(previous) = previous else { return };
    for (id, instance) in earlier {
        if previous.stage_of(id).is_some_and(Stage::is_terminating) {
            found.entry(id.clone()).or_insert_with(|| instance.clone());
        }
    }
}
