//! The causes that a notice carries, and the pools and instances that it may be about.

use crate::model::api::retirement::{Cause, CauseKind};
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::hook::Transition;
use crate::model::facts::lag::LAG;
use crate::model::facts::notice::{Entity, Event, Notice};
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::facts::tracked_pool::{GroupProblem, TrackedPool};
use crate::model::ids::InstanceId;
use crate::model::time::{Span, Time, secs};
use crate::plan::retire::causes::forced;
use crate::plan::retire::causes::table::{Pressure, rules};

/// A new instance usually shows in a read within this time. `Strangers` covers the rest.
const SHOWS_WITHIN: Span = secs(5);

/// Each cause, with its instance. Whether it holds is for the retirement's planner to check.
pub fn causes(notice: &Notice, now: Time) -> impl Iterator<Item = (InstanceId, Cause)> {
    let cause = move |kind| Cause {
        event_id: notice.id.clone(),
        ..Cause::new(kind, notice.time.unwrap_or(now), now)
    };
    let mut entities: &[Entity] = &[];
    let mut change = cause(CauseKind::ScheduledChange);
    let single = match &notice.event {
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
            Some((
                instance.clone(),
                Cause {
                    id: Some(name.clone()),
                    ..cause(kind)
                },
            ))
        }
        Event::State { instance, state } if !state.is_up() => {
            Some((instance.clone(), cause(CauseKind::InstanceDown)))
        }
        Event::Warning { instance, kind } => {
            let mut warning = cause(*kind);
            if rules(*kind).pressure == Pressure::TwoMinuteNotice {
                warning.deadline = Some(warning.time + forced::NOTICE);
            }
            Some((instance.clone(), warning))
        }
        Event::ScheduledChange {
            arn,
            start,
            entities: affected,
        } => {
            change = Cause {
                id: Some(arn.clone()),
                deadline: *start,
                ..change
            };
            entities = affected;
            None
        }
        Event::Hook { .. }
        | Event::State { .. }
        | Event::Activity { .. }
        | Event::Refresh { .. }
        | Event::Test
        | Event::Other => None,
    };
    // One at a time: a Health event can name tens of thousands.
    single.into_iter().chain(entities.iter().map(move |entity| {
        (
            entity.instance.clone(),
            Cause {
                withdrawn: entity.closed,
                ..change.clone()
            },
        )
    }))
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
    } else if tracked.members_read_at >= Some(listed_by(notice, received)) {
        Tagging::Foreign
    } else {
        Tagging::Unlisted
    }
}

/// From when a listing has a hook's instance. That of a launch hook is brand new.
pub fn listed_by(notice: &Notice, received: Time) -> Time {
    let is_launch = matches!(
        notice.event,
        Event::Hook {
            transition: Transition::Launching,
            ..
        }
    );
    happened_at(notice, received) + if is_launch { LAG } else { SHOWS_WITHIN }
}

/// A time in the future is not believed.
pub fn happened_at(notice: &Notice, received: Time) -> Time {
    notice.time.map_or(received, |time| time.min(received))
}
