//! What a drain or a rollout has cost the workloads. The doc comments on fields are what `kubectl explain` prints.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::time::{Span, Time};

/// The pods that have left, and the time without one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Receipt {
    /// Pods that have left by eviction.
    pub moved: i32,
    /// Pods that were deleted, or evicted against their wish to finish.
    pub forced: i32,
    /// For how long any workload that lost a Ready pod had none at all.
    // A duration's validation rule costs too much inside a list.
    #[schemars(with = "String")]
    pub downtime: Span,
    /// The downtime may be longer: a workload could not be followed until it had a Ready pod.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
}

/// A workload that has lost a Ready pod, and has not been seen with one since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Outage {
    /// Its namespace.
    pub namespace: String,
    /// Its kind and name, such as Deployment/shop.
    pub workload: String,
    /// When the pod left.
    pub since: Time,
    /// How much of it is in the receipt's downtime.
    pub counted_to: Time,
}

/// The receipts of a rollout's Retirements, added up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutReceipt {
    #[serde(flatten)]
    pub total: Receipt,
    /// When the rollout was first seen to run.
    pub started_at: Time,
    /// When it had ended, and so had its last Retirement. The figures are then final.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Time>,
    /// The part of the figures whose Retirements may have been removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carried: Option<Carried>,
}

/// The sum of the receipts of a rollout's older Retirements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Carried {
    #[serde(flatten)]
    pub total: Receipt,
    /// When the last of them ended.
    pub until: Time,
}

impl Outage {
    /// The workload has been seen without a Ready pod.
    pub fn is_confirmed(&self) -> bool {
        self.counted_to > self.since
    }
}

impl Receipt {
    pub fn add(&mut self, other: Self) {
        self.moved = self.moved.saturating_add(other.moved);
        self.forced = self.forced.saturating_add(other.forced);
        self.downtime = self.downtime + other.downtime;
        self.incomplete |= other.incomplete;
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            moved,
            forced,
            downtime,
            ..
        } = self;
        let pods = if *moved == 1 { "pod" } else { "pods" };
        let bound = if self.incomplete { "at least " } else { "" };
        write!(
            f,
            "{moved} {pods} moved, {forced} forced, {bound}{downtime} without a Ready pod"
        )
    }
}
