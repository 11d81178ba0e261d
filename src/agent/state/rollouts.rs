//! What each pool's last pass has decided about its rollout, for its instances and for the other pools.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agent::wakes::{Audience, Change, Wakes};
use crate::model::api::policy::{Settings, Strategy};
use crate::model::api::policy_status::{GroupRollout, RolloutPhase, RolloutReport};
use crate::model::api::rollout_state::{RolloutState, restart_request};
use crate::model::facts::course::{Course, Courses};
use crate::model::facts::milestone::RolloutMilestone;
use crate::model::facts::peer::{Peer, RolloutScope, Trial};
use crate::model::facts::scope::{Operator, PoolStage, Scope};
use crate::model::ids::{InstanceKey, Key};
use crate::plan::pool::rollout::milestones;

/// An entry for every pool, selected or not. All that has to outlive this process is in each pool's `RolloutState`.
pub struct Rollouts {
    entries: Mutex<BTreeMap<Key, Entry>>,
    /// Held while a pool looks at the others and decides, so that no two take the canary of one image.
    deciding: Mutex<()>,
    scope: RolloutScope,
    wakes: Arc<Wakes>,
}

#[derive(Default)]
struct Entry {
    /// `None` for a pool that is being deleted.
    peer: Option<Arc<Peer>>,
    /// `None` until its first pass.
    courses: Option<Arc<Courses>>,
    /// The generations and the restart that its objects have, and those for which its rollout was last Done.
    spec: Spec,
    done_for: Option<Spec>,
    /// By group: the last report that Events and webhooks went by.
    told: Option<BTreeMap<String, GroupRollout>>,
    /// The last report, for its receipts.
    last: Option<RolloutReport>,
}

type Spec = (i64, i64, String);

impl Rollouts {
    pub fn new(scope: RolloutScope, wakes: Arc<Wakes>) -> Self {
        Self {
            entries: Mutex::default(),
            deciding: Mutex::default(),
            scope,
            wakes,
        }
    }

    /// Takes in a pool's objects. Until its first pass, its stored state speaks for it.
    pub fn track(&self, key: &Key, scope: Option<&Scope>) {
        let mut entries = self.entries.lock();
        let Some(scope) = scope else {
            entries.remove(key);
            return self.wake_peers(&entries, key);
        };
        let entry = entries.entry(key.clone()).or_default();
        let Some(pool) = scope
            .pool()
            .filter(|_| scope.stage != PoolStage::WindingDown)
        else {
            if entry.peer.take().is_some() {
                self.wake_peers(&entries, key);
            }
            return;
        };
        let meta = &pool.machine_pool.meta;
        let is_selected = scope.stage == PoolStage::Active;
        entry.spec = (
            meta.generation,
            pool.infra.meta.generation,
            restart_request(meta),
        );
        let trial = match &entry.courses {
            _ if !is_selected => Trial::default(),
            Some(courses) => trial_of(courses),
            None => Trial::under(
                scope.settings.rollout.strategy,
                &RolloutState::of(&pool.infra.meta).unwrap_or_default(),
            ),
        };
        let peer = Peer {
            key: key.clone(),
            labels: meta.labels.clone(),
            after: scope
                .settings
                .rollout
                .after
                .clone()
                .filter(|_| is_selected && pool.operator != Operator::Eks),
            is_done: is_selected && entry.done_for.as_ref() == Some(&entry.spec),
            is_selected,
            trial,
        };
        if entry.peer.as_deref() != Some(&peer) {
            entry.peer = Some(Arc::new(peer));
            self.wake_peers(&entries, key);
        }
    }

    /// Gives `decide` the pools that can hold this one up. It has to `publish` what it decides.
    pub fn decide<T>(
        &self,
        key: &Key,
        settings: &Settings,
        decide: impl FnOnce(Vec<Arc<Peer>>) -> T,
    ) -> T {
        if settings.rollout.strategy == Strategy::Refresh && settings.rollout.after.is_none() {
            return decide(Vec::new());
        }
        let _one_at_a_time = self.deciding.lock();
        let peers = self
            .in_scope(&self.entries.lock(), key)
            .filter_map(|(_, entry)| entry.peer.clone())
            .collect();
        decide(peers)
    }

