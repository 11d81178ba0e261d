//! Ends an attempt under either strategy: as failed when its new instances do not work, and as done when they do.

use crate::model::api::policy::Strategy;
use crate::model::api::retirement::{Recovery, Replacement};
use crate::model::api::rollout_state::{Attempt, Ending, FailedRefresh, RolloutState};
use crate::model::facts::course::Clocks;
use crate::model::facts::launch_template::{Refresh, RefreshState};
use crate::model::ids::InstanceId;
use crate::model::text::line;
use crate::model::time::{Span, Time, mins, secs};
use crate::plan::Plan;
use crate::plan::pool::rollout::roster::{Entry, Roster};

/// How often a group that lacks an instance is read, and asked why.
const GROUP_POLL: Span = secs(10);
const ACTIVITY_POLL: Span = secs(30);
/// Between one launch that comes to nothing and the next, there may be this long without either.
const BETWEEN_LAUNCHES: Span = mins(2);

/// Takes a running instance refresh for an attempt, whoever has started it.
pub fn adopt(refresh: &Refresh, state: &mut RolloutState, now: Time) {
    let id = Some(&refresh.id);
    let watched = state
        .attempt
        .as_ref()
        .and_then(|attempt| attempt.refresh.as_ref());
    let failed = state.failed.as_ref().map(|failed| &failed.id);
    let is_superseded = state.superseded.as_ref() == id;
    if (refresh.state != RefreshState::Running && !is_superseded) || watched == id || failed == id {
        return;
    }
    // A superseded one may run on, or take long to stop. What is launched meanwhile is judged, but not what it has taken before.
    if is_superseded && state.attempt.is_some() {
        return;
    }
    // One that resumes another may wait for ever for what that has launched.
    let resumed = state.running();
    // EC2 gives whole seconds.
    let started = refresh.started.whole_seconds();
    state.attempt = Some(Attempt {
        started_at: resumed.map_or(now, |earlier| earlier.started_at),
        launched_from: resumed.map_or(started, |earlier| earlier.launched_from),
        refresh: (!is_superseded).then(|| refresh.id.clone()),
        ..Attempt::default()
    });
}

/// Records a failure of the running attempt. `refresh` is the group's active one. Gives the clocks for the next pass.
pub fn watch(
    roster: &Roster,
    refresh: Option<&Refresh>,
    mut clocks: Clocks,
    state: &mut RolloutState,
    plan: &mut Plan,
) -> Clocks {
    let Some(attempt) = state.running() else {
        return Clocks::default();
    };
    if roster.short() > 0 {
        plan.reads.group |= plan.reached(roster.read_at + GROUP_POLL);
    }
    let launch_error = if is_replacing(roster, attempt, refresh, plan.now) {
        launch_error(roster, attempt, plan)
    } else {
        None
    };
    let trouble = Trouble {
        roster,
        attempt,
        launch_error,
    };
    if roster.can_see_nodes() {
        trouble.wind(&mut clocks, plan.now);
    } else {
        clocks = Clocks::default();
    }
    let Some(ending) = trouble
        .of_departures()
        .or_else(|| trouble.of_launches(&clocks, plan))
    else {
        return clocks;
    };
    let failed = Attempt {
        outcome: Some(ending),
        ..attempt.clone()
    };
    if let (Some(id), Some(reason)) = (&failed.refresh, failed.failure()) {
        state.failed = Some(FailedRefresh {
            id: id.clone(),
            reason: reason.to_owned(),
        });
    }
    state.attempt = Some(failed);
    // They run on until that is stored.
    clocks
}

/// For when no refresh is active, no canary is being tried, and the template is as the spec says.
pub fn conclude(roster: &Roster, state: &mut RolloutState) {
    let Some(attempt) = &mut state.attempt else {
        return;
    };
    let is_open = matches!(attempt.outcome, None | Some(Ending::NodesFailed(_)));
    if !is_open
        || roster.outdated().next().is_some()
        || !roster.departures.is_empty()
        || !roster.is_whole(attempt)
    {
        return;
    }
    // What a canary has shown is kept for the other pools.
    if attempt.has_passed() {
        attempt.outcome = Some(Ending::Done);
    } else {
        state.attempt = None;
    }
}

/// Launches that fail while a rollout rests, as between two windows, are not its failure.
fn is_replacing(roster: &Roster, attempt: &Attempt, refresh: Option<&Refresh>, now: Time) -> bool {
    if attempt.refresh.is_some() || roster.scope.settings.rollout.strategy == Strategy::Refresh {
        return refresh.is_some() || !roster.departures.is_empty();
    }
    !attempt.has_passed()
        || !roster.departures.is_empty()
        || now - roster.facts.last_finished < roster.scope.settings.hooks.rollout_timeout() * 2
}

