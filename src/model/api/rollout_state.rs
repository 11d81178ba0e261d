//! What a rollout must remember across a crash, kept as JSON in an annotation on the AWSMachinePool, or by group on a standalone PoolPolicy.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::names;
use crate::model::facts::meta::Meta;
use crate::model::text::{digest, line};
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
    /// What the last of those had in them, so that a revert makes their instances current again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Versions>,
    /// The rollout of that change, once it has begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
    /// The last new image whose canary failed here before the spec was changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given_up: Option<GivenUp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full: Option<FullState>,
}

/// Versions of a launch template that no rollout lies between.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Versions {
    pub first: i64,
    pub last: i64,
    /// The digest of the fields that call for a rollout.
    pub build: String,
}

/// One try at replacing a pool's instances.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attempt {
    pub started_at: Time,
    /// Instances that were launched from then on, by AWS's clock, are its new ones.
    pub launched_from: Time,
    /// The instance refresh that does it. Under Retire there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refresh: Option<String>,
    /// The image, if it is new to the pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Under Shared: the template version that it began with, and the digest of that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build: Option<(i64, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub zone: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Ending>,
}

/// The first usable instance that an attempt replaces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Canary {
    Replacing {
        old: String,
    },
    /// Its replacement has been launched.
    Starting {
        new: String,
    },
    Soaking {
        new: String,
        since: Time,
    },
    Passed,
}

/// How an attempt has ended. A failure has its reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    Done,
    /// It is done after all if nothing is left to replace and its Nodes come late.
    NodesFailed(String),
    Failed(String),
}

/// A failed canary that other pools have waited for. Reverting this pool alone must not send the next one after it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GivenUp {
    pub image: String,
    pub at: Time,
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
    /// Only 0.1.0 reads it, after a rollback.
    pub adopted_at: Time,
    /// Every tag key and security group of ours that may still be on a resource.
    pub tags: BTreeSet<String>,
    pub security_groups: BTreeSet<String>,
}

impl Attempt {
    pub fn failure(&self) -> Option<&str> {
        match self.outcome.as_ref()? {
            Ending::NodesFailed(reason) | Ending::Failed(reason) => Some(reason),
            Ending::Done => None,
        }
    }

    pub fn has_passed(&self) -> bool {
        self.canary == Some(Canary::Passed)
    }
}

impl RolloutState {
    /// The attempt, while it has neither failed nor ended.
    pub fn running(&self) -> Option<&Attempt> {
        self.attempt
            .as_ref()
            .filter(|attempt| attempt.outcome.is_none())
    }

    pub fn failure(&self) -> Option<&str> {
        self.attempt.as_ref()?.failure()
    }

    /// A change or a restart is the one way past a failure.
    pub fn begin_anew(&mut self, now: Time) {
        self.noticed_at = now;
        if let Some(attempt) = self.attempt.take()
            && attempt.failure().is_some()
            && !attempt.has_passed()
            && let Some(image) = attempt.image
        {
            self.given_up = Some(GivenUp { image, at: now });
        }
    }

    /// Those of a standalone agent's groups, by name.
    pub fn of_groups(policy: &Meta) -> BTreeMap<String, Self> {
        let text = policy.annotation(names::ROLLOUT_STATE).unwrap_or_default();
        serde_json::from_str(text).unwrap_or_default()
    }

    /// One that cannot be read is begun again, which takes the instances as they are.
    pub fn of(pool: &Meta) -> Option<Self> {
        serde_json::from_str(pool.annotation(names::ROLLOUT_STATE)?).ok()
    }

    pub fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

/// What a rollout's report says once it has taken in the restarts that this object asks for.
pub fn restart_request(meta: &Meta) -> String {
    let all = meta
        .annotation(names::RESTARTED_AT)
        .map(|value| line(value, 100));
    let groups = meta.annotation(names::RESTARTED_GROUPS).map(digest);
    Vec::from_iter(all.into_iter().chain(groups)).join(" ")
}

/// The last restart that a standalone PoolPolicy asks of each single group.
pub fn restarted_groups(policy: &Meta) -> BTreeMap<String, String> {
    let text = policy
        .annotation(names::RESTARTED_GROUPS)
        .unwrap_or_default();
    serde_json::from_str(text).unwrap_or_default()
}
