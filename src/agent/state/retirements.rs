//! Retirements in progress. A draft runs ahead of its Retirement, so that no drain waits for a status write.

use std::collections::BTreeMap;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use crate::agent::Agent;
use crate::k8s::workload::Followed;
use crate::model::api::retirement::{Cause, Record};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::workload::Pod;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::{Time, secs};
use crate::plan::retire::answers::DrainMemory;
use crate::plan::retire::record::Draft;

pub struct OpenRetirement {
    pub draft: Record,
    /// The UID of the finished Retirement that the draft succeeds.
    pub replaces: Option<String>,
    /// Messages to be deleted once the draft's causes are stored.
    pub waiting: Vec<oneshot::Sender<()>>,
    pub pods: Option<(String, Followed<Pod>)>,
    pub memory: DrainMemory,
}

pub type Open = BTreeMap<InstanceKey, OpenRetirement>;

#[derive(Default)]
pub struct Retirements {
    /// Taken before any other lock.
    open: Mutex<Open>,
    /// By cluster: instances that are known to be leaving, until their pass has cordoned them.
    uncordoned: Mutex<BTreeMap<Key, BTreeMap<InstanceId, Time>>>,
}

impl OpenRetirement {
    fn new(draft: Record, replaces: Option<String>) -> Self {
        Self {
            draft,
            replaces,
            waiting: Vec::new(),
            pods: None,
            memory: DrainMemory::default(),
        }
    }
}

impl Retirements {
    pub fn lock(&self) -> MutexGuard<'_, Open> {
        self.open.lock()
    }

    pub fn keys(&self) -> Vec<InstanceKey> {
        self.lock().keys().cloned().collect()
    }

    pub fn expect_cordon(&self, cluster: &Key, id: &InstanceId, now: Time) {
        self.uncordoned
            .lock()
            .entry(cluster.clone())
            .or_default()
            .insert(id.clone(), now);
    }

    /// Says whether that was the cluster's last.
    pub fn cordon_settled(&self, cluster: &Key, id: &InstanceId) -> bool {
        let mut uncordoned = self.uncordoned.lock();
        let last = uncordoned
            .get_mut(cluster)
            .is_some_and(|ids| ids.remove(id).is_some() && ids.is_empty());
        last && uncordoned.remove(cluster).is_some()
    }

    pub fn cordons_pending(&self, cluster: &Key, besides: &InstanceId, now: Time) -> bool {
        self.uncordoned.lock().get(cluster).is_some_and(|ids| {
            ids.iter()
                .any(|(id, since)| id != besides && now - *since < secs(10))
        })
    }

    pub fn forget_cordons_before(&self, time: Time) {
        self.uncordoned.lock().retain(|_, ids| {
            ids.retain(|_, since| *since >= time);
            !ids.is_empty()
        });
    }
}

impl Agent {
    /// The draft if there is one, else what is stored. The origin is always the user's to change.
    pub fn record_of(&self, open: &Open, key: &InstanceKey) -> Option<Record> {
        let stored = self.management.retirements.get(&key.retirement());
        let Some(case) = open.get(key) else {
            return stored.map(|stored| stored.record.clone());
        };
        let mut record = case.draft.clone();
        if let Some(stored) =
            stored.filter(|stored| case.replaces.as_ref() != Some(&stored.meta.uid))
        {
            record.spec.origin = stored.record.spec.origin;
        }
        Some(record)
    }

    pub fn draft<'a>(
        &self,
        open: &'a mut Open,
        key: &InstanceKey,
        record: Record,
        renewed: bool,
    ) -> &'a mut OpenRetirement {
        if renewed {
            let replaces = self
                .management
                .retirements
                .get(&key.retirement())
                .map(|stored| stored.meta.uid.clone());
            open.insert(key.clone(), OpenRetirement::new(record.clone(), replaces));
        }
        self.loops.record.wake(key);
        let case = open
            .entry(key.clone())
            .or_insert_with(|| OpenRetirement::new(record.clone(), None));
        case.draft = record;
        case
    }

    /// Adds the cause that a message carries. The receiver resolves once it is stored.
    pub fn note(&self, view: &InstanceView, cause: Cause) -> Option<oneshot::Receiver<()>> {
        let key = &view.key;
        let mut open = self.cases.lock();
        let known = self.record_of(&open, key);
        if let Some(Draft { record, renewed }) =
            Draft::with_cause(known.as_ref(), &view.scope, cause.clone())
        {
            self.cases
                .expect_cordon(&view.scope.cluster_key, &key.id, cause.noticed_at);

            self.damper.add();
            self.wake_instance(key);
            self.draft(&mut open, key, record, renewed);
        }
        let (stored, receiver) = oneshot::channel();
        let waiting = &mut open.get_mut(key)?.waiting;
        waiting.retain(|sender| !sender.is_closed());
        waiting.push(stored);
        self.loops.record.wake(key);
        Some(receiver)
    }
}
