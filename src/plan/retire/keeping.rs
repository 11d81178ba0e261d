//! How long a finished Retirement is kept. Once it decides nothing any more it is archived, and the agent's watch no longer sees it.

use crate::model::api::retirement::{CauseKind, Phase, Record};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::meta::Meta;
use crate::model::time::{Span, Time, hours};
use crate::plan::Plan;

/// For this long, budgets, rollouts and late messages may still go by it.
const IN_USE_FOR: Span = hours(1);
pub const MOST_ARCHIVED: usize = 5000;

/// What becomes of a stored Retirement now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Stay,
    Archive,
    Delete,
}

/// Whether anything else in the pool is leaving, arriving or being rolled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolActivity {
    AtRest,
    Busy,
}

pub fn fate(
    record: &Record,
    view: &InstanceView,
    pool: impl Fn() -> PoolActivity,
    keep: Span,
    plan: &mut Plan,
) -> Fate {
    if !record.is_finished() {
        return Fate::Stay;
    }
    let end = record.status.finished_at.unwrap_or_default();
    let has_expired = plan.reached(end + keep);
    if plan.reached(end + IN_USE_FOR) {
        return if has_expired {
            Fate::Delete
        } else {
            Fate::Archive
        };
    }
    // It keeps a live instance from being drained again for the same cause.
    let has_closed_event = record
        .spec
        .causes
        .iter()
        .any(|cause| cause.kind == CauseKind::ScheduledChange);
    let guards_instance = !view.is_gone()
        && view.is_ours()
        && (record.status.phase == Phase::Completed || has_closed_event);
    if has_expired
        && record.status.is_closed()
        && !guards_instance
        && pool() == PoolActivity::AtRest
    {
        return Fate::Delete;
    }
    Fate::Stay
}

/// Of the archived ones, each with its end: those that have expired, and the oldest beyond the bound.
pub fn to_remove(mut archived: Vec<(Time, Meta)>, keep: Span, now: Time) -> Vec<Meta> {
    archived.sort_by_key(|(end, _)| *end);
    let expired = archived.partition_point(|(end, _)| *end + keep <= now);
    archived.truncate(expired.max(archived.len().saturating_sub(MOST_ARCHIVED)));
    archived.into_iter().map(|(_, meta)| meta).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::{mins, secs};
    use crate::plan::fixture::world::{Fixture, START, meta};

    #[test]
    fn a_finished_retirement_is_archived_once_nothing_goes_by_it() {
        use PoolActivity::*;
        let (alive, gone) = (Fixture::serving(), Fixture::serving().terminated());
        for (world, phase, age, keep, pool, expected) in [
            (
                &gone,
                Phase::Draining,
                hours(30),
                hours(24),
                AtRest,
                Fate::Stay,
            ),
            (
                &gone,
                Phase::Completed,
                mins(59),
                hours(24),
                AtRest,
                Fate::Stay,
            ),
            (
                &gone,
                Phase::Completed,
                mins(61),
                hours(24),
                Busy,
                Fate::Archive,
            ),
            (
                &gone,
                Phase::Completed,
                hours(25),
                hours(24),
                Busy,
                Fate::Delete,
            ),
            (
                &gone,
                Phase::Completed,
                mins(2),
                mins(1),
                AtRest,
                Fate::Delete,
            ),
            (&gone, Phase::Completed, mins(2), mins(1), Busy, Fate::Stay),
            (
                &alive,
                Phase::Completed,
                mins(2),
                mins(1),
                AtRest,
                Fate::Stay,
            ),
            (
                &alive,
                Phase::Cancelled,
                mins(2),
                mins(1),
                AtRest,
                Fate::Delete,
            ),
        ] {
            let mut record = Record::by_agent();
            record.status.finish(phase, "", START - age);
            let got = fate(
                &record,
                &world.instance_view(),
                || pool,
                keep,
                &mut Plan::new(START),
            );
            assert_eq!(got, expected, "{phase:?} {age} {keep} {pool:?}");
        }
    }

    #[test]
    fn the_archive_loses_its_oldest_by_age_and_by_number() {
        let archived = |count: usize| {
            Vec::from_iter((0..count).map(|age| (START - secs(age as i64), meta(&age.to_string()))))
        };
        let names = |count, keep| {
            Vec::from_iter(
                to_remove(archived(count), keep, START)
                    .into_iter()
                    .map(|meta| meta.key.name),
            )
        };
        assert_eq!(names(4, secs(2)), ["3", "2"]);
        assert_eq!(
            names(MOST_ARCHIVED + 1, hours(24)),
            [MOST_ARCHIVED.to_string()]
        );
    }
}
