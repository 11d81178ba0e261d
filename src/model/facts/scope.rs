//! What a pool or a Machine comes under.

use std::sync::Arc;

use super::aws_identity::AwsIdentity;
use super::cluster::Cluster;
use super::pool::{InfraPool, MachinePool};
use crate::model::api::policy::Settings;
use crate::model::ids::Key;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolStage {
    Active,
    /// The pool, Cluster or namespace is being deleted: make nothing new.
    WindingDown,
    /// No longer selected: finish what AWS is taking, and remove what is ours.
    Releasing,
    /// Nothing is left to serve; only our marks may remain.
    Orphaned,
}

/// The policy, cluster and account that a pool or a Machine comes under.
#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    pub stage: PoolStage,
    pub paused: bool,
    pub policy: Option<String>,
    pub settings: Arc<Settings>,
    pub cluster_key: Key,
    pub cluster: Option<Arc<Cluster>>,
    /// The cluster's name in AWS tags and the EKS API.
    pub aws_name: String,
    pub aws_identity: Result<AwsIdentity, String>,
    /// `None` for a Machine outside pools.
    pub pool_name: Option<String>,
    pub pool: Option<Pool>,
}

impl Scope {
    pub fn pool_key(&self) -> Option<Key> {
        self.pool_name
            .as_ref()
            .map(|name| self.cluster_key.sibling(name))
    }

    /// Whether we may do things of our own choosing.
    pub fn is_free(&self) -> bool {
        self.stage == PoolStage::Active && !self.paused
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub machine_pool: Arc<MachinePool>,
    pub infra: Arc<InfraPool>,
    pub pairing: Pairing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    Create,
    /// CAPA makes the pairs.
    Adopt,
    Off,
    /// Cluster API is too old to read paused objects.
    Unsupported,
}
