//! Launch templates, the shape of a group and instance refreshes: as AWS holds them, and the writes that change them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::hook::Hook;
use super::launch::{
    Filter, MetadataOptions, Mixed, PrivateDns, RefreshPreferences, UserData, Volume,
};
use super::names::capa;
use super::selector::Labels;
use super::time::Time;

pub const LATEST: &str = "$Latest";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TemplateRef {
    pub id: String,
    pub version: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub template: Option<TemplateRef>,
    pub mixed: Option<Mixed>,
    pub subnets: BTreeSet<String>,
    pub capacity_rebalance: bool,
    pub cooldown: i32,
    pub warmup: i32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    pub id: String,
    pub latest: TemplateVersion,
    /// By number, without the latest.
    pub older: BTreeMap<i64, TemplateVersion>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TemplateVersion {
    pub number: i64,
    pub is_default: bool,
    pub created: Time,
    pub image: Option<String>,
    pub instance_type: Option<String>,
    pub key_name: Option<String>,
    /// Equal between two versions unless they differ in one of the other fields for which CAPA rolls a pool.
    pub hardware: String,
    pub security_groups: BTreeSet<String>,
    /// Those for instances.
    pub tags: Labels,
    pub user_data_hash: String,
}

impl TemplateVersion {
    pub fn secret(&self) -> Option<&str> {
        self.tags.get(capa::BOOTSTRAP_SECRET).map(String::as_str)
    }
}

/// An instance refresh, or an EKS node group's version update.
#[derive(Clone, Debug, PartialEq)]
pub struct Refresh {
    pub id: String,
    pub state: RefreshState,
    pub started: Time,
    pub reason: String,
    /// The template version that its desired configuration pins.
    pub version: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefreshState {
    Running,
    /// Cancelling, rolling back, or in a state that we do not know.
    Stopping,
    Succeeded,
    Failed,
    Cancelled,
}

impl Refresh {
    pub fn is_active(&self) -> bool {
        matches!(self.state, RefreshState::Running | RefreshState::Stopping)
    }
}

/// What a spec leaves for AWS to look up.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub image: ImageQuery,
    pub needs_root_device: bool,
    pub security_groups: Vec<Vec<Filter>>,
    pub subnets: Vec<Filter>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ImageQuery {
    Id(String),
    Newest {
        owner: String,
        name: String,
        instance_type: String,
    },
    Parameter {
        x86: String,
        arm: String,
        instance_type: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    pub image: String,
    pub root_device: Option<String>,
    pub security_groups: BTreeSet<String>,
    pub subnets: BTreeSet<String>,
}

/// One read of all that a pool's rollout depends on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaunchFacts {
    pub read_at: Time,
    pub template: Option<Template>,
    /// Newest first.
    pub refreshes: Vec<Refresh>,
    pub lookup: Option<(Query, Result<Found, String>)>,
}

/// The fields whose change calls for a rollout. Their hash is stored on instances, so a new field must be left out while it is unset.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Build {
    pub secret: String,
    pub image: String,
    pub instance_type: String,
    pub profile: String,
    pub key_name: String,
    pub volumes: Vec<Volume>,
    pub market: Market,
    pub metadata: Option<MetadataOptions>,
    pub enclave: bool,
    pub private_dns: Option<PrivateDns>,
    pub reservation: String,
    pub reservation_preference: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub enum Market {
    #[default]
    OnDemand,
    Spot {
        max_price: String,
    },
    CapacityBlock,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LaunchData {
    pub build: Build,
    pub user_data: UserData,
    pub security_groups: BTreeSet<String>,
    pub instance_tags: Labels,
    /// For volumes, the template itself and the group.
    pub tags: Labels,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TagChange {
    pub set: Labels,
    pub remove: BTreeSet<String>,
}

impl TagChange {
    /// Only keys in `ours` are ever removed.
    pub fn between(actual: &Labels, wanted: &Labels, ours: &BTreeSet<String>) -> Option<Self> {
        let set: Labels = wanted
            .clone()
            .into_iter()
            .filter(|(key, value)| actual.get(key) != Some(value))
            .collect();
        let remove: BTreeSet<String> = ours
            .iter()
            .filter(|key| actual.contains_key(*key) && !wanted.contains_key(*key))
            .cloned()
            .collect();
        (!set.is_empty() || !remove.is_empty()).then_some(Self { set, remove })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    pub min: i32,
    pub max: i32,
    /// `None` leaves it to AWS and to whoever else sets it.
    pub desired: Option<i32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Provision {
    CreateTemplate {
        name: String,
        data: LaunchData,
    },
    AddVersion {
        template: String,
        after: i64,
        data: LaunchData,
    },
    DeleteVersions {
        template: String,
        numbers: Vec<i64>,
    },
    DeleteTemplate {
        template: String,
    },
    CreateGroup {
        group: String,
        sizes: Sizes,
        shape: Shape,
        tags: Labels,
        hooks: Vec<Hook>,
    },
    Resize {
        group: String,
        sizes: Sizes,
    },
    Reshape {
        group: String,
        shape: Shape,
    },
    Suspend {
        group: String,
        processes: Vec<String>,
        suspended: bool,
    },
    TagGroup {
        group: String,
        change: TagChange,
    },
    DeleteGroup {
        group: String,
        force: bool,
    },
    StartRefresh {
        group: String,
        preferences: RefreshPreferences,
    },
    CancelRefresh {
        group: String,
    },
    /// `first` goes first, because only the tags of `then` are read back.
    Tag {
        first: Vec<String>,
        then: Vec<String>,
        change: TagChange,
    },
    SetSecurityGroups {
        interface: String,
        groups: BTreeSet<String>,
    },
}

impl fmt::Display for Provision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::CreateTemplate { name, .. } => write!(f, "create launch template {name}"),
            Self::AddVersion { template, .. } => {
                write!(f, "add a version to launch template {template}")
            }
            Self::DeleteVersions { template, numbers } => {
                write!(
                    f,
                    "delete {} versions of launch template {template}",
                    numbers.len()
                )
            }
            Self::DeleteTemplate { template } => write!(f, "delete launch template {template}"),
            Self::CreateGroup { group, .. } => write!(f, "create group {group}"),
            Self::Resize { group, sizes } => write!(f, "resize group {group} to {sizes:?}"),
            Self::Reshape { group, .. } => write!(f, "update group {group}"),
            Self::Suspend {
                group,
                processes,
                suspended,
            } => {
                write!(
                    f,
                    "{} {} on group {group}",
                    if *suspended { "suspend" } else { "resume" },
                    processes.join(", ")
                )
            }
            Self::TagGroup { group, .. } => write!(f, "tag group {group}"),
            Self::DeleteGroup { group, .. } => write!(f, "delete group {group}"),
            Self::StartRefresh { group, .. } => {
                write!(f, "start an instance refresh of group {group}")
            }
            Self::CancelRefresh { group } => {
                write!(f, "cancel the instance refresh of group {group}")
            }
            Self::Tag { first, then, .. } => {
                write!(f, "tag {} resources", first.len() + then.len())
            }
            Self::SetSecurityGroups { interface, .. } => {
                write!(f, "set the security groups of {interface}")
            }
        }
    }
}
