//! Which policy, cluster and account a pool or a Machine comes under.

use std::sync::Arc;

use crate::model::api::names;
use crate::model::api::policy::{Pairs, Settings};
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::cluster::Cluster;
use crate::model::facts::machine::Machine;
use crate::model::facts::objects::Policy;
use crate::model::facts::pool::{InfraPool, MachinePool};
use crate::model::facts::scope::{Pairing, Pool, PoolStage, Scope};
use crate::model::ids::Key;

/// What pools and lone Machines have in common.
pub struct Surroundings {
    pub cluster_key: Key,
    pub cluster: Option<Arc<Cluster>>,
    pub namespace_deleting: bool,
    /// The namespace's policies, oldest first.
    pub policies: Vec<Arc<Policy>>,
    pub aws_name: String,
    pub aws_identity: Result<AwsIdentity, String>,
    /// The last access that worked out. Once the objects that gave it are deleted, it still tells who is gone.
    pub last_aws_identity: Option<AwsIdentity>,
}

pub struct PoolObjects {
    pub name: String,
    pub machine_pool: Option<Arc<MachinePool>>,
    pub infra: Option<Arc<InfraPool>>,
    pub capa_makes_pairs: bool,
    pub capi_reads_paused: bool,
}

pub fn selects_pool(policy: &Policy, pool: &MachinePool) -> bool {
    policy
        .settings
        .as_ref()
        .is_ok_and(|settings| settings.selector.matches(&pool.meta.labels))
}

fn selects_machine(policy: &Policy, machine: Option<&Machine>) -> bool {
    let Ok(Some(machines)) = policy.settings.as_ref().map(|settings| &settings.machines) else {
        return false;
    };
    machine.is_none_or(|machine| {
        !machine.is_control_plane() && machines.selector.matches(&machine.meta.labels)
    })
}

pub fn of_pool(around: Surroundings, objects: PoolObjects) -> Scope {
    let (Some(machine_pool), Some(infra)) = (objects.machine_pool, objects.infra) else {
        return Scope {
            pool_name: Some(objects.name),
            ..around.into_scope(None, PoolStage::Orphaned)
        };
    };
    let deleting =
        around.is_deleting() || machine_pool.meta.is_deleting() || infra.meta.is_deleting();
    let (policy, stage) =
        match around.choose(|policy| selects_pool(policy, &machine_pool), deleting) {
            Some((policy, stage)) => (Some(policy), stage),
            None => match infra.meta.annotation(names::POLICY) {
                Some(name) => (
                    around
                        .policies
                        .iter()
                        .find(|policy| policy.meta.key.name == name)
                        .cloned(),
                    PoolStage::Releasing,
                ),
                None => (None, PoolStage::Orphaned),
            },
        };
    let mut scope = around.into_scope(policy, stage);
    let pairing = match scope.settings.pairs {
        _ if !objects.capi_reads_paused => Pairing::Unsupported,
        Pairs::Off => Pairing::Off,
        Pairs::Auto
            if !infra.managed && (objects.capa_makes_pairs || infra.machine_kind_claimed) =>
        {
            Pairing::Adopt
        }
        Pairs::Auto | Pairs::Create => Pairing::Create,
    };
    scope.paused |= machine_pool.meta.is_paused_by_user() || infra.meta.is_paused_by_user();
    Scope {
        pool_name: Some(objects.name),
        pool: Some(Pool {
            machine_pool,
            infra,
            pairing,
        }),
        ..scope
    }
}

/// `machine` is `None` once it is deleted, while its Retirement still has a Node to remove.
pub fn of_machine(around: Surroundings, machine: Option<&Machine>) -> Scope {
    match around.choose(
        |policy| selects_machine(policy, machine),
        around.is_deleting(),
    ) {
        Some((policy, stage)) => around.into_scope(Some(policy), stage),
        None => around.into_scope(None, PoolStage::Orphaned),
    }
}

impl Surroundings {
    fn is_deleting(&self) -> bool {
        self.namespace_deleting
            || self
                .cluster
                .as_ref()
                .is_some_and(|cluster| cluster.meta.is_deleting())
    }

    fn choose(
        &self,
        selects: impl Fn(&Policy) -> bool,
        deleting: bool,
    ) -> Option<(Arc<Policy>, PoolStage)> {
        // The first of the equal minima: the oldest policy that stays, else the oldest that leaves.
        let policy = self
            .policies
            .iter()
            .filter(|policy| selects(policy))
            .min_by_key(|policy| policy.is_leaving())?;
        let stage = match (
            deleting && !policy.meta.has(names::RELEASED),
            policy.is_leaving(),
        ) {
            (true, _) => PoolStage::WindingDown,
            (false, true) => PoolStage::Releasing,
            (false, false) => PoolStage::Active,
        };
        Some((policy.clone(), stage))
    }

    fn into_scope(self, policy: Option<Arc<Policy>>, stage: PoolStage) -> Scope {
        let stage = if self.cluster.is_some() {
            stage
        } else {
            PoolStage::Orphaned
        };
        // An unreadable policy may well select this pool, so nothing is taken away on its account.
        let unreadable = policy.is_none()
            && self
                .policies
                .iter()
                .any(|policy| policy.settings.is_err() && !policy.is_leaving());
        let ending = self.is_deleting() || self.cluster.is_none();
        Scope {
            stage,
            paused: unreadable
                || self
                    .cluster
                    .as_ref()
                    .is_some_and(|cluster| cluster.paused || cluster.meta.is_paused_by_user()),
            settings: policy
                .as_ref()
                .and_then(|policy| policy.settings.clone().ok())
                .unwrap_or_else(|| Arc::new(Settings::default())),
            policy: policy.map(|policy| policy.meta.key.name.clone()),
            aws_identity: self
                .aws_identity
                .or_else(|error| self.last_aws_identity.filter(|_| ending).ok_or(error)),
            cluster_key: self.cluster_key,
            cluster: self.cluster,
            aws_name: self.aws_name,
            pool_name: None,
            pool: None,
        }
    }
}
