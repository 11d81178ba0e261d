//! The two ways in which an agent finds its instances.

use std::sync::Arc;

use crate::model::api::names;
use crate::model::api::policy::Settings;
use crate::model::ids::Key;

/// Where the agent's pools come from.
#[derive(Clone, Debug, Default)]
pub enum Mode {
    /// MachinePools and Machines that a PoolPolicy selects.
    #[default]
    ClusterApi,
    Standalone(Standalone),
}

/// An agent without Cluster API. It has one pool: the tagged instances of the cluster that it runs in.
#[derive(Clone, Debug)]
pub struct Standalone {
    pub namespace: String,
    /// `None` takes any instance that has a Node here.
    pub tag: Option<String>,
    pub cluster_name: Option<String>,
    /// For as long as the namespace has no PoolPolicy.
    pub settings: Arc<Settings>,
}

impl Mode {
    pub fn standalone(&self) -> Option<&Standalone> {
        match self {
            Self::Standalone(standalone) => Some(standalone),
            Self::ClusterApi => None,
        }
    }
}

impl Standalone {
    pub fn pool(&self) -> Key {
        Key::new(&self.namespace, names::standalone::POOL)
    }

    pub fn cluster(&self) -> Key {
        Key::new(&self.namespace, names::standalone::CLUSTER)
    }
}
