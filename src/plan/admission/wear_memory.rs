//! What one admission leaves for the next about its Nodes' health.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::ids::InstanceId;
use crate::model::time::Time;

/// What this process has seen of a pool's Nodes. Losing it makes a repair later, and never sooner.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WearMemory {
    /// By member and condition type: since when it has been unhealthy, moved on by the time in which we could not see.
    pub symptoms: BTreeMap<(InstanceId, String), Time>,
    blind_since: Option<Time>,
    /// The budgets that have had a usable Node.
    pub joined: BTreeSet<String>,
}

impl WearMemory {
    /// What to remember after a pass that cannot see the members or their Nodes.
    pub fn blinded(&self, now: Time) -> Self {
        Self {
            blind_since: self.blind_since.or(Some(now)),
            ..self.clone()
        }
    }

    /// The same for one that can, before its surveys.
    pub fn sighted(&self) -> Self {
        Self {
            joined: self.joined.clone(),
            ..Self::default()
        }
    }

    pub fn since(&self, key: &(InstanceId, String), now: Time) -> Time {
        let unseen = now - self.blind_since.unwrap_or(now);
        self.symptoms.get(key).map_or(now, |since| *since + unseen)
    }
}
