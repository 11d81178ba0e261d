//! The record of one instance leaving. The doc comments on fields are what `kubectl explain` prints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::retirement_status::*;
use crate::model::time::Time;

/// Bounds the object whatever arrives on the queue.
const MAX_CAUSES: usize = 32;

/// A Retirement's spec and status, stored or only drafted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub spec: Spec,
    pub status: Status,
}

/// Why the instance is leaving. To retire an instance, create a Retirement named after its id, with an empty spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// User is an order to retire the instance. Agent is only a record, whose causes are checked before they count.
    pub origin: Origin,
    /// Who gave the order, by their own word. poolwarden retire puts the Kubernetes user here.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub requested_by: Option<String>,
    /// Why the order was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 500))]
    pub reason: Option<String>,
    /// The order needs no admission and waits for no replacement, and pods that refuse to leave are deleted gracefully at once.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
    /// The order's response is ReplaceFirst, whatever the policy's causes.request says.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replace_first: bool,
    /// The Cluster's name. Set by poolwarden.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// The MachinePool's name, unless the Machine is outside pools. Set by poolwarden.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Every cause seen so far. Set by poolwarden.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub causes: Vec<Cause>,
}

impl Spec {
    pub fn standing(&self, kind: CauseKind) -> Option<&Cause> {
        let mut causes = self.causes.iter();
        causes.find(|cause| cause.kind == kind && !cause.withdrawn)
    }

    /// Takes over the fields that are the user's to change.
    pub fn take_order_from(&mut self, other: &Self) {
        self.origin = other.origin;
        self.requested_by.clone_from(&other.requested_by);
        self.reason.clone_from(&other.reason);
        self.force = other.force;
        self.replace_first = other.replace_first;
    }

    pub fn is_forced_order(&self) -> bool {
        self.origin == Origin::User && self.force
    }
}

/// Whether a Retirement is an order or only a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Origin {
    #[default]
    User,
    Agent,
}

/// One reason for the instance to leave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    /// What happened.
    pub kind: CauseKind,
    /// The hook's name, the Health event's ARN, or what is unhealthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The id of the event that announced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_id: Option<String>,
    /// When it happened, as far as is known.
    pub time: Time,
    /// When poolwarden learned of it.
    pub noticed_at: Time,
    /// When AWS will act, drained or not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    /// The cause was closed, expired or proved untrue.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
}

/// The reasons for which an instance leaves. Each has a row in the table of causes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CauseKind {
    Termination,
    SpotInterruption,
    CapacityReservationInterruption,
    Rebalance,
    ScheduledChange,
    InstanceDown,
    MachineDeleted,
    Requested,
    Remediation,
    WarmPoolReturn,
    Detached,
    Standby,
    RootVolumeReplacement,
    Outdated,
    Expired,
    Unhealthy,
}

impl CauseKind {
    /// Whether an instance can have several at once, told apart by their ids, which later messages update and close.
    fn is_one_of_many(self) -> bool {
        match self {
            Self::ScheduledChange => true,
            Self::Termination
            | Self::SpotInterruption
            | Self::CapacityReservationInterruption
            | Self::Rebalance
            | Self::InstanceDown
            | Self::MachineDeleted
            | Self::Requested
            | Self::Remediation
            | Self::WarmPoolReturn
            | Self::Detached
            | Self::Standby
            | Self::RootVolumeReplacement
            | Self::Outdated
            | Self::Expired
            | Self::Unhealthy => false,
        }
    }
}

impl Cause {
    pub fn new(kind: CauseKind, time: Time, now: Time) -> Self {
        Self {
            kind,
            id: None,
            event_id: None,
            time: time.min(now),
            noticed_at: now,
            deadline: None,
            withdrawn: false,
        }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.kind == other.kind && (!self.kind.is_one_of_many() || self.id == other.id)
    }
}

impl Record {
    pub fn by_agent() -> Self {
        Self {
            spec: Spec {
                origin: Origin::Agent,
                ..Spec::default()
            },
            status: Status::default(),
        }
    }

    /// The next retirement of the same instance. Closed Health events stay known, so a replay cannot reopen them.
    pub fn successor(&self) -> Self {
        let mut next = Self::by_agent();
        let closed = self
            .spec
            .causes
            .iter()
            .filter(|cause| cause.withdrawn && cause.kind.is_one_of_many());
        next.spec.causes = closed.cloned().collect();
        next.spec.cluster.clone_from(&self.spec.cluster);
        next.spec.pool.clone_from(&self.spec.pool);
        // Or the same Node could end a second wait.
        next.status.replaced_by.clone_from(&self.status.replaced_by);
        next
    }

    pub fn is_finished(&self) -> bool {
        self.status.phase.is_final()
    }

    pub fn standing(&self, kind: CauseKind) -> Option<&Cause> {
        self.spec.standing(kind)
    }

    /// When it began to leave, if it is an outdated member of a Retire rollout and has.
    pub fn rolling_since(&self) -> Option<Time> {
        self.standing(CauseKind::Outdated)?;
        self.status.admitted_at().or(self
            .standing(CauseKind::Termination)
            .map(|cause| cause.noticed_at))
    }

    /// Retire has begun it, or it waits for its replacement in a refresh.
    pub fn holds_up_rollout(&self) -> bool {
        let status = &self.status;
        self.rolling_since().is_some()
            || (status.refresh.is_some() && status.replacement.is_some_and(Replacement::is_awaited))
    }

    /// Whether a message that carries `cause` says anything new. Messages repeat and arrive in any order.
    pub fn is_new(&self, cause: &Cause) -> bool {
        match self
            .spec
            .causes
            .iter()
            .find(|known| known.is_same_as(cause))
        {
            None => true,
            Some(known) if cause.kind.is_one_of_many() => {
                (cause.time, cause.withdrawn) > (known.time, known.withdrawn)
            }
            Some(known) if known.withdrawn => cause.time > known.time,
            Some(_) => self
                .status
                .finished_at
                .is_some_and(|finished| cause.time > finished),
        }
    }

    pub fn put(&mut self, cause: Cause) {
        let causes = &mut self.spec.causes;
        causes.retain(|known| !known.is_same_as(&cause));
        causes.push(cause);
        if causes.len() > MAX_CAUSES {
            // Only Health events can be this many; closed and distant ones matter least.
            let health = causes
                .iter()
                .enumerate()
                .filter(|(_, cause)| cause.kind.is_one_of_many());
            let least = health
                .max_by_key(|(_, cause)| (cause.withdrawn, cause.deadline))
                .map_or(0, |(index, _)| index);
            causes.remove(least);
        }
    }
}
