//! The conditions of a PoolPolicy and of its pools. The doc comments on fields are what `kubectl explain` prints.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::time::Time;

/// One thing that does or does not hold, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[schemars(with = "String")]
    pub r#type: ConditionType,
    /// True or False.
    pub status: String,
    /// Why, in one word.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// Why, and what to do about it.
    #[serde(default)]
    pub message: String,
    /// What to do, for `doctor`. It is stored as the end of the message.
    #[serde(skip)]
    pub fix: Option<String>,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation of the policy that the condition describes.
    #[serde(default)]
    pub observed_generation: i64,
}

/// What a condition is about. The names are stored, so none is ever changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConditionType {
    Ready,
    Conflict,
    GroupReady,
    WorkloadReachable,
    LifecycleHookReady,
    PairsManaged,
    Owned,
    Provisioned,
    Paused,
    DrainsOnDeletion,
    LaunchHookReady,
    RolloutConfigured,
    QueueReadable,
    ActionsAllowed,
    Launching,
    VersionInImage,
    ExactScaleIn,
    #[serde(untagged)]
    FromLaterVersion(String),
}

/// Why a condition has its status. The names are stored, so none is ever changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    // Of several conditions.
    Pending,
    InvalidSpec,
    NotOwned,
    Unreadable,
    #[serde(rename = "RefusedByAWS")]
    RefusedByAws,
    #[serde(rename = "ClusterAPITooOld")]
    ClusterApiTooOld,
    // Ready and Conflict.
    Protected,
    PoolsNotProtected,
    MachinesNotProtected,
    Releasing,
    Released,
    None,
    OlderPolicyWins,
    HigherPriorityWins,
    Superseded,
    // Seen only from outside the agent.
    NoAgent,
    NotReported,
    // Each of its own condition.
    TerminationRefused,
    LaunchFailed,
    VersionNotInImage,
    NeedsFull,
    // GroupReady.
    Found,
    NotFound,
    NoAccess,
    NoMembers,
    // WorkloadReachable.
    Connected,
    Unreachable,
    ProtectionLost,
    // LifecycleHookReady.
    InPlace,
    NotChecked,
    InvalidHook,
    DrainHookMissing,
    // LaunchHookReady.
    LaunchHookMissing,
    // RolloutConfigured.
    RefreshNotDisabled,
    Cycle,
    NoPoolSelected,
    // PairsManaged.
    Created,
    Adopted,
    Off,
    // Owned.
    Full,
    ManagedPool,
    UnsupportedSpec,
    // Provisioned.
    AsDeclared,
    Deleting,
    LookupFailed,
    NoSubnets,
    UserDataTooLarge,
    WaitingForBootstrapData,
    WaitingForCluster,
    WaitingForTemplate,
    // Paused.
    Paused,
    NotPaused,
    // DrainsOnDeletion.
    FullOwnership,
    SharedOwnership,
    DeletionProtected,
    #[serde(untagged)]
    FromLaterVersion(String),
}

/// What keeps a condition from holding.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub reason: Reason,
    pub message: String,
}

impl Condition {
    /// The time and generation are filled in when the status is written.
    pub fn met(kind: ConditionType, reason: Reason, message: impl Into<String>) -> Self {
        Self {
            r#type: kind,
            status: "True".into(),
            reason,
            message: message.into(),
            fix: None,
            last_transition_time: Time::default(),
            observed_generation: 0,
        }
    }

    pub fn unmet(kind: ConditionType, reason: Reason, message: impl Into<String>) -> Self {
        Self {
            status: "False".into(),
            ..Self::met(kind, reason, message)
        }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self {
            fix: Some(fix.into()),
            ..self
        }
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

impl Obstacle {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }

    pub fn condition(self, kind: ConditionType) -> Condition {
        Condition::unmet(kind, self.reason, self.message)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
