//! One rollout per change, by an instance refresh or by retiring each instance, and the report of how far it has come.
//!
//! Starting a refresh has no idempotency token. So the stored state says from when a refresh counts, and AWS whether there is one.

pub mod canary;
pub mod changes;
pub mod comparison;
pub mod groups;
pub mod guard;
pub mod milestones;
pub mod order;
pub mod peers;
#[cfg(test)]
mod peers_tests;
pub mod receipt;
#[cfg(test)]
mod receipt_tests;
pub mod retiring;
#[cfg(test)]
mod retiring_tests;
#[cfg(test)]
mod revert_tests;

pub mod counts;
pub mod eks;
pub mod history;
pub mod inputs;
pub mod refresh;
pub mod roster;
pub mod staleness;
pub mod stop;
#[cfg(test)]
mod stop_tests;
#[cfg(test)]
mod tests;

use crate::model::api::policy::Strategy;
use crate::model::api::policy_status::{RolloutPhase, RolloutReport};
use crate::model::api::retirement::Replacement;
use crate::model::api::rollout_state::{Attempt, RolloutState};
use crate::model::facts::course::{Age, Course, RolloutTurn};
use crate::model::facts::group::{Group, Member};
use crate::model::facts::hook::Transition;
use crate::model::facts::instance::Instance;
use crate::model::facts::launch_template::{RefreshState, TemplateRef};
use crate::model::facts::pool_view::PoolView;
use crate::model::time::Time;
use crate::plan::Plan;
use crate::plan::pool::rollout::counts::{Counts, Progress};
use crate::plan::pool::rollout::inputs::RolloutInputs;
use crate::plan::pool::rollout::retiring::Terms;
use crate::plan::pool::rollout::roster::{Entry, Roster};

/// `state` is changed to what must be stored before the plan's writes may be made.
pub fn plan(
    inputs: &RolloutInputs,
    state: &mut RolloutState,
    plan: &mut Plan,
) -> (RolloutReport, Course) {
    let facts = history::recall(inputs.facts, state);
    let inputs = &RolloutInputs {
        facts: &facts,
        ..inputs.clone()
    };
    let RolloutInputs { view, snapshot, .. } = *inputs;
    let stored = state.attempt.clone();
    let mut course = Course::unread(state);
    // Nothing is recorded, started or cancelled on a list that cannot be trusted.
    let doubt = match &facts.refreshes_failure {
        Some(failure) => Some(Progress::new(RolloutPhase::Unknown, failure)),
        None if history::may_lack_ours(inputs, state, plan) => {
            Some(Progress::pending(&refresh::starting(view)))
        }
        None => None,
    };
    if doubt.is_none() {
        stop::note_successor(inputs, state, plan);
        changes::note(inputs, state, plan);
    }
    let (counts, entries) = count(inputs, state, plan);
    let no_group = Group::default();
    let group = snapshot.groups.first().unwrap_or(&no_group);
    let roster = Roster::new(&view.scope, snapshot, group, &view.rollout, &entries);
    let last = view.rollout.last.get("");
    course.clocks = last.map(|last| last.clocks.clone()).unwrap_or_default();
    let progress = match doubt {
        Some(doubt) if retires(view) => {
            retiring::wait_all(&roster, &doubt.message, None, &mut course);
            Some(doubt)
        }
        Some(doubt) => Some(doubt),
        None => {
            history::remember(&facts, &counts, state);
            let pass = RolloutPass {
                inputs,
                counts: &counts,
                roster: &roster,
                stored: stored.as_ref(),
            };
            pass.advance(state, &mut course, plan)
        }
    };
    roster.describe(state, &mut course);
    let mut report = counts.pool_report(view, snapshot, progress);
    report.canary = canary::phase(state);
    // Also when AWS has failed the refresh, or a person has cancelled it.
    course.has_failed |= report.phase == RolloutPhase::Failed;
    (report, course)
}

/// Under Shared, CAPA would start a refresh beside our retirements unless it is told not to.
fn retires(view: &PoolView) -> bool {
    view.scope.settings.rollout.strategy == Strategy::Retire && !view.is_refreshed_by_capa()
}

/// One pass over a pool whose refreshes are known.
struct RolloutPass<'a> {
    inputs: &'a RolloutInputs<'a>,
    counts: &'a Counts,
    roster: &'a Roster<'a>,
    stored: Option<&'a Attempt>,
}

