//! An indexed cache of one kind. Our own writes show in it at once, so no pass plans from before its last step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::api::{Api, CALL_TIMEOUT, Filter};
use super::kinds::Kind;
use super::raw::Raw;
use crate::model::facts::meta::Meta;
use crate::model::failure::{Class, Failure};
use crate::model::ids::{Key, pool_label};
use crate::model::time::Time;
use crate::runtime::WatchRetries;

/// The part of a kind that a `Store` keeps. Reading it cannot fail, and only a change to it is announced.
pub trait Object: Clone + PartialEq + Send + Sync + 'static {
    fn meta(&self) -> &Meta;
    fn meta_mut(&mut self) -> &mut Meta;
    fn read(raw: &Raw) -> Self;
    /// The terms that `Store::find` finds it by.
    fn index(&self) -> Vec<String> {
        Vec::new()
    }
}

pub fn in_namespace(namespace: &str, index: &str, value: &str) -> String {
    format!("{namespace}/{index}/{value}")
}

/// How often a kind that is not served is looked for.
const DISCOVERY_PACE: Duration = Duration::from_secs(15);

/// Whether a store's contents can be trusted to be complete and current.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// When the last complete list began.
    pub listed_at: Option<Time>,
    pub failure: Option<Failure>,
}

impl Health {
    pub fn is_tried(&self) -> bool {
        self.listed_at.is_some() || self.failure.is_some()
    }

    pub fn is_current(&self) -> bool {
        self.listed_at.is_some() && self.failure.is_none()
    }
}

type OnChange<T> = Box<dyn Fn(Option<&T>, Option<&T>) + Send + Sync>;

/// The last known objects of one kind. They stay while the watch is down, so `health` says how far to trust them.
pub struct Store<T> {
    pub kind: Kind,
    pub health: watch::Sender<Health>,
    contents: RwLock<Contents<T>>,
    on_change: OnceLock<OnChange<T>>,
    keeps: Box<dyn Fn(&Raw) -> bool + Send + Sync>,
}

/// How an object reached the store.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// The watch, or the list that starts it.
    Watch,
    /// The answer to a write or a get.
    Answer,
    /// The answer to a write of a custom resource.
    CustomWrite,
}

struct Contents<T> {
    objects: BTreeMap<Key, Arc<T>>,
    index: BTreeSet<(String, Key)>,
    /// The newest version that the watch has delivered. An answer that is no newer adds no object.
    watched_to: u64,
    /// During a list: the objects that neither it nor a write has shown yet.
    unseen: BTreeSet<Key>,
}

impl<T: Object> Contents<T> {
    fn replace(&mut self, key: &Key, new: Option<Arc<T>>) -> Option<Arc<T>> {
        self.unseen.remove(key);
        let old = self.objects.remove(key);
        if let Some(old) = &old {
            for term in old.index() {
                self.index.remove(&(term, key.clone()));
            }
        }
        if let Some(new) = new {
            self.index
                .extend(new.index().into_iter().map(|term| (term, key.clone())));
            self.objects.insert(key.clone(), new);
        }
        old
    }
}

impl<T: Object> Store<T> {
    pub fn new(kind: Kind) -> Arc<Self> {
        Self::keeping(kind, |_| true)
    }

    /// For what no `Filter` can say. An object that `keeps` has taken once, it must always take.
    pub fn keeping(kind: Kind, keeps: impl Fn(&Raw) -> bool + Send + Sync + 'static) -> Arc<Self> {
        let contents = Contents {
            objects: BTreeMap::new(),
            index: BTreeSet::new(),
            watched_to: 0,
            unseen: BTreeSet::new(),
        };
        Arc::new(Self {
            kind,
            health: watch::Sender::default(),
            contents: RwLock::new(contents),
            on_change: OnceLock::new(),
            keeps: Box::new(keeps),
        })
    }

    /// Called with the old and new object when a field that we keep changes.
    pub fn on_change(&self, callback: impl Fn(Option<&T>, Option<&T>) + Send + Sync + 'static) {
        let _ = self.on_change.set(Box::new(callback));
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.contents.read().objects.get(key).cloned()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.contents.read().objects.values().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.contents.read().objects.len()
    }

    pub fn within(&self, namespace: &str) -> Vec<Arc<T>> {
        let contents = self.contents.read();
        let range = contents
            .objects
            .range(Key::new(namespace, "")..)
            .take_while(|(key, _)| key.namespace == namespace);
        range.map(|(_, object)| object.clone()).collect()
    }

    pub fn find(&self, term: &str) -> Vec<Arc<T>> {
        let contents = self.contents.read();
        let range = contents
            .index
            .range((term.to_owned(), Key::default())..)
            .take_while(|(indexed, _)| indexed == term);
        range
            .filter_map(|(_, key)| contents.objects.get(key).cloned())
            .collect()
    }

    pub fn has(&self, term: &str) -> bool {
        self.contents
            .read()
            .index
            .range((term.to_owned(), Key::default())..)
            .next()
            .is_some_and(|(indexed, _)| indexed == term)
    }

    /// Takes in the answer to a write or a get.
    pub fn absorb(&self, raw: &Raw) {
        if raw.metadata.uid.is_some() {
            self.put(raw, Source::Answer);
        }
    }

    /// The same for a write of a custom resource. Its answer also replaces the watch's copy of that version,
    /// because just after a CRD's upgrade an open watch still prunes the new fields.
    pub fn absorb_written(&self, raw: &Raw) {
        if raw.metadata.uid.is_some() {
            self.put(raw, Source::CustomWrite);
        }
    }

