//! The status of a PoolPolicy. The doc comments are what `kubectl explain` prints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::time::Time;

/// What poolwarden sees of the selected pools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation of the spec that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// Ready: every selected pool is protected. Conflict: an older policy has some of the matching pools.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The pools that this policy looks after.
    #[serde(default)]
    pub pools: Vec<PoolReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolReport {
    /// The MachinePool's name.
    pub name: String,
    /// The Cluster's name.
    pub cluster: String,
    /// Instances in the pool's groups, not counting a warm pool.
    pub members: i32,
    /// Members that have both an AWSMachine and a Machine.
    pub pairs: i32,
    /// The pool's conditions.
    pub conditions: Vec<Condition>,
    /// How far the pool's instances are from its spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutReport {
    /// Done means that every instance is up to date and its Node Ready.
    pub phase: RolloutPhase,
    /// What the rollout is waiting for, or why it failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Instances that the pool has or should have, without those that are leaving.
    pub instances: i32,
    /// Instances that need no replacement.
    pub up_to_date: i32,
    /// The share of instances that are up to date and have a Ready Node.
    pub percent: i32,
    /// The generation of the MachinePool that this describes.
    pub observed_generation: i64,
    /// The generation of the AWSMachinePool or AWSManagedMachinePool that this describes.
    pub observed_infrastructure_generation: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    #[default]
    Done,
    Pending,
    Held,
    Rolling,
    WaitingForNodes,
    Failed,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    pub r#type: String,
    /// True or False.
    pub status: String,
    /// Why, in one word.
    pub reason: String,
    /// Why, and what to do about it.
    #[serde(default)]
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation of the policy that the condition describes.
    #[serde(default)]
    pub observed_generation: i64,
}

pub const READY: &str = "Ready";
pub const CONFLICT: &str = "Conflict";
pub const GROUP_READY: &str = "GroupReady";
pub const WORKLOAD_REACHABLE: &str = "WorkloadReachable";
pub const LIFECYCLE_HOOK_READY: &str = "LifecycleHookReady";
pub const PAIRS_MANAGED: &str = "PairsManaged";
pub const OWNED: &str = "Owned";
pub const PROVISIONED: &str = "Provisioned";
pub const PAUSED: &str = "Paused";
pub const DRAINS_ON_DELETION: &str = "DrainsOnDeletion";

/// A pool is protected unless one of these is false. The others only inform.
pub const REQUIRED: &[&str] = &[
    GROUP_READY,
    WORKLOAD_REACHABLE,
    LIFECYCLE_HOOK_READY,
    PROVISIONED,
];

impl Condition {
    /// The time and generation are filled in when the status is written.
    pub fn new(kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self {
            r#type: kind.to_owned(),
            status: if holds { "True" } else { "False" }.to_owned(),
            reason: reason.to_owned(),
            message: message.into(),
            last_transition_time: Time::default(),
            observed_generation: 0,
        }
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

impl PoolReport {
    pub fn problems(&self) -> impl Iterator<Item = &Condition> {
        self.conditions
            .iter()
            .filter(|condition| !condition.holds() && REQUIRED.contains(&condition.r#type.as_str()))
    }
}
