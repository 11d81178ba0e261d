//! Follows a Retire rollout's first instance, from its departure to the end of its replacement's soak.

use crate::model::api::policy_status::CanaryPhase;
use crate::model::api::rollout_state::{Attempt, Canary, Ending, RolloutState};
use crate::plan::Plan;
use crate::plan::pool::rollout::roster::Roster;

/// It goes on under a hold too, since it disturbs nothing.
pub fn follow(roster: &Roster, attempt: &mut Attempt, plan: &mut Plan) {
    if !roster.can_see_nodes() || roster.has_unread() {
        return;
    }
    let usable = roster
        .newcomers(attempt)
        .filter(|entry| entry.is_usable)
        .last();
    let is_whole = roster.is_whole(attempt);
    let have_pods_moved = roster
        .departures
        .values()
        .all(|record| record.status.drained_at.is_some() && !record.status.awaits_workloads());
    let soaking = usable
        .filter(|_| is_whole && have_pods_moved)
        .map(|entry| Canary::Soaking {
            new: entry.id.to_string(),
            since: plan.now,
        });
    let is_left_empty = is_whole && usable.is_none();
    let starting = roster
        .starting(attempt)
        .last()
        .map(|entry| entry.id.to_string());
    attempt.canary = match attempt.canary.clone() {
        Some(Canary::Replacing { old }) if roster.find(&old).is_some() => {
            let mut ids = roster
                .candidates()
                .map(|entry| entry.id)
                .chain(roster.departures.keys().copied());
            ids.any(|id| id.as_str() == old)
                .then_some(Canary::Replacing { old })
        }
        Some(Canary::Replacing { .. } | Canary::Starting { .. }) if soaking.is_some() => soaking,
        Some(Canary::Replacing { .. }) if let Some(new) = starting => {
            Some(Canary::Starting { new })
        }
        // It was scaled in, or an outdated instance has come out of the warm pool for it. So nothing was tried.
        Some(Canary::Replacing { .. }) if is_left_empty && roster.departures.is_empty() => None,
        // An autoscaler removes an instance that never joins. The next canary would go the same way.
        Some(Canary::Starting { new }) if is_left_empty => {
            let reason = format!("the new instance {new} was removed without a usable Node");
            attempt.outcome = Some(Ending::NodesFailed(reason));
            return;
        }
        Some(Canary::Soaking { new, since }) => match roster.find(&new) {
            // A new agent may have begun the soak before it knew of the departure.
            Some(entry) if !entry.is_usable || !have_pods_moved => Some(Canary::Starting { new }),
            Some(_) if plan.reached(since + roster.scope.settings.rollout.soak) => {
                Some(Canary::Passed)
            }
            Some(_) => return,
            // An empty `old` is no member, so the next new instance takes over.
            None => Some(Canary::Replacing { old: String::new() }),
        },
        other => other,
    };
}

/// What the rollout waits for while a canary that has left is being tried.
pub fn waiting(roster: &Roster, attempt: &Attempt) -> Option<String> {
    match attempt.canary.as_ref()? {
        Canary::Replacing { old } if roster.candidates().any(|entry| entry.id.as_str() == old) => {
            None
        }
        Canary::Replacing { old } => Some(format!("replacing the canary {old}")),
        Canary::Starting { new } => Some(format!(
            "waiting for the canary's replacement {new}, and for the pods to move"
        )),
        Canary::Soaking { new, since } => {
            let end = (*since + roster.scope.settings.rollout.soak).whole_seconds();
            Some(format!(
                "soaking the canary's replacement {new} until {end}"
            ))
        }
        Canary::Passed => None,
    }
}

pub fn phase(state: &RolloutState) -> Option<CanaryPhase> {
    Some(match state.attempt.as_ref()?.canary.as_ref()? {
        Canary::Replacing { .. } | Canary::Starting { .. } => CanaryPhase::Replacing,
        Canary::Soaking { .. } => CanaryPhase::Soaking,
        Canary::Passed => CanaryPhase::Passed,
    })
}
