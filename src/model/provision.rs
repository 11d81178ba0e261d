//! The writes that change a launch template, a group or a refresh.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::api::selector::Labels;
use super::facts::group::{DeletionProtection, Shape};
use super::facts::hook::Hook;
use super::facts::pool_spec::{MetadataOptions, PrivateDns, RefreshPreferences, UserData, Volume};
use super::ignition::{Payload, S3Object};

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

/// How a template's instances are bought.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub enum Market {
    #[default]
    OnDemand,
    Spot {
        max_price: String,
    },
    CapacityBlock,
}

/// All that goes into one version of a launch template.
#[derive(Clone, Debug, PartialEq)]
pub struct LaunchData {
    pub build: Build,
    pub user_data: Payload,
    pub security_groups: BTreeSet<String>,
    pub instance_tags: Labels,
    /// For volumes, the template itself and the group.
    pub tags: Labels,
}

/// The tags to set and to remove. Any others stay.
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

/// A group's bounds. Without `desired`, its capacity is left to whoever scales it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    pub min: i32,
    pub max: i32,
    /// `None` leaves it to AWS and to whoever else sets it.
    pub desired: Option<i32>,
}

/// What the cancellation of a refresh does about the instances that are launching or at a hook.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeldInstances {
    Await,
    /// They go their way without it, so that one which keeps its pods holds up no later refresh.
    Leave,
}

/// A write to a launch template, a group, a refresh or running instances.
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
    /// A copy of version `after` with other user data, for when no whole version can be built.
    RenewUserData {
        template: String,
        after: i64,
        user_data: Payload,
        instance_tags: Labels,
        tags: Labels,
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
    SetProtection {
        group: String,
        protection: DeletionProtection,
    },
    /// Without contents, the object is written again with those that it has.
    StoreObject {
        object: S3Object,
        contents: Option<UserData>,
    },
    DeleteObject(S3Object),
    StartRefresh {
        group: String,
        preferences: RefreshPreferences,
    },
    CancelRefresh {
        group: String,
        held: HeldInstances,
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
            Self::RenewUserData { template, .. } => {
                write!(f, "renew the user data of launch template {template}")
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
            Self::SetProtection { group, protection } => write!(
                f,
                "set the deletion protection of group {group} to {}",
                protection.as_str()
            ),
            Self::StoreObject { object, .. } => {
                write!(f, "store bootstrap data in bucket {}", object.bucket)
            }
            Self::DeleteObject(object) => {
                write!(f, "delete bootstrap data from bucket {}", object.bucket)
            }
            Self::StartRefresh { group, .. } => {
                write!(f, "start an instance refresh of group {group}")
            }
            Self::CancelRefresh { group, .. } => {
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
