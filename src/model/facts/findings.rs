//! What the passes over its whole pool have found out about one instance.

use crate::model::facts::course::{Age, Course, RolloutTurn};
use crate::model::ids::InstanceId;
use crate::model::time::Time;

/// The default is that nothing is known yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    /// `None` until its pool's rollout has been planned.
    pub rollout: Option<InRollout>,
    /// `None` until its pool's admission has seen the members and their Nodes.
    pub wear: Option<Wear>,
    /// This process has seen a member of its group with a usable Node.
    pub has_group_joined: bool,
}

/// One instance's part of a `Course`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InRollout {
    pub age: Age,
    pub turn: Option<RolloutTurn>,
    pub running_since: Option<Time>,
    pub has_failed: bool,
    pub failed_refresh: Option<String>,
}

/// A member's age and health.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wear {
    pub is_expired: bool,
    pub illness: Option<Illness>,
    /// AWS has not answered, so the lack of an illness shows nothing.
    pub is_health_unread: bool,
}

/// What is unhealthy about a member.
#[derive(Clone, Debug, PartialEq)]
pub struct Illness {
    pub what: String,
    /// It has lasted for long enough.
    pub is_due: bool,
}

impl Findings {
    pub fn illness(&self) -> Option<&Illness> {
        self.wear.as_ref()?.illness.as_ref()
    }
}

impl InRollout {
    pub fn of(course: &Course, id: &InstanceId) -> Self {
        Self {
            age: course.age_of(id),
            turn: course.turns.get(id).cloned(),
            running_since: course.running_since,
            has_failed: course.has_failed,
            failed_refresh: course.failed_refresh.clone(),
        }
    }
}