    /// Wakes only the instances and pools that the difference concerns.
    pub fn publish(&self, key: &Key, courses: Courses, report: Option<&RolloutReport>) {
        let mut entries = self.entries.lock();
        let Some(entry) = entries.get_mut(key) else {
            return;
        };
        let done = report.filter(|report| report.phase == RolloutPhase::Done);
        entry.done_for = done.map(|report| {
            (
                report.observed_generation,
                report.observed_infrastructure_generation,
                report.observed_restart.clone(),
            )
        });
        let peer = entry
            .peer
            .as_deref()
            .filter(|peer| peer.is_selected)
            .map(|peer| Peer {
                is_done: entry.done_for.as_ref() == Some(&entry.spec),
                trial: trial_of(&courses),
                ..peer.clone()
            });
        let courses = Arc::new(courses);
        let old = entry.courses.replace(courses.clone());
        if peer.is_some() && peer.as_ref() != entry.peer.as_deref() {
            entry.peer = peer.map(Arc::new);
            self.wake_peers(&entries, key);
        }
        self.wake_instances(key, old.as_deref(), &courses);
    }

    pub fn is_under_way(&self, key: &Key) -> bool {
        self.courses(key)
            .is_some_and(|courses| courses.values().any(Course::is_under_way))
    }

    pub fn courses(&self, key: &Key) -> Option<Arc<Courses>> {
        self.entries.lock().get(key)?.courses.clone()
    }

    /// A new agent goes by the `stored` one.
    pub fn with_last_report(
        &self,
        key: &Key,
        stored: impl FnOnce() -> Option<RolloutReport>,
        change: impl FnOnce(&mut RolloutReport),
    ) {
        if let Some(entry) = self.entries.lock().get_mut(key) {
            change(
                entry
                    .last
                    .get_or_insert_with(|| stored().unwrap_or_default()),
            );
        }
    }

    /// The milestones since the last report, each with its group and text. A new agent goes by the `stored` one.
    pub fn milestones(
        &self,
        key: &Key,
        report: &RolloutReport,
        stored: impl FnOnce() -> Option<RolloutReport>,
    ) -> Vec<(RolloutMilestone, String, String)> {
        let mut entries = self.entries.lock();
        let Some(entry) = entries.get_mut(key) else {
            return Vec::new();
        };
        let told = entry.told.get_or_insert_with(|| {
            let parts = stored()
                .into_iter()
                .flat_map(|stored| milestones::parts(&stored));
            parts
                .filter(milestones::is_told)
                .map(|part| (part.name.clone(), part))
                .collect()
        });
        let mut reached = Vec::new();
        for part in milestones::parts(report)
            .into_iter()
            .filter(milestones::is_told)
        {
            let old = told
                .insert(part.name.clone(), part.clone())
                .unwrap_or_default();
            for (milestone, text) in milestones::between(&old, &part) {
                reached.push((milestone, part.name.clone(), text));
            }
        }
        reached
    }

    fn in_scope<'a>(
        &self,
        entries: &'a BTreeMap<Key, Entry>,
        key: &'a Key,
    ) -> impl Iterator<Item = (&'a Key, &'a Entry)> + use<'a> {
        let is_fleet = self.scope == RolloutScope::Fleet;
        let first = Key::new(if is_fleet { "" } else { &key.namespace }, "");
        entries
            .range(first..)
            .take_while(move |(other, _)| is_fleet || other.namespace == key.namespace)
    }

    fn wake_peers(&self, entries: &BTreeMap<Key, Entry>, key: &Key) {
        for (other, entry) in self.in_scope(entries, key) {
            let mut courses = entry.courses.iter().flat_map(|courses| courses.values());
            if courses.any(Course::is_under_way)
                || entry.peer.as_ref().is_some_and(|peer| peer.after.is_some())
            {
                self.wakes.on(Change::Rollout(other));
            }
        }
    }

    fn wake_instances(&self, pool: &Key, old: Option<&Courses>, new: &Courses) {
        let everyone = || {
            self.wakes
                .on(Change::Shared(Audience::MembersOf(pool.clone())))
        };
        let Some(old) = old.filter(|old| old.keys().eq(new.keys())) else {
            return everyone();
        };
        for (old, new) in old.values().zip(new.values()) {
            let shared = |course: &Course| {
                (
                    course.ages.is_some(),
                    course.running_since,
                    course.has_failed,
                    course.failed_refresh.clone(),
                )
            };
            if shared(old) != shared(new) {
                return everyone();
            }
            for id in [old, new]
                .into_iter()
                .flat_map(|course| course.ages.iter().flat_map(BTreeMap::keys))
            {
                if old.age_of(id) != new.age_of(id) || old.turns.get(id) != new.turns.get(id) {
                    self.wakes
                        .on(Change::Drain(&InstanceKey::new(&pool.namespace, id)));
                }
            }
        }
    }
}

fn trial_of(courses: &Courses) -> Trial {
    courses
        .get("")
        .map(|course| course.trial.clone())
        .unwrap_or_default()
}
