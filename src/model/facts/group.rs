//! What Auto Scaling says about groups and their members.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::hook::{Hook, Transition};
use super::lag;
use super::lag::{LAG, Sighting, Trail};
use super::launch_template::TemplateRef;
use super::pool_spec::Mixed;
use crate::model::api::selector::Labels;
use crate::model::facts::lifecycle::{Lifecycle, Stage};
use crate::model::failure::Failure;
use crate::model::ids::InstanceId;
use crate::model::time::{Time, mins};

/// An instance as its group lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupMember {
    pub id: InstanceId,
    pub zone: String,
    pub lifecycle: Lifecycle,
    pub healthy: bool,
    /// Scale-in passes it over.
    pub protected: bool,
    /// How much of the desired capacity it makes up.
    pub weight: i32,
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
    /// Standalone: why `desired` is not known.
    pub desired_unread: Option<Failure>,
    /// Standalone: its instances that are not our members, each with the first read that showed it.
    pub untagged: BTreeMap<InstanceId, Time>,
    pub tags: Labels,
    pub deleting: bool,
    pub protection: DeletionProtection,
    pub has_warm_pool: bool,
    pub shape: Shape,
    /// The launch templates that single instance types of a mixed group have in place of the shape's.
    pub other_templates: Vec<TemplateRef>,
    pub suspended: BTreeSet<String>,
}

/// Which deletions of a group AWS refuses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DeletionProtection {
    #[default]
    None,
    AgainstForce,
    AgainstAll,
}

impl DeletionProtection {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::AgainstForce => "prevent-force-deletion",
            Self::AgainstAll => "prevent-all-deletion",
        }
    }

    /// One that we do not know is not ours to lift.
    pub fn parse(text: &str) -> Self {
        [Self::None, Self::AgainstForce]
            .into_iter()
            .find(|known| known.as_str() == text)
            .unwrap_or(Self::AgainstAll)
    }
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
    /// The earliest time at which it can have begun, if this process made a read that did not show it.
    pub not_before: Option<Time>,
    pub left: Trail<Lifecycle>,
    /// It may have come out of a warm pool just before `since`.
    pub may_have_been_warm: bool,
    pub has_served: bool,
    /// This process has seen it leave for a fall of the desired capacity, so nothing will replace it.
    pub is_scaled_in: bool,
}

impl Member {
    pub fn sighting(&self) -> Sighting<'_, Lifecycle> {
        Sighting {
            state: self.reported.lifecycle,
            since: self.since,
            left: &self.left,
        }
    }

    fn doubts(&self, other: Lifecycle, read_at: Time) -> bool {
        let undoes_termination =
            self.reported.lifecycle.stage.is_terminating() && !other.stage.is_terminating();
        // Stopping an instance takes longer than any lag, so a wait that shows is a new one.
        let undoes_promotion = other.stage.is_warm()
            && !other.is_waiting()
            && self.reported.lifecycle.stage.is_serving()
            && self.may_be_starting(read_at);
        undoes_termination
            || undoes_promotion
            || self.sighting().doubts(other, read_at, Lifecycle::leads_to)
    }

    /// Whether a read of this time that shows it in this state is more than one stale answer.
    pub fn is_firm(&self, read_at: Option<Time>) -> bool {
        read_at >= Some(self.sighting().firm_from())
    }

    /// Whether a read of this time can still show it stopped, as it was in the warm pool.
    pub fn may_be_starting(&self, read_at: Time) -> bool {
        self.may_have_been_warm
            && self.reported.lifecycle.stage != Stage::Warm
            && !lag::shows(Some(read_at), self.since)
    }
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
    /// The read showed a member in a state that it may have left, which was disregarded. Another read is due.
    pub has_doubts: bool,
    /// By group: the capacity that has been seen to go, and for which no member has left yet.
    pub surplus: BTreeMap<String, i32>,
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
        for (mut group, reported_members) in groups {
            let name: Arc<str> = group.name.as_str().into();
            let mut is_doubted = false;
            for reported in reported_members {
                let known = previous.and_then(|snapshot| snapshot.members.get(&reported.id));
                let member = match known {
                    Some(known)
                        if known.group == name && known.doubts(reported.lifecycle, read_at) =>
                    {
                        is_doubted = true;
                        known.clone()
                    }
                    Some(known) if known.reported.lifecycle == reported.lifecycle => Member {
                        reported,
                        group: name.clone(),
                        ..known.clone()
                    },
                    _ => Member {
                        group: name.clone(),
                        since: read_at,
                        not_before: previous.map(|snapshot| snapshot.read_at - LAG),
                        left: known
                            .map(|known| known.left.and(known.reported.lifecycle, read_at))
                            .unwrap_or_default(),
                        may_have_been_warm: group.has_warm_pool
                            && known.is_none_or(|known| {
                                known.reported.lifecycle.stage.is_warm()
                                    || known.may_be_starting(read_at)
                            }),
                        has_served: reported.lifecycle.stage.is_serving()
                            || known.is_some_and(|known| known.has_served),
                        is_scaled_in: known.is_some_and(|known| known.is_scaled_in),
                        reported,
                    },
                };
                next.members.insert(member.reported.id.clone(), member);
            }
            // The capacity comes in the same answer, and is as old.
            if is_doubted
                && let Some(known) = previous.and_then(|snapshot| {
                    snapshot
                        .groups
                        .iter()
                        .find(|known| known.name == group.name)
                })
            {
                group.desired = known.desired;
            }
            next.has_doubts |= is_doubted;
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
            let (stage, waiting) = (
                member.reported.lifecycle.stage,
                member.reported.lifecycle.is_waiting(),
            );
            let is_same_way =
                stage.runs_terminate_hooks() == (transition == Transition::Terminating);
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
    /// EKS replaces its unhealthy nodes.
    pub repairs_itself: bool,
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
