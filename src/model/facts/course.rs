//! What the last pass over a pool has decided about its rollout, for its instances' passes and its own next.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::peer::Trial;
use crate::model::ids::InstanceId;
use crate::model::time::Time;

/// A pool's courses by budget: one without a name for a MachinePool, and one for each standalone group.
pub type Courses = BTreeMap<String, Course>;

/// The rollout of one budget's instances. All that has to outlive a crash is in the `RolloutState`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Course {
    /// The members that are not known to be current. `None` while that cannot be told of any.
    pub ages: Option<BTreeMap<InstanceId, Age>>,
    /// The outdated members that are to be retired. The others are left to a refresh.
    pub turns: BTreeMap<InstanceId, RolloutTurn>,
    /// When the attempt began that is running, as far as that is stored.
    pub running_since: Option<Time>,
    pub has_failed: bool,
    /// The instance refresh that has failed.
    pub failed_refresh: Option<String>,
    pub trial: Trial,
    pub clocks: Clocks,
}

/// An instance, compared with what its pool launches now.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Age {
    Current,
    Stale,
    /// It, or its launch template, has not been described yet.
    #[default]
    Unread,
}

/// Whether an outdated member may apply for admission.
#[derive(Clone, Debug, PartialEq)]
pub enum RolloutTurn {
    Now,
    /// The reason names nothing that changes with each step, so that a long queue is not rewritten as it moves.
    Later {
        why: Arc<str>,
        until: Option<Time>,
    },
}

/// For how long this process has seen an attempt go without new Nodes. A restart only makes a failure later.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clocks {
    pub unusable_since: BTreeMap<InstanceId, Time>,
    /// The new members with a usable Node.
    pub usable: usize,
    /// Since when launches have failed or come to nothing, whichever instances they were.
    pub starved_since: Option<Time>,
    /// Since when nothing has shown that.
    pub quiet_since: Option<Time>,
}

impl Course {
    /// With what the stored state alone can tell.
    pub fn unread(stored: &RolloutState) -> Self {
        let attempt = stored.attempt.as_ref();
        let failed = attempt.filter(|attempt| attempt.failure().is_some());
        Self {
            running_since: stored.running().map(|attempt| attempt.started_at),
            has_failed: failed.is_some(),
            failed_refresh: failed.and_then(|attempt| attempt.refresh.clone()),
            trial: Trial::of(stored),
            ..Self::default()
        }
    }

    /// For instances that are not ours to roll.
    pub fn idle() -> Self {
        Self {
            ages: Some(BTreeMap::new()),
            ..Self::default()
        }
    }

    pub fn age_of(&self, id: &InstanceId) -> Age {
        match &self.ages {
            Some(ages) => ages.get(id).copied().unwrap_or(Age::Current),
            None => Age::Unread,
        }
    }

    /// Whether a change to a departure or to another pool can change it.
    pub fn is_under_way(&self) -> bool {
        self.running_since.is_some() || self.ages.as_ref().is_some_and(|ages| !ages.is_empty())
    }
}
