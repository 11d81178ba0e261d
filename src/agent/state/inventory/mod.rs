//! What AWS has said of pools and instances, and what the planners want read next.

pub mod groups;
pub mod instances;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::agent::state::cordons::Cordons;
use crate::agent::wakes::{Audience, Change, Wakes};
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::group::{GroupSnapshot, HookSet};
use crate::model::facts::instance::InstanceRead;
use crate::model::facts::scope::Scope;
use crate::model::facts::tracked_pool::{Source, TrackedPool};
use crate::model::failure::Failure;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::Time;
use crate::plan::pool::answers::Answers;

/// The cache of AWS. Each answer comes from one moment, because it is taken under one lock.
pub struct Inventory {
    contents: Mutex<Contents>,
    groups_read: Notify,
    wakes: Arc<Wakes>,
    cordons: Arc<Cordons>,
}

#[derive(Default)]
struct Contents {
    pools: BTreeMap<Key, Arc<TrackedPool>>,
    /// The pool of each member and recent member.
    homes: BTreeMap<InstanceId, Key>,
    instance_reads: BTreeMap<InstanceKey, Arc<InstanceRead>>,
    wanted: BTreeMap<AwsIdentity, Wanted>,
}

/// The reads that are due for one identity.
#[derive(Default)]
struct Wanted {
    groups: WantedGroups,
    instances: BTreeSet<InstanceKey>,
    instance_reads_failing: bool,
}

/// The pools whose groups are to be read, and who is waiting for that.
#[derive(Default)]
pub struct WantedGroups {
    pub pools: BTreeMap<Key, Trigger>,
    /// Woken when the groups are read, changed or not.
    pub askers: BTreeSet<InstanceKey>,
}

/// Why a read is wanted. An event outranks the resync, whose finds count as repairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    Resync,
    Event,
}

/// What AWS has said of a pool and of some of its instances.
pub struct AwsFacts {
    /// `None` also if it was read under another identity or from another group.
    pub tracked: Option<Arc<TrackedPool>>,
    pub instance_reads: BTreeMap<InstanceId, Arc<InstanceRead>>,
    pub instance_reads_failing: bool,
}

impl Inventory {
    pub fn new(wakes: Arc<Wakes>, cordons: Arc<Cordons>) -> Self {
        Self {
            contents: Mutex::default(),
            groups_read: Notify::new(),
            wakes,
            cordons,
        }
    }

    pub fn pool(&self, key: &Key) -> Option<Arc<TrackedPool>> {
        self.contents.lock().pools.get(key).cloned()
    }

    pub fn pools(&self) -> BTreeMap<Key, Arc<TrackedPool>> {
        self.contents.lock().pools.clone()
    }

    pub fn pools_where(
        &self,
        test: impl Fn(&Key, &TrackedPool) -> bool,
    ) -> BTreeMap<Key, Arc<TrackedPool>> {
        let contents = self.contents.lock();
        let matching = contents
            .pools
            .iter()
            .filter(|(key, tracked)| test(key, tracked));
        matching
            .map(|(key, tracked)| (key.clone(), tracked.clone()))
            .collect()
    }

    /// The pool that has the instance, or lately had it.
    pub fn home(&self, id: &InstanceId) -> Option<Key> {
        self.contents.lock().homes.get(id).cloned()
    }

    pub fn of_instance(&self, scope: &Scope, id: &InstanceId) -> AwsFacts {
        let contents = self.contents.lock();
        contents.facts(scope, contents.tracked(scope), [id])
    }

    pub fn of_pool(&self, scope: &Scope) -> AwsFacts {
        let contents = self.contents.lock();
        let tracked = contents.tracked(scope);
        let snapshot = tracked.and_then(|tracked| tracked.snapshot.as_ref());
        contents.facts(
            scope,
            tracked,
            snapshot
                .into_iter()
                .flat_map(|snapshot| snapshot.members.keys()),
        )
    }

    /// Begins or ends the reading of a pool. If its source has changed, all that was read of it is dropped.
    pub fn track(&self, key: &Key, source: Option<Source>) {
        {
            let mut contents = self.contents.lock();
            if contents.pools.get(key).map(|tracked| &tracked.source) == source.as_ref() {
                return;
            }
            contents.set_snapshot(key, None);
            contents.pools.remove(key);
            if let Some(source) = source {
                contents
                    .pools
                    .insert(key.clone(), Arc::new(TrackedPool::new(source)));
            }
        }
        self.want_everything(key, Trigger::Event);
        self.wakes
            .on(Change::Shared(Audience::MembersOf(key.clone())));
    }

