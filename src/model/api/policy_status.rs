//! The status of a PoolPolicy. The doc comments are what `kubectl explain` prints.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::Condition;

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

/// One pool, as its policy's status shows it.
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

/// How far a pool's instances are from its spec.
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

impl PoolReport {
    /// The conditions that leave the pool unprotected.
    pub fn problems(&self) -> impl Iterator<Item = &Condition> {
        self.conditions
            .iter()
            .filter(|condition| !condition.holds() && condition.r#type.is_required())
    }
}
