//! The part of a pool's report that says what may leave it, and when.

use super::calendar;
use super::calendar::Calendar;
use super::census::Census;
use super::departure::Application;
use super::refusal::Refusal;
use super::view::Budget;
use crate::model::api::policy_status::{DisruptionReport, GroupPlaces};
use crate::model::facts::scope::{Owner, Scope};
use crate::model::text::line;
use crate::model::time::Time;
use crate::plan::Plan;
use crate::plan::admission::wear::Survey;

pub fn add_queued(report: &mut DisruptionReport, application: &Application, refusal: &Refusal) {
    report.queued += 1;
    let gets_no_window = match refusal {
        Refusal::Window(opens) => {
            opens.unwrap_or(Time::NEVER) >= application.forced_at.unwrap_or(Time::NEVER)
        }
        Refusal::InvalidWindows(_) => true,
        _ => false,
    };
    report.without_window += i32::from(gets_no_window);
}

pub fn add_budget(report: &mut DisruptionReport, budget: &Budget, census: &Census, free: i32) {
    report.missing_nodes += census.lacking();
    let Some(places) = census.places else { return };
    let free_places = free.max(0);
    *report.places.get_or_insert(0) += places;
    *report.free_places.get_or_insert(0) += free_places;
    if budget.scope.owner == Owner::Standalone && !budget.name.is_empty() {
        report.groups.push(GroupPlaces {
            name: budget.name.clone(),
            places,
            free_places,
        });
        if let Err(Some(why)) = &budget.desired {
            report.message = line(&format!("the desired capacity is unknown: {why}"), 500);
        }
    }
}

pub fn add_health(report: &mut DisruptionReport, budget: &Budget, survey: &Survey) {
    if budget.scope.settings.repair.is_none() || budget.scope.owner == Owner::Machine {
        return;
    }
    *report.unhealthy_nodes.get_or_insert(0) += survey.unhealthy;
    let mut illnesses = survey
        .wear
        .values()
        .filter_map(|wear| wear.illness.as_ref());
    if let Some(what) = &survey.meltdown
        && illnesses.any(|illness| illness.is_due)
    {
        report.repair_stopped = true;
        report.repair_message = Refusal::Meltdown(what.clone()).to_string();
    } else if let Some(why) = budget.left_to_eks().filter(|_| !report.repair_stopped) {
        report.repair_message = line(&why, 500);
    }
}

pub fn add_calendar(report: &mut DisruptionReport, scope: &Scope, plan: &mut Plan) {
    if let Some(frozen) = calendar::freeze(scope, plan) {
        report.frozen = true;
        report.frozen_until = frozen.until;
        report.freeze_reason = line(&frozen.reason, 200);
    }
    let calendar = match Calendar::of(scope) {
        Ok(calendar) => calendar,
        Err(error) => return report.message = Refusal::InvalidWindows(error).to_string(),
    };
    if scope.settings.disruption.windows.is_empty() {
        return report.window_open = true;
    }
    let mut next = calendar.opening(plan.now);
    if let Some(open) = next.filter(|opening| plan.reached(opening.from)) {
        plan.wake_at(open.until);
        report.window_open = true;
        report.window_closes = Some(open.until);
        next = calendar.opening(open.until);
    }
    report.next_window = next.map(|opening| opening.from);
}
