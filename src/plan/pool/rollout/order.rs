//! Which outdated members leave next: the unusable, then one canary, then zone by zone, and last the blocked.

use crate::model::api::rollout_state::{Attempt, Canary};
use crate::model::facts::rollout_facts::BlockedNodes;
use crate::model::ids::InstanceId;
use crate::model::time::{Span, secs};
use crate::plan::Plan;
use crate::plan::pool::rollout::canary;
use crate::plan::pool::rollout::roster::{Entry, Roster};

/// While nothing is leaving, the blocked Nodes are read this often, and believed for three times as long.
const BLOCKED_POLL: Span = secs(20);
/// A PodDisruptionBudget's status follows its pods by a moment.
const BUDGET_LAG: Span = secs(2);

/// The members that may apply for admission now, and what the rollout is doing.
pub struct Next<'a> {
    pub members: Vec<&'a InstanceId>,
    pub message: String,
}

fn nobody<'a>(message: impl Into<String>) -> Next<'a> {
    Next {
        members: Vec::new(),
        message: message.into(),
    }
}

pub fn next<'a>(roster: &Roster<'a>, attempt: &mut Attempt, plan: &mut Plan) -> Next<'a> {
    if roster.candidates().any(|entry| !entry.is_usable) {
        let at_once = if attempt.has_passed() {
            roster.places()
        } else {
            1
        };
        return Next {
            members: unusable(roster, attempt, at_once),
            message: "replacing the outdated instances that have no usable Node".into(),
        };
    }
    if let Some(message) = canary::waiting(roster, attempt) {
        return nobody(message);
    }
    if roster.candidates().next().is_none() {
        let stuck = roster
            .outdated()
            .find(|entry| !roster.departures.contains_key(entry.id));
        return nobody(match stuck {
            Some(entry) => format!(
                "{} is out of date, and is paused or not in service",
                entry.id
            ),
            None => "waiting for the last replacements and their pods".into(),
        });
    }
    let is_at_rest = roster.departures.is_empty() && roster.is_whole(attempt);
    if !attempt.has_passed() && !is_at_rest {
        return nobody("waiting for the pool to be whole before its canary");
    }
    let Some((mut wave, note)) = wave(roster, attempt, plan) else {
        return nobody(in_zone(attempt, ""));
    };
    if attempt.has_passed() {
        wave.truncate(roster.places().saturating_sub(roster.moving()));
        return Next {
            members: wave,
            message: in_zone(attempt, &note),
        };
    }
    wave.truncate(1);
    attempt.canary = wave.first().map(|id| Canary::Replacing {
        old: id.to_string(),
    });
    let canary = wave.first().map_or("", |id| id.as_str());
    Next {
        message: format!("replacing the canary {canary}{note}"),
        members: wave,
    }
}

/// These need no place. But an outage can make every Node unusable, so few go before their successors work.
pub fn unusable<'a>(roster: &Roster<'a>, attempt: &Attempt, at_once: usize) -> Vec<&'a InstanceId> {
    let leaving = roster
        .active()
        .filter(|entry| roster.departures.contains_key(entry.id));
    let under_way = leaving.count() + roster.short() + roster.starting(attempt).count();
    let unusable = roster.candidates().filter(|entry| !entry.is_usable);
    unusable
        .map(|entry| entry.id)
        .take(at_once.saturating_sub(under_way))
        .collect()
}

fn in_zone(attempt: &Attempt, note: &str) -> String {
    match attempt.zone.as_str() {
        "" => format!("choosing the first instance{note}"),
        zone => format!("replacing the instances in {zone}{note}"),
    }
}

/// One zone's members, and what to add to the message. `None` until the blocked Nodes have been read.
fn wave<'a>(
    roster: &Roster<'a>,
    attempt: &mut Attempt,
    plan: &mut Plan,
) -> Option<(Vec<&'a InstanceId>, String)> {
    let is_quiet = roster.moving() == 0;
    let blocked = blocked_nodes(roster, plan)?;
    let is_blocked = |entry: &Entry| {
        entry
            .node
            .is_some_and(|node| blocked.names.contains(&node.meta.key.name))
    };
    let are_all_blocked = roster.candidates().all(is_blocked);
    let mut first = Vec::from_iter(
        roster
            .candidates()
            .filter(|entry| are_all_blocked || !is_blocked(entry)),
    );
    if is_quiet && first.iter().all(|entry| entry.zone() != attempt.zone) {
        // Members are left behind only on a read that is not about our own last drain.
        let settled_at = roster.facts.last_vacated + BUDGET_LAG;
        if blocked.read_at < settled_at
            && roster
                .candidates()
                .any(|entry| entry.zone() == attempt.zone)
        {
            plan.reads.blocked |= plan.reached(settled_at);
            return None;
        }
        attempt.zone = first.iter().map(|entry| entry.zone()).min()?.to_owned();
    }
    first.retain(|entry| entry.zone() == attempt.zone);
    let note = match &blocked.failure {
        Some(why) => {
            format!("; nodes that a PodDisruptionBudget blocks cannot be left for last: {why}")
        }
        None if is_quiet && !roster.has_free_place() => {
            "; waiting for a place in the budget".into()
        }
        None => String::new(),
    };
    Some((first.iter().map(|entry| entry.id).collect(), note))
}

/// Our own drains spend budgets, so they are read between drains.
fn blocked_nodes<'a>(roster: &Roster<'a>, plan: &mut Plan) -> Option<&'a BlockedNodes> {
    let Some(blocked) = roster.facts.blocked.as_deref() else {
        plan.reads.blocked = true;
        return None;
    };
    if roster.moving() > 0 {
        return Some(blocked);
    }
    let is_outdated = blocked.read_at < roster.facts.last_vacated;
    plan.reads.blocked |= is_outdated || plan.reached(blocked.read_at + BLOCKED_POLL);
    (!is_outdated && plan.now < blocked.read_at + BLOCKED_POLL * 3).then_some(blocked)
}
