//! What each pool's last admission has decided.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agent::wakes::{Audience, Change, Wakes};
use crate::model::api::policy_status::DisruptionReport;
use crate::model::facts::findings::Findings;
use crate::model::ids::{AdmissionKey, InstanceId, InstanceKey};
use crate::plan::admission::Rulings;
use crate::plan::admission::refusal::Refusal;
use crate::plan::admission::supply::Supply;
use crate::plan::admission::wear_memory::WearMemory;

/// The rulings, for the instances' passes to read. An admission itself is in its Retirement, so losing these costs nothing.
pub struct LastRulings {
    by_key: Mutex<BTreeMap<AdmissionKey, (Rulings, DisruptionReport)>>,
    wakes: Arc<Wakes>,
}

/// The keys whose values differ.
fn changed<'a, T: PartialEq>(
    old: &'a BTreeMap<InstanceId, T>,
    new: &'a BTreeMap<InstanceId, T>,
) -> impl Iterator<Item = &'a InstanceId> {
    new.keys().filter(|id| old.get(id) != new.get(id))
}

impl LastRulings {
    pub fn new(wakes: Arc<Wakes>) -> Self {
        Self {
            by_key: Mutex::default(),
            wakes,
        }
    }

    /// Wakes only the instances whose ruling has changed.
    pub fn set(&self, key: &AdmissionKey, mut new: Rulings, report: DisruptionReport) {
        let mut by_key = self.by_key.lock();
        let old = by_key.remove(key).unwrap_or_default().0;
        new.replacements = new.replacements.or(old.replacements.clone());
        new.wear = new.wear.or(old.wear.clone());
        if old.wear.is_none() && new.wear.is_some() {
            self.wakes.on(Change::Shared(Audience::DrainsIn(
                key.namespace().to_owned(),
            )));
        }
        let mut woken = BTreeSet::from_iter(changed(&old.refusals, &new.refusals));
        woken.extend(changed(&old.supplies, &new.supplies));
        let none = BTreeSet::new();
        let [before, after] = [&old, &new].map(|one| one.replacements.as_ref().unwrap_or(&none));
        woken.extend(before.symmetric_difference(after));
        let no_wear = BTreeMap::new();
        let [before, after] = [&old, &new].map(|one| one.wear.as_ref().unwrap_or(&no_wear));
        woken.extend(changed(before, after).chain(changed(after, before)));
        for id in woken {
            let instance = InstanceKey::new(key.namespace(), id);
            self.wakes.on(Change::Drain(&instance));
        }
        by_key.insert(key.clone(), (new, report));
    }

    pub fn forget(&self, key: &AdmissionKey) {
        self.by_key.lock().remove(key);
    }

    pub fn refusal(&self, key: &AdmissionKey, id: &InstanceId) -> Option<Refusal> {
        self.by_key.lock().get(key)?.0.refusals.get(id).cloned()
    }

    pub fn supply(&self, key: &AdmissionKey, id: &InstanceId) -> Option<Supply> {
        self.by_key.lock().get(key)?.0.supplies.get(id).cloned()
    }

    /// `None` until an admission has seen the members and their Nodes.
    pub fn is_replacement(&self, key: &AdmissionKey, id: &InstanceId) -> Option<bool> {
        let by_key = self.by_key.lock();
        Some(by_key.get(key)?.0.replacements.as_ref()?.contains(id))
    }

    /// The instance's age and health, and whether its budget has had a usable Node.
    pub fn findings(&self, key: &AdmissionKey, budget: &str, id: &InstanceId) -> Findings {
        let by_key = self.by_key.lock();
        let Some((rulings, _)) = by_key.get(key) else {
            return Findings::default();
        };
        Findings {
            wear: rulings
                .wear
                .as_ref()
                .map(|wear| wear.get(id).cloned().unwrap_or_default()),
            has_group_joined: rulings.memory.joined.contains(budget),
            rollout: None,
        }
    }

    pub fn memory(&self, key: &AdmissionKey) -> WearMemory {
        let by_key = self.by_key.lock();
        by_key
            .get(key)
            .map(|(rulings, _)| rulings.memory.clone())
            .unwrap_or_default()
    }

    pub fn report(&self, key: &AdmissionKey) -> Option<DisruptionReport> {
        Some(self.by_key.lock().get(key)?.1.clone())
    }

    pub fn reports(&self) -> Vec<(AdmissionKey, DisruptionReport)> {
        let by_key = self.by_key.lock();
        let reports = by_key
            .iter()
            .map(|(key, (_, report))| (key.clone(), report.clone()));
        reports.collect()
    }
}
