//! The parts of management cluster objects that we read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use super::access::Role;
use super::action::Target;
use super::cloud::Address;
use super::hook::DeclaredHook;
use super::ids::{InstanceId, Key};
use super::launch::{ClusterDefaults, PoolSpec, RefreshPreferences, Resource};
use super::names::{self, capa, capi};
use super::policy::Settings;
use super::report::PolicyStatus;
use super::retirement::Record;
use super::selector::{Labels, Selector};
use super::time::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    pub key: Key,
    pub uid: String,
    pub version: Version,
    pub generation: i64,
    pub created: Time,
    /// For a pod, the end of its grace period.
    pub deletion: Option<Time>,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    pub controller_kind: Option<String>,
}

/// A resourceVersion. All compare equal, so that a change to a field that we do not read wakes nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Version(pub u64);

impl PartialEq for Version {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Meta {
    pub fn is_deleting(&self) -> bool {
        self.deletion.is_some()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn has(&self, annotation: &str) -> bool {
        self.annotations.contains_key(annotation)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    pub fn is_paused_by_user(&self) -> bool {
        self.annotation(capi::PAUSED)
            .is_some_and(|value| value != names::AGENT)
            || self.has(capi::DELETE_FOR_MOVE)
    }

    /// Sorts the oldest first, with a stable order within one second.
    pub fn seniority(&self) -> (Time, &Key) {
        (self.created, &self.key)
    }

    pub fn edit(&self) -> Edit {
        Edit {
            of: self.clone(),
            annotations: BTreeMap::new(),
            finalizers: None,
        }
    }
}

/// A change to an object's metadata. It holds only what differs, so an empty one needs no write.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub of: Meta,
    pub annotations: BTreeMap<String, Option<String>>,
    pub finalizers: Option<Vec<String>>,
}

impl Edit {
    pub fn annotate(mut self, key: &str, value: Option<&str>) -> Self {
        if self.of.annotation(key) != value {
            self.annotations
                .insert(key.to_owned(), value.map(str::to_owned));
        }
        self
    }

    pub fn set(self, key: &str, value: &str) -> Self {
        self.annotate(key, Some(value))
    }

    pub fn unset(self, key: &str) -> Self {
        self.annotate(key, None)
    }

    pub fn finalizer(mut self, name: &str, wanted: bool) -> Self {
        // The API server refuses new finalizers on a deleted object.
        if self.of.has_finalizer(name) != wanted && !(wanted && self.of.is_deleting()) {
            let list = self
                .finalizers
                .get_or_insert_with(|| self.of.finalizers.clone());
            list.retain(|finalizer| finalizer != name);
            list.extend(wanted.then(|| name.to_owned()));
        }
        self
    }

    pub fn apply(&self, meta: &mut Meta) {
        for (key, value) in &self.annotations {
            meta.annotations.remove(key);
            meta.annotations
                .extend(value.clone().map(|value| (key.clone(), value)));
        }
        self.finalizers
            .iter()
            .for_each(|finalizers| meta.finalizers.clone_from(finalizers));
    }

    pub fn needed(self) -> Option<Self> {
        (!self.annotations.is_empty() || self.finalizers.is_some()).then_some(self)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub meta: Meta,
    pub settings: Result<Arc<Settings>, String>,
    pub status: PolicyStatus,
}

impl Policy {
    pub fn is_leaving(&self) -> bool {
        self.meta.is_deleting() || self.meta.has(names::RELEASED)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Retirement {
    pub meta: Meta,
    pub record: Record,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    pub meta: Meta,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub meta: Meta,
    pub paused: bool,
    pub infrastructure: Option<Reference>,
    pub control_plane: Option<Reference>,
}

/// An AWSCluster or an AWSManagedControlPlane.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AwsCluster {
    pub meta: Meta,
    pub region: Option<String>,
    pub identity: Option<Reference>,
    pub eks_name: Option<String>,
    pub defaults: Arc<ClusterDefaults>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    pub meta: Meta,
    pub allowed: Option<AllowedNamespaces>,
    pub role: Option<Role>,
    pub source: Option<Reference>,
    pub secret: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllowedNamespaces {
    pub list: Option<Vec<String>>,
    pub selector: Selector,
}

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
    pub managed: bool,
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
    pub provider_id: Option<String>,
    pub provider_ids: BTreeSet<String>,
    pub status: serde_json::Value,
}

impl InfraPool {
    /// Taken over from CAPA.
    pub fn is_held(&self) -> bool {
        self.meta.annotation(capi::PAUSED) == Some(names::AGENT)
            || self.meta.has_finalizer(names::FINALIZER)
    }

    pub fn last_applied_tags(&self) -> Labels {
        self.meta
            .annotation(capa::LAST_APPLIED_TAGS)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    pub fn target(&self) -> Target {
        if self.managed {
            Target::AwsManagedMachinePool
        } else {
            Target::AwsMachinePool
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub meta: Meta,
    pub cluster: String,
    pub instance: Option<InstanceId>,
    pub infrastructure: Reference,
    pub node: Option<String>,
    pub provisioned: bool,
    pub ready: bool,
    pub needs_remediation: bool,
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AwsMachine {
    pub meta: Meta,
    pub instance: Option<InstanceId>,
    pub generated_name: bool,
    pub status: AwsMachineStatus,
    /// The AWSMachineTemplate that it was cloned from, and what it has now.
    pub cloned: Option<Box<(String, Extras)>>,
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineTemplate {
    pub meta: Meta,
    pub extras: Extras,
}

impl AwsMachine {
    pub fn is_ours(&self) -> bool {
        self.meta.has(names::POOL) || self.meta.has_finalizer(names::FINALIZER)
    }
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AwsMachineStatus {
    pub ready: bool,
    pub interruptible: bool,
    pub instance_state: Option<String>,
    pub addresses: Vec<Address>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainRule {
    pub meta: Meta,
    pub spec: DrainRuleSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DrainRuleSpec {
    pub drain: DrainBehavior,
    pub machines: Vec<RuleTerm>,
    pub pods: Vec<RuleTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DrainBehavior {
    pub behavior: String,
    pub order: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RuleTerm {
    pub selector: Selector,
    /// Matches the Machine's Cluster or the pod's Namespace.
    #[serde(rename = "clusterSelector", alias = "namespaceSelector")]
    pub parent: Selector,
}

impl RuleTerm {
    /// An empty list matches everything.
    pub fn any_match(terms: &[Self], own: &Labels, parent: &Labels) -> bool {
        terms.is_empty()
            || terms
                .iter()
                .any(|term| term.selector.matches(own) && term.parent.matches(parent))
    }
}

/// Deliberately not `Debug`.
#[derive(Clone, PartialEq)]
pub struct Secret {
    pub meta: Meta,
    pub data: BTreeMap<String, Vec<u8>>,
}

impl Secret {
    pub fn text(&self, key: &str) -> Option<String> {
        self.data
            .get(key)
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
            .filter(|text| !text.is_empty())
    }
}