    /// Stores a read, unless the pool has moved on while AWS was being read.
    pub fn update(&self, key: &Key, source: &Source, change: impl FnOnce(&mut TrackedPool)) {
        if let Some(tracked) = self.contents.lock().pool_mut(key, source) {
            change(tracked);
        }
        self.wakes.on(Change::PoolFacts(key));
    }

    pub fn store_hooks(&self, key: &Key, source: &Source, hooks: HookSet) {
        let mut changed = false;
        self.update(key, source, |tracked| {
            changed = tracked
                .hooks
                .as_ref()
                .is_none_or(|old| old.by_group != hooks.by_group);
            tracked.hooks = Some(Arc::new(hooks));
            tracked.hooks_failure = None;
        });
        if changed {
            self.wakes
                .on(Change::Shared(Audience::MembersOf(key.clone())));
        }
    }

    /// The members go by assumed hooks until a read succeeds.
    pub fn fail_hooks(&self, key: &Key, source: &Source, failure: &Failure) {
        let mut is_news = false;
        self.update(key, source, |tracked| {
            is_news = tracked.hooks_failure.replace(failure.to_string()).is_none()
        });
        if is_news {
            self.wakes
                .on(Change::Shared(Audience::MembersOf(key.clone())));
        }
    }

    /// A refusal wakes nothing: its lane is retried at its own pace.
    pub fn store_answers(&self, key: &Key, answers: &Answers, now: Time) {
        if let Some(tracked) = self.contents.lock().pools.get_mut(key) {
            answers.apply(Arc::make_mut(tracked), now);
        }
        if answers.wrote_to_aws {
            self.want_everything(key, Trigger::Event);
        }
    }

    /// Has the reads made that were wanted without haste.
    pub fn make_wanted_reads(&self) {
        for (identity, wanted) in &self.contents.lock().wanted {
            if !wanted.groups.pools.is_empty() {
                self.wakes.on(Change::GroupsWanted(identity));
            }
            if !wanted.instances.is_empty() {
                self.wakes.on(Change::InstancesWanted(identity));
            }
        }
    }

    pub fn want_everything(&self, pool: &Key, trigger: Trigger) {
        self.want_groups(pool, trigger, None);
        self.wakes.on(Change::HooksOutdated(pool));
        self.wakes.on(Change::LaunchOutdated(pool));
    }
}

impl Contents {
    fn tracked(&self, scope: &Scope) -> Option<&Arc<TrackedPool>> {
        let tracked = self.pools.get(&scope.pool_key()?)?;
        (tracked.source == Source::of(scope)?).then_some(tracked)
    }

    fn facts<'a>(
        &self,
        scope: &Scope,
        tracked: Option<&Arc<TrackedPool>>,
        ids: impl IntoIterator<Item = &'a InstanceId>,
    ) -> AwsFacts {
        let mut instance_reads = BTreeMap::new();
        for id in ids {
            if let Some(read) = self
                .instance_reads
                .get(&InstanceKey::new(&scope.cluster_key.namespace, id))
            {
                instance_reads.insert(id.clone(), read.clone());
            }
        }
        let wanted = scope
            .aws_identity
            .as_ref()
            .ok()
            .and_then(|identity| self.wanted.get(identity));
        AwsFacts {
            tracked: tracked.cloned(),
            instance_reads,
            instance_reads_failing: wanted.is_some_and(|wanted| wanted.instance_reads_failing),
        }
    }

    fn pool_mut(&mut self, key: &Key, source: &Source) -> Option<&mut TrackedPool> {
        self.pools
            .get_mut(key)
            .filter(|tracked| tracked.source == *source)
            .map(Arc::make_mut)
    }

    fn wanted(&mut self, identity: &AwsIdentity) -> &mut Wanted {
        self.wanted.entry(identity.clone()).or_default()
    }

    /// Keeps `homes` in step.
    fn set_snapshot(&mut self, pool: &Key, new: Option<Arc<GroupSnapshot>>) {
        let Some(tracked) = self.pools.get_mut(pool) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut Arc::make_mut(tracked).snapshot, new.clone()) {
            for id in old.members.keys().chain(old.departed.keys()) {
                if !new.as_ref().is_some_and(|new| new.knows(id))
                    && self.homes.get(id) == Some(pool)
                {
                    self.homes.remove(id);
                }
            }
        }
        for id in new.iter().flat_map(|new| new.members.keys()) {
            if self.homes.get(id) != Some(pool) {
                self.homes.insert(id.clone(), pool.clone());
            }
        }
    }
}
