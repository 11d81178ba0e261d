//! The status of a PoolPolicy. The doc comments are what `kubectl explain` prints.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::{Condition, ConditionType};
use crate::model::api::frozen::Frozen;
use crate::model::api::receipt::RolloutReceipt;
use crate::model::ids::Key;
use crate::model::time::Time;

/// What poolwarden sees of the selected pools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation of the spec that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// The Lease, as namespace/name, that shows whether the agent which wrote this is still alive. Unset if it runs without leader election.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
    /// Ready: the policy has the pools that it is meant for, and they and its Machines outside pools are protected. Conflict: another policy has some of the matching pools.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The pools that this policy looks after.
    #[serde(default)]
    pub pools: Vec<PoolReport>,
}

/// One pool, as its policy's status shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolReport {
    /// The MachinePool's name.
    pub name: String,
    /// The Cluster's name.
    pub cluster: String,
    /// Who runs the pool's group and launch template now: CAPA, poolwarden, EKS or, in standalone mode, the User.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub operator: Option<GroupOperator>,
    /// Instances in the pool's groups, not counting a warm pool.
    pub members: i32,
    /// Members that have both an AWSMachine and a Machine.
    pub pairs: i32,
    /// The pool's conditions.
    pub conditions: Vec<Condition>,
    /// How far the pool's instances are from its spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutReport>,
    /// What may leave the pool by our choice, and when.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disruption: Option<DisruptionReport>,
}

/// Who runs a pool's group. The names are stored, so none is ever changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupOperator {
    #[serde(rename = "CAPA")]
    Capa,
    #[serde(rename = "poolwarden")]
    Poolwarden,
    #[serde(rename = "EKS")]
    Eks,
    User,
    #[serde(untagged)]
    FromLaterVersion(String),
}

impl fmt::Display for GroupOperator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// What may leave a pool by our choice, and when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DisruptionReport {
    /// The size of the budget. Unset where there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub places: Option<i32>,
    /// The places that nothing takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_places: Option<i32>,
    /// In standalone mode, the budget of each group. The pool's figures are their sums.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupPlaces>,
    /// Instances short of the desired capacity, and members that stay and have no usable Node.
    pub missing_nodes: i32,
    /// Chosen departures that wait for admission.
    pub queued: i32,
    /// Those of them that need a window, and will get none in time.
    pub without_window: i32,
    /// A freeze is on.
    pub frozen: bool,
    /// When the freeze ends, unless only a thaw ends it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen_until: Option<Time>,
    /// The reason that was given for the freeze.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub freeze_reason: String,
    /// A window is open, or the policy has none.
    pub window_open: bool,
    /// When the open window closes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_closes: Option<Time>,
    /// When the next window opens, outside freezes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_window: Option<Time>,
    /// With repair on, the members that count as unhealthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unhealthy_nodes: Option<i32>,
    /// A repair is due, and too many members are unhealthy for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub repair_stopped: bool,
    /// Why nothing is repaired.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub repair_message: String,
    /// What is wrong with the windows, or cannot be read.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// The budget of one Auto Scaling group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupPlaces {
    /// The group's name.
    pub name: String,
    /// The size of its budget.
    pub places: i32,
    /// The places that nothing takes.
    pub free_places: i32,
}

/// How far a pool's instances are from its spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutReport {
    /// Done means that every instance is up to date and its Node usable.
    pub phase: RolloutPhase,
    /// What the rollout is waiting for, or why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Instances that the pool has or should have, without those that are leaving.
    pub instances: i32,
    /// Instances that need no replacement.
    pub up_to_date: i32,
    /// The share of instances that are up to date and have a usable Node.
    pub percent: i32,
    /// The generation of the MachinePool that this describes.
    pub observed_generation: i64,
    /// The generation of the AWSMachinePool or AWSManagedMachinePool that this describes.
    pub observed_infrastructure_generation: i64,
    /// The request for a restart that this describes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub observed_restart: String,
    /// Under Retire, how the canary of the last rollout stands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<CanaryPhase>,
    /// What the running or last rollout has cost the workloads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<RolloutReceipt>,
    /// In standalone mode, the rollout of each group. The pool's figures are their sums.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupRollout>,
}

/// The rollout of one Auto Scaling group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupRollout {
    /// The group's name.
    pub name: String,
    /// Done means that every instance is up to date and its Node usable.
    pub phase: RolloutPhase,
    /// What the rollout is waiting for, or why it failed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Instances that the group has or should have, without those that are leaving.
    pub instances: i32,
    /// Instances that need no replacement.
    pub up_to_date: i32,
    /// How the canary of the last rollout stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<CanaryPhase>,
    /// What the running or last rollout has cost the workloads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<RolloutReceipt>,
}

/// How far the first instance of a rollout has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum CanaryPhase {
    Replacing,
    Soaking,
    Passed,
}

/// Where a pool's rollout stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    #[default]
    Done,
    Pending,
    Held,
    Rolling,
    WaitingForNodes,
    Failed,
    Unknown,
    #[serde(untagged)]
    #[schemars(skip)]
    FromLaterVersion(String),
}

impl fmt::Display for RolloutPhase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl PolicyStatus {
    pub fn lease_key(&self) -> Option<Key> {
        let (namespace, name) = self.lease.as_ref()?.split_once('/')?;
        Some(Key::new(namespace, name))
    }

    pub fn condition(&self, kind: &ConditionType) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.r#type == *kind)
    }
}

impl PoolReport {
    pub fn is_paused(&self) -> bool {
        self.conditions
            .iter()
            .any(|condition| condition.r#type == ConditionType::Paused && condition.holds())
    }

    pub fn is_frozen(&self) -> bool {
        self.disruption.as_ref().is_some_and(|report| report.frozen)
    }
}

impl DisruptionReport {
    /// What is worth a line of its own.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.frozen {
            let frozen = Frozen {
                until: self.frozen_until,
                reason: self.freeze_reason.clone(),
            };
            notes.push(frozen.to_string());
        }
        notes.extend(
            self.window_closes
                .map(|end| format!("a window is open until {end}")),
        );
        notes.extend(
            self.next_window
                .map(|start| format!("the next window opens at {start}")),
        );
        for group in &self.groups {
            let (name, free, places) = (&group.name, group.free_places, group.places);
            notes.push(format!("group {name}: {free} of {places} places are free"));
        }
        if let Some(count @ 1..) = self.unhealthy_nodes {
            notes.push(format!("{count} members are unhealthy"));
        }
        if !self.repair_message.is_empty() {
            notes.push(format!("repair: {}", self.repair_message));
        }
        if !self.message.is_empty() {
            notes.push(self.message.clone());
        }
        notes
    }
}
