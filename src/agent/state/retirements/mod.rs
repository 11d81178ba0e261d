//! Retirements in progress. A draft runs ahead of its Retirement, so that no drain waits for a status write.

pub mod ledger;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::cordons::{Cordons, Expectation};
use crate::agent::wakes::{Audience, Change, Wakes};
use crate::k8s::shared_watches::Followed;
use crate::k8s::store::Store;
use crate::k8s::workload::node_pods::NodePods;
use crate::model::api::retirement::{Cause, Phase, Record};
use crate::model::facts::deployment::Deployment;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::objects::Retirement;
use crate::model::facts::workload::{DaemonSet, Pod};
use crate::model::ids::{AdmissionKey, InstanceId, InstanceKey, Key};
use crate::model::time::{Span, Time};
use crate::plan::admission::departure::{Application, Departure};
use crate::plan::burst::{self, Messages};
use crate::plan::retire::answers::{DrainMemory, Lesson};
use crate::plan::retire::pass::Watches;
use crate::plan::retire::record::Draft;
use crate::plan::retire::turns::{Lines, Turn};
use crate::plan::retire::{idle, record};
use crate::runtime::BurstDamper;

/// The drafts, laid over the stored Retirements.
pub struct Retirements {
    open: Mutex<BTreeMap<InstanceKey, OpenRetirement>>,
    /// Locked after `open`, and only with it.
    lines: Mutex<Lines>,
    stored: Arc<Store<Retirement>>,
    cordons: Arc<Cordons>,
    damper: Arc<BurstDamper>,
    wakes: Arc<Wakes>,
}

/// What this process has of one retirement beyond its object.
#[derive(Default)]
pub struct OpenRetirement {
    draft: Record,
    /// The UID of the finished Retirement that the draft succeeds.
    replaces: Option<String>,
    /// Messages to be deleted once the draft's causes are stored.
    messages: Vec<oneshot::Sender<()>>,
    pub pods: Option<Arc<NodePods>>,
    /// The cluster's pods that have no node.
    pub unscheduled: Option<Arc<Followed<Pod>>>,
    /// The cluster's, once the node has shown a pod of one.
    pub daemon_sets: Option<Arc<Followed<DaemonSet>>>,
    pub beyond: Beyond,
    pub memory: DrainMemory,
    application: Option<Application>,
}

/// What a retirement watches beyond its node.
#[derive(Default)]
pub struct Beyond {
    pub wanted: Watches,
    /// By namespace. They are kept to the end, so that each wave of evictions does not list them again.
    pub pods: BTreeMap<String, Arc<Followed<Pod>>>,
    pub deployments: BTreeMap<String, Arc<Followed<Deployment>>>,
    pub surged: Option<Arc<Followed<Pod>>>,
}

/// A draft, for the loop that stores it.
pub struct Unsaved {
    pub record: Record,
    /// The UID of the finished Retirement that has to go first.
    pub replaces: Option<String>,
}

/// An instance's retirement at one moment.
pub struct Recorded {
    /// The draft if there is one, else what is stored.
    pub record: Option<Record>,
    pub stored: Option<Arc<Retirement>>,
}

/// One instance's retirement, while no other can change.
pub struct Revision<'a> {
    key: &'a InstanceKey,
    owner: &'a Retirements,
    open: &'a mut BTreeMap<InstanceKey, OpenRetirement>,
}

impl Retirements {
    pub fn new(
        stored: Arc<Store<Retirement>>,
        cordons: Arc<Cordons>,
        damper: Arc<BurstDamper>,
        wakes: Arc<Wakes>,
    ) -> Self {
        let mut lines = Lines::default();
        for retirement in stored.all() {
            if let Some(key) = retirement.instance_key() {
                lines.update(&key, retirement.open_record(), Span::ENDLESS);
            }
        }
        Self {
            open: Mutex::default(),
            lines: Mutex::new(lines),
            stored,
            cordons,
            damper,
            wakes,
        }
    }

    /// Runs under the lock, so that two drains never take the same turn. `change` must not call back into this owner.
    pub fn revise<T>(&self, key: &InstanceKey, change: impl FnOnce(&mut Revision) -> T) -> T {
        change(&mut Revision {
            key,
            owner: self,
            open: &mut self.open.lock(),
        })
    }

    pub fn recorded(&self, key: &InstanceKey) -> Recorded {
        self.revise(key, |revision| revision.recorded())
    }

    pub fn stored(&self, key: &InstanceKey) -> Option<Arc<Retirement>> {
        self.stored.get(&key.retirement())
    }

