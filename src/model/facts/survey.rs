//! One reading of a whole cluster, from which `poolwarden plan` makes its forecast.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::api::selector::{Labels, Selector};
use crate::model::facts::cluster::Cluster;
use crate::model::facts::deployment::Deployment;
use crate::model::facts::drain_rule::DrainRule;
use crate::model::facts::machine::Machine;
use crate::model::facts::objects::Policy;
use crate::model::facts::pool::MachinePool;
use crate::model::facts::workload::{Node, Pod};
use crate::model::ids::Key;

/// The objects that say how a cluster's nodes would be drained. Where nothing is installed there are none.
#[derive(Debug, Default)]
pub struct Fleet {
    pub clusters: Vec<Cluster>,
    pub pools: Vec<MachinePool>,
    pub machines: Vec<Machine>,
    /// In the order of their rank.
    pub policies: Vec<Arc<Policy>>,
    pub rules: Vec<Arc<DrainRule>>,
}

/// A Node with all of its labels.
#[derive(Clone, Debug, Default)]
pub struct LabelledNode {
    pub node: Node,
    pub labels: Labels,
}

/// What runs in a cluster.
#[derive(Debug, Default)]
pub struct Survey {
    pub pods: Vec<Arc<Pod>>,
    pub budgets: Vec<DisruptionBudget>,
    pub deployments: BTreeMap<Key, Deployment>,
    /// By claim.
    pub volumes: BTreeMap<Key, Volume>,
    /// Read only if a rule selects by them.
    pub namespace_labels: BTreeMap<String, Labels>,
}

/// A PodDisruptionBudget, as the eviction API sees it.
#[derive(Clone, Debug, Default)]
pub struct DisruptionBudget {
    pub key: Key,
    /// `None` selects nothing.
    pub selector: Option<Selector>,
    pub allowed: usize,
    pub healthy: usize,
    pub desired: usize,
    pub expected: usize,
    /// Its status is older than its spec.
    pub is_stale: bool,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub lets_unready_go: bool,
}

/// A PersistentVolume that a claim is bound to.
#[derive(Clone, Debug, Default)]
pub struct Volume {
    /// A Node has to match one of them, if there are any.
    pub affinity: Vec<Selector>,
    /// Pods on two nodes can mount it at once.
    pub is_shareable: bool,
}

impl LabelledNode {
    pub fn name(&self) -> &str {
        &self.node.meta.key.name
    }
}
