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
pub mod wear;
pub mod wear_memory;
#[cfg(test)]
mod wear_tests;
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
use crate::model::facts::findings::Wear;
use crate::model::ids::InstanceId;
use crate::model::time::{Span, Time, secs};
use crate::plan::admission::departure::Purpose;
use crate::plan::admission::wear::Survey;
use crate::plan::admission::wear_memory::WearMemory;

/// How often a group is read while departures wait for its new instances, in case their messages are lost.
const POLL: Span = secs(10);

/// What one admission has decided, apart from whom it has admitted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rulings {
    pub refusals: BTreeMap<InstanceId, Refusal>,
    pub supplies: BTreeMap<InstanceId, Supply>,
    /// The new Nodes that the autoscaler has to be kept off. `None` while the members or Nodes are unknown.
    pub replacements: Option<BTreeSet<InstanceId>>,
    /// The members that are expired or unhealthy. `None` as above.
    pub wear: Option<BTreeMap<InstanceId, Wear>>,
    pub memory: WearMemory,
}

/// All that one admission has decided.
#[derive(Debug)]
pub struct Outcome {
    pub plan: Plan,
    pub admitted: BTreeMap<InstanceId, Admission>,
    pub rulings: Rulings,
    pub report: DisruptionReport,
}

/// What is left to give, as the applicants are served in turn.
struct Room<'a> {
    /// `None` is no limit.
    places: Option<i32>,
    free_places: i32,
    drains: usize,
    is_remediating: bool,
    /// A chosen departure is under way, or the group is short.
    is_replacing: bool,
    now: Time,
    census: &'a Census<'a>,
    survey: &'a Survey,
}

pub fn plan(view: &AdmissionView, now: Time) -> Outcome {
    let mut outcome = Outcome {
        plan: Plan::new(now),
        admitted: BTreeMap::new(),
        rulings: Rulings::default(),
        report: DisruptionReport::default(),
    };
    let mut replacements = BTreeSet::new();
    let mut drains = view.drains;
    let mut wear = BTreeMap::new();
    let mut memory = match view.unseen {
        Some(_) => view.memory.blinded(now),
        None => view.memory.sighted(),
    };
    for budget in &view.budgets {
        let census = Census::of(budget, &mut outcome.plan);
        let mut survey = Survey::default();
        if view.unseen.is_none() {
            survey = wear::survey(budget, &view.memory, &mut memory, &mut outcome.plan);
            report::add_health(&mut outcome.report, budget, &survey);
            wear.extend(survey.wear.clone());
        }
        let mut room = Room {
            places: census.places,
            free_places: census.free_places(),
            drains,
            is_remediating: budget.departures().any(|departure| departure.remediates),
            is_replacing: census.short > 0
                || budget.departures().any(|departure| departure.is_admitted),
            now,
            census: &census,
            survey: &survey,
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
        outcome
            .plan
            .activities_to_read
            .extend(supplies.groups_to_read);
        replacements.extend(supply::replacements(budget));
    }
    outcome.rulings.replacements = view.unseen.is_none().then_some(replacements);
    outcome.rulings.wear = view.unseen.is_none().then_some(wear);
    outcome.rulings.memory = memory;
    report::add_calendar(&mut outcome.report, &view.scope, &mut outcome.plan);
    outcome
}

/// The nearest deadline goes first, and then the oldest cause. Rollouts and expiry go last, the oldest instance first.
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
    applicants.sort_by_key(|(occupant, id, application)| {
        let is_routine = application.needs_window && application.forced_at.is_none();
        let launched = occupant.launched.filter(|_| is_routine);
        (
            application.forced_at.unwrap_or(Time::NEVER),
            is_routine,
            launched,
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
    if let Some(refusal) = room.refusal_for_purpose(budget, occupant, application.purpose) {
        return Some(refusal);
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

impl Room<'_> {
    fn give(&mut self, budget: &Budget, occupant: &Occupant, application: &Application) {
        self.free_places -= i32::from(needs_place(budget, occupant, application));
        self.drains += usize::from(application.drains);
        self.is_remediating |= application.purpose.repairs();
        self.is_replacing = true;
    }

    fn refusal_for_purpose(
        &self,
        budget: &Budget,
        occupant: &Occupant,
        purpose: Purpose,
    ) -> Option<Refusal> {
        match (purpose, &self.survey.meltdown) {
            (Purpose::Repair, Some(what)) => Some(Refusal::Meltdown(what.clone())),
            (Purpose::Repair | Purpose::Remediation, _) => (self.is_remediating
                || self.awaits_last_repair(budget, occupant))
            .then_some(Refusal::Remediation),
            (Purpose::Expiry, _)
                if self
                    .survey
                    .unclaimed_expiry
                    .is_some_and(|older| Some(older) < occupant.launched) =>
            {
                Some(Refusal::Confirmation)
            }
            // It would need no place, and an outage can make every Node unusable.
            (Purpose::Expiry, _)
                if !occupant.is_usable(&budget.scope.settings)
                    && (self.is_replacing
                        || self.census.arriving_since(
                            self.now - budget.scope.settings.hooks.launch_timeout,
                        ) > 0) =>
            {
                Some(Refusal::NoPlace(self.places.unwrap_or(1)))
            }
            (Purpose::Expiry | Purpose::Other, _) => None,
        }
    }

    /// The last repair's replacement is not usable yet. That instance itself may be repaired.
    fn awaits_last_repair(&self, budget: &Budget, applicant: &Occupant) -> bool {
        budget.repaired_at.is_some_and(|time| {
            let mut unusable = self.census.unusable.iter();
            self.census.short > 0
                || unusable.any(|member| member.id != applicant.id && member.is_new_since(time))
        })
    }
}
