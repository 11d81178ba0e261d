//! Shares a pool's new Nodes out among the instances that wait for their replacements.
//!
//! Nothing in AWS links an instance to the one that replaces it, so this goes by counts and times.

use std::collections::{BTreeMap, BTreeSet};

use super::census::{Census, is_active};
use super::view::{AdmissionView, Budget, Occupant};
use crate::model::facts::known::Known;
use crate::model::facts::launch_template::{Refresh, RefreshState};
use crate::model::facts::lifecycle::{HookStep, Stage};
use crate::model::ids::InstanceId;
use crate::model::time::{Span, Time, millis, mins, secs};
use crate::plan::Plan;

/// A group that has not tried to launch by then is taken to launch only after the hook.
pub const LAUNCH_PATIENCE: Span = mins(3);
/// How often a group that lacks an instance is asked why.
const ACTIVITY_POLL: Span = secs(30);
/// A termination that we notice this soon after a refresh was stopped is taken to be that refresh's.
const NOTICE_LAG: Span = mins(5);

/// What one waiting instance is told.
#[derive(Clone, Debug, PartialEq)]
pub struct Supply {
    pub progress: Progress,
    /// The group has been seen to launch, or to try to, since the termination.
    pub has_launched: bool,
    /// The id of the refresh that is running, or was when the instance was taken.
    pub refresh: Known<String>,
}

/// How far a replacement has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// With the reason why the group's activities cannot be read.
    NotLaunched(Option<String>),
    /// With AWS's reason.
    LaunchFails(String),
    Starting,
    /// The wait is over. With the new instance, if there is one.
    Usable(Option<InstanceId>),
    /// The group has launched nothing in time.
    NotTried,
}

/// The answers for one budget, and the reads that they lack.
#[derive(Default)]
pub struct Supplies {
    pub by_instance: BTreeMap<InstanceId, Supply>,
    pub groups_to_read: BTreeSet<String>,
}

/// A terminating instance whose evictions may be waiting.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Waiter<'a> {
    /// Ours go last: they are sure to be replaced, and the others may be a scale-in.
    is_our_doing: bool,
    since: Time,
    id: &'a InstanceId,
    is_held: bool,
    /// A launch that is noticed from then on may be for it. The two can show in one read, or in either order.
    launches_from: Time,
}

/// Since when the occupant has been terminating with pods that a replacement may have to take.
fn is_being_replaced(occupant: &Occupant) -> Option<Time> {
    let departure = occupant.departure.as_ref()?;
    let lifecycle = occupant.lifecycle?;
    let is_replaced = lifecycle.stage == Stage::Terminating
        && lifecycle.step != HookStep::After
        && !departure.is_drained
        && (departure.requested_at.is_some() || !occupant.is_scaled_in);
    departure.terminated_at.filter(|_| is_replaced)
}

fn waiters(budget: &Budget) -> Vec<Waiter<'_>> {
    let mut waiters = Vec::new();
    for occupant in &budget.occupants {
        if let (Some(id), Some(departure)) = (&occupant.id, &occupant.departure)
            && let Some(since) = is_being_replaced(occupant)
            && departure.awaits_replacement
            && occupant.is_usable(&budget.scope.settings)
        {
            waiters.push(Waiter {
                is_our_doing: departure.requested_at.is_some(),
                since,
                id,
                launches_from: since.min(departure.requested_at.unwrap_or(since)),
                is_held: occupant.lifecycle.is_some_and(|state| state.is_waiting()),
            });
        }
    }
    waiters.sort();
    waiters
}

/// The members that stay and have a Node that came after `time`.
fn newcomers(budget: &Budget, time: Time) -> impl Iterator<Item = (&InstanceId, &Occupant)> {
    let new = budget.occupants.iter().filter(move |occupant| {
        occupant.stage().is_some_and(is_active)
            && occupant.has_joined_since(time)
            && !occupant.is_leaving()
    });
    new.filter_map(|occupant| Some((occupant.id.as_ref()?, occupant)))
}

/// The new Nodes that look idle to an autoscaler, because the pods that they are for have yet to move.
pub fn replacements(budget: &Budget) -> Vec<InstanceId> {
    let awaiting = budget.occupants.iter().filter(|occupant| {
        let departure = occupant.departure.as_ref();
        departure.is_some_and(|open| open.has_replacement)
    });
    let Some(since) = awaiting.filter_map(is_being_replaced).min() else {
        return Vec::new();
    };
    newcomers(budget, since).map(|(id, _)| id.clone()).collect()
}

