//! The loop of a namespace's policies.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::agent::Agent;
use crate::model::api::names;
use crate::model::facts::objects::Policy;
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::ids::InstanceKey;
use crate::plan::policy::{self, PolicyView};
use crate::plan::select::scope::selects_pool;
use crate::runtime::PassResult;

impl Agent {
    pub async fn policy_pass(&self, namespace: &str) -> PassResult {
        self.damper.lull().await;
        let scopes: Vec<Scope> = self
            .pools_in(namespace)
            .iter()
            .filter_map(|key| self.pool_scope(key))
            .collect();
        let mut result = Ok(None);
        for policy in self.policies_in(namespace) {
            let view = self.policy_view(&policy, &scopes);
            result = self
                .execute_on_objects(&policy::plan(&view, self.now()), &policy.meta.key)
                .await
                .and(result);
            if !view.holding.is_empty() && !self.config.dry_run {
                result = result.map(|_| Some(Duration::from_millis(500)));
            }
        }
        result
    }

    fn policy_view<'a>(&self, policy: &'a Policy, scopes: &[Scope]) -> PolicyView<'a> {
        let (namespace, name) = (&policy.meta.key.namespace, &policy.meta.key.name);
        let served = || {
            scopes
                .iter()
                .filter(|scope| scope.stage != PoolStage::Orphaned)
                .filter_map(|scope| Some((scope, scope.pool.as_ref()?)))
        };
        let own = || served().filter(|(scope, _)| scope.policy.as_ref() == Some(name));
        let reports = own().map(|(_, pool)| {
            self.pools
                .lock()
                .get(&pool.machine_pool.meta.key)?
                .report
                .clone()
        });
        let lost = served().filter(|(scope, pool)| {
            scope.policy.as_ref() != Some(name)
                && !policy.is_leaving()
                && selects_pool(policy, &pool.machine_pool)
        });
        let mut holding = BTreeSet::new();
        let leaves_marks = self.config.standalone.is_none();
        if policy.is_leaving() && leaves_marks {
            let unfinished = own().filter(|(scope, pool)| {
                scope.stage == PoolStage::WindingDown || pool.infra.meta.has(names::POLICY)
            });
            holding.extend(
                unfinished.map(|(_, pool)| format!("pool {}", pool.machine_pool.meta.key.name)),
            );
            let aws_machines = self
                .management
                .aws_machines
                .within(namespace)
                .into_iter()
                .filter(|aws| aws.is_ours());
            let machines = self
                .management
                .machines
                .within(namespace)
                .into_iter()
                .filter(|machine| machine.has_our_hooks());
            let keys = aws_machines
                .filter_map(|aws| Some(InstanceKey::new(namespace, aws.instance.as_ref()?)))
                .chain(machines.filter_map(|machine| self.instance_of(&machine)));
            let scopes = keys
                .filter_map(|key| self.view(&key))
                .map(|view| view.scope);
            let marked = scopes.filter(|scope| {
                scope.stage == PoolStage::Orphaned || scope.policy.as_ref() == Some(name)
            });
            holding.extend(marked.map(|scope| {
                scope.pool_name.map_or_else(
                    || format!("Machines of {}", scope.cluster_key.name),
                    |pool| format!("pool {pool}"),
                )
            }));
        }
        PolicyView {
            policy,
            pools: reports.collect(),
            shadowed: lost
                .filter_map(|(scope, _)| scope.pool_name.clone().zip(scope.policy.clone()))
                .collect(),
            holding: Vec::from_iter(holding),
            leaves_marks,
        }
    }
}
