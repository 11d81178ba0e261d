//! What `doctor` learns from an agent that runs dry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Agent;
use crate::k8s::workload::Workload;
use crate::model::api::policy::Ownership;
use crate::model::api::policy_status::PoolReport;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::ids::{InstanceKey, Key};
use crate::plan::select::scope;

pub struct PoolCheck {
    pub key: Key,
    /// `None` if AWS or its cluster did not answer in time.
    pub report: Option<PoolReport>,
    /// cluster-autoscaler may size its group, and the MachinePool does not say so.
    pub fights_autoscaler: bool,
    pub has_direct_hook: bool,
}

pub struct ClusterCheck {
    pub key: Key,
    pub workload: Arc<Workload>,
    pub is_selected: bool,
    /// Worker Nodes that nothing looks after.
    pub unprotected: Vec<String>,
}

/// What an identity is used for.
#[derive(Default)]
pub struct Usage {
    pub full: bool,
}

pub struct DoctorSnapshot {
    pub pools: Vec<PoolCheck>,
    pub clusters: Vec<ClusterCheck>,
    pub accounts: BTreeMap<AwsIdentity, Usage>,
}

impl Agent {
    pub async fn snapshot(&self, patience: Duration) -> DoctorSnapshot {
        let management = &self.management;
        let pools = management
            .machine_pools
            .all()
            .into_iter()
            .filter_map(|pool| self.pool_scope(&pool.meta.key));
        let scopes: Vec<Scope> = pools
            .filter(|scope| scope.stage != PoolStage::Orphaned)
            .collect();
        let clusters = management
            .clusters
            .all()
            .into_iter()
            .filter(|cluster| management.share.includes(&cluster.meta));
        let workloads: Vec<(Key, Arc<Workload>)> = clusters
            .filter_map(|cluster| {
                Some((
                    cluster.meta.key.clone(),
                    self.workload(&scope::of_machine(
                        self.surroundings(cluster.meta.key.clone()),
                        None,
                    ))?,
                ))
            })
            .collect();
        let report = |scope: &Scope| self.pools.lock().get(&scope.pool_key()?)?.report.clone();
        let tried = |workload: &Workload| {
            workload.failure().is_some() || workload.nodes.health.borrow().listed_at.is_some()
        };
        let until = tokio::time::Instant::now() + patience;
        while !(scopes.iter().all(|scope| report(scope).is_some())
            && workloads.iter().all(|(_, workload)| tried(workload)))
            && tokio::time::Instant::now() < until
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let mut snapshot = DoctorSnapshot {
            pools: Vec::new(),
            clusters: Vec::new(),
            accounts: BTreeMap::new(),
        };
        let mut selected: BTreeSet<Key> = scopes
            .iter()
            .map(|scope| scope.cluster_key.clone())
            .collect();
        for (scope, pool) in scopes
            .iter()
            .filter_map(|scope| Some((scope, scope.pool.as_ref()?)))
        {
            let tracked = self.fleet.state.lock().tracked(scope).cloned();
            let mut groups = tracked
                .iter()
                .flat_map(|tracked| &tracked.snapshot)
                .flat_map(|snapshot| &snapshot.groups);
            let mut hooks = tracked
                .iter()
                .flat_map(|tracked| &tracked.hooks)
                .flat_map(|hooks| hooks.by_group.values().flatten());
            snapshot.pools.push(PoolCheck {
                key: pool.machine_pool.meta.key.clone(),
                report: report(scope),
                // EKS tags every managed group for the autoscaler, whether one runs or not.
                fights_autoscaler: !pool.infra.managed
                    && !pool.machine_pool.is_autoscaled()
                    && groups
                        .any(|group| group.tags.contains_key("k8s.io/cluster-autoscaler/enabled")),
                has_direct_hook: hooks.any(|hook| {
                    hook.target.as_ref().is_some_and(|arn| {
                        self.config.queues.iter().any(|queue| queue.has_arn(arn))
                    })
                }),
            });
            if let Ok(aws_identity) = &scope.aws_identity {
                let usage = snapshot.accounts.entry(aws_identity.clone()).or_default();
                usage.full |= !pool.infra.managed
                    && scope.settings.ownership == Ownership::Full
                    && self.config.standalone.is_none();
            }
        }
        for (key, workload) in workloads {
            let mut unprotected = Vec::new();
            let members = scopes
                .iter()
                .filter_map(Scope::pool_key)
                .filter(|_| self.config.standalone.is_some())
                .flat_map(|pool| self.instances_of(&pool));
            let by_name: BTreeSet<Key> = members
                .filter_map(|member| Some(self.view(&member)?.node.present()?.meta.key.clone()))
                .collect();
            for node in workload
                .nodes
                .all()
                .iter()
                .filter(|node| !node.is_control_plane && !by_name.contains(&node.meta.key))
            {
                let view = node
                    .instance
                    .as_ref()
                    .and_then(|id| self.view(&InstanceKey::new(&key.namespace, id)));
                match view.filter(|view| view.is_ours() && view.scope.stage != PoolStage::Orphaned)
                {
                    Some(view) => drop(selected.insert(view.scope.cluster_key)),
                    None => unprotected.push(node.meta.key.name.clone()),
                }
            }
            snapshot.clusters.push(ClusterCheck {
                is_selected: selected.contains(&key),
                key,
                workload,
                unprotected,
            });
        }
        snapshot
    }
}
