//! What a rollout goes by besides its groups and their templates, in either mode.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::api::policy_status::DisruptionReport;
use crate::model::api::retirement::Record;
use crate::model::facts::activity::Activities;
use crate::model::facts::course::Courses;
use crate::model::facts::workload::Node;
use crate::model::ids::InstanceId;
use crate::model::time::Time;

/// A pool's Nodes and departures, and the other pools.
#[derive(Clone, Debug, Default)]
pub struct RolloutFacts {
    /// By member.
    pub nodes: BTreeMap<InstanceId, Arc<Node>>,
    /// `None` while the Nodes cannot be seen.
    pub nodes_listed_at: Option<Time>,
    /// The open retirements that Retire has begun, and those that wait for their replacement in a refresh. Drafts stand in for what is stored.
    pub departures: BTreeMap<InstanceId, Record>,
    /// When one of a rollout's retirements last gave its place back.
    pub last_vacated: Time,
    /// When the last of them ended. A group may launch its replacement only then.
    pub last_finished: Time,
    /// Members whose own pause keeps them from leaving.
    pub paused: BTreeSet<InstanceId>,
    pub blocked: Option<Arc<BlockedNodes>>,
    /// By group.
    pub activities: BTreeMap<String, Activities>,
    /// From the pool's last admission.
    pub places: Option<DisruptionReport>,
    pub last: Arc<Courses>,
}

impl RolloutFacts {
    pub fn add_departure(&mut self, id: &InstanceId, record: &Record) {
        let status = &record.status;
        let vacated_at = status.vacated_at.or(status.finished_at);
        self.last_vacated = self.last_vacated.max(vacated_at.unwrap_or_default());
        match status.finished_at {
            Some(end) => self.last_finished = self.last_finished.max(end),
            None => drop(self.departures.insert(id.clone(), record.clone())),
        }
    }
}

/// The Nodes with a pod whose PodDisruptionBudget allows no eviction.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BlockedNodes {
    pub read_at: Time,
    pub names: BTreeSet<String>,
    /// Why they could not be read. No Node then counts as blocked.
    pub failure: Option<String>,
}
