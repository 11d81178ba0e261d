//! Makes each lane's calls in a task of its own, so that no pass waits for a write.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::Clock;
use super::failures::{caught, report};
use crate::model::failure::{Class, Fallible};
use crate::model::lane::{Call, Calls, Lane};
use crate::model::time::{Span, Time, millis, secs};

const FASTEST_RETRY: Span = millis(100);
const SLOWEST_RETRY: Span = secs(5);
/// For a lifecycle action that AWS does not have, which may be so for as long as another's hook lasts.
const SLOWEST_RETRY_IF_GONE: Span = secs(30);
/// A failure that has not been tried again for this long is of no further interest.
const KEPT_FOR: Span = secs(60);

/// So many patches of a Node within that time mean that somebody is undoing them.
const MOST_PATCHES: usize = 6;

/// The calls of one loop, by key and lane.
pub struct Lanes<K> {
    /// The loop's label in `errors_total`.
    name: &'static str,
    clock: Clock,
    wake: Box<dyn Fn(&K) + Send + Sync>,
    entries: Mutex<BTreeMap<K, BTreeMap<Lane, Entry>>>,
    /// When the latest patches of each key's Node landed.
    patches: Mutex<BTreeMap<K, Vec<Time>>>,
}

struct Entry {
    call: Call,
    /// A pass has had a write for this lane meanwhile.
    has_waiter: bool,
}

impl<K: Clone + Ord + Display + Send + Sync + 'static> Lanes<K> {
    pub fn new(
        name: &'static str,
        clock: Clock,
        wake: impl Fn(&K) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            clock,
            wake: Box::new(wake),
            entries: Mutex::default(),
            patches: Mutex::default(),
        })
    }

    /// To be taken before the view: a call that ends in between may not show in it.
    pub fn calls(&self, key: &K) -> Calls {
        let (entries, now) = (self.entries.lock(), self.clock.now());
        let recent = entries
            .get(key)
            .into_iter()
            .flatten()
            .filter(|(_, entry)| entry.is_recent(now));
        recent
            .map(|(lane, entry)| (lane.clone(), entry.call.clone()))
            .collect()
    }

    /// Starts the call, unless the lane was busy when the pass began. Gives the time of its retry if that is yet to come.
    pub fn start(
        self: &Arc<Self>,
        key: &K,
        lane: Lane,
        seen: &Calls,
        call: BoxFuture<'static, Fallible>,
    ) -> Option<Time> {
        let now = self.clock.now();
        if matches!(lane, Lane::Marks(_))
            && let Some(due) = self.next_patch(key).filter(|due| *due > now)
        {
            return Some(due);
        }
        let mut entries = self.entries.lock();
        let last = match seen.get(&lane) {
            Some(last) if last.in_flight => {
                match entries.get_mut(key).and_then(|lanes| lanes.get_mut(&lane)) {
                    Some(entry) if entry.call.in_flight => entry.has_waiter = true,
                    _ => (self.wake)(key),
                }
                return None;
            }
            Some(last) if last.retry_at > now => return Some(last.retry_at),
            Some(last) => last.clone(),
            None => Call {
                since: now,
                in_flight: false,
                failure: None,
                failed_at: now,
                retry_at: now,
            },
        };
        let entry = Entry {
            call: Call {
                in_flight: true,
                ..last
            },
            has_waiter: false,
        };
        entries
            .entry(key.clone())
            .or_default()
            .insert(lane.clone(), entry);
        let (lanes, key) = (self.clone(), key.clone());
        tokio::spawn(caught(call).map(move |result| lanes.end(&key, lane, result)));
        None
    }

    /// A fight with another controller over a mark is kept to the pace of a retry.
    fn next_patch(&self, key: &K) -> Option<Time> {
        let patches = self.patches.lock();
        Some(
            *patches
                .get(key)
                .filter(|recent| recent.len() >= MOST_PATCHES)?
                .last()?
                + SLOWEST_RETRY,
        )
    }

    fn end(&self, key: &K, lane: Lane, result: Fallible) {
        if matches!(lane, Lane::Marks(_)) && result.is_ok() {
            let (mut patches, now) = (self.patches.lock(), self.clock.now());
            let recent = patches.entry(key.clone()).or_default();
            recent.retain(|at| now - *at < KEPT_FOR);
            recent.push(now);
        }
        let mut entries = self.entries.lock();
        let Some(lanes) = entries.get_mut(key) else {
            return;
        };
        let Some(mut entry) = lanes.remove(&lane) else {
            return;
        };
        if entry.has_waiter || result.is_err() {
            (self.wake)(key);
        }
        if let Err(failure) = result {
            let is_gone = failure.class == Class::Gone && matches!(lane, Lane::Completion(_));
            if !is_gone {
                report(
                    self.name,
                    key,
                    &failure,
                    entry.call.failure.as_ref().map(|last| last.class),
                );
            }
            let now = self.clock.now();
            // A first failure is retried at once, however long its call took.
            let failing_for = if entry.call.failure.is_some() {
                now - entry.call.since
            } else {
                Span::ZERO
            };
            let delay = (failing_for / 2).clamp(
                FASTEST_RETRY,
                if is_gone {
                    SLOWEST_RETRY_IF_GONE
                } else {
                    SLOWEST_RETRY
                },
            );
            entry.call = Call {
                in_flight: false,
                failure: Some(failure),
                failed_at: now,
                retry_at: now + delay * fastrand::i64(50..=100) / 100,
                ..entry.call
            };
            lanes.insert(lane, entry);
        } else if lanes.is_empty() {
            entries.remove(key);
        }
    }

    pub fn forget_the_past(&self) {
        let now = self.clock.now();
        self.patches
            .lock()
            .retain(|_, recent| recent.last().is_some_and(|at| now - *at < KEPT_FOR));
        self.entries.lock().retain(|_, lanes| {
            lanes.retain(|_, entry| entry.is_recent(now));
            !lanes.is_empty()
        });
    }
}

impl Entry {
    fn is_recent(&self, now: Time) -> bool {
        self.call.in_flight || now < self.call.retry_at + KEPT_FOR
    }
}
