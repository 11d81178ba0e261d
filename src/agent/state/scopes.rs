//! Gathers the objects that say what a pool or a Machine comes under.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::k8s::kinds;
use crate::k8s::management::Management;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::cluster::{AwsCluster, Namespace};
use crate::model::facts::machine::Machine;
use crate::model::facts::mode::{Mode, Standalone};
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::ids::Key;
use crate::plan::select::scope::{PoolObjects, Surroundings};
use crate::plan::select::{identity, scope};

/// Gives scopes from the watched objects, and remembers each Cluster's last AWS identity for when those are deleted.
pub struct Scopes {
    management: Arc<Management>,
    mode: Mode,
    default_region: Option<String>,
    last_identities: Mutex<BTreeMap<Key, AwsIdentity>>,
}

impl Scopes {
    pub fn new(management: Arc<Management>, mode: Mode, default_region: Option<String>) -> Self {
        Self {
            management,
            mode,
            default_region,
            last_identities: Mutex::default(),
        }
    }

    /// Every pool that exists, selected or not.
    pub fn pools(&self) -> Vec<Key> {
        match &self.mode {
            Mode::ClusterApi => self
                .management
                .machine_pools
                .all()
                .iter()
                .map(|pool| pool.meta.key.clone())
                .collect(),
            Mode::Standalone(standalone) => vec![standalone.pool()],
        }
    }

    pub fn pools_in(&self, namespace: &str) -> Vec<Key> {
        match &self.mode {
            Mode::Standalone(standalone) if standalone.namespace == namespace => {
                vec![standalone.pool()]
            }
            _ => self
                .management
                .machine_pools
                .within(namespace)
                .iter()
                .map(|pool| pool.meta.key.clone())
                .collect(),
        }
    }

    /// `None` if the pool is gone, or is another agent's.
    pub fn of_pool(&self, key: &Key) -> Option<Scope> {
        self.find_pool(key, None)
    }

    /// Also for a pool that is gone, while an instance still names it. `None` if it is another agent's.
    pub fn of_named_pool(&self, key: &Key, cluster: &str) -> Option<Scope> {
        self.find_pool(key, Some(cluster))
    }

    pub fn of_machine(&self, cluster: Key, machine: Option<&Machine>) -> Scope {
        scope::of_machine(self.surroundings(cluster), machine)
    }

    /// For an instance that only a Retirement names. It is active, so that the Retirement gets an answer.
    pub fn of_stranger(&self, namespace: &str) -> Scope {
        Scope {
            stage: PoolStage::Active,
            ..self.of_machine(Key::new(namespace, ""), None)
        }
    }

    /// Forgets the identity of a deleted Cluster once its namespace has no AWSMachine left.
    pub fn forget_deleted_clusters(&self) {
        let management = &self.management;
        self.last_identities.lock().retain(|cluster, _| {
            management.clusters.get(cluster).is_some()
                || !management
                    .aws_machines
                    .within(&cluster.namespace)
                    .is_empty()
        });
    }

    /// `named_cluster` stands in for that of a MachinePool that is gone.
    fn find_pool(&self, key: &Key, named_cluster: Option<&str>) -> Option<Scope> {
        if let Mode::Standalone(standalone) = &self.mode
            && standalone.pool() == *key
        {
            return Some(self.of_standalone(standalone));
        }
        let management = &self.management;
        let machine_pool = management.machine_pools.get(key);
        let cluster_key = match &machine_pool {
            Some(pool) if !management.share.includes(&pool.meta) => return None,
            Some(pool) => key.sibling(&pool.cluster),
            None => key.sibling(named_cluster?),
        };

        let objects = PoolObjects {
            name: key.name.clone(),
            infra: machine_pool
                .as_ref()
                .and_then(|pool| management.infra_pool(pool)),
            machine_pool,
            capa_makes_pairs: management.has_pairs_by_capa(key),
            // The release that began to read paused objects also brought this CRD.
            capi_reads_paused: management.is_served(kinds::DRAIN_RULE),
        };
        Some(scope::of_pool(self.surroundings(cluster_key), objects))
    }

    fn of_standalone(&self, standalone: &Standalone) -> Scope {
        let namespace = self
            .management
            .namespaces
            .get(&Key::global(&standalone.namespace));
        let policies = self.management.policies_in(&standalone.namespace);
        let aws_identity = self.identity(None, namespace.as_deref());
        scope::of_standalone(
            standalone,
            namespace.as_ref().map(|namespace| &namespace.meta),
            &policies,
            aws_identity,
        )
    }

    fn identity(
        &self,
        aws: Option<&AwsCluster>,
        namespace: Option<&Namespace>,
    ) -> Result<AwsIdentity, String> {
        let region = aws
            .and_then(|aws| aws.region.as_ref())
            .or(self.default_region.as_ref());
        let region = region.ok_or("the cluster names no region, and AWS_REGION is not set")?;
        let namespace = namespace.ok_or("its namespace has not been seen yet")?;
        let first = aws.and_then(|aws| aws.identity.as_ref());
        identity::resolve(region, first, &namespace.meta, |link| {
            self.management.identity(link)
        })
    }

    fn surroundings(&self, cluster_key: Key) -> Surroundings {
        let cluster = self.management.clusters.get(&cluster_key);
        let namespace = self
            .management
            .namespaces
            .get(&Key::global(&cluster_key.namespace));
        let aws_cluster = match &cluster {
            Some(cluster) => self.management.aws_cluster(cluster),
            None => Err(format!("Cluster {} does not exist", cluster_key.name)),
        };
        let mut eks_name = None;
        let aws_identity = aws_cluster.and_then(|aws| {
            let resolved = self.identity(aws.as_deref(), namespace.as_deref());
            self.remember(&cluster_key, &resolved);
            eks_name = aws.and_then(|aws| aws.eks_name.clone());
            resolved
        });
        let last_aws_identity = self.last_identities.lock().get(&cluster_key).cloned();
        Surroundings {
            namespace_deleting: namespace.is_some_and(|namespace| namespace.meta.is_deleting()),
            policies: self.management.policies_in(&cluster_key.namespace),
            aws_name: eks_name.unwrap_or_else(|| cluster_key.name.clone()),
            last_aws_identity,
            aws_identity,
            cluster,
            cluster_key,
        }
    }

    fn remember(&self, cluster: &Key, resolved: &Result<AwsIdentity, String>) {
        let mut last = self.last_identities.lock();
        match resolved {
            Ok(identity) if last.get(cluster) == Some(identity) => {}
            Ok(identity) => {
                last.insert(cluster.clone(), identity.clone());
            }
            // A refusal by the identity is not to be outlived by deleting the Cluster.
            Err(_) => {
                last.remove(cluster);
            }
        }
    }
}