impl RolloutPass<'_> {
    fn advance(
        &self,
        state: &mut RolloutState,
        course: &mut Course,
        plan: &mut Plan,
    ) -> Option<Progress> {
        let Self {
            inputs,
            counts,
            roster,
            ..
        } = *self;
        let RolloutInputs { view, facts, .. } = *inputs;
        let active = facts.refreshes.iter().find(|refresh| refresh.is_active());
        if let Some(refresh) = active {
            guard::adopt(refresh, state, plan.now);
        }
        course.clocks = guard::watch(
            roster,
            active,
            std::mem::take(&mut course.clocks),
            state,
            plan,
        );
        let obstacle = changes::obstacle(inputs, counts, state);
        if retires(view) && active.is_none() {
            let terms = Terms {
                key: &view.pool.machine_pool.meta.key,
                peers: &view.peers,
                obstacle: obstacle.as_deref().map(Progress::pending),
                has_hook: view.has_served_hook(Transition::Terminating),
                is_launchable: inputs
                    .revision
                    .as_ref()
                    .is_none_or(|revision| revision.is_in_template),
                image: view
                    .template()
                    .and_then(|template| template.latest.image.as_deref()),
                build: view
                    .template()
                    .filter(|_| state.full.is_none())
                    .map(|template| {
                        (
                            template.latest.number,
                            staleness::build_of(&template.latest),
                        )
                    }),
                template_read_at: facts.read_at,
            };
            return retiring::advance(roster, terms, self.stored, state, course, plan);
        }
        if active.is_none() && obstacle.is_none() {
            guard::conclude(roster, state);
        }
        if retires(view) {
            retiring::wait_all(roster, "an instance refresh is running", None, course);
        } else if obstacle.is_none() {
            self.clear_failed_instances(state, course, plan);
        }
        refresh::advance(inputs, counts, state, plan)
    }

    /// A node that a stopped refresh has taken keeps its pods until a new one is usable. The instance that never was one is in the way of that,
    /// and the next refresh may come to it last, or wait for the held one.
    fn clear_failed_instances(
        &self,
        state: &mut RolloutState,
        course: &mut Course,
        plan: &mut Plan,
    ) {
        let (roster, view) = (self.roster, self.inputs.view);
        let newest = self
            .inputs
            .facts
            .refreshes
            .first()
            .map(|refresh| &refresh.id);
        let is_stopped = |id: &String| {
            Some(id) != newest
                || state.superseded.as_ref() == Some(id)
                || state.failed.as_ref().is_some_and(|failed| failed.id == *id)
        };
        let statuses = roster.departures.values().map(|record| &record.status);
        let held = statuses
            .filter(|status| status.drain_started_at.is_none())
            .filter(|status| match &status.refresh {
                Some(refresh) => is_stopped(refresh),
                // One that we have cleared away may have become usable since, and then waits in the same way.
                None => status.replacement.is_some_and(Replacement::is_awaited),
            })
            .count();
        if held == 0
            || state.failure().is_some()
            || !roster.can_see_nodes()
            || roster.has_unread()
            || stop::bar(&view.scope, plan).is_some()
            || !plan.reached(state.noticed_at + view.scope.settings.rollout.settle)
        {
            return;
        }
        // What comes in its place is on trial already.
        if state.running().is_none() {
            state.attempt = Some(Attempt {
                started_at: plan.now,
                ..roster.after_outdated()
            });
        }
        // A group that launches only after the hook is short of the held ones.
        let next = order::unusable(
            roster,
            &roster.after_outdated(),
            1 + held.min(roster.short()),
        );
        for id in next.into_iter().chain(roster.departures.keys().copied()) {
            if roster
                .outdated()
                .any(|entry| entry.id == id && !entry.is_usable)
            {
                course.turns.insert(id.clone(), RolloutTurn::Now);
            }
        }
    }
}

fn count<'a>(
    inputs: &RolloutInputs<'a>,
    state: &RolloutState,
    plan: &mut Plan,
) -> (Counts, Vec<Entry<'a>>) {
    let RolloutInputs { view, facts, .. } = *inputs;
    let has_rolled = facts
        .refreshes
        .iter()
        .any(|refresh| refresh.started >= state.since && refresh.state == RefreshState::Succeeded);
    let is_restarting = state.restarted_at > Time::default() && !has_rolled;
    let mut counts = Counts::default();
    let mut entries = Vec::new();
    for member in staleness::staying(inputs.snapshot) {
        let is_comparable = facts.template.is_some() || is_restarting;
        let mut instance = None;
        if is_comparable || state.running().is_some() {
            instance = staleness::instance(&view.instance_reads, member, plan);
        }
        let mut age = if is_comparable {
            Age::Unread
        } else {
            Age::Current
        };
        if let Some(instance) = instance {
            let needs_restart = is_restarting && instance.launched < state.restarted_at;
            counts.restarts |= needs_restart;
            let lags = lags(inputs, member, instance, state);
            let version = member
                .reported
                .template
                .as_ref()
                .and_then(TemplateRef::number);
            if lags
                && state.full.is_none()
                && !state.asked
                && version.is_none_or(|version| version > state.outdated)
            {
                counts.unexplained = counts.unexplained.max(instance.launched);
            }
            age = if needs_restart || lags {
                Age::Stale
            } else {
                Age::Current
            };
        }
        let entry = Entry::new(member, age, instance, &view.scope, &view.rollout);
        counts.add(&entry);
        entries.push(entry);
    }
    (counts, entries)
}

fn lags(
    inputs: &RolloutInputs,
    member: &Member,
    instance: &Instance,
    state: &RolloutState,
) -> bool {
    if let Some(full) = &state.full {
        let wanted = inputs
            .revision
            .as_ref()
            .map_or(&full.revision, |revision| &revision.hash);
        return staleness::revision_of(instance, full) != wanted;
    }
    match (&inputs.facts.template, inputs.snapshot.groups.first()) {
        (Some(template), Some(group)) => staleness::lags(member, instance, group, template, state),
        _ => false,
    }
}
