//! One admission for all of a pool's chosen departures, and what the pool can tell each instance that waits for its replacement.

pub mod calendar;
#[cfg(test)]
mod calendar_tests;
pub mod census;
pub mod departure;
pub mod refusal;
pub mod report;
pub mod supply;
#[cfg(test)]
mod tests;
pub mod view;
pub mod week;

use std::collections::{BTreeMap, BTreeSet};

use self::census::Census;
use self::departure::Application;
use self::refusal::Refusal;
use self::supply::Supply;
use self::view::{AdmissionView, Budget, Occupant};
use super::Plan;
use crate::model::api::policy_status::DisruptionReport;
use crate::model::api::retirement::Admission;
use crate::model::ids::InstanceId;
use crate::model::time::{Span, Time, secs};

/// How often a group is read while departures wait for its new instances, in case their messages are lost.
const POLL: Span = secs(10);

/// What one admission has decided, apart from whom it has admitted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rulings {
    pub refusals: BTreeMap<InstanceId, Refusal>,
    pub supplies: BTreeMap<InstanceId, Supply>,
    /// The new Nodes that the autoscaler has to be kept off. `None` while the members or Nodes are unknown.
    pub replacements: Option<BTreeSet<InstanceId>>,
}

/// All that one admission has decided.
#[derive(Debug)]
pub struct Outcome {
    pub plan: Plan,
    pub admitted: BTreeMap<InstanceId, Admission>,
    pub rulings: Rulings,
    pub report: DisruptionReport,
    /// The groups whose activities are to be read.
    pub activities_to_read: BTreeSet<String>,
}

/// What is left to give, as the applicants are served in turn.
struct Room {
    /// `None` is no limit.
    places: Option<i32>,
    free_places: i32,
    drains: usize,
    is_remediating: bool,
}

pub fn plan(view: &AdmissionView, now: Time) -> Outcome {
    let mut outcome = Outcome {
        plan: Plan::new(now),
        admitted: BTreeMap::new(),
        rulings: Rulings::default(),
        report: DisruptionReport::default(),
        activities_to_read: BTreeSet::new(),
    };
    let mut replacements = BTreeSet::new();
    let mut drains = view.drains;
    for budget in &view.budgets {
        let census = Census::of(budget, &mut outcome.plan);
        let mut room = Room {
            places: census.places,
            free_places: census.free_places(),
            drains,
            is_remediating: budget.departures().any(|departure| departure.remediates),
        };
        for (occupant, id, application) in applicants(budget) {
            let plan = &mut outcome.plan;
            match refusal(view, budget, &room, occupant, application, plan) {
                Some(refusal) => {
                    report::add_queued(&mut outcome.report, application, &refusal);
                    outcome.rulings.refusals.insert(id.clone(), refusal);
                }
                None => {
                    room.give(budget, occupant, application);
                    let admission = Admission {
                        time: now,
                        group: budget.name.clone(),
                        capacity: census.capacity,
                    };
                    outcome.admitted.insert(id.clone(), admission);
                }
            }
        }
        drains = room.drains;
        let is_unanswered = budget.unanswered().is_some();
        let is_waited_for = census.lacking() > 0 && outcome.report.queued > 0;
        if let Some(read_at) = view.members_read_at
            && (is_unanswered || is_waited_for)
        {
            outcome.plan.reads.group |= outcome.plan.reached(read_at + POLL);
        }
        if view.unseen.is_some() || is_unanswered {
            continue;
        }
        report::add_budget(&mut outcome.report, budget, &census, room.free_places);
        let supplies = supply::plan(view, budget, &census, &mut outcome.plan);
        outcome.rulings.supplies.extend(supplies.by_instance);
        outcome.activities_to_read.extend(supplies.groups_to_read);
        replacements.extend(supply::replacements(budget));
    }
    outcome.rulings.replacements = view.unseen.is_none().then_some(replacements);
    report::add_calendar(&mut outcome.report, &view.scope, &mut outcome.plan);
    outcome
}

/// The nearest deadline goes first, and then the oldest cause.
fn applicants(budget: &Budget) -> Vec<(&Occupant, &InstanceId, &Application)> {
    let mut applicants = Vec::new();
    for occupant in &budget.occupants {
        if let (Some(id), Some(departure)) = (&occupant.id, &occupant.departure)
            && let Some(application) = &departure.application
            && !departure.is_admitted
            && occupant.lifecycle.is_some()
        {
            applicants.push((occupant, id, application));
        }
    }
    applicants.sort_by_key(|(_, id, application)| {
        (
            application.forced_at.unwrap_or(Time::NEVER),
            application.since,
            *id,
        )
    });
    applicants
}

/// Why the departure may not begin now, if it may not.
fn refusal(
    view: &AdmissionView,
    budget: &Budget,
    room: &Room,
    occupant: &Occupant,
    application: &Application,
    plan: &mut Plan,
) -> Option<Refusal> {
    let scope = &budget.scope;
    if let Some(stop) = calendar::stop(scope, plan) {
        return Some(stop);
    }
    if application.needs_window
        && let Some(closed) = calendar::closed(scope, plan)
    {
        return Some(closed);
    }
    if let Some(why) = view.unseen.clone().or(budget.unanswered()) {
        return Some(Refusal::Unseen(why));
    }
    if view.is_unwatched {
        let why = "cannot watch the policies and Retirements";
        return Some(Refusal::Unseen(why.into()));
    }
    if application.remediates && room.is_remediating {
        return Some(Refusal::Remediation);
    }
    let places = room
        .places
        .filter(|_| needs_place(budget, occupant, application));
    if let Some(places) = places
        && room.free_places <= 0
    {
        return Some(Refusal::NoPlace(places));
    }
    let limit = scope.settings.drain.max_concurrent;
    if application.drains && limit.is_some_and(|limit| room.drains >= limit.max(1) as usize) {
        return Some(Refusal::DrainLimit);
    }
    // A place is given only on a young count.
    let is_counted = places.is_none()
        || view.members_read_at.is_none()
        || plan.group_is_fresh(view.members_read_at, application.since);
    (!is_counted).then_some(Refusal::Confirmation)
}

/// A member that is not usable has its place already.
fn needs_place(budget: &Budget, occupant: &Occupant, application: &Application) -> bool {
    occupant.is_usable(&budget.scope.settings) || application.may_have_hidden_node
}

impl Room {
    fn give(&mut self, budget: &Budget, occupant: &Occupant, application: &Application) {
        self.free_places -= i32::from(needs_place(budget, occupant, application));
        self.drains += usize::from(application.drains);
        self.is_remediating |= application.remediates;
    }
}
