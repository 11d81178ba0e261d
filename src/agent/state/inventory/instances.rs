//! The inventory's part in a read of instances: who wants it, and taking in its answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Inventory;
use crate::agent::wakes::Change;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::instance::Instance;
use crate::model::facts::scope::Scope;
use crate::model::ids::{InstanceId, InstanceKey};
use crate::model::time::Time;
use crate::plan::burst::Haste;
use crate::plan::reads::instances::{after_listing, after_read};

impl Inventory {
    pub fn want_instance(&self, scope: &Scope, key: &InstanceKey, haste: Haste) {
        if let Ok(identity) = &scope.aws_identity {
            self.contents
                .lock()
                .wanted(identity)
                .instances
                .insert(key.clone());
            if haste == Haste::Now {
                self.wakes.on(Change::InstancesWanted(identity));
            }
        }
    }

    /// With whether the last read failed. The caller makes the read, and ends it with `end_instance_read`.
    pub fn take_wanted_instances(&self, identity: &AwsIdentity) -> (BTreeSet<InstanceKey>, bool) {
        let mut contents = self.contents.lock();
        let wanted = contents.wanted(identity);
        (
            std::mem::take(&mut wanted.instances),
            wanted.instance_reads_failing,
        )
    }

    pub fn zone_of(&self, id: &InstanceId) -> Option<String> {
        let tracked = self.pool(&self.home(id)?)?;
        Some(
            tracked
                .snapshot
                .as_ref()?
                .members
                .get(id)?
                .reported
                .zone
                .clone(),
        )
    }

    pub fn store_instances(
        &self,
        asked: &BTreeSet<InstanceKey>,
        found: &BTreeMap<InstanceId, Instance>,
        read_at: Time,
    ) {
        let mut contents = self.contents.lock();

        for key in asked {
            let read = after_read(
                contents.instance_reads.get(key).map(Arc::as_ref),
                found.get(&key.id).cloned(),
                read_at,
            );
            contents.instance_reads.insert(key.clone(), Arc::new(read));
        }
        drop(contents);
        self.announce_instances(asked);
    }

    /// The reads that have failed stay wanted. Only the first failure is news.
    pub fn end_instance_read(&self, identity: &AwsIdentity, failed: &BTreeSet<InstanceKey>) {
        let mut contents = self.contents.lock();
        let wanted = contents.wanted(identity);
        wanted.instances.extend(failed.iter().cloned());
        let was_failing = std::mem::replace(&mut wanted.instance_reads_failing, !failed.is_empty());
        drop(contents);
        if !was_failing {
            self.announce_instances(failed);
        }
    }

    /// Takes in what a listing by tag says of a member.
    pub fn store_listed(&self, key: &InstanceKey, instance: &Instance, read_at: Time) {
        let mut contents = self.contents.lock();
        if let Some(read) = after_listing(
            contents.instance_reads.get(key).map(Arc::as_ref),
            instance,
            read_at,
        ) {
            contents.instance_reads.insert(key.clone(), Arc::new(read));
            self.wakes.on(Change::Instance(key));
        }
    }

    /// The instances that are in no pool, and were last read before `time`.
    pub fn homeless_read_before(&self, time: Time) -> Vec<InstanceKey> {
        let contents = self.contents.lock();
        let old = contents
            .instance_reads
            .iter()
            .filter(|(key, read)| read.read_at < time && !contents.homes.contains_key(&key.id));
        old.map(|(key, _)| key.clone()).collect()
    }

    pub fn forget_instance(&self, key: &InstanceKey) {
        self.contents.lock().instance_reads.remove(key);
    }

    fn announce_instances(&self, keys: &BTreeSet<InstanceKey>) {
        for key in keys {
            if let Some(pool) = self.home(&key.id) {
                self.wakes.on(Change::PoolFacts(&pool));
            }
            self.wakes.on(Change::Instance(key));
        }
    }
}
