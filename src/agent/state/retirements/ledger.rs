//! The retirements of one admission, while none of them can change.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{OpenRetirement, Retirements, admission_key};
use crate::agent::wakes::Change;
use crate::k8s::store::pool_term;
use crate::model::api::retirement::{Admission, Record};
use crate::model::facts::objects::Retirement;
use crate::model::ids::{AdmissionKey, InstanceId, InstanceKey, Key};
use crate::model::time::Span;
use crate::plan::admission::departure::Departure;

/// The drafts and the stored Retirements of one pool, or of one cluster's Machines outside pools.
pub struct Ledger<'a> {
    namespace: &'a str,
    owner: &'a Retirements,
    drafts: BTreeMap<InstanceId, &'a mut OpenRetirement>,
    stored: BTreeMap<InstanceId, Arc<Retirement>>,
}

impl Retirements {
    /// Runs under the lock, so that no place or turn is given twice. `decide` must not call back into this owner.
    pub fn admit<T>(&self, key: &AdmissionKey, decide: impl FnOnce(&mut Ledger) -> T) -> T {
        let namespace = key.namespace();
        let belongs = |record: &Record| admission_key(namespace, record).as_ref() == Some(key);
        let mut open = self.open.lock();
        let mut ledger = Ledger {
            namespace,
            owner: self,
            drafts: BTreeMap::new(),
            stored: BTreeMap::new(),
        };
        for (instance, open) in open.iter_mut() {
            if instance.namespace == namespace && belongs(&open.draft) {
                ledger.drafts.insert(instance.id.clone(), open);
            }
        }
        let stored = match key {
            AdmissionKey::Pool(pool) => self.stored.find(&pool_term(pool)),
            AdmissionKey::Machines(_) => self.stored.within(namespace),
        };
        for stored in stored {
            if let Some(instance) = stored.instance_key()
                && stored.record.as_ref().is_ok_and(belongs)
            {
                ledger.stored.insert(instance.id, stored);
            }
        }
        decide(&mut ledger)
    }
}

impl Ledger<'_> {
    /// Finished ones too. A draft stands in for what is stored.
    pub fn records(&self) -> impl Iterator<Item = (&InstanceId, &Record)> {
        let stored = self.stored.iter();
        let undrafted = stored.filter(|(id, _)| !self.drafts.contains_key(id));
        let drafts = self.drafts.iter().map(|(id, open)| (id, &open.draft));
        drafts.chain(undrafted.filter_map(|(id, stored)| Some((id, stored.record.as_ref().ok()?))))
    }

    /// The open ones.
    pub fn departures(&self) -> BTreeMap<InstanceId, Departure> {
        let mut departures = BTreeMap::new();
        for (id, open) in &self.drafts {
            departures.extend(open.departure().map(|departure| (id.clone(), departure)));
        }
        for (id, stored) in &self.stored {
            let Some(record) = stored.open_record() else {
                continue;
            };
            let departure = match departures.remove(id) {
                Some(drafted) => Some(drafted.with_stored(record)),
                None if self.drafts.contains_key(id) => None,
                None => Departure::of(record, None),
            };
            departures.extend(departure.map(|departure| (id.clone(), departure)));
        }
        departures
    }

    pub fn drains_in(&self, cluster: &Key) -> usize {
        self.owner.lines.lock().drains_in(cluster)
    }

    /// Puts the admission into the instance's draft, where it takes its place at once.
    pub fn enter(&mut self, id: &InstanceId, admission: &Admission) {
        let Some(open) = self.drafts.get_mut(id) else {
            return;
        };
        open.draft.status.admission = Some(admission.clone());
        let key = InstanceKey::new(self.namespace, id);
        self.owner.line_up(&key, Some(&open.draft), Span::ENDLESS);
        self.owner.wakes.on(Change::Drain(&key));
    }
}
