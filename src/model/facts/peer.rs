//! What one pool's rollout has to know of another's.

use crate::model::api::policy::Strategy;
use crate::model::api::rollout_state::{Ending, GivenUp, RolloutState};
use crate::model::api::selector::{Labels, Selector};
use crate::model::ids::Key;

/// How far one pool can hold up another.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RolloutScope {
    #[default]
    Namespace,
    Fleet,
}

/// A MachinePool, or a standalone group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peer {
    pub key: Key,
    pub labels: Labels,
    pub after: Option<Selector>,
    pub is_selected: bool,
    /// Its rollout is Done for its spec as that is now.
    pub is_done: bool,
    pub trial: Trial,
}

/// What a pool has found out about new images.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trial {
    pub current: Option<(String, TrialResult)>,
    pub given_up: Option<GivenUp>,
}

/// How an image's canary has done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrialResult {
    Running,
    Passed,
    Failed,
}

impl Trial {
    /// A pool that has left Retire holds up no other.
    pub fn under(strategy: Strategy, state: &RolloutState) -> Self {
        match strategy {
            Strategy::Retire => Self::of(state),
            Strategy::Refresh => Self::default(),
        }
    }

    pub fn of(state: &RolloutState) -> Self {
        let current = state.attempt.as_ref().and_then(|attempt| {
            let result = match &attempt.outcome {
                _ if attempt.has_passed() => TrialResult::Passed,
                None => TrialResult::Running,
                // It had no usable instance to take a canary from, or none was left.
                Some(Ending::Done) => return None,
                Some(_) => TrialResult::Failed,
            };
            Some((attempt.image.clone()?, result))
        });
        Self {
            current,
            given_up: state.given_up.clone(),
        }
    }
}
