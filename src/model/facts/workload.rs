//! The parts of workload cluster objects that we read.

use super::meta::{Edit, Meta};
use crate::model::api::names;
use crate::model::api::policy::Settings;
use crate::model::api::taint::Taint;
use crate::model::facts::deployment::{Lineage, Surged};
use crate::model::ids::{InstanceId, Key};
use crate::model::time::{Span, Time};

/// Our cordon, in the annotation that lists our marks.
pub const CORDON_MARK: &str = "cordon";

/// A Node's Ready condition. Unreachable is its status Unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Readiness {
    Ready,
    #[default]
    NotReady,
    Unreachable,
}

/// The fields of a Node that we read, with only our own labels and annotations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub meta: Meta,
    pub instance: Option<InstanceId>,
    /// The zone in its provider id.
    pub zone: String,
    /// Its name, hostname label and internal addresses, if its provider id names no instance.
    pub aliases: Vec<String>,
    /// Nothing on it tells which machine it is: it has no AWS id, no address and no name that EC2 gives.
    pub is_anonymous: bool,
    pub is_control_plane: bool,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub readiness: Readiness,
    /// The type and status of each condition.
    pub conditions: Vec<(String, String)>,
    pub attached_volumes: Vec<String>,
    pub kubelet_version: String,
}

/// All that matters of a DaemonSet is that it exists.
#[derive(Clone, Debug, PartialEq)]
pub struct DaemonSet {
    pub meta: Meta,
}

impl Node {
    /// The one test for launch hooks, budgets, replacements and rollouts.
    pub fn is_usable(&self, settings: &Settings) -> bool {
        self.readiness == Readiness::Ready
            && !self
                .taints
                .iter()
                .any(|taint| settings.is_startup_taint(&taint.key))
    }

    pub fn is_tainted_outdated(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == names::OUTDATED)
    }

    pub fn is_cordoned_by_us(&self) -> bool {
        self.cordoned && self.has_mark(CORDON_MARK)
    }

    pub fn has_mark(&self, mark: &str) -> bool {
        self.meta.list(names::NODE_MARKS).contains(mark)
    }

    pub fn is_marked(&self) -> bool {
        self.meta.has(names::NODE_MARKS)
    }
}

/// Which of our marks a patch changes. Admission may refuse one and allow another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MarkPart {
    All,
    Cordon,
    /// The cordon without the annotation that lets us undo it.
    BareCordon,
    ScaleDown,
    LoadBalancers,
    Taints,
    /// The taint of an outdated Node, which is no part of a departure.
    Outdated,
}

/// One patch that sets or undoes our marks on a Node.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeEdit {
    pub part: MarkPart,
    pub edit: Edit,
    pub cordoned: Option<bool>,
    pub excluded_from_load_balancers: Option<bool>,
    pub exclusion_value: String,
    pub taints: Option<Vec<Taint>>,
}

impl NodeEdit {
    pub fn apply(&self, node: &mut Node) {
        self.edit.apply(&mut node.meta);
        node.cordoned = self.cordoned.unwrap_or(node.cordoned);
        if let Some(taints) = &self.taints {
            node.taints.clone_from(taints);
        }
        if let Some(excluded) = self.excluded_from_load_balancers {
            let label = names::node::EXCLUDE_FROM_LOAD_BALANCERS;
            node.meta.labels.remove(label);
            if excluded {
                node.meta
                    .labels
                    .insert(label.to_owned(), self.exclusion_value.clone());
            }
        }
    }
}

/// The fields of a pod that decide how it is drained.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub meta: Meta,
    /// A mirror or DaemonSet pod, which cannot move.
    pub bound_to_node: bool,
    /// The name of its controller, if that is one of Kubernetes' own DaemonSets.
    pub daemon_set: Option<String>,
    pub finished: bool,
    pub has_failed: bool,
    /// Empty until it is scheduled.
    pub node: String,
    pub is_ready: bool,
    pub has_local_data: bool,
    /// Until when it has asked not to be disrupted.
    pub protected_until: Option<Time>,
    /// It has not started, or cannot: it has no work to finish.
    pub is_idle: bool,
    /// The scheduler has found no node for it.
    pub is_unschedulable: bool,
    /// What would make another pod in its place: its controller's UID, or else what its name is made from.
    pub maker: String,
    pub grace: Span,
    pub claims: Vec<String>,
    pub has_host_port: bool,
    pub has_host_path: bool,
    /// No budget protects a pod in this phase.
    pub is_pending: bool,
    /// By the kubelet's clock, in whole seconds.
    pub ready_since: Option<Time>,
    pub criticality: Criticality,
    /// Its controller's kind and name, such as `StatefulSet/db`. A Deployment stands for all its ReplicaSets.
    pub workload: Option<String>,
    /// Only for a Deployment's pod.
    pub lineage: Option<Box<Lineage>>,
    pub surge_wish: SurgeWish,
    /// We have taken it from its ReplicaSet.
    pub surged: Option<Surged>,
}

impl Pod {
    /// A Service sends it new connections.
    pub fn is_serving(&self) -> bool {
        self.is_ready && !self.meta.is_deleting() && !self.finished
    }

    /// Its workload, in its namespace.
    pub fn workload_key(&self) -> Option<Key> {
        Some(self.meta.key.sibling(self.workload.as_ref()?))
    }

    pub fn deployment_key(&self) -> Option<Key> {
        Some(self.meta.key.sibling(self.lineage.as_ref()?.deployment()?))
    }
}

/// A pod's priority class, where that is one of Kubernetes' own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Criticality {
    #[default]
    None,
    Cluster,
    Node,
}

/// What a pod's annotation says about a surge.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SurgeWish {
    #[default]
    None,
    Wanted,
    Forbidden,
}

/// The answer to an eviction or a deletion. Only the pod itself shows whether it is leaving.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Accepted,
    /// Any other status, or none in time.
    Refused {
        budget: Option<String>,
        reason: String,
    },
}