    /// The instances that have a draft.
    pub fn keys(&self) -> Vec<InstanceKey> {
        self.open.lock().keys().cloned().collect()
    }

    /// The namespaces in which the instance has a draft.
    pub fn namespaces_of(&self, id: &InstanceId) -> Vec<String> {
        self.open
            .lock()
            .keys()
            .filter(|key| key.id == *id)
            .map(|key| key.namespace.clone())
            .collect()
    }

    pub fn is_burst(&self, size: usize) -> bool {
        burst::is_burst(self.open.lock().values().map(|open| &open.draft), size)
    }

    /// How long the writes about an instance may wait for a lull.
    pub fn wait_to_store(&self, key: &InstanceKey) -> Span {
        let all = self.open.lock();
        let Some(open) = all.get(key) else {
            return burst::SHORT_WAIT;
        };
        let messages = if open.messages.iter().all(oneshot::Sender::is_closed) {
            Messages::None
        } else {
            Messages::Held
        };
        let stored = self.stored(key);
        let stored = stored.as_ref().and_then(|stored| stored.open_record());
        burst::wait_to_store(&open.draft, stored, messages)
    }

    pub fn unsaved(&self, key: &InstanceKey) -> Option<Unsaved> {
        self.open.lock().get(key).map(|open| Unsaved {
            record: open.draft.clone(),
            replaces: open.replaces.clone(),
        })
    }

    /// Adds the cause that a message carries. The receiver resolves once it is stored.
    pub fn note(&self, view: &InstanceView, cause: Cause) -> Option<oneshot::Receiver<()>> {
        let key = &view.key;
        let noticed_at = cause.noticed_at;
        self.revise(key, |revision| {
            let known = revision.recorded().record;
            if !known
                .as_ref()
                .is_some_and(|known| idle::is_let_go(view, known))
                && let Some(draft) = Draft::with_cause(known.as_ref(), &view.scope, cause)
            {
                self.cordons.expect(
                    &view.scope.cluster_key,
                    &key.id,
                    Expectation::Announced,
                    noticed_at,
                );
                self.damper.add();
                self.wakes.on(Change::Instance(key));
                let application = revision.open().and_then(|open| open.application.clone());
                revision.set(draft, application, view);
            }
            let messages = &mut revision.open.get_mut(key)?.messages;
            let (sender, receiver) = oneshot::channel();
            messages.retain(|earlier| !earlier.is_closed());
            messages.push(sender);
            self.wakes.on(Change::Draft(key));
            Some(receiver)
        })
    }

    pub fn learn(&self, key: &InstanceKey, lesson: Lesson, now: Time) {
        let change = match lesson {
            Lesson::HookCompleted(_) | Lesson::TerminationRequested => Change::Instance(key),
            _ => Change::Pod(key),
        };
        if let Some(open) = self.open.lock().get_mut(key) {
            let before = open.departure();
            open.memory.learn(lesson, &mut open.draft.status, now);
            if open.departure() != before {
                self.wake_admission(key, &open.draft);
            }
        }
        self.wakes.on(change);
    }

    /// Lets the waiting messages be deleted, unless a cause has been added since these were stored.
    pub fn causes_stored(&self, key: &InstanceKey, causes: &[Cause]) {
        if let Some(open) = self.open.lock().get_mut(key)
            && open.draft.spec.causes == causes
        {
            for message in open.messages.drain(..) {
                let _ = message.send(());
            }
        }
    }

    /// Drops a closed draft, unless it has changed since it was saved.
    pub fn close(&self, key: &InstanceKey, saved: &Record) {
        let mut open = self.open.lock();
        if saved.status.is_closed() && open.get(key).is_some_and(|open| open.draft == *saved) {
            open.remove(key);
        }
    }

    /// For the watch of the Retirement objects.
    pub fn stored_changed(&self, old: Option<&Retirement>, new: Option<&Retirement>) {
        let Some(key) = old.or(new).and_then(Retirement::instance_key) else {
            return;
        };
        let mut open = self.open.lock();
        if let Some(old) = old
            && record::voids_draft(old, new)
            && open
                .get(&key)
                .is_some_and(|open| open.replaces.as_ref() != Some(&old.meta.uid))
        {
            let drafted = open.remove(&key).map(|open| open.draft.spec.causes);
            if let (Ok(deleted), None) = (&old.record, new) {
                let mut deleted = deleted.clone();
                deleted.spec.causes = drafted.unwrap_or(deleted.spec.causes);
                if let Some(draft) = record::without_order(&deleted) {
                    self.line_up(&key, Some(&draft), Span::ENDLESS);
                    open.insert(
                        key.clone(),
                        OpenRetirement {
                            draft,
                            ..OpenRetirement::default()
                        },
                    );
                }
            }
        }
        for stored in old.into_iter().chain(new) {
            if let Ok(record) = &stored.record {
                self.wake_admission(&key, record);
            }
        }
        if !open.contains_key(&key) {
            self.line_up(&key, new.and_then(Retirement::open_record), Span::ENDLESS);
        }
        self.wakes.on(Change::StoredRetirement(&key));
    }

