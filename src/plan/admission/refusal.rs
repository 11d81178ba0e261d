//! Why a chosen departure may not begin.

use std::fmt;

use crate::model::api::frozen::Frozen;
use crate::model::time::Time;

/// What a queued departure waits for. It names no other instance, so that a long queue is not rewritten as it moves.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    Frozen(Frozen),
    Paused,
    ZeroBudget,
    /// With the time at which the next opens.
    Window(Option<Time>),
    /// With what is wrong with the windows.
    InvalidWindows(String),
    NoHook,
    /// With what cannot be read.
    Unseen(String),
    Remediation,
    /// With what is unhealthy.
    Meltdown(String),
    /// The pool's rollout has not come to it, or holds it back.
    Rollout {
        why: String,
        until: Option<Time>,
    },
    /// With the size of the budget.
    NoPlace(i32),
    DrainLimit,
    Confirmation,
    Unstored,
}

impl Refusal {
    pub fn until(&self) -> Option<Time> {
        match self {
            Self::Frozen(frozen) => frozen.until,
            Self::Window(opens) => *opens,
            Self::Rollout { until, .. } => *until,
            _ => None,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Frozen(frozen) => frozen.fmt(f),
            Self::Paused => write!(f, "paused"),
            Self::ZeroBudget => write!(f, "the budget is closed: disruption.maxNodes is 0"),
            Self::Window(Some(opens)) => write!(f, "waiting for the window that opens at {opens}"),
            Self::Window(None) => write!(f, "waiting for a window, and none will open"),
            Self::InvalidWindows(error) => write!(f, "no window will open: {error}"),
            Self::NoHook => write!(
                f,
                "ReplaceFirst needs a served terminate hook, and the instance has none"
            ),
            Self::Unseen(why) => write!(f, "waiting for admission: {why}"),
            Self::Remediation => write!(
                f,
                "another instance of the pool is being remediated or repaired, until its replacement is usable"
            ),
            Self::Meltdown(what) => write!(f, "nothing is repaired while {what}"),
            Self::Rollout { why, .. } => f.write_str(why),
            Self::NoPlace(places) => write!(
                f,
                "waiting for a place in the budget of {places} (disruption.maxNodes), until a leaving or unusable node has a usable replacement"
            ),
            Self::DrainLimit => write!(
                f,
                "the cluster is at its limit of concurrent drains (drain.maxConcurrent)"
            ),
            Self::Confirmation => write!(f, "waiting for admission: reading the pool"),
            Self::Unstored => write!(f, "admitted; that is stored before any mark"),
        }
    }
}
