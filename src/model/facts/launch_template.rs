//! Launch templates and instance refreshes, as AWS holds them.

use std::collections::{BTreeMap, BTreeSet};

use super::pool_spec::Filter;
use crate::model::api::names::capa;
use crate::model::api::selector::Labels;
use crate::model::facts::known::Known;
use crate::model::ignition::Stub;
use crate::model::time::Time;

pub const LATEST: &str = "$Latest";

/// A launch template and a version of it, which may be `$Latest` or `$Default`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TemplateRef {
    pub id: String,
    pub version: String,
}

impl TemplateRef {
    /// `None` for `$Latest` and `$Default`.
    pub fn number(&self) -> Option<i64> {
        self.version.parse().ok()
    }
}

/// A launch template, with as many older versions as were read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    pub id: String,
    pub latest: TemplateVersion,
    /// By number, without the latest.
    pub older: BTreeMap<i64, TemplateVersion>,
}

/// The fields of one version that decide whether it rolls a pool.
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
    /// The same for the fields that CAPA rolls no pool for, such as volumes and network interfaces.
    pub other_settings: String,
    pub security_groups: BTreeSet<String>,
    /// Those for instances.
    pub tags: Labels,
    pub user_data_hash: String,
    /// Its user data, if that only names an object in S3.
    pub stub: Option<Stub>,
}

impl TemplateVersion {
    pub fn secret(&self) -> Option<&str> {
        self.tags.get(capa::BOOTSTRAP_SECRET).map(String::as_str)
    }
}

/// Standalone: the versions that the groups launch from, and those that their members came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupTemplates {
    pub read_at: Time,
    /// The last read that showed something new.
    pub since: Time,
    /// `None` for one that has been deleted.
    pub versions: BTreeMap<TemplateRef, Option<TemplateVersion>>,
}

/// An instance refresh, or an EKS node group's version update.
#[derive(Clone, Debug, PartialEq)]
pub struct Refresh {
    pub id: String,
    pub state: RefreshState,
    pub started: Time,
    pub ended: Option<Time>,
    pub reason: String,
    /// The template version that its desired configuration pins.
    pub version: Option<i64>,
}

impl Refresh {
    pub fn is_active(&self) -> bool {
        matches!(self.state, RefreshState::Running | RefreshState::Stopping)
    }
}

/// The states of an instance refresh or an EKS update, folded into those that call for different handling.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefreshState {
    Running,
    /// Cancelling, rolling back, or in a state that we do not know.
    Stopping,
    Succeeded,
    Failed,
    Cancelled,
}

/// What a spec leaves for AWS to look up.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub image: ImageQuery,
    pub needs_root_device: bool,
    pub security_groups: Vec<Vec<Filter>>,
    pub subnets: Vec<Filter>,
}

/// How a pool's image is found.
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

/// AWS's answer to a `Query`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    pub image: String,
    pub root_device: Option<String>,
    /// The size of the image's root snapshot, in GiB.
    pub root_size: Option<i32>,
    pub security_groups: BTreeSet<String>,
    pub subnets: BTreeSet<String>,
}

/// One read of all that a pool's rollout depends on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaunchFacts {
    pub read_at: Time,
    /// The first read that showed this latest version and these refreshes.
    pub since: Time,
    pub template: Option<Template>,
    /// Newest first.
    pub refreshes: Vec<Refresh>,
    /// Why they could not be read this time, which leaves them as they were.
    pub refreshes_failure: Option<String>,
    /// When the object that the latest version names was last written.
    pub object_written: Known<Time>,
    /// Why IAM does not let us read that object.
    pub object_denial: Option<String>,
    pub lookup: Option<(Query, Result<Found, String>)>,
}