pub fn plan(view: &AdmissionView, budget: &Budget, census: &Census, plan: &mut Plan) -> Supplies {
    let mut supplies = Supplies::default();
    let waiters = waiters(budget);
    let Some(first) = waiters.iter().map(|waiter| waiter.since).min() else {
        return supplies;
    };
    let settings = &budget.scope.settings;
    let (refreshes_read_at, refreshes) = known_refreshes(budget);
    let refresh = refreshes.iter().find(|one| one.is_active());
    // A refresh may launch before it terminates, and an earlier instance of it may never have become usable.
    let earliest_launch = (first - settings.hooks.launch_timeout)
        .min(refresh.map_or(Time::NEVER, |refresh| refresh.started));
    let spoilt = census.spoilt(|member| {
        let since = if member.is_usable(settings) {
            first
        } else {
            earliest_launch
        };
        member.is_new_since(since)
    });
    let starting = census.arriving_since(earliest_launch) + spoilt;
    let missing = (census.short + starting) as usize;

    // One that never became usable and is being terminated has shown that the group launches.
    let is_failing_to_start = budget.occupants.iter().any(|occupant| {
        occupant.stage() == Some(Stage::Terminating)
            && !occupant.is_usable(settings)
            && refresh.is_some_and(|refresh| {
                occupant.node.is_none() || occupant.has_joined_since(refresh.started)
            })
    });

    let stopped = refreshes.first().filter(|newest| {
        newest.state != RefreshState::Succeeded && newest.ended > Some(first - NOTICE_LAG)
    });
    let taker = refresh.or(stopped);
    // Of a refresh's batch, one node at most leaves before any new Node has worked.
    let is_untried = taker.is_some_and(|refresh| {
        !newcomers(budget, refresh.started).any(|(_, new)| new.is_usable(settings))
    });
    let has_one_left = is_untried && missing > waiters.len();

    let newcomers = share_out(budget, &waiters);
    let mut unserved = waiters.len() - newcomers.len();
    let mut ask_by = Time::NEVER;
    for (turn, waiter) in waiters.iter().enumerate() {
        let progress = if let Some(newcomer) = newcomers.get(waiter.id) {
            Progress::Usable(Some(newcomer.clone()))
        } else if unserved > missing {
            unserved -= 1;
            Progress::Usable(None)
        } else if starting > 0 || is_failing_to_start {
            Progress::Starting
        } else {
            ask_by = ask_by.min(next_question(budget, waiter, plan.now));
            match without_launch(view, budget, waiter, plan) {
                Progress::NotTried if is_untried && (has_one_left || turn > 0) => {
                    Progress::NotLaunched(None)
                }
                progress => progress,
            }
        };
        // A launch for the one that has left says nothing of whether the group launches for those that wait.
        let has_launched = !has_one_left
            && (matches!(progress, Progress::LaunchFails(_))
                || census
                    .unusable
                    .iter()
                    .any(|member| member.entered_at >= Some(waiter.launches_from)));
        let refresh = match taker {
            Some(refresh) => Known::Present(refresh.id.clone()),
            None if refreshes_read_at > Some(waiter.since) => Known::Absent,
            None => Known::Unknown,
        };
        if refresh == Known::Unknown && !matches!(progress, Progress::Usable(_)) {
            match budget.refreshes {
                Some(_) => plan.reads.launch = true,
                None => {
                    let last = activities_read_at(budget).unwrap_or_default();
                    ask_by = ask_by.min(last + secs(5));
                }
            }
        }
        supplies.by_instance.insert(
            waiter.id.clone(),
            Supply {
                progress,
                has_launched,
                refresh,
            },
        );
    }
    if plan.reached(ask_by) {
        supplies.groups_to_read = budget.activities.keys().cloned().collect();
    }
    supplies
}

/// Gives each new, usable Node to one waiter, unless an earlier one has had it.
fn share_out<'a>(budget: &Budget, waiters: &[Waiter<'a>]) -> BTreeMap<&'a InstanceId, InstanceId> {
    let mut claimed = budget.claimed.clone();
    let mut shares = BTreeMap::new();
    for waiter in waiters {
        let free = newcomers(budget, waiter.since).find(|(id, new)| {
            new.is_usable(&budget.scope.settings) && !claimed.contains(id.as_str())
        });
        if let Some((id, _)) = free {
            claimed.insert(id.to_string());
            shares.insert(waiter.id, id.clone());
        }
    }
    shares
}

/// Newest first, with the time of their read.
fn known_refreshes(budget: &Budget) -> (Option<Time>, &[Refresh]) {
    match &budget.refreshes {
        Some((read_at, refreshes)) => (Some(*read_at), refreshes.as_slice()),
        None => match budget.activities.get(&budget.name) {
            Some(activities) => (
                activities.refreshes_read_at,
                activities.refreshes.as_slice(),
            ),
            None => (None, &[][..]),
        },
    }
}

fn activities_read_at(budget: &Budget) -> Option<Time> {
    budget.activities.values().map(|read| read.read_at).min()?
}

/// A launch usually shows within seconds, so the group is not asked at once. It is asked when its time is up.
fn next_question(budget: &Budget, waiter: &Waiter, now: Time) -> Time {
    let last = activities_read_at(budget).filter(|at| *at > waiter.since);
    let limit = waiter.since + LAUNCH_PATIENCE;
    match last {
        None => waiter.since + secs(5),
        Some(last) if last <= limit && now <= limit + ACTIVITY_POLL => {
            (last + ACTIVITY_POLL).min(limit + millis(1))
        }
        Some(last) => last + ACTIVITY_POLL,
    }
}

/// The pool lacks an instance, and has none that is starting.
fn without_launch(
    view: &AdmissionView,
    budget: &Budget,
    waiter: &Waiter,
    plan: &mut Plan,
) -> Progress {
    for activities in budget.activities.values() {
        if let Some(launch) = activities.launch_since(waiter.since) {
            return launch
                .failure
                .clone()
                .map_or(Progress::Starting, Progress::LaunchFails);
        }
    }
    let limit = waiter.since + LAUNCH_PATIENCE;
    if waiter.is_held
        && plan.reached(limit + millis(1))
        && plan.group_is_fresh(view.members_read_at, limit)
        && activities_read_at(budget) > Some(limit)
    {
        return Progress::NotTried;
    }
    let mut reads = budget.activities.values();
    Progress::NotLaunched(reads.find_map(|read| read.failure.clone()))
}
