//! A MachinePool and its infrastructure pool.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::hook::DeclaredHook;
use super::machine::DeletionTimeouts;
use super::meta::{Meta, Reference};
use super::pool_spec::{PoolSpec, RefreshPreferences};
use crate::model::api::names;
use crate::model::api::names::{capa, capi};
use crate::model::api::selector::Labels;
use crate::model::ids::InstanceId;
use crate::model::target::Target;

/// The fields of a MachinePool that we read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachinePool {
    pub meta: Meta,
    pub cluster: String,
    pub replicas: Option<i32>,
    pub infrastructure: Reference,
    pub template_labels: Labels,
    pub template_annotations: Labels,
    pub bootstrap_secret: Option<String>,
    pub version: Option<String>,
    pub failure_domains: Vec<String>,
    pub timeouts: DeletionTimeouts,
    /// Only where Cluster API counts it from the Machines, which is from v1beta2 on.
    pub ready_replicas: Option<i32>,
    pub listed: BTreeSet<InstanceId>,
}

impl MachinePool {
    pub fn is_autoscaled(&self) -> bool {
        self.meta
            .annotation(capi::REPLICAS_MANAGED_BY)
            .is_some_and(|value| value != "false")
    }
}

/// An AWSMachinePool or an AWSManagedMachinePool.
#[derive(Clone, Debug, PartialEq)]
pub struct InfraPool {
    pub meta: Meta,
    pub kind: InfraKind,
    pub node_group: Option<String>,
    pub listed: BTreeSet<InstanceId>,
    pub hooks: Option<Vec<DeclaredHook>>,
    /// Another field manager has a share in `spec.lifecycleHooks`.
    pub hooks_claimed: bool,
    pub tags: Labels,
    pub has_machine_kind: bool,
    /// Another field manager set `status.infrastructureMachineKind`.
    pub machine_kind_claimed: bool,
    /// The rest of an AWSMachinePool's spec, or what in it is not understood.
    pub spec: Result<Arc<PoolSpec>, String>,
    pub refresh: RefreshPreferences,
    /// Its image does not follow the MachinePool's version.
    pub pins_image: bool,
    pub provider_id: Option<String>,
    pub provider_ids: BTreeSet<String>,
    pub status: serde_json::Value,
}

/// What an infrastructure pool stands for in AWS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InfraKind {
    /// An AWSMachinePool: one Auto Scaling group.
    Group,
    /// An AWSManagedMachinePool: an EKS managed node group.
    NodeGroup,
}

impl InfraPool {
    /// Taken over from CAPA.
    pub fn is_held(&self) -> bool {
        self.meta.annotation(capi::PAUSED) == Some(names::AGENT)
            || self.meta.has_finalizer(names::FINALIZER)
    }

    /// Its group has our deletion protection, or is about to.
    pub fn has_our_protection(&self) -> bool {
        self.meta.has_finalizer(names::DELETION_PROTECTION)
    }

    pub fn is_marked(&self) -> bool {
        self.meta.has(names::POLICY) || self.is_held() || self.has_our_protection()
    }

    pub fn last_applied_tags(&self) -> Labels {
        self.meta
            .annotation(capa::LAST_APPLIED_TAGS)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    pub fn target(&self) -> Target {
        match self.kind {
            InfraKind::Group => Target::AwsMachinePool,
            InfraKind::NodeGroup => Target::AwsManagedMachinePool,
        }
    }
}
