//! What wakes which loop: changes to watched objects, and the resync that stands in for every lost event.

use std::collections::BTreeSet;
use std::sync::Weak;
use std::time::Duration;

use tokio::time::Instant;

use super::Agent;
use super::state::inventory::Tracked;
use crate::k8s::store::{Object, Store, in_namespace};
use crate::model::api::names::capi;
use crate::model::facts::hook::Hook;
use crate::model::facts::meta::Meta;
use crate::model::ids::{InstanceKey, Key};
use crate::model::time::{Span, mins};

/// Half of a third of the shortest timeout that AWS allows.
const PATROL: Duration = Duration::from_secs(5);
const WAKES_AT_ONCE: usize = 50;
const WAKE_PAUSE: Duration = Duration::from_millis(20);

pub async fn resync(agent: Weak<Agent>, period: Duration) {
    let mut due = Instant::now();
    loop {
        due = Instant::now().max(due + period.mul_f64(0.8 + fastrand::f64() / 5.0));
        tokio::time::sleep_until(due).await;
        let Some(alive) = agent.upgrade() else { return };
        alive.forget_the_past();
        let instances = alive.resync(true);
        drop(alive);
        wake_in_turn(agent.clone(), instances).await;
    }
}

/// A whole fleet's passes, woken at once, would all wait in memory and ahead of any Spot warning.
pub async fn wake_in_turn(agent: Weak<Agent>, instances: Vec<InstanceKey>) {
    for batch in instances.chunks(WAKES_AT_ONCE) {
        let Some(agent) = agent.upgrade() else { return };
        batch.iter().for_each(|key| agent.wake_instance(key));
        drop(agent);
        tokio::time::sleep(WAKE_PAUSE).await;
    }
}

/// A hook whose message is lost has to be found before it lapses, however long the resync period is.
pub async fn patrol(agent: Weak<Agent>) {
    loop {
        tokio::time::sleep(PATROL).await;
        let Some(agent) = agent.upgrade() else { return };
        agent
            .pools_due_for_hooks()
            .iter()
            .for_each(|pool| agent.want_group(pool, true, None));
    }
}

impl Agent {
    /// Those whose groups have not been read for a third of a served hook's timeout.
    fn pools_due_for_hooks(&self) -> Vec<Key> {
        let now = self.now();
        let overdue = |(pool, tracked): (&Key, &Tracked)| {
            let unread_for = now - tracked.snapshot.as_ref()?.read_at;
            let hooks = tracked.hooks.as_ref()?.by_group.values().flatten();
            let short = hooks.filter(|hook| {
                hook.timeout != Hook::UNKNOWN_TIMEOUT && hook.heartbeat_pace() <= unread_for
            });
            Some((pool.clone(), short.cloned().collect::<Vec<_>>()))
                .filter(|(_, short)| !short.is_empty())
        };
        let pools: Vec<_> = self
            .fleet
            .state
            .lock()
            .pools
            .iter()
            .filter_map(overdue)
            .collect();
        let is_served = |(pool, hooks): &(Key, Vec<Hook>)| {
            self.pool_scope(pool)
                .is_some_and(|scope| hooks.iter().any(|hook| self.serves(&scope, hook)))
        };
        pools
            .into_iter()
            .filter(is_served)
            .map(|(pool, _)| pool)
            .collect()
    }

