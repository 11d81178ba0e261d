//! What AWS says about groups and instances.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::hook::Hook;
use super::ids::InstanceId;
use super::provision::{Shape, TemplateRef};
use super::selector::Labels;
use super::time::{Time, mins};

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
pub struct Listing {
    pub id: InstanceId,
    pub zone: String,
    pub lifecycle: Lifecycle,
    pub healthy: bool,
    pub template: Option<TemplateRef>,
}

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

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub listing: Listing,
    pub group: Arc<str>,
    /// The first read that showed this lifecycle state.
    pub since: Time,
    /// The last read that did not show it, if this process made one.
    pub not_before: Option<Time>,
    pub has_served: bool,
}

/// One complete read of a pool's groups, with what earlier reads add to it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roster {
    /// When the read began: it reflects everything before then.
    pub read_at: Time,
    pub first_read_at: Time,
    pub groups: Vec<Group>,
    pub members: BTreeMap<InstanceId, Member>,
    /// Recent members, by the first read that lacked them.
    pub departed: BTreeMap<InstanceId, Time>,
}

impl Roster {
    pub fn next(
        previous: Option<&Self>,
        groups: Vec<(Group, Vec<Listing>)>,
        read_at: Time,
        is_buried: impl Fn(&InstanceId) -> bool,
    ) -> Self {
        let first_read_at = previous.map_or(read_at, |roster| roster.first_read_at);
        let mut next = Self {
            read_at,
            first_read_at,
            ..Self::default()
        };
        for (group, listings) in groups {
            let name: Arc<str> = group.name.as_str().into();
            for listing in listings {
                let known = previous.and_then(|roster| roster.members.get(&listing.id));
                let (since, not_before) =
                    match known.filter(|known| known.listing.lifecycle == listing.lifecycle) {
                        Some(unchanged) => (unchanged.since, unchanged.not_before),
                        None => (read_at, previous.map(|roster| roster.read_at)),
                    };
                let has_served = listing.lifecycle.stage.is_serving()
                    || known.is_some_and(|known| known.has_served);
                next.members.insert(
                    listing.id.clone(),
                    Member {
                        listing,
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
            let recent = previous
                .departed
                .iter()
                .map(|(id, since)| (id, *since))
                .filter(|(id, since)| read_at - *since < mins(if is_buried(id) { 1 } else { 10 }));
            let absent = previous
                .members
                .keys()
                .map(|id| (id, read_at))
                .chain(recent)
                .filter(|(id, _)| !next.members.contains_key(id));
            next.departed = absent.map(|(id, since)| (id.clone(), since)).collect();
        }
        next
    }

    /// The members that the group itself lists, which leaves out its warm pool.
    pub fn listed(&self) -> impl Iterator<Item = &Member> {
        self.members
            .values()
            .filter(|member| !member.listing.lifecycle.stage.is_warm())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HookSet {
    pub read_at: Time,
    pub by_group: BTreeMap<String, Vec<Hook>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    Pending,
    #[default]
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

impl Power {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::ShuttingDown => "shutting-down",
            Self::Terminated => "terminated",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let all = [
            Self::Pending,
            Self::Running,
            Self::Stopping,
            Self::Stopped,
            Self::ShuttingDown,
            Self::Terminated,
        ];
        all.into_iter().find(|power| power.as_str() == text)
    }

    pub fn is_up(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }

    /// Nothing can be running on it.
    pub fn is_off(self) -> bool {
        matches!(self, Self::Stopped | Self::Terminated)
    }

    pub fn is_irreversible(self) -> bool {
        matches!(self, Self::ShuttingDown | Self::Terminated)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Address {
    pub r#type: String,
    pub address: String,
}

/// An instance as EC2 describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub power: Power,
    pub launched: Time,
    pub instance_type: String,
    pub image: Option<String>,
    pub subnet: Option<String>,
    pub key_name: Option<String>,
    pub profile: Option<String>,
    pub security_groups: Vec<String>,
    /// The primary one, which has those groups.
    pub interface: Option<String>,
    /// Those that end with it, which leaves out the volumes of pods.
    pub volumes: Vec<String>,
    pub tags: Labels,
    /// Under the field names of an AWSMachine's `instanceMetadataOptions`.
    pub metadata_options: BTreeMap<&'static str, serde_json::Value>,
    pub addresses: Vec<Address>,
    /// Spot, or in capacity that its owner can take back.
    pub interruptible: bool,
    pub in_capacity_reservation: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Inspection {
    pub read_at: Time,
    /// The first read that gave this power state.
    pub since: Time,
    /// `None` when EC2 does not know the id, which is also so for a while after a launch.
    pub instance: Option<Instance>,
}

impl Inspection {
    pub fn power(&self) -> Option<Power> {
        self.instance.as_ref().map(|instance| instance.power)
    }
}

/// An EKS managed node group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeGroup {
    pub groups: Vec<String>,
}