    fn line_up(&self, key: &InstanceKey, record: Option<&Record>, timeout: Span) {
        let next = self.lines.lock().update(key, record, timeout);
        for drain in &next.drains {
            self.wakes.on(Change::Drain(drain));
        }
        if let Some(cluster) = next.admissions {
            self.wakes
                .on(Change::Shared(Audience::AdmissionsIn(cluster)));
        }
    }

    fn wake_admission(&self, key: &InstanceKey, record: &Record) {
        if let Some(admission) = admission_key(&key.namespace, record) {
            self.wakes.on(Change::Places(&admission));
        }
    }

    /// Has the namespace's drains in these phases planned again.
    pub fn wake(&self, namespace: &str, in_phase: impl Fn(Phase) -> bool) {
        for (key, open) in self.open.lock().iter() {
            if key.namespace == namespace && in_phase(open.draft.status.phase) {
                self.wakes.on(Change::Drain(key));
            }
        }
    }
}

fn admission_key(namespace: &str, record: &Record) -> Option<AdmissionKey> {
    Some(match &record.spec.pool {
        Some(pool) => AdmissionKey::Pool(Key::new(namespace, pool)),
        None => AdmissionKey::Machines(Key::new(namespace, record.spec.cluster.as_ref()?)),
    })
}

impl OpenRetirement {
    fn departure(&self) -> Option<Departure> {
        Departure::of(&self.draft, self.application.as_ref())
    }
}

impl Revision<'_> {
    pub fn recorded(&self) -> Recorded {
        let stored = self.owner.stored(self.key);
        let readable = stored
            .as_ref()
            .and_then(|stored| Some((&stored.meta.uid, stored.record.as_ref().ok()?)));
        let record = match self.open.get(self.key) {
            None => readable.map(|(_, record)| record.clone()),
            Some(open) => {
                let mut draft = open.draft.clone();
                // The order is always the user's to change.
                if let Some((uid, stored)) = readable
                    && open.replaces.as_ref() != Some(uid)
                {
                    draft.spec.take_order_from(&stored.spec);
                }
                Some(draft)
            }
        };
        Recorded { record, stored }
    }

    pub fn open(&self) -> Option<&OpenRetirement> {
        self.open.get(self.key)
    }

    pub fn turn(&self, view: &InstanceView) -> Turn {
        self.owner.lines.lock().turn(view)
    }

    /// The drafts of all other instances.
    pub fn others(&self) -> impl Iterator<Item = (&InstanceKey, &Record)> {
        self.open
            .iter()
            .filter(|(key, _)| *key != self.key)
            .map(|(key, open)| (key, &open.draft))
    }

    pub fn set(
        &mut self,
        draft: Draft,
        application: Option<Application>,
        view: &InstanceView,
    ) -> &mut OpenRetirement {
        self.owner
            .line_up(self.key, Some(&draft.record), view.drain_timeout());
        self.owner.wakes.on(Change::Draft(self.key));
        let open = self.open.entry(self.key.clone()).or_insert_with(|| {
            let stored = self.owner.stored(self.key);
            OpenRetirement {
                memory: DrainMemory::resume(
                    stored.as_ref().and_then(|stored| stored.open_record()),
                ),
                ..OpenRetirement::default()
            }
        });
        let before = open.departure();
        if draft.renewed {
            let finished = self
                .owner
                .stored(self.key)
                .filter(|stored| stored.record.is_ok());
            *open = OpenRetirement {
                replaces: finished.map(|stored| stored.meta.uid.clone()),
                ..OpenRetirement::default()
            };
        }
        open.draft = draft.record;
        open.application = application;
        if open.departure() != before {
            self.owner.wake_admission(self.key, &open.draft);
        }
        open
    }

    pub fn discard(&mut self) {
        if let Some(open) = self.open.remove(self.key) {
            self.owner.wake_admission(self.key, &open.draft);
        }
        self.owner.line_up(self.key, None, Span::ENDLESS);
    }
}
