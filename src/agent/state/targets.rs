//! The drains that want their target groups read, and each account's last list of those.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agent::wakes::{Change, Wakes};
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::target_group::{TargetGroup, TargetQuery};
use crate::model::ids::InstanceKey;
use crate::model::time::Time;

/// An entry for each identity that a drain has asked about.
pub struct Targets {
    entries: Mutex<BTreeMap<AwsIdentity, Entry>>,
    wakes: Arc<Wakes>,
}

#[derive(Default)]
struct Entry {
    wanted: BTreeMap<InstanceKey, TargetQuery>,
    groups: Vec<TargetGroup>,
    listed_at: Time,
}

impl Targets {
    pub fn new(wakes: Arc<Wakes>) -> Self {
        Self {
            entries: Mutex::default(),
            wakes,
        }
    }

    pub fn want(&self, identity: &AwsIdentity, key: &InstanceKey, query: TargetQuery) {
        self.entries
            .lock()
            .entry(identity.clone())
            .or_default()
            .wanted
            .insert(key.clone(), query);
        self.wakes.on(Change::TargetsWanted(identity));
    }

    /// They stay wanted until they are `answered`, so that asking again during the read costs no second one.
    pub fn wanted(&self, identity: &AwsIdentity) -> BTreeMap<InstanceKey, TargetQuery> {
        self.entries
            .lock()
            .entry(identity.clone())
            .or_default()
            .wanted
            .clone()
    }

    pub fn answered(&self, identity: &AwsIdentity, key: &InstanceKey) {
        self.entries
            .lock()
            .entry(identity.clone())
            .or_default()
            .wanted
            .remove(key);
    }

    pub fn groups_since(&self, identity: &AwsIdentity, time: Time) -> Option<Vec<TargetGroup>> {
        let entries = self.entries.lock();
        let entry = entries
            .get(identity)
            .filter(|entry| entry.listed_at >= time)?;
        Some(entry.groups.clone())
    }

    pub fn set_groups(&self, identity: &AwsIdentity, groups: Vec<TargetGroup>, listed_at: Time) {
        let mut entries = self.entries.lock();
        let entry = entries.entry(identity.clone()).or_default();
        (entry.groups, entry.listed_at) = (groups, listed_at);
    }
}