/// AWS's words, if the group is short because its launches fail.
fn launch_error(roster: &Roster, attempt: &Attempt, plan: &mut Plan) -> Option<String> {
    if roster.short() == 0 {
        return None;
    }
    let activities = roster.facts.activities.get(&roster.group.name);
    // A launch usually shows within seconds, so the group is not asked at once.
    let read_at = activities.and_then(|known| known.read_at);
    let due = read_at.map_or(attempt.started_at + secs(5), |last| last + ACTIVITY_POLL);
    if plan.reached(due) {
        plan.activities_to_read.insert(roster.group.name.clone());
    }
    activities?
        .launch_since(attempt.started_at)?
        .failure
        .clone()
}

/// What may be wrong with a running attempt.
struct Trouble<'a> {
    roster: &'a Roster<'a>,
    attempt: &'a Attempt,
    launch_error: Option<String>,
}

impl Trouble<'_> {
    /// Why the group has no usable Node to offer.
    fn symptom(&self) -> Option<String> {
        let starting = self.roster.starting(self.attempt).next();
        let refused = self
            .launch_error
            .as_ref()
            .map(|why| format!("AWS cannot launch an instance: {}", line(why, 250)));
        starting.map(Entry::complaint).or(refused)
    }

    fn wind(&self, clocks: &mut Clocks, now: Time) {
        let (roster, attempt) = (self.roster, self.attempt);
        let earlier = std::mem::take(&mut clocks.unusable_since);
        let (mut usable, mut has_gained) = (0, false);
        for entry in roster.newcomers(attempt) {
            if entry.is_usable {
                usable += 1;
                has_gained |= earlier.contains_key(entry.id);
            } else {
                let since = earlier.get(entry.id).copied().unwrap_or(now);
                clocks.unusable_since.insert(entry.id.clone(), since);
            }
        }
        has_gained |= usable > std::mem::replace(&mut clocks.usable, usable);
        let was_long_quiet = clocks
            .quiet_since
            .is_some_and(|since| now - since > BETWEEN_LAUNCHES);
        if has_gained || was_long_quiet || roster.is_whole(attempt) {
            clocks.starved_since = None;
        }
        if self.symptom().is_some() {
            clocks.starved_since.get_or_insert(now);
            clocks.quiet_since = None;
        } else {
            clocks.quiet_since.get_or_insert(now);
        }
    }

    /// What the attempt's own retirements have found.
    fn of_departures(&self) -> Option<Ending> {
        let attempt = self.attempt;
        for (id, record) in &self.roster.departures {
            let status = &record.status;
            let is_its_own = match &attempt.refresh {
                Some(refresh) => status.refresh.as_ref() == Some(refresh),
                None => record.rolling_since() >= Some(attempt.started_at),
            };
            if is_its_own && status.replacement == Some(Replacement::Overdue) {
                let mut reason = overdue(id);
                reason.extend(self.symptom().map(|symptom| format!("; {symptom}")));
                return Some(Ending::NodesFailed(reason));
            }
            // Whatever has ended the instance, its pods have moved during this attempt.
            if status.recovery == Some(Recovery::Failed)
                && status.drain_started_at >= Some(attempt.started_at)
            {
                let pods = line(&status.unready_pods.join(", "), 280);
                return Some(Ending::Failed(format!(
                    "pods that moved from {id} were not Ready within hooks.launchTimeout: {pods}"
                )));
            }
        }
        None
    }

    /// One instance may stay without a Node, or each may be ended and launched anew before its time is up.
    fn of_launches(&self, clocks: &Clocks, plan: &mut Plan) -> Option<Ending> {
        let roster = self.roster;
        let longest = clocks
            .unusable_since
            .iter()
            .min_by_key(|(_, since)| **since);
        let since = longest
            .map(|(_, since)| *since)
            .into_iter()
            .chain(clocks.starved_since)
            .min()?;
        let limit = since + roster.scope.settings.hooks.rollout_timeout();
        let stuck = longest.and_then(|(id, _)| roster.find(id.as_str()));
        let symptom = stuck.map(Entry::complaint).or_else(|| self.symptom())?;
        if !plan.reached(limit) {
            return None;
        }
        // A hung watch looks like a quiet one.
        let are_nodes_fresh = roster.facts.nodes_listed_at >= Some(limit);
        plan.reads.nodes |= !are_nodes_fresh;
        (plan.group_is_fresh(Some(roster.read_at), limit) && are_nodes_fresh).then(|| {
            Ending::NodesFailed(format!(
                "no usable Node came within hooks.launchTimeout; {symptom}"
            ))
        })
    }
}

pub fn overdue(instance: &InstanceId) -> String {
    format!("the replacement of {instance} had no usable Node within drain.waitForReplacement")
}
