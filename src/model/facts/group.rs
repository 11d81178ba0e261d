//! What Auto Scaling says about groups and their members.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::hook::{Hook, Transition};
use super::launch_template::TemplateRef;
use super::pool_spec::Mixed;
use crate::model::api::selector::Labels;
use crate::model::ids::InstanceId;
use crate::model::time::{Time, mins};

/// AWS's 30 and growing lifecycle states, folded into those that call for different handling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Pending,
    InService,
    Standby,
    Detaching,
    Terminating,
    /// Entering the warm pool, new or returning.
    Warming,
    Warm,
    WarmTerminating,
    /// Left alone: nothing is started or ended because of a state that we do not know.
    Other,
}

/// An instance's lifecycle state in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifecycle {
    pub stage: Stage,
    /// Held by a lifecycle hook.
    pub waiting: bool,
}

impl Lifecycle {
    pub fn parse(state: &str) -> Self {
        let stage = match state.split(':').collect::<Vec<_>>()[..] {
            ["Pending", ..] => Stage::Pending,
            ["InService"] => Stage::InService,
            ["Standby" | "EnteringStandby"] => Stage::Standby,
            ["Detaching" | "Detached"] => Stage::Detaching,
            ["Terminating" | "Terminated", ..] => Stage::Terminating,
            ["Warmed", "Pending", ..] => Stage::Warming,
            ["Warmed", "Terminating" | "Terminated", ..] => Stage::WarmTerminating,
            ["Warmed", ..] => Stage::Warm,
            _ => Stage::Other,
        };
        Self {
            stage,
            waiting: stage != Stage::Other && state.ends_with(":Wait"),
        }
    }
}

impl Stage {
    pub fn is_warm(self) -> bool {
        matches!(self, Self::Warming | Self::Warm | Self::WarmTerminating)
    }

    pub fn is_terminating(self) -> bool {
        matches!(self, Self::Terminating | Self::WarmTerminating)
    }

    pub fn is_serving(self) -> bool {
        matches!(self, Self::Pending | Self::InService)
    }
}

/// An instance as its group lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupMember {
    pub id: InstanceId,
    pub zone: String,
    pub lifecycle: Lifecycle,
    pub healthy: bool,
    pub template: Option<TemplateRef>,
}

/// An Auto Scaling group, without its instances.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub name: String,
    pub arn: String,
    pub min: i32,
    pub max: i32,
    pub desired: i32,
    pub tags: Labels,
    pub deleting: bool,
    pub shape: Shape,
    pub suspended: BTreeSet<String>,
}

/// Groups with their instances, as one read gives them.
pub type GroupListing = Vec<(Group, Vec<GroupMember>)>;

/// An instance in a group, with what earlier reads say of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub reported: GroupMember,
    pub group: Arc<str>,
    /// The first read that showed this lifecycle state.
    pub since: Time,
    /// The last read that did not show it, if this process made one.
    pub not_before: Option<Time>,
    pub has_served: bool,
}

/// One complete read of a pool's groups, with what earlier reads add to it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupSnapshot {
    /// When the read began: it reflects everything before then.
    pub read_at: Time,
    pub first_read_at: Time,
    pub groups: Vec<Group>,
    pub members: BTreeMap<InstanceId, Member>,
    /// Recent members, by the first read that lacked them.
    pub departed: BTreeMap<InstanceId, Time>,
}

impl GroupSnapshot {
    pub fn next(
        previous: Option<&Self>,
        groups: GroupListing,
        read_at: Time,
        is_terminated: impl Fn(&InstanceId) -> bool,
    ) -> Self {
        let first_read_at = previous.map_or(read_at, |snapshot| snapshot.first_read_at);
        let mut next = Self {
            read_at,
            first_read_at,
            ..Self::default()
        };
        for (group, reported_members) in groups {
            let name: Arc<str> = group.name.as_str().into();
            for reported in reported_members {
                let known = previous.and_then(|snapshot| snapshot.members.get(&reported.id));
                let (since, not_before) =
                    match known.filter(|known| known.reported.lifecycle == reported.lifecycle) {
                        Some(unchanged) => (unchanged.since, unchanged.not_before),
                        None => (read_at, previous.map(|snapshot| snapshot.read_at)),
                    };
                let has_served = reported.lifecycle.stage.is_serving()
                    || known.is_some_and(|known| known.has_served);
                next.members.insert(
                    reported.id.clone(),
                    Member {
                        reported,
                        group: name.clone(),
                        since,
                        not_before,
                        has_served,
                    },
                );
            }
            next.groups.push(group);
        }
        if let Some(previous) = previous {
            for id in previous.members.keys() {
                next.departed.insert(id.clone(), read_at);
            }
            for (id, &since) in &previous.departed {
                if read_at - since < mins(if is_terminated(id) { 1 } else { 10 }) {
                    next.departed.insert(id.clone(), since);
                }
            }
            next.departed.retain(|id, _| !next.members.contains_key(id));
        }
        next
    }

    /// The members that the group itself lists, which leaves out its warm pool.
    pub fn listed(&self) -> impl Iterator<Item = &Member> {
        self.members
            .values()
            .filter(|member| !member.reported.lifecycle.stage.is_warm())
    }

    /// Whether a hook of this transition may be holding one of the group's instances.
    pub fn has_waiting(&self, group: &str, transition: Transition) -> bool {
        self.members.values().any(|member| {
            let Lifecycle { stage, waiting } = member.reported.lifecycle;
            let is_same_way = stage.is_terminating() == (transition == Transition::Terminating);
            &*member.group == group && waiting && (stage.is_warm() || is_same_way)
        })
    }

    /// Members and recent members.
    pub fn knows(&self, id: &InstanceId) -> bool {
        self.members.contains_key(id) || self.departed.contains_key(id)
    }

    pub fn stage_of(&self, id: &InstanceId) -> Option<Stage> {
        Some(self.members.get(id)?.reported.lifecycle.stage)
    }
}

/// One complete read of the hooks on a pool's groups.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HookSet {
    pub read_at: Time,
    pub by_group: BTreeMap<String, Vec<Hook>>,
}

/// An EKS managed node group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeGroup {
    pub groups: Vec<String>,
}

/// A group's settings apart from its size, tags and suspended processes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub template: Option<TemplateRef>,
    pub mixed: Option<Mixed>,
    pub subnets: BTreeSet<String>,
    pub capacity_rebalance: bool,
    pub cooldown: i32,
    pub warmup: i32,
}
