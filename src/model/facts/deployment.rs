//! A Deployment, and what ties a pod to it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::meta::Meta;
use crate::model::api::selector::Selector;

/// The fields of a Deployment that decide about a surge.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deployment {
    pub meta: Meta,
    pub replicas: usize,
    pub selector: Selector,
    pub strategy: DeploymentStrategy,
}

impl Deployment {
    pub fn wants_pods(&self) -> bool {
        self.replicas > 0 && !self.meta.is_deleting()
    }
}

/// Whether a Deployment's own rollouts run an extra pod.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DeploymentStrategy {
    #[default]
    Surges,
    MaxSurgeZero,
    Recreate,
}

/// The ReplicaSet of a Deployment's pod. A surged pod keeps this as JSON in an annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lineage {
    pub replica_set: String,
    pub uid: String,
    /// It has an annotation of its own.
    #[serde(skip)]
    pub hash: String,
    /// How many Ready pods the Deployment had when the surge began.
    pub ready: usize,
}

impl Lineage {
    /// Kubernetes names a Deployment's ReplicaSet after it and the hash.
    pub fn deployment(&self) -> Option<&str> {
        self.replica_set.strip_suffix(&self.hash)?.strip_suffix('-')
    }
}

/// What a surged pod has that others do not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Surged {
    /// Its owner references, which a patch can only replace whole.
    pub owners: Vec<Value>,
}
