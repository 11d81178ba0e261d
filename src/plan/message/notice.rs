//! The causes that a notice carries, and the pools and instances that it may be about.

use crate::model::api::retirement::{Cause, CauseKind};
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::hook::Transition;
use crate::model::facts::notice::{Entity, Event, Notice};
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::facts::tracked_pool::{GroupProblem, TrackedPool};
use crate::model::ids::InstanceId;
use crate::model::time::{Span, Time, secs};
use crate::plan::retire::causes::forced;
use crate::plan::retire::causes::table::{Pressure, rules};

/// A new instance takes this long to show in a read.
const SHOWS_WITHIN: Span = secs(5);

/// Each cause, with its instance. Whether it holds is for the retirement's planner to check.
pub fn causes(notice: &Notice, now: Time) -> Vec<(InstanceId, Cause)> {
    let cause = |kind| Cause {
        event_id: notice.id.clone(),
        ..Cause::new(kind, notice.time.unwrap_or(now), now)
    };
    match &notice.event {
        Event::Hook {
            instance,
            name,
            transition: Transition::Terminating,
            to_warm_pool,
            ..
        } => {
            let kind = if *to_warm_pool {
                CauseKind::WarmPoolReturn
            } else {
                CauseKind::Termination
            };
            vec![(
                instance.clone(),
                Cause {
                    id: Some(name.clone()),
                    ..cause(kind)
                },
            )]
        }
        Event::State { instance, state } if !state.is_up() => {
            vec![(instance.clone(), cause(CauseKind::InstanceDown))]
        }
        Event::Warning { instance, kind } => {
            let mut warning = cause(*kind);
            if rules(*kind).pressure == Pressure::TwoMinuteNotice {
                warning.deadline = Some(warning.time + forced::NOTICE);
            }
            vec![(instance.clone(), warning)]
        }
        Event::ScheduledChange {
            arn,
            start,
            entities,
        } => {
            let change = |entity: &Entity| Cause {
                id: Some(arn.clone()),
                deadline: *start,
                withdrawn: entity.closed,
                ..cause(CauseKind::ScheduledChange)
            };
            entities
                .iter()
                .map(|entity| (entity.instance.clone(), change(entity)))
                .collect()
        }
        Event::Hook { .. }
        | Event::State { .. }
        | Event::Activity { .. }
        | Event::Refresh { .. }
        | Event::Test
        | Event::Other => Vec::new(),
    }
}

/// Whether the group that the notice names is this pool's.
pub fn is_about_pool(notice: &Notice, group: &str, tracked: &TrackedPool) -> bool {
    let is_named = tracked
        .group_names
        .as_ref()
        .is_some_and(|names| names.iter().any(|name| name == group));
    is_named
        && tracked.may_concern(notice)
        && !matches!(tracked.group_problem, Some(GroupProblem::NotOwned(_)))
}

/// Whether the pool has to be read again before an unknown instance can be called another's.
pub fn outdates(notice: &Notice, received: Time, tracked: &TrackedPool) -> bool {
    let horizon = notice
        .time
        .map_or(received, |time| (time + SHOWS_WITHIN).min(received));
    tracked.may_concern(notice) && tracked.members_read_at < Some(horizon)
}

/// For an instance whose pool is not being read: whose account a notice has to come from. `None` if none is ours.
pub fn identity_to_compare(scope: &Scope) -> Option<&AwsIdentity> {
    if scope.stage == PoolStage::Orphaned {
        return None;
    }
    scope.aws_identity.as_ref().ok()
}

/// Standalone: whether a hook's instance carries the managed tag.
#[derive(Debug, PartialEq)]
pub enum Tagging {
    Tagged,
    Foreign,
    /// Only a newer listing can tell.
    Unlisted,
}

/// `listed_in` is the instance's group in the last listing by tag.
pub fn tagging(
    notice: &Notice,
    received: Time,
    tracked: &TrackedPool,
    group: &str,
    listed_in: Option<&str>,
) -> Tagging {
    if !tracked.may_concern(notice) {
        Tagging::Foreign
    } else if listed_in == Some(group) {
        Tagging::Tagged
    } else if tracked.members_read_at >= Some(happened_at(notice, received) + SHOWS_WITHIN) {
        Tagging::Foreign
    } else {
        Tagging::Unlisted
    }
}

/// A time in the future is not believed.
pub fn happened_at(notice: &Notice, received: Time) -> Time {
    notice.time.map_or(received, |time| time.min(received))
}
