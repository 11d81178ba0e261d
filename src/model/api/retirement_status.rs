//! A Retirement's status. The doc comments on fields are what `kubectl explain` prints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::api::receipt::{Outage, Receipt};
use crate::model::api::retirement::CauseKind;
use crate::model::time::{Span, Time};

/// How far the retirement has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The current step. Completed, Cancelled and Rejected are final.
    #[serde(default)]
    pub phase: Phase,
    /// What the retirement is waiting for, or why it ended.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the wait for admission, a replacement or load balancers ends, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_until: Option<Time>,
    /// The cause that decides the response.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<CauseKind>,
    /// Who has asked for the departure, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Request>,
    /// The Node's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The nearest time at which AWS will act, drained or not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    /// Pods that have yet to leave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods_remaining: Option<i32>,
    /// The first ten pods that hold up the drain, or that it has left behind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Blocker>,
    /// The time that counts towards the drain timeout, saved every 30 seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain_time: Option<Span>,
    /// Where `drain_time` has been counted to. Not stored, so time without an agent never counts.
    #[serde(skip)]
    pub counted_to: Option<Time>,
    /// Pods were deleted against their budget or their wish to finish.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forced: bool,
    /// Drained: the pods left. Forced: some were deleted or left behind at a deadline. Interrupted: the instance went down first. Skipped: there was no Node, or the drain is switched off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// The lifecycle hooks that no longer wait.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub completed_hooks: Vec<String>,
    /// How a chosen departure was admitted. No mark goes on its Node until this is stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admission: Option<Admission>,
    /// How the wait for a replacement stands. Overdue: a rollout caused it, and the node keeps its pods. NotTried: the group launched nothing meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replacement: Option<Replacement>,
    /// The group has launched or tried to during that wait, which then lasts beyond 3 minutes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub launch_seen: bool,
    /// The instance whose usable Node ended that wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<String>,
    /// The instance refresh or EKS update that is replacing the instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refresh: Option<String>,
    /// In a Retire rollout, the controllers that had Ready pods on the node when its drain began.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<MovedWorkload>,
    /// Whether the pods that they have made since are Ready. The departure keeps its place until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Recovery>,
    /// The first ten of those pods that are not Ready, as namespace/name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unready_pods: Vec<String>,
    /// How many pods the drain has moved and forced, and for how long a workload had no Ready pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
    /// The workloads for which that time is still running. They are followed until 15 minutes after the retirement has ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<Outage>,
    /// Why pods were evicted without the surge that they should have had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub surge_refusal: Option<String>,
    /// The first ten surged pods that ran out of time, each with what was wrong with its successor.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub surge_timeouts: Vec<Blocker>,
    /// How the waits of drain.waitForLoadBalancers stand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_balancers: Option<LoadBalancerWait>,
    /// When an order with force put the pods out of time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub out_of_time_at: Option<Time>,
    /// When the Node was first seen cordoned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cordoned_at: Option<Time>,
    /// When the drain got its turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain_started_at: Option<Time>,
    /// When the last pod left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drained_at: Option<Time>,
    /// When a chosen departure was left with nothing to do but shut down. From then on only its replacement takes a place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vacated_at: Option<Time>,
    /// When poolwarden asked the group to terminate the instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub termination_requested_at: Option<Time>,
    /// When the retirement ended. It is kept for the agent's --keep-retirements.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
}

/// Who is behind a departure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Request {
    /// A user, a PoolPolicy, a part of Cluster API or an AWS service.
    pub by: String,
    /// Their reason.
    pub why: String,
}

/// The place that a chosen departure was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Admission {
    /// When it was admitted.
    pub time: Time,
    /// The standalone group or the MachineDeployment whose budget it counts in. Empty for a MachinePool.
    pub group: String,
    /// The capacity to come back to, for where the desired one cannot be read.
    pub capacity: i32,
}

/// How the wait for an instance's replacement stands. The names are stored, so none is ever changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Replacement {
    Awaited,
    Overdue,
    Usable,
    NotNeeded,
    NotTried,
    TimedOut,
}

impl Replacement {
    pub fn is_awaited(self) -> bool {
        matches!(self, Self::Awaited | Self::Overdue)
    }
}

/// The waits for an instance to leave its target groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadBalancerWait {
    /// Registered holds the evictions, and Deregistering the instance. Deregistered and TimedOut are final.
    pub state: Deregistration,
    /// When the first wait began.
    pub since: Time,
    /// Why a wait has lasted to its bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// How far an instance has left its target groups. The names are stored, so none is ever changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Deregistration {
    Registered,
    Deregistering,
    Deregistered,
    TimedOut,
}

/// One controller's pods on a node that a rollout drains.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MovedWorkload {
    /// The pods' namespace.
    pub namespace: String,
    /// Their controller's UID.
    pub controller: String,
    /// How many were Ready.
    pub ready: i32,
    /// How many were not. As many of their successors need not be either.
    pub not_ready: i32,
}

/// How the successors of a drain's pods stand. The names are stored, so none is ever changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Recovery {
    Awaited,
    Ready,
    Failed,
}

/// A pod that holds up the drain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    /// The pod, as namespace/name.
    pub pod: String,
    /// The PodDisruptionBudget that refuses its eviction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<String>,
    /// Why the pod is still there.
    pub reason: String,
}

/// The step that a retirement has reached. The names are stored, so none is ever changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Reported,
    Scheduled,
    Cordoned,
    Queued,
    WaitingForNode,
    WaitingForReplacement,
    Draining,
    WaitingForVolumes,
    WaitingForHooks,
    Drained,
    Terminating,
    WaitingForWorkloads,
    Completed,
    Cancelled,
    Rejected,
}

/// How a drain ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    Drained,
    Forced,
    Interrupted,
    Skipped,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Cancelled | Self::Rejected)
    }
}

impl Status {
    pub fn admitted_at(&self) -> Option<Time> {
        Some(self.admission.as_ref()?.time)
    }

    /// The group in whose budget it has its place.
    pub fn admitted_in(&self) -> Option<&str> {
        Some(&self.admission.as_ref()?.group)
    }

    pub fn is_cordon_only(&self) -> bool {
        self.phase == Phase::Cordoned
            && self.drain_started_at.is_none()
            && self.cordoned_at.is_some()
    }

    /// It has ended, and its receipt is final.
    pub fn is_closed(&self) -> bool {
        self.phase.is_final() && self.outages.is_empty()
    }

    /// Its pods have been told to leave, and their successors are not known to be Ready.
    pub fn awaits_workloads(&self) -> bool {
        self.drain_started_at.is_some()
            && matches!(self.recovery, Some(Recovery::Awaited | Recovery::Failed))
    }

    /// It has its place, and its first step waits for that to be stored.
    pub fn is_just_admitted(&self) -> bool {
        self.phase == Phase::Queued
            && self.admission.is_some()
            && self.cordoned_at.is_none()
            && self.replacement.is_none()
    }

    /// Whether evictions wait for a replacement, or may yet. A drain that began after the termination is past that.
    pub fn may_await_replacement(&self, terminated_at: Option<Time>) -> bool {
        match self.replacement {
            Some(state) => state.is_awaited(),
            None => terminated_at.is_some() && self.drain_started_at < terminated_at,
        }
    }

    pub fn finish(&mut self, phase: Phase, message: impl Into<String>, now: Time) {
        self.phase = phase;
        self.message = message.into();
        self.finished_at = Some(now);
        self.waiting_until = None;
        self.pods_remaining = None;
        // The pods that a forced drain has left behind stay named.
        if self.outcome != Some(Outcome::Forced) {
            self.blockers.clear();
        }
    }
}