    /// Takes in an answer which says that the object is gone.
    pub fn forget(&self, gone: &Meta) {
        if self
            .get(&gone.key)
            .is_some_and(|held| held.meta().uid == gone.uid)
        {
            self.remove(&gone.key, None);
        }
    }

    /// Changes the cache alone, so that a dry run can go on to its next step.
    pub fn pretend(&self, key: &Key, change: impl FnOnce(&mut T)) {
        let Some(old) = self.get(key) else { return };
        let mut new = T::clone(&old);
        change(&mut new);
        self.contents
            .write()
            .replace(key, Some(Arc::new(new.clone())));
        self.announce(Some(&old), Some(&new));
    }

    fn put(&self, raw: &Raw, source: Source) {
        if !(self.keeps)(raw) {
            return;
        }
        let key = raw.key();
        let version = raw.version();
        let new = Arc::new(T::read(raw));
        let mut contents = self.contents.write();
        let held = contents.objects.get(&key).map(|held| held.meta().version.0);
        let is_unseen = contents.unseen.contains(&key);
        let is_news = match source {
            Source::Watch => held < Some(version) || is_unseen,
            Source::CustomWrite if held == Some(version) => !is_unseen,
            Source::CustomWrite | Source::Answer => {
                held < Some(version) && version > contents.watched_to
            }
        };
        if source == Source::Watch {
            contents.watched_to = contents.watched_to.max(version);
        }
        if !is_news {
            return;
        }
        let old = contents.replace(&key, Some(new.clone()));
        drop(contents);
        self.announce(old.as_deref(), Some(&new));
    }

    fn remove(&self, key: &Key, version: Option<u64>) {
        let mut contents = self.contents.write();
        contents.watched_to = contents.watched_to.max(version.unwrap_or(0));
        if contents
            .objects
            .get(key)
            .is_some_and(|held| version.is_none_or(|version| held.meta().version.0 <= version))
        {
            let old = contents.replace(key, None);
            drop(contents);
            self.announce(old.as_deref(), None);
        }
    }

    fn announce(&self, old: Option<&T>, new: Option<&T>) {
        if let Some(callback) = self.on_change.get()
            && old != new
        {
            callback(old, new);
        }
    }

    /// Lists and watches until that fails. A resumed watch gives no sign of life, so every new start lists again.
    pub async fn follow(&self, api: &Api, filter: &Filter) -> Failure {
        let mut events = api.transport.watch(self.kind, filter);
        let mut list_began = Some(api.clock.now());
        let failure = loop {
            let next = match list_began {
                Some(_) => tokio::time::timeout(CALL_TIMEOUT * 2, events.next())
                    .await
                    .ok()
                    .flatten(),
                None => events.next().await,
            };
            let silence = || {
                api.transport.reconnect();
                Err(Failure::new(Class::Unavailable, "no answer"))
            };
            match next.unwrap_or_else(silence) {
                Ok(Event::Init) => {
                    list_began = Some(api.clock.now());
                    let mut contents = self.contents.write();
                    contents.unseen = contents.objects.keys().cloned().collect();
                    contents.watched_to = 0;
                }
                Ok(Event::InitApply(raw) | Event::Apply(raw)) => self.put(&raw, Source::Watch),
                Ok(Event::Delete(raw)) => self.remove(&raw.key(), Some(raw.version())),
                Ok(Event::InitDone) => {
                    let unseen = std::mem::take(&mut self.contents.write().unseen);
                    for key in &unseen {
                        self.remove(key, None);
                    }
                    api.count("watch", self.kind.plural, None);
                    self.health.send_replace(Health {
                        listed_at: list_began.take(),
                        failure: None,
                    });
                }

                Err(failure) => {
                    break failure.during(format_args!("watch {}", self.kind.full_name()));
                }
            }
        };
        api.count("watch", self.kind.plural, Some(&failure));
        self.health.send_if_modified(|health| {
            health
                .failure
                .replace(failure.clone())
                .is_none_or(|old| old.class != failure.class)
        });
        failure
    }

    /// Follows for ever.
    pub async fn keep(self: Arc<Self>, api: Api, filter: Filter) {
        let mut retries = WatchRetries::new();
        let mut last = None;
        loop {
            let failure = self.follow(&api, &filter).await;
            if failure.class == Class::Gone
                && !self.kind.group.is_empty()
                && api.transport.serves(self.kind).await == Ok(false)
            {
                tracing::warn!(
                    kind = self.kind.full_name(),
                    "its CRD is no longer served; waiting for it to come back"
                );
                until_served(&api, self.kind).await;
                continue;
            }
            if last.replace(failure.class) != Some(failure.class) || retries.was_steady() {
                tracing::warn!(error = %failure, "a watch failed; retrying");
            }
            retries.pause().await;
        }
    }
}

/// The index term of a pool's Machines, AWSMachines and Retirements.
pub fn pool_term(pool: &Key) -> String {
    in_namespace(&pool.namespace, "pool", &pool_label(&pool.name))
}

/// The index term of a node's pods.
pub fn node_term(node: &str) -> String {
    format!("on/{node}")
}

pub async fn until_served(api: &Api, kind: Kind) {
    loop {
        tokio::time::sleep(DISCOVERY_PACE).await;
        if api.transport.serves(kind).await == Ok(true) {
            return tracing::info!(kind = kind.full_name(), "its CRD has been installed");
        }
    }
}

#[cfg(test)]
mod tests;
