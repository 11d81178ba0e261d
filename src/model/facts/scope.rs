//! What a pool or a Machine comes under.

use std::sync::Arc;

use super::aws_identity::AwsIdentity;
use super::cluster::Cluster;
use super::pool::{InfraPool, MachinePool};
use crate::model::api::condition::Obstacle;
use crate::model::api::frozen::Frozen;
use crate::model::api::names;
use crate::model::api::policy::Settings;
use crate::model::ids::{AdmissionKey, Key};

/// How much may still be done for a pool or a Machine.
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

impl PoolStage {
    /// A policy has it, and is not giving it up.
    pub fn is_selected(self) -> bool {
        matches!(self, Self::Active | Self::WindingDown)
    }
}

/// The policy, cluster and account that a pool or a Machine comes under.
#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    pub stage: PoolStage,
    pub paused: bool,
    /// It is paused because its policy cannot be read.
    pub is_policy_unread: bool,
    /// The annotation on its policy, which may have run out.
    pub frozen: Option<Frozen>,
    pub policy: Option<String>,
    pub settings: Arc<Settings>,
    pub cluster_key: Key,
    /// `None` once it is deleted, and in standalone mode.
    pub cluster: Option<Arc<Cluster>>,
    /// The cluster's name in AWS tags and the EKS API.
    pub aws_name: String,
    pub aws_identity: Result<AwsIdentity, String>,
    pub owner: Owner,
}

impl Scope {
    /// `None` unless both of a pool's Cluster API objects exist.
    pub fn pool(&self) -> Option<&Pool> {
        match &self.owner {
            Owner::Pool(pool) => Some(pool),
            _ => None,
        }
    }

    /// `None` for a Machine outside pools.
    pub fn pool_name(&self) -> Option<&str> {
        match &self.owner {
            Owner::Pool(pool) => Some(&pool.machine_pool.meta.key.name),
            Owner::MissingPool(name) => Some(name),
            Owner::Standalone => Some(names::standalone::POOL),
            Owner::Machine => None,
        }
    }

    pub fn pool_key(&self) -> Option<Key> {
        Some(self.cluster_key.sibling(self.pool_name()?))
    }

    pub fn admission_key(&self) -> AdmissionKey {
        match self.pool_key() {
            Some(pool) => AdmissionKey::Pool(pool),
            None => AdmissionKey::Machines(self.cluster_key.clone()),
        }
    }

    /// Whether there still is a workload cluster to talk to.
    pub fn has_cluster(&self) -> bool {
        self.cluster.is_some() || self.owner == Owner::Standalone
    }

    /// Whether we may do things of our own choosing.
    pub fn is_free(&self) -> bool {
        self.stage == PoolStage::Active && !self.paused
    }
}

/// What the instances of a scope belong to.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Pool(Pool),
    /// A pool that lacks its MachinePool or its infrastructure pool.
    MissingPool(String),
    /// A Machine outside pools.
    Machine,
    /// The one pool of a standalone agent, which has no objects.
    Standalone,
}

/// A pool's two objects, and who does what for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub machine_pool: Arc<MachinePool>,
    pub infra: Arc<InfraPool>,
    pub pairing: Pairing,
    pub operator: Operator,
    /// Why it is not taken over, although its policy says Full.
    pub takeover_refusal: Option<Obstacle>,
}

impl Pool {
    pub fn is_deleted(&self) -> bool {
        self.infra.meta.is_deleting() || self.machine_pool.meta.is_deleting()
    }
}

/// Who runs a pool's group and launch template.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    /// `ownership: Shared`.
    Capa,
    /// Full is wanted, and CAPA has yet to be paused.
    TakingOver,
    /// `ownership: Full`.
    Poolwarden,
    /// Full is no longer wanted, and CAPA is still paused.
    HandingBack,
    /// A managed node group.
    Eks,
}

impl Operator {
    /// Whether the hooks on the groups are ours to define. CAPA defines those of a pool that it runs.
    pub fn leaves_hooks_to_us(self) -> bool {
        matches!(self, Self::Eks | Self::Poolwarden)
    }

    pub fn is_or_will_be_us(self) -> bool {
        matches!(self, Self::TakingOver | Self::Poolwarden)
    }

    pub fn keeps_capa_paused(self) -> bool {
        matches!(self, Self::Poolwarden | Self::HandingBack)
    }
}

/// Who makes a pool's AWSMachine and Machine pairs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    Create,
    /// CAPA makes the pairs.
    Adopt,
    Off,
    /// Cluster API is too old to read paused objects.
    Unsupported,
}
