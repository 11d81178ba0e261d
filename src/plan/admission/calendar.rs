//! When chosen departures may begin: windows, freezes, and what stops them altogether.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::refusal::Refusal;
use super::week::Weekly;
use crate::model::api::disruption::{Disruption, Freeze};
use crate::model::api::frozen::Frozen;
use crate::model::facts::scope::Scope;
use crate::model::text::brief;
use crate::model::time::{Span, Time, hours};
use crate::plan::Plan;

const DAY: Span = hours(24);

/// A time in which a window is open and no dated freeze is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Opening {
    pub from: Time,
    pub until: Time,
}

/// A policy's windows, read and found valid.
pub struct Calendar {
    zone: TimeZone,
    windows: Vec<Weekly>,
    freezes: Vec<Freeze>,
}

impl Calendar {
    /// The error names the field.
    pub fn read(disruption: &Disruption) -> Result<Self, String> {
        let name = &disruption.time_zone;
        let zone = TimeZone::get(name.trim()).ok();
        let zone = zone.filter(|zone| !zone.is_unknown()).ok_or_else(|| {
            format!(
                "disruption.timeZone: {} is not an IANA time zone, such as Europe/Berlin",
                brief(name)
            )
        })?;
        let mut windows = Vec::new();
        for (index, window) in disruption.windows.iter().enumerate() {
            let named = |error| format!("disruption.windows[{index}].{error}");
            windows.push(Weekly::read(window).map_err(named)?);
        }
        Ok(Self {
            zone,
            windows,
            freezes: disruption.freezes.clone(),
        })
    }

    /// With the annotation's freeze too, if that has an end.
    pub fn of(scope: &Scope) -> Result<Self, String> {
        Ok(Self {
            freezes: dated_freezes(scope),
            ..Self::read(&scope.settings.disruption)?
        })
    }

    /// The opening that `time` is in, or else the next. It begins no earlier than `time`.
    pub fn opening(&self, mut time: Time) -> Option<Opening> {
        loop {
            let window = self.window(time)?;
            time = time.max(window.from);
            if let Some(end) = end_of_freezes(&self.freezes, time) {
                time = end;
                continue;
            }
            let freezes = self.freezes.iter().map(|freeze| freeze.from);
            let until = freezes.filter(|from| *from > time).chain([window.until]);
            return Some(Opening {
                from: time,
                until: until.min()?,
            });
        }
    }

    /// The last opening that has a moment between these times. Windows come back weekly, so only a long freeze puts it further back.
    pub fn last_opening(&self, after: Time, before: Time) -> Option<Opening> {
        let mut last = None;
        let mut time = after.max(before - DAY * 90);
        while let Some(opening) = self.opening(time).filter(|opening| opening.from < before) {
            time = opening.until;
            last = Some(opening);
        }
        last
    }

    /// The first window that ends after `time`. It opens by the wall clock, and its duration is time that really passes.
    fn window(&self, time: Time) -> Option<Opening> {
        let today = Timestamp::from_millisecond(time.0).ok()?;
        let today = self.zone.to_datetime(today).date();
        let mut first: Option<Opening> = None;
        for window in &self.windows {
            for offset in -8..=8 {
                let day = today.checked_add(jiff::Span::new().days(offset)).ok()?;
                if !window.days.contains(&day.weekday()) {
                    continue;
                }
                // A time that the clocks skip is taken as that much later, and one that they repeat as the first.
                let opens = self.zone.to_timestamp(window.opens_on(day)?).ok()?;
                let from = Time(opens.as_millisecond());
                let until = from + window.duration;
                if until > time {
                    let opening = Opening { from, until };
                    first = Some(first.map_or(opening, |first| first.min(opening)));
                    break;
                }
            }
        }
        first
    }
}

fn dated_freezes(scope: &Scope) -> Vec<Freeze> {
    let mut freezes = scope.settings.disruption.freezes.clone();
    if let Some(until) = scope.frozen.as_ref().and_then(|frozen| frozen.until) {
        freezes.push(Freeze {
            from: Time::default(),
            until,
        });
    }
    freezes
}

/// When the freeze that is on at `time` ends, with all that follow it without a break.
fn end_of_freezes(freezes: &[Freeze], time: Time) -> Option<Time> {
    let mut end = None;
    loop {
        let at = end.unwrap_or(time);
        match freezes.iter().find(|one| one.from <= at && at < one.until) {
            Some(freeze) => end = Some(freeze.until),
            None => return end,
        }
    }
}

/// The freeze that is on. The plan wakes when one ends or begins.
pub fn freeze(scope: &Scope, plan: &mut Plan) -> Option<Frozen> {
    let annotated = scope.frozen.as_ref();
    let annotated = annotated.filter(|frozen| frozen.until.is_none_or(|end| !plan.reached(end)));
    if let Some(frozen @ Frozen { until: None, .. }) = annotated {
        return Some(frozen.clone());
    }
    let freezes = dated_freezes(scope);
    for freeze in &freezes {
        plan.reached(freeze.from);
    }
    let until = end_of_freezes(&freezes, plan.now)?;
    plan.wake_at(until);
    Some(Frozen {
        until: Some(until),
        reason: annotated.map_or("disruption.freezes".into(), |frozen| frozen.reason.clone()),
    })
}

/// What forbids every chosen departure, and stops those that can still be withdrawn.
pub fn stop(scope: &Scope, plan: &mut Plan) -> Option<Refusal> {
    if let Some(frozen) = freeze(scope, plan) {
        Some(Refusal::Frozen(frozen))
    } else if scope.paused {
        Some(Refusal::Paused)
    } else if scope.settings.disruption.max_nodes.is_zero() {
        Some(Refusal::ZeroBudget)
    } else {
        None
    }
}

/// Why work that needs a window may not begin now. The plan wakes when the next opens.
pub fn closed(scope: &Scope, plan: &mut Plan) -> Option<Refusal> {
    let calendar = match Calendar::of(scope) {
        Ok(calendar) if calendar.windows.is_empty() => return None,
        Ok(calendar) => calendar,
        Err(error) => return Some(Refusal::InvalidWindows(error)),
    };
    match calendar.opening(plan.now) {
        Some(opening) if plan.reached(opening.from) => None,
        next => Some(Refusal::Window(next.map(|opening| opening.from))),
    }
}
