//! What is kept for each selected pool between passes: its last report, and the watch of its bootstrap Secret.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agent::wakes::{Audience, Change, Wakes};
use crate::k8s::api::{Api, Filter};
use crate::k8s::kinds;
use crate::k8s::store::Store;
use crate::model::api::condition::Reason;
use crate::model::api::frozen::Frozen;
use crate::model::api::policy::Settings;
use crate::model::api::policy_status::{DisruptionReport, PoolReport};
use crate::model::api::selector::Labels;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::cluster::Secret;
use crate::model::facts::known::Known;
use crate::model::facts::pool_spec::{Bootstrap, BootstrapFormat, UserData};
use crate::model::facts::scope::{Operator, Pairing, Pool, PoolStage, Scope};
use crate::model::ids::{AdmissionKey, Key};
use crate::model::text::{line, sha256_hex};
use crate::model::time::Time;
use crate::plan::pool::answers::{Answers, PoolMemory};
use crate::plan::protection;
use crate::runtime::Task;

/// An entry for each pool that a policy has, from `track` until it is gone.
pub struct Pools {
    entries: Mutex<BTreeMap<Key, Entry>>,
    management: Api,
    wakes: Arc<Wakes>,
}

#[derive(Default)]
struct Entry {
    bearing: Option<Bearing>,
    report: Option<PoolReport>,
    disruption: Option<DisruptionReport>,
    memory: PoolMemory,
    secret: Option<SecretWatch>,
}

/// The parts of a scope that its instances' plans depend on.
#[derive(PartialEq)]
struct Bearing {
    stage: PoolStage,
    paused: bool,
    frozen: Option<Frozen>,
    settings: Arc<Settings>,
    aws_identity: Result<AwsIdentity, String>,
    pairing: Option<Pairing>,
    template: Option<[Labels; 2]>,
}

/// One watch per Secret, so that no other Secret is ever in memory.
struct SecretWatch {
    key: Key,
    store: Arc<Store<Secret>>,
    _tasks: [Task; 2],
}

/// What a pool's entry adds to its view.
pub struct Recollection {
    pub injections: usize,
    pub spec_refused_at: Option<Time>,
    pub machine_kind_tries: usize,
    pub policy_deleted_at: Option<Time>,
    pub replicas_seen_at: Time,
    pub bootstrap: Known<Bootstrap>,
    pub bootstrap_watch_failed: bool,
}

impl Pools {
    pub fn new(management: Api, wakes: Arc<Wakes>) -> Self {
        Self {
            entries: Mutex::default(),
            management,
            wakes,
        }
    }

    /// `None` drops the pool's entry.
    pub fn track(&self, key: &Key, scope: Option<&Scope>) {
        let bearing = scope.map(|scope| Bearing {
            stage: scope.stage,
            paused: scope.paused,
            frozen: scope.frozen.clone(),
            settings: scope.settings.clone(),
            aws_identity: scope.aws_identity.clone(),
            pairing: scope.pool().map(|pool| pool.pairing),
            template: scope.pool().map(|Pool { machine_pool, .. }| {
                [
                    machine_pool.template_labels.clone(),
                    machine_pool.template_annotations.clone(),
                ]
            }),
        });
        let mut entries = self.entries.lock();
        if entries.get(key).and_then(|entry| entry.bearing.as_ref()) != bearing.as_ref() {
            if bearing.is_some() {
                entries.entry(key.clone()).or_default().bearing = bearing;
            } else {
                entries.remove(key);
            }
            self.wakes
                .on(Change::Shared(Audience::MembersOf(key.clone())));
        }
        self.wakes.on(Change::PoolFacts(key));
    }

    /// Starts watching the pool's bootstrap Secret on first use.
    pub fn recall(&self, pool: &Pool, now: Time) -> Recollection {
        let key = &pool.machine_pool.meta.key;
        let mut entries = self.entries.lock();
        let Some(entry) = entries.get_mut(key) else {
            return Recollection {
                injections: 0,
                spec_refused_at: None,
                machine_kind_tries: 0,
                policy_deleted_at: None,
                replicas_seen_at: now,
                bootstrap: Known::Unknown,
                bootstrap_watch_failed: false,
            };
        };
        let secret = match &pool.machine_pool.bootstrap_secret {
            Some(name) if pool.operator != Operator::Eks => Some(key.sibling(name)),
            _ => None,
        };
        if entry.secret.as_ref().map(|watch| &watch.key) != secret.as_ref() {
            entry.secret = secret.map(|secret| self.watch(secret, key.clone()));
        }
        Recollection {
            injections: entry.memory.recent_injections(now),
            spec_refused_at: entry.memory.spec_refused_at,
            machine_kind_tries: entry.memory.see_machine_kind(&pool.infra),
            policy_deleted_at: entry.memory.policy_deleted_at,
            replicas_seen_at: entry.memory.see_replicas(pool.machine_pool.replicas, now),
            bootstrap: entry
                .secret
                .as_ref()
                .map_or(Known::Absent, SecretWatch::bootstrap),
            bootstrap_watch_failed: entry
                .secret
                .as_ref()
                .is_some_and(|watch| watch.store.health.borrow().failure.is_some()),
        }
    }

