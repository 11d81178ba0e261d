//! Standalone mode: which tagged instances are this cluster's, and which hooks they have.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::api::names::capa;
use crate::model::facts::group::{Group, GroupMember, GroupSnapshot, Lifecycle, Stage};
use crate::model::facts::hook::{self, Hook, HookResult, Transition};
use crate::model::facts::instance::{Instance, InstanceState};
use crate::model::ids::InstanceId;

/// The group of instances that are in none.
pub const NO_GROUP: &str = "";

/// By group, then by name: the transitions of the hooks whose messages have reached our queue.
pub type Heard = BTreeMap<String, BTreeMap<String, String>>;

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
) -> Vec<(Group, Vec<GroupMember>)> {
    let is_named = |instance: &Instance| {
        cluster.is_some_and(|name| {
            capa::is_owned(&instance.tags, name)
                || instance
                    .tags
                    .get("eks:cluster-name")
                    .is_some_and(|tag| tag == name)
        })
    };
    let shown = candidates
        .iter()
        .filter(|candidate| candidate.has_node || is_named(candidate.instance));
    let earlier = previous
        .into_iter()
        .flat_map(|snapshot| &snapshot.groups)
        .map(|group| &group.name);
    let ours: BTreeSet<&String> = shown
        .filter_map(|candidate| candidate.membership.map(|(group, _)| group))
        .chain(earlier)
        .collect();
    let mut groups: BTreeMap<String, Vec<GroupMember>> = ours
        .iter()
        .map(|name| ((*name).clone(), Vec::new()))
        .collect();
    for Candidate {
        id,
        instance,
        has_node,
        membership,
    } in candidates
    {
        let left_a_group = previous.is_some_and(|snapshot| {
            snapshot.departed.contains_key(*id)
                || snapshot
                    .members
                    .get(*id)
                    .is_some_and(|member| &*member.group != NO_GROUP)
        });
        match membership {
            Some((group, reported)) => groups
                .get_mut(group)
                .into_iter()
                .for_each(|members| members.push(reported.clone())),
            None if *has_node
                && !left_a_group
                && (instance.state != InstanceState::Terminated || previous.is_none()) =>
            {
                let lifecycle = Lifecycle {
                    stage: Stage::Other,
                    waiting: false,
                };
                let reported = GroupMember {
                    id: (*id).clone(),
                    zone: String::new(),
                    lifecycle,
                    healthy: true,
                    template: None,
                };
                groups
                    .entry(NO_GROUP.to_owned())
                    .or_default()
                    .push(reported);
            }
            None => {}
        }
    }
    groups
        .into_iter()
        .map(|(name, members)| {
            (
                Group {
                    name,
                    ..Group::default()
                },
                members,
            )
        })
        .collect()
}

/// `described` is `None` where IAM does not let us read the definitions. A hook that is only `named` is then taken to be a terminate hook.
pub fn hooks(
    described: Option<Vec<Hook>>,
    heard: Option<&BTreeMap<String, String>>,
    named: &[String],
) -> Vec<Hook> {
    let Some(mut hooks) = described else {
        let named = named
            .iter()
            .filter(|name| hook::is_valid_name(name) && !hook::is_eks(name))
            .map(|name| (name, Transition::Terminating));
        let heard = heard
            .into_iter()
            .flatten()
            .filter_map(|(name, transition)| Some((name, Transition::parse(transition)?)));
        let assumed = |(name, transition): (&String, Transition)| {
            let (timeout, default_result) = (Hook::UNKNOWN_TIMEOUT, HookResult::Continue);
            Hook {
                name: name.clone(),
                transition,
                timeout,
                default_result,
                target: None,
                role: None,
                metadata: None,
                heard: true,
            }
        };
        return BTreeMap::from_iter(named.chain(heard))
            .into_iter()
            .map(assumed)
            .collect();
    };
    hooks
        .iter_mut()
        .for_each(|hook| hook.heard = heard.is_some_and(|heard| heard.contains_key(&hook.name)));
    hooks
}
