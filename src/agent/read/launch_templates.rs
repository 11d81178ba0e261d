//! Reads what a pool's rollout depends on: its launch template, its refreshes and its bootstrap Secret.

use std::sync::Arc;

use crate::agent::Agent;
use crate::agent::state::inventory::{Locator, Tracked};
use crate::aws::Account;
use crate::k8s::api::Filter;
use crate::k8s::kinds;
use crate::k8s::store::Store;
use crate::model::facts::cluster::Secret;
use crate::model::facts::known::Known;
use crate::model::facts::launch_template::LaunchFacts;
use crate::model::facts::pool_spec::{Bootstrap, ClusterDefaults, UserData};
use crate::model::facts::scope::{Pool, Scope};
use crate::model::failure::{Class, Fallible};
use crate::model::ids::Key;
use crate::model::text::sha256_hex;
use crate::plan::pool::full::desired;
use crate::plan::pool::ownership;
use crate::runtime::{PassResult, Task};

/// Under Shared, enough versions to see a change that CAPA made while no agent ran.
const RECENT_VERSIONS: i64 = 20;

/// One watch per Secret, so that no other Secret is ever in memory.
pub struct SecretWatch {
    key: Key,
    store: Arc<Store<Secret>>,
    _task: Task,
}

impl SecretWatch {
    pub fn has_failed(&self) -> bool {
        self.store.health.borrow().failure.is_some()
    }
}

impl Agent {
    pub fn cluster_defaults(&self, scope: &Scope) -> Arc<ClusterDefaults> {
        let aws = scope
            .cluster
            .as_ref()
            .and_then(|cluster| self.aws_cluster(cluster).ok()?);
        aws.map(|aws| aws.defaults.clone()).unwrap_or_default()
    }

    /// Starts watching the pool's bootstrap Secret on first use.
    pub fn bootstrap(&self, pool: &Pool) -> Known<Bootstrap> {
        let owner = &pool.machine_pool.meta.key;
        let mut pools = self.pools.lock();
        let Some(memory) = pools.get_mut(owner) else {
            return Known::Unknown;
        };
        let Some(key) = pool
            .machine_pool
            .bootstrap_secret
            .as_ref()
            .filter(|_| !pool.infra.managed)
            .map(|name| owner.sibling(name))
        else {
            memory.secret = None;
            return Known::Absent;
        };
        memory.secret.take_if(|watch| watch.key != key);
        let watch = memory
            .secret
            .get_or_insert_with(|| self.watch_secret(key, owner.clone()));
        let health = watch.store.health.borrow();
        match watch.store.get(&watch.key).and_then(|secret| {
            secret
                .data
                .get("value")
                .filter(|value| !value.is_empty())
                .cloned()
        }) {
            _ if !health.is_current() => Known::Unknown,
            Some(value) => Known::Present(Bootstrap {
                secret: watch.key.to_string(),
                hash: sha256_hex(&value),
                data: UserData(value),
            }),
            None => Known::Absent,
        }
    }

    fn watch_secret(&self, key: Key, pool: Key) -> SecretWatch {
        let (store, wake) = (
            Store::new(kinds::SECRET),
            self.callback(move |agent| agent.loops.pool.wake(&pool)),
        );
        let (on_change, mut health) = (wake.clone(), store.health.subscribe());
        store.on_change(move |_, _| on_change());
        let keep = store
            .clone()
            .keep(self.management.api.clone(), Filter::only(&key));
        let report = async move {
            while health.changed().await.is_ok() {
                wake();
            }
        };
        SecretWatch {
            key,
            store,
            _task: Task::spawn(async move { futures::future::join(keep, report).await.0 }),
        }
    }

    pub async fn launch_pass(&self, key: &Key) -> PassResult {
        let tracked = self.fleet.state.lock().pools.get(key).cloned();
        let (Some(tracked), Some(scope)) = (tracked, self.pool_scope(key)) else {
            return Ok(None);
        };
        let account = self.cloud.account(&tracked.source.aws_identity).await;
        let read = self.read_launch(account.as_ref(), &tracked, &scope).await;
        self.update(key, &tracked.source, |tracked| {
            tracked.launch_failure = read.as_ref().err().map(ToString::to_string);
            tracked.launch = read.clone().ok().map(Arc::new).or(tracked.launch.take());
        });
        read.map(|_| None)
    }

    async fn read_launch(
        &self,
        account: &dyn Account,
        tracked: &Tracked,
        scope: &Scope,
    ) -> Fallible<LaunchFacts> {
        let (mut facts, known) = (
            LaunchFacts {
                read_at: self.now(),
                ..LaunchFacts::default()
            },
            tracked.launch.as_deref(),
        );
        let name = match &tracked.source.locator {
            Locator::Group(name) => name,
            Locator::Tagged => return Ok(facts),
            Locator::NodeGroup(name) => {
                facts.refreshes = account
                    .updates(
                        &tracked.source.aws_name,
                        name,
                        known.map_or(&[], |known| &known.refreshes),
                    )
                    .await?;
                return Ok(facts);
            }
        };
        let full = scope
            .pool
            .as_ref()
            .filter(|pool| ownership::is_wanted(scope, pool));
        // Only our own writes change the older versions without adding a newer one.
        let unchanged = known.filter(|known| {
            known.read_at > tracked.written_at && known.lookup.is_some() == full.is_some()
        });
        let depth = if full.is_some() {
            i64::MAX
        } else {
            RECENT_VERSIONS
        };
        // In this order, so that the refresh which CAPA starts with a new version is never missed.
        facts.template = account
            .template(
                name,
                unchanged.and_then(|known| known.template.as_ref()),
                depth,
            )
            .await?;
        facts.refreshes = account.refreshes(name).await?;
        let query = full.and_then(|pool| {
            desired::query(
                desired::supported(&pool.infra).ok()?,
                &pool.machine_pool,
                &self.cluster_defaults(scope),
            )
            .ok()
        });
        if let Some(query) = query {
            let found = match account.look_up(&query).await {
                Err(failure) if matches!(failure.class, Class::Unavailable | Class::Throttled) => {
                    return Err(failure);
                }
                other => other.map_err(|failure| failure.to_string()),
            };
            facts.lookup = Some((query, found));
        }
        Ok(facts)
    }
}
