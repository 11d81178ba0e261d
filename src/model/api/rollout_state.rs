//! What a rollout must remember across a crash, kept as JSON in an annotation on the AWSMachinePool.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::names;
use crate::model::facts::meta::Meta;
use crate::model::time::Time;

/// The last change that calls for a rollout, and what has been done about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutState {
    /// When the last change was seen. The settling time counts from here.
    pub noticed_at: Time,
    /// A refresh that began at or after this, on AWS's clock, is the one for that change.
    pub since: Time,
    /// We have decided to start that refresh ourselves.
    pub asked: bool,
    /// A refresh that does not count: ours for an earlier change, or one that a hold or a freeze has stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded: Option<String>,
    /// The refresh that has failed because a replacement never became usable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<FailedRefresh>,
    /// The last refresh that has ended, which AWS forgets after six weeks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<EndedRefresh>,
    /// The last value of the restarted-at annotation. Instances launched before `restarted_at` are out of date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<String>,
    pub restarted_at: Time,
    /// Under Shared: versions of this template from `baseline` on are compared, and those up to `outdated` are out of date.
    pub template: String,
    pub baseline: i64,
    pub outdated: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full: Option<FullState>,
}

/// An instance refresh that we have given up on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FailedRefresh {
    pub id: String,
    pub reason: String,
}

/// How an instance refresh ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EndedRefresh {
    pub id: String,
    pub started: Time,
    /// In AWS's words: Successful, Cancelled or Failed.
    pub status: String,
}

/// The part that exists only under Full.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FullState {
    /// The revision that the template has.
    pub revision: String,
    /// The revision that instances without a mark are taken to have.
    pub adopted: String,
    pub adopted_at: Time,
    /// Every tag key and security group of ours that may still be on a resource.
    pub tags: BTreeSet<String>,
    pub security_groups: BTreeSet<String>,
}

impl RolloutState {
    /// One that cannot be read is begun again, which takes the instances as they are.
    pub fn of(pool: &Meta) -> Option<Self> {
        serde_json::from_str(pool.annotation(names::ROLLOUT_STATE)?).ok()
    }

    pub fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }
}
