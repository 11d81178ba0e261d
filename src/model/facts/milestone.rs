//! The points in a retirement or a rollout that others may want to hear of.

use std::sync::Arc;

use super::instance_view::InstanceView;
use super::workload::Pod;
use crate::model::api::retirement::{Cause, CauseKind, Outcome, Phase, Status};
use crate::model::facts::scope::Scope;
use crate::model::time::{Span, Time};

/// A moment that webhooks and Events report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Milestone {
    Noticed,
    Cordoned,
    /// The drain has ended, one way or another. The outcome says how.
    Drained,
    /// The timeout has passed, and the policy holds.
    DrainFailed,
    CordonFailed,
    HookCompleted,
    CompletionFailed,
    Cancelled,
    /// A launch hook was completed with CONTINUE.
    Launched,
}

impl Milestone {
    pub fn between(old: &Status, new: &Status, timeout: Span) -> Vec<Self> {
        let stuck = |status: &Status| {
            status.drain_time >= Some(timeout) && status.outcome.is_none() && !status.forced
        };
        let had_node = new.node.is_some() || new.outcome != Some(Outcome::Skipped);
        let all = [
            (Self::Noticed, new.cause.is_some() && old.cause != new.cause),
            (
                Self::Cordoned,
                new.cordoned_at.is_some() && old.cordoned_at.is_none(),
            ),
            (
                Self::Drained,
                (had_node && new.outcome.is_some() && old.outcome.is_none())
                    || (new.is_cordon_only() && !old.is_cordon_only()),
            ),
            (Self::DrainFailed, stuck(new) && !stuck(old)),
            (
                Self::Cancelled,
                new.phase == Phase::Cancelled && old.phase != Phase::Cancelled,
            ),
        ];
        all.into_iter()
            .filter(|(_, reached)| *reached)
            .map(|(milestone, _)| milestone)
            .collect()
    }
}

/// A milestone, with all that a listener may want to say about it.
pub struct Announcement<'a> {
    pub milestone: Milestone,
    /// `None` for a launch.
    pub cause: Option<CauseKind>,
    pub view: &'a InstanceView,
    pub evicted: &'a [Arc<Pod>],
    pub now: Time,
}

impl Announcement<'_> {
    pub fn status(&self) -> Option<&Status> {
        self.view.record.as_ref().map(|record| &record.status)
    }

    pub fn cause(&self) -> Option<&Cause> {
        let record = self.view.record.as_ref()?;
        record
            .spec
            .causes
            .iter()
            .rfind(|cause| Some(cause.kind) == self.cause)
    }
}

/// A moment in a rollout that Events and webhooks report.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RolloutMilestone {
    Started,
    CanaryPassed,
    Completed,
    Held,
    Failed,
}

/// A rollout's milestone, with all that a listener may want to say about it.
pub struct RolloutAnnouncement<'a> {
    pub milestone: RolloutMilestone,
    pub scope: &'a Scope,
    /// Empty for a MachinePool.
    pub group: &'a str,
    pub text: &'a str,
    pub now: Time,
}