    pub fn learn(&self, key: &Key, answers: &Answers, now: Time) {
        if let Some(entry) = self.entries.lock().get_mut(key) {
            entry.memory.learn(answers, now);
        }
    }

    pub fn note_policy_deletion(&self, namespace: &str, now: Time) {
        for (key, entry) in self.entries.lock().iter_mut() {
            if key.namespace == namespace {
                entry.memory.policy_deleted_at = Some(now);
            }
        }
    }

    pub fn report(&self, key: &Key) -> Option<PoolReport> {
        self.entries.lock().get(key)?.whole_report()
    }

    pub fn reports(&self) -> Vec<(Key, PoolReport)> {
        self.entries
            .lock()
            .iter()
            .filter_map(|(key, entry)| Some((key.clone(), entry.whole_report()?)))
            .collect()
    }

    pub fn set_report(&self, key: &Key, report: PoolReport) {
        if let Some(entry) = self.entries.lock().get_mut(key)
            && entry.report.as_ref() != Some(&report)
        {
            warn_of_new_faults(key, entry.report.as_ref(), &report);
            if entry.report.replace(report).is_none() {
                self.wakes
                    .on(Change::Places(&AdmissionKey::Pool(key.clone())));
            }
            self.wakes.on(Change::PolicyStatus(&key.namespace));
        }
    }

    /// Counts only once the pool has a report, and so has been read.
    pub fn set_disruption(&self, key: &Key, disruption: DisruptionReport) {
        if let Some(entry) = self.entries.lock().get_mut(key)
            && entry.report.is_some()
            && entry.disruption.as_ref() != Some(&disruption)
        {
            entry.disruption = Some(disruption);
            self.wakes.on(Change::PolicyStatus(&key.namespace));
        }
    }

    fn watch(&self, key: Key, pool: Key) -> SecretWatch {
        let store = Store::new(kinds::SECRET);
        let wakes = self.wakes.clone();
        let wake = move || wakes.on(Change::PoolFacts(&pool));
        let on_change = wake.clone();
        store.on_change(move |_, _| on_change());
        let mut health = store.health.subscribe();
        let keep = Task::spawn(
            store
                .clone()
                .keep(self.management.clone(), Filter::only(&key)),
        );
        let report = Task::spawn(async move {
            while health.changed().await.is_ok() {
                wake();
            }
        });
        SecretWatch {
            key,
            store,
            _tasks: [keep, report],
        }
    }
}

fn warn_of_new_faults(pool: &Key, old: Option<&PoolReport>, new: &PoolReport) {
    let known = old.map(protection::of_report).unwrap_or_default();
    for fault in protection::of_report(new) {
        let is_known = known
            .iter()
            .any(|old| old.condition == fault.condition && old.reason == fault.reason);
        if !is_known && fault.reason != Reason::Pending {
            tracing::warn!(%pool, effect = ?fault.effect, reason = %fault.reason, fix = fault.fix.map(|fix| line(&fix, 300)), "{}", line(&fault.message, 1000));
        }
    }
}

impl Entry {
    fn whole_report(&self) -> Option<PoolReport> {
        Some(PoolReport {
            disruption: Some(self.disruption.clone()?),
            ..self.report.clone()?
        })
    }
}

impl SecretWatch {
    fn bootstrap(&self) -> Known<Bootstrap> {
        if !self.store.health.borrow().is_current() {
            return Known::Unknown;
        }
        let Some(secret) = self.store.get(&self.key) else {
            return Known::Absent;
        };
        match secret.data.get("value").cloned() {
            Some(value) if !value.is_empty() => Known::Present(Bootstrap {
                format: match secret.text("format").as_deref() {
                    Some("ignition") => BootstrapFormat::Ignition,
                    _ => BootstrapFormat::Other,
                },
                secret: self.key.to_string(),
                hash: sha256_hex(&value),
                data: UserData(value),
            }),
            _ => Known::Absent,
        }
    }
}