    fn on<T: Object>(
        &self,
        store: &Store<T>,
        react: impl Fn(&Self, Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) {
        let me = self.me.clone();
        store.on_change(move |old, new| {
            me.upgrade().iter().for_each(|agent| react(agent, old, new))
        });
    }

    fn on_each<T: Object>(
        &self,
        store: &Store<T>,
        react: impl Fn(&Self, &T) + Send + Sync + 'static,
    ) {
        self.on(store, move |agent, old, new| {
            old.into_iter()
                .chain(new)
                .for_each(|object| react(agent, object))
        });
    }

    pub fn connect_triggers(&self) {
        let management = &self.management;
        self.on(&management.policies, |agent, old, new| {
            let status_only = old
                .zip(new)
                .is_some_and(|(old, new)| (&old.meta, &old.settings) == (&new.meta, &new.settings));
            match old.or(new).map(|policy| &policy.meta.key.namespace) {
                Some(namespace) if status_only => agent.loops.policy.wake(namespace),
                Some(namespace) => agent.wake_namespace(namespace),
                None => {}
            }
        });
        self.on_each(&management.namespaces, |agent, namespace| {
            agent.wake_namespace(&namespace.meta.key.name)
        });
        self.on(&management.clusters, |agent, old, new| {
            if let Some(old) = old.filter(|old| new.is_none_or(|new| new.meta.uid != old.meta.uid))
            {
                agent.clusters.close(|key, _| *key == old.meta.key);
            }
            old.or(new)
                .iter()
                .for_each(|cluster| agent.wake_namespace(&cluster.meta.key.namespace));
        });
        for store in [&management.aws_clusters, &management.control_planes] {
            self.on_each(store, |agent, aws| {
                agent.wake_namespace(&aws.meta.key.namespace)
            });
        }
        for store in &management.identities {
            self.on_each(store, |agent, _| {
                agent
                    .namespaces_in_use()
                    .iter()
                    .for_each(|namespace| agent.wake_namespace(namespace))
            });
        }
        self.on_each(&management.machine_pools, |agent, pool| {
            agent.loops.track.wake(&pool.meta.key);
            agent.loops.policy.wake(&pool.meta.key.namespace);
        });
        for store in [&management.aws_pools, &management.managed_pools] {
            self.on(store, |agent, old, new| {
                let Some(key) = old.or(new).map(|infra| &infra.meta.key) else {
                    return;
                };
                for pool in agent.management.machine_pools.find(&in_namespace(
                    &key.namespace,
                    "infra",
                    &key.name,
                )) {
                    agent.loops.track.wake(&pool.meta.key);
                    // CAPA has seen something, or is about to change the hooks.
                    if old.zip(new).is_some_and(|(old, new)| {
                        old.listed != new.listed || old.hooks != new.hooks
                    }) {
                        agent.want_group(&pool.meta.key, false, None);
                    }
                    let version = "launchTemplateVersion";
                    if old.zip(new).is_some_and(|(old, new)| {
                        old.status[version] != new.status[version] || old.spec != new.spec
                    }) {
                        agent.loops.launch.wake(&pool.meta.key);
                    }
                    if old
                        .zip(new)
                        .is_some_and(|(old, new)| old.hooks != new.hooks)
                    {
                        agent.loops.describe.wake(&pool.meta.key);
                    }
                }
                agent.loops.policy.wake(&key.namespace);
            });
        }
        self.on_each(&management.machines, |agent, machine| {
            agent.wake_pair(&machine.meta, agent.instance_of(machine))
        });
        self.on_each(&management.machine_templates, |agent, template| {
            agent.loops.template.wake(&template.meta.key)
        });
        self.on_each(&management.aws_machines, |agent, aws| {
            aws.cloned
                .iter()
                .for_each(|cloned| agent.loops.template.wake(&aws.meta.key.sibling(&cloned.0)));
            agent.wake_pair(
                &aws.meta,
                aws.instance
                    .as_ref()
                    .map(|id| InstanceKey::new(&aws.meta.key.namespace, id)),
            );
        });
        self.on_each(&management.drain_rules, |agent, rule| {
            agent.wake_cases(&rule.meta.key.namespace, |_| true)
        });
        self.on(&management.retirements, |agent, old, new| {
            let Some(key) = old
                .or(new)
                .and_then(|stored| InstanceKey::of_retirement(&stored.meta.key))
            else {
                return;
            };
            if let Some(deleted) =
                old.filter(|old| new.is_none_or(|new| new.meta.uid != old.meta.uid))
            {
                // Deleting a Retirement withdraws it. What AWS or Cluster API still shows is found again.
                let mut open = agent.cases.lock();
                if open
                    .get(&key)
                    .is_some_and(|case| case.replaces.as_ref() != Some(&deleted.meta.uid))
                {
                    open.remove(&key);
                }
            }
            agent.wake_instance(&key);
            agent.loops.record.wake(&key);
        });
    }

    fn wake_pair(&self, meta: &Meta, key: Option<InstanceKey>) {
        key.iter().for_each(|key| self.wake_instance(key));
        self.pool_of(meta)
            .iter()
            .for_each(|pool| self.loops.track.wake(pool));
    }

    pub fn wake_instance(&self, key: &InstanceKey) {
        for queue in [&self.loops.retire, &self.loops.lifecycle, &self.loops.pair] {
            queue.wake(key);
        }
    }

    pub fn wake_members(&self, pool: &Key) {
        self.instances_of(pool)
            .iter()
            .for_each(|key| self.wake_instance(key));
    }

    /// Machines outside pools and open Retirements, which no pool's pass would wake.
    fn wake_strays(&self, namespace: &str) {
        let management = &self.management;
        let machines = management
            .machines
            .within(namespace)
            .into_iter()
            .filter(|machine| machine.meta.label(capi::POOL_NAME).is_none());
        let retirements = management
            .retirements
            .within(namespace)
            .into_iter()
            .filter(|stored| !stored.record.is_finished());
        let keys = machines
            .filter_map(|machine| self.instance_of(&machine))
            .chain(retirements.filter_map(|stored| InstanceKey::of_retirement(&stored.meta.key)));
        keys.for_each(|key| self.wake_instance(&key));
    }

    pub fn wake_cluster(&self, cluster: &Key) {
        for pool in self
            .management
            .machine_pools
            .within(&cluster.namespace)
            .iter()
            .filter(|pool| pool.cluster == cluster.name)
        {
            self.loops.pool.wake(&pool.meta.key);
            self.wake_members(&pool.meta.key);
        }
        self.wake_strays(&cluster.namespace);
    }

    fn wake_namespace(&self, namespace: &str) {
        self.pools_in(namespace)
            .iter()
            .for_each(|pool| self.loops.track.wake(pool));
        self.wake_strays(namespace);
        self.management
            .machine_templates
            .within(namespace)
            .iter()
            .for_each(|template| self.loops.template.wake(&template.meta.key));
        self.loops.policy.wake(&namespace.to_owned());
    }

    fn namespaces_in_use(&self) -> BTreeSet<String> {
        self.management
            .policies
            .all()
            .iter()
            .map(|policy| policy.meta.key.namespace.clone())
            .collect()
    }

    /// Wakes the loops of pools and policies, and gives every instance, those that are leaving first.
    pub fn resync(&self, routine: bool) -> Vec<InstanceKey> {
        let management = &self.management;
        let pools: Vec<Key> = self.fleet.state.lock().pools.keys().cloned().collect();
        let mut keys: BTreeSet<InstanceKey> = self.cases.keys().into_iter().collect();
        for pool in &pools {
            self.want_group(pool, routine, None);
            self.loops.describe.wake(pool);
            self.loops.launch.wake(pool);
            keys.extend(self.instances_of(pool));
        }
        management
            .machine_templates
            .all()
            .iter()
            .for_each(|template| self.loops.template.wake(&template.meta.key));
        management
            .machine_pools
            .all()
            .iter()
            .for_each(|pool| self.loops.track.wake(&pool.meta.key));
        self.namespaces_in_use()
            .iter()
            .for_each(|namespace| self.loops.policy.wake(namespace));
        keys.extend(
            management
                .machines
                .all()
                .iter()
                .filter_map(|machine| self.instance_of(machine)),
        );
        keys.extend(management.aws_machines.all().iter().filter_map(|aws| {
            Some(InstanceKey::new(
                &aws.meta.key.namespace,
                aws.instance.as_ref()?,
            ))
        }));
        for key in management
            .retirements
            .all()
            .iter()
            .filter_map(|stored| InstanceKey::of_retirement(&stored.meta.key))
        {
            self.loops.record.wake(&key);
            keys.insert(key);
        }
        let mut keys = Vec::from_iter(keys);
        keys.sort_by_cached_key(|key| {
            management
                .retirements
                .get(&key.retirement())
                .is_none_or(|stored| stored.record.is_finished())
        });
        keys
    }

    /// Drops what is cached about instances and clusters that are no longer ours.
    fn forget_the_past(&self) {
        let horizon = self.now() - Span(self.config.resync.as_millis() as i64 * 3).max(mins(1));
        self.clusters.close(|_, used_at| used_at < horizon);
        self.cases.forget_cordons_before(horizon);
        let homeless: Vec<InstanceKey> = {
            let fleet = self.fleet.state.lock();
            fleet
                .instance_reads
                .iter()
                .filter(|(key, instance_read)| {
                    instance_read.read_at < horizon && fleet.home(&key.id).is_none()
                })
                .map(|(key, _)| key.clone())
                .collect()
        };
        for key in homeless {
            if self.view(&key).is_none_or(|view| {
                !view.has_pair() && view.record.is_none_or(|record| record.is_finished())
            }) {
                self.fleet.state.lock().instance_reads.remove(&key);
            }
        }
        let in_use = |cluster: &Key| {
            self.management.clusters.get(cluster).is_some()
                || !self
                    .management
                    .aws_machines
                    .within(&cluster.namespace)
                    .is_empty()
        };
        self.fleet
            .state
            .lock()
            .last_aws_identity
            .retain(|cluster, _| in_use(cluster));
    }
}
