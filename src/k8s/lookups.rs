//! Follows the references between the cached objects of the management cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::management::Management;
use super::store::{in_namespace, pool_term};
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::facts::cluster::{AwsCluster, Cluster, Identity};
use crate::model::facts::machine::{AwsMachine, Machine};
use crate::model::facts::meta::{Meta, Reference};
use crate::model::facts::objects::Policy;
use crate::model::facts::pool::{InfraPool, MachinePool};
use crate::model::facts::pool_spec::ClusterDefaults;
use crate::model::facts::scope::Scope;
use crate::model::ids::{InstanceKey, Key};

impl Management {
    /// By rank.
    pub fn policies_in(&self, namespace: &str) -> Vec<Arc<Policy>> {
        let mut policies = self.policies.within(namespace);
        policies.sort_by(|a, b| a.rank().cmp(&b.rank()));
        policies
    }

    pub fn policy_of(&self, scope: &Scope) -> Option<Arc<Policy>> {
        self.policies
            .get(&scope.cluster_key.sibling(scope.policy.as_ref()?))
    }

    pub fn infra_pool(&self, pool: &MachinePool) -> Option<Arc<InfraPool>> {
        let store = [&self.aws_pools, &self.managed_pools]
            .into_iter()
            .find(|store| store.kind.kind == pool.infrastructure.kind)?;
        store.get(&pool.meta.key.sibling(&pool.infrastructure.name))
    }

    pub fn pools_referring_to(&self, infra: &Key) -> Vec<Arc<MachinePool>> {
        self.machine_pools
            .find(&in_namespace(&infra.namespace, "infra", &infra.name))
    }

    /// It has a mark of ours, and no MachinePool refers to it.
    pub fn is_stray(&self, infra: &InfraPool) -> bool {
        let has_it = |pool: &Arc<MachinePool>| {
            self.infra_pool(pool)
                .is_some_and(|own| own.kind == infra.kind)
        };
        infra.is_marked() && !self.pools_referring_to(&infra.meta.key).iter().any(has_it)
    }

    pub fn strays_in(&self, namespace: &str) -> Vec<Arc<InfraPool>> {
        let mut pools = [&self.aws_pools, &self.managed_pools]
            .map(|store| store.within(namespace))
            .concat();
        pools.retain(|infra| self.is_stray(infra));
        pools
    }

    pub fn machines_referring_to(&self, aws: &Key) -> Vec<Arc<Machine>> {
        self.machines
            .find(&in_namespace(&aws.namespace, "infra", &aws.name))
    }

    pub fn cloned_from(&self, template: &Key) -> Vec<Arc<AwsMachine>> {
        self.aws_machines.find(&in_namespace(
            &template.namespace,
            "template",
            &template.name,
        ))
    }

    pub fn has_pairs_by_capa(&self, pool: &Key) -> bool {
        self.aws_machines.has(&format!("{}/capa", pool_term(pool)))
    }

    pub fn identity(&self, reference: &Reference) -> Option<Arc<Identity>> {
        let store = self
            .identities
            .iter()
            .find(|store| store.kind.kind == reference.kind)?;
        store.get(&Key::global(&reference.name))
    }

    /// The object that has the cluster's region and identity. `None` if the Cluster names none.
    pub fn aws_cluster(&self, cluster: &Cluster) -> Result<Option<Arc<AwsCluster>>, String> {
        for (reference, store) in [
            (&cluster.control_plane, &self.control_planes),
            (&cluster.infrastructure, &self.aws_clusters),
        ] {
            if let Some(Reference { kind, name }) = reference
                && kind == store.kind.kind
            {
                let found = store.get(&cluster.meta.key.sibling(name));
                return found
                    .map(Some)
                    .ok_or_else(|| format!("{kind} {name} does not exist"));
            }
        }
        Ok(None)
    }

    pub fn cluster_defaults(&self, scope: &Scope) -> Arc<ClusterDefaults> {
        match scope
            .cluster
            .as_ref()
            .map(|cluster| self.aws_cluster(cluster))
        {
            Some(Ok(Some(aws))) => aws.defaults.clone(),
            _ => Arc::default(),
        }
    }

    /// The pool that a Machine or an AWSMachine belongs to.
    pub fn pool_of(&self, meta: &Meta) -> Option<Key> {
        if let Some(name) = meta.annotation(names::POOL) {
            return Some(meta.key.sibling(name));
        }
        // A long name is hashed in the label.
        let label = meta.label(capi::POOL_NAME)?;
        let pools = self
            .machine_pools
            .find(&in_namespace(&meta.key.namespace, "pool", label));
        Some(
            pools
                .first()
                .map_or_else(|| meta.key.sibling(label), |pool| pool.meta.key.clone()),
        )
    }

    pub fn instance_of(&self, machine: &Machine) -> Option<InstanceKey> {
        let key = &machine.meta.key;
        let by_infra = || {
            self.aws_machines
                .get(&key.sibling(&machine.infrastructure.name))?
                .instance
                .clone()
        };
        let id = machine
            .instance
            .clone()
            .or_else(by_infra)
            .or_else(|| machine.instance_by_name())?;
        Some(InstanceKey::new(&key.namespace, &id))
    }

    /// Every instance for which the pool has a Machine, an AWSMachine or a Retirement.
    pub fn instances_with_objects(&self, pool: &Key) -> BTreeSet<InstanceKey> {
        let term = pool_term(pool);
        let mut keys = BTreeSet::new();
        keys.extend(
            self.aws_machines
                .find(&term)
                .iter()
                .filter_map(|aws| aws.instance_key()),
        );
        keys.extend(
            self.machines
                .find(&term)
                .iter()
                .filter_map(|machine| self.instance_of(machine)),
        );
        keys.extend(
            self.retirements
                .find(&term)
                .iter()
                .filter_map(|stored| stored.instance_key()),
        );
        keys
    }
}
