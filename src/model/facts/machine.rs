//! Machines, AWSMachines and their templates.

use serde::Deserialize;

use super::instance::Address;
use super::meta::{Meta, Reference};
use super::pool_spec::Resource;
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::selector::Labels;
use crate::model::ids::{InstanceId, InstanceKey};
use crate::model::time::Span;

/// The fields of a Machine that we read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub meta: Meta,
    pub cluster: String,
    pub instance: Option<InstanceId>,
    pub infrastructure: Reference,
    pub node: Option<String>,
    pub provisioned: bool,
    pub ready: bool,
    pub remediation: Remediation,
    pub timeouts: DeletionTimeouts,
    /// The keys of the labels and annotations that we copied to it from its pool's template.
    pub copied_labels: Vec<String>,
    pub copied_annotations: Vec<String>,
}

/// What a MachineHealthCheck asks of a Machine's owner.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Remediation {
    #[default]
    None,
    Needed,
    /// It was asked for an illness that has passed. With the Machine's other conditions.
    Outdated(Vec<serde_json::Value>),
}

/// Cluster API's own limits on a Machine's deletion, where they are set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DeletionTimeouts {
    pub drain: Option<Span>,
    pub volume_detach: Option<Span>,
}

impl Machine {
    pub fn is_control_plane(&self) -> bool {
        self.meta.labels.contains_key(capi::CONTROL_PLANE)
            || self
                .meta
                .controller_kind
                .as_ref()
                .is_some_and(|kind| kind.ends_with("ControlPlane"))
    }

    pub fn has_our_hooks(&self) -> bool {
        self.meta.has(names::PRE_DRAIN_HOOK) || self.meta.has(names::PRE_TERMINATE_HOOK)
    }

    /// Until Cluster API copies the provider id, only the name of a pool's Machine tells which instance it is.
    pub fn instance_by_name(&self) -> Option<InstanceId> {
        self.meta.label(capi::POOL_NAME)?;
        InstanceId::from_pair_name(&self.meta.key.name)
    }

    pub fn foreign_hooks(&self, prefix: &str) -> Vec<&str> {
        let foreign = |key: &&str| {
            key.starts_with(prefix)
                && ![names::PRE_DRAIN_HOOK, names::PRE_TERMINATE_HOOK].contains(key)
        };
        self.meta
            .annotations
            .keys()
            .map(String::as_str)
            .filter(foreign)
            .collect()
    }
}

/// The fields of an AWSMachine that we read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AwsMachine {
    pub meta: Meta,
    pub instance: Option<InstanceId>,
    pub generated_name: bool,
    pub status: AwsMachineStatus,
    /// The AWSMachineTemplate that it was cloned from, and what it has now.
    pub cloned: Option<Box<(String, Extras)>>,
}

impl AwsMachine {
    pub fn is_ours(&self) -> bool {
        self.meta.has(names::POOL) || self.meta.has_finalizer(names::FINALIZER)
    }

    pub fn instance_key(&self) -> Option<InstanceKey> {
        Some(InstanceKey::new(
            &self.meta.key.namespace,
            self.instance.as_ref()?,
        ))
    }
}

/// The part of an AWSMachine's status that we write.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AwsMachineStatus {
    pub ready: bool,
    pub interruptible: bool,
    pub instance_state: Option<String>,
    pub addresses: Vec<Address>,
}

/// What can change on a machine without replacing it.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    #[serde(rename = "additionalTags")]
    pub tags: Labels,
    #[serde(rename = "additionalSecurityGroups")]
    pub groups: Vec<Resource>,
}

/// The fields of an AWSMachineTemplate that can be propagated.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineTemplate {
    pub meta: Meta,
    pub extras: Extras,
}
