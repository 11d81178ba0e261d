//! The nodes that are known to be leaving and are not cordoned yet. Evictions wait for them, so that no pod moves twice.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::model::ids::{InstanceId, Key};
use crate::model::time::{Span, Time, secs};

/// A cordon that takes longer holds up no other node.
const PATIENCE: Span = secs(10);

/// Since when each cordon has been expected, and why.
type Expected = BTreeMap<InstanceId, (Time, Expectation)>;

/// By cluster.
#[derive(Default)]
pub struct Cordons(Mutex<BTreeMap<Key, Expected>>);

/// Why a cordon is expected. An admitted one waits for a write, so a two-minute notice does not wait for it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Expectation {
    Announced,
    Admitted,
}

impl Cordons {
    pub fn expect(&self, cluster: &Key, id: &InstanceId, why: Expectation, now: Time) {
        self.0
            .lock()
            .entry(cluster.clone())
            .or_default()
            .insert(id.clone(), (now, why));
    }

    /// The instance needs no cordon any more. Says whether it was the cluster's last.
    pub fn settle(&self, cluster: &Key, id: &InstanceId) -> bool {
        let mut clusters = self.0.lock();
        let Some(expected) = clusters.get_mut(cluster) else {
            return false;
        };
        let was_last = expected.remove(id).is_some() && expected.is_empty();
        if was_last {
            clusters.remove(cluster);
        }
        was_last
    }

    pub fn are_pending(
        &self,
        cluster: &Key,
        besides: &InstanceId,
        up_to: Expectation,
        now: Time,
    ) -> bool {
        let clusters = self.0.lock();
        let Some(expected) = clusters.get(cluster) else {
            return false;
        };
        expected
            .iter()
            .any(|(id, (since, why))| id != besides && *why <= up_to && now - *since < PATIENCE)
    }

    pub fn forget_before(&self, time: Time) {
        self.0.lock().retain(|_, expected| {
            expected.retain(|_, (since, _)| *since >= time);
            !expected.is_empty()
        });
    }
}
