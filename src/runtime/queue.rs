//! Runs a pass per key: never two at once for one key, and never one key behind another.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::failures::{caught, report};
use super::retry::backoff;
use crate::model::failure::Fallible;

/// Every call has a far shorter timeout, but a pass may queue behind many.
const WEDGED_AFTER: Duration = Duration::from_secs(600);

/// When to run again unless woken sooner.
pub type PassResult = Fallible<Option<Duration>>;
type Pass<K> = Box<dyn Fn(K) -> BoxFuture<'static, PassResult> + Send + Sync>;

/// Wakes of a key merge into one more pass, and a pass that fails or panics is retried with a backoff.
pub struct WorkQueue<K> {
    name: &'static str,
    /// The least time between two passes of a key, which also makes wakes wait out a backoff. It batches reads.
    spacing: Option<Duration>,
    slowest_retry: Duration,
    pass: OnceLock<Pass<K>>,
    keys: Mutex<BTreeMap<K, Slot>>,
}

struct Slot {
    woken: bool,
    signal: Arc<Notify>,
    running_since: Option<Instant>,
}

impl<K: Clone + Ord + Display + Send + Sync + 'static> WorkQueue<K> {
    pub fn new(
        name: &'static str,
        spacing: Option<Duration>,
        slowest_retry: Duration,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            spacing,
            slowest_retry,
            pass: OnceLock::new(),
            keys: Mutex::default(),
        })
    }

    /// Wakes before this are dropped: whoever starts a queue wakes everything once.
    pub fn start(
        &self,
        pass: impl Fn(K) -> BoxFuture<'static, PassResult> + Send + Sync + 'static,
    ) {
        let _ = self.pass.set(Box::new(pass));
    }

    pub fn wake(self: &Arc<Self>, key: &K) {
        if self.pass.get().is_none() {
            return;
        }
        let mut keys = self.keys.lock();
        if let Some(slot) = keys.get_mut(key) {
            slot.woken = true;
            slot.signal.notify_waiters();
            return;
        }
        let signal = Arc::new(Notify::new());
        keys.insert(
            key.clone(),
            Slot {
                woken: false,
                signal: signal.clone(),
                running_since: None,
            },
        );
        tokio::spawn(self.clone().work(key.clone(), signal));
    }

    /// Names a pass that has run for too long.
    pub fn wedged(&self) -> Option<String> {
        let longest = self
            .keys
            .lock()
            .values()
            .filter_map(|slot| slot.running_since)
            .min()?
            .elapsed();
        (longest > WEDGED_AFTER)
            .then(|| format!("{}: a pass has run for {}s", self.name, longest.as_secs()))
    }

    async fn work(self: Arc<Self>, key: K, signal: Arc<Notify>) {
        let mut retries = None;
        let mut last_failure = None;
        while let Some(pass) = self.pass.get() {
            if let Some(slot) = self.keys.lock().get_mut(&key) {
                slot.woken = false;
                slot.running_since = Some(Instant::now());
            }
            let result = caught(pass(key.clone())).await;
            let again = match &result {
                Ok(again) => {
                    retries = None;
                    last_failure = None;
                    *again
                }
                Err(failure) => {
                    report(
                        self.name,
                        &key,
                        failure,
                        last_failure.replace(failure.class),
                    );
                    retries
                        .get_or_insert_with(|| backoff(self.slowest_retry))
                        .next()
                }
            };
            if let Some(spacing) = self.spacing {
                if result.is_err() {
                    tokio::time::sleep(again.unwrap_or(spacing)).await;
                    continue;
                }
                tokio::time::sleep(spacing).await;
            }
            let woken_later = signal.notified();
            {
                let mut keys = self.keys.lock();
                let Some(slot) = keys.get_mut(&key) else {
                    return;
                };
                slot.running_since = None;
                if !slot.woken && again.is_none() {
                    keys.remove(&key);
                    return;
                }
                if slot.woken {
                    signal.notify_waiters();
                }
            }
            let _ = tokio::time::timeout(again.unwrap_or_default(), woken_later).await;
            tokio::task::yield_now().await;
        }
    }
}
