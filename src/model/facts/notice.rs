//! What a queue message says.

use super::hook::Transition;
use super::instance::InstanceState;
use crate::model::api::retirement::CauseKind;
use crate::model::ids::InstanceId;
use crate::model::time::{Span, Time};

/// A message that could be read. It is a hint, and is checked against AWS where AWS can be asked.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub id: Option<String>,
    pub account: Option<String>,
    pub region: Option<String>,
    pub time: Option<Time>,
    pub event: Event,
}

impl Notice {
    /// Puts its time on our clock. That of a Health event only orders its updates, and stays.
    pub fn on_our_clock(mut self, aws_lead: Span) -> Self {
        if !matches!(self.event, Event::ScheduledChange { .. }) {
            self.time = self.time.map(|time| time - aws_lead);
        }
        self
    }
    /// What either side leaves unsaid cannot disagree.
    pub fn is_from(&self, account: Option<&str>, region: &str) -> bool {
        self.region.as_ref().is_none_or(|named| named == region)
            && self
                .account
                .as_deref()
                .zip(account)
                .is_none_or(|(named, account)| named == account)
    }
}

/// How a hook's message has reached the queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    /// Any hook's does, whoever it belongs to.
    EventBridge,
    /// The hook's own target leads here, so it is meant for us.
    Target,
}

/// What a notice says has happened.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Hook {
        group: String,
        instance: InstanceId,
        name: String,
        transition: Transition,
        to_warm_pool: bool,
        path: Path,
    },
    /// A launch, termination or detachment ended, well or not.
    Activity {
        group: String,
        /// AWS's reason, if it is a launch that has failed.
        launch_failure: Option<String>,
        /// The instance, if it is a termination that has succeeded.
        terminated: Option<InstanceId>,
    },
    Refresh {
        group: String,
    },
    State {
        instance: InstanceId,
        state: InstanceState,
    },
    /// An interruption warning or a rebalance recommendation.
    Warning {
        instance: InstanceId,
        kind: CauseKind,
    },
    ScheduledChange {
        arn: String,
        start: Option<Time>,
        entities: Vec<Entity>,
    },
    Test,
    /// Well formed, but about something that we do not handle.
    Other,
}

impl Event {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Hook {
                transition: Transition::Launching,
                ..
            } => "launch_hook",
            Self::Hook { .. } => "terminate_hook",
            Self::Activity { .. } => "activity",
            Self::Refresh { .. } => "refresh",
            Self::State { .. } => "state_change",
            Self::Warning {
                kind: CauseKind::Rebalance,
                ..
            } => "rebalance",
            Self::Warning { .. } => "interruption",
            Self::ScheduledChange { .. } => "scheduled_change",
            Self::Test => "test",
            Self::Other => "other",
        }
    }
}

/// An instance that a Health event affects.
#[derive(Clone, Debug, PartialEq)]
pub struct Entity {
    pub instance: InstanceId,
    pub closed: bool,
}
