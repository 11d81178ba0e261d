//! What is known of a pool's instance refreshes beyond AWS's list, which lags and forgets.

use std::borrow::Cow;

use super::counts::Counts;
use super::inputs::RolloutInputs;
use crate::model::api::rollout_state::{EndedRefresh, RolloutState};
use crate::model::facts::lag;
use crate::model::facts::launch_template::{LaunchFacts, Refresh, RefreshState};
use crate::model::lane::Lane;
use crate::model::time::{Time, secs};
use crate::plan::Plan;

const ENDINGS: [(RefreshState, &str); 3] = [
    (RefreshState::Succeeded, "Successful"),
    (RefreshState::Cancelled, "Cancelled"),
    (RefreshState::Failed, "Failed"),
];

/// The facts, with the stored refresh if AWS no longer lists any.
pub fn recall<'a>(facts: &'a LaunchFacts, state: &RolloutState) -> Cow<'a, LaunchFacts> {
    let Some(ended) = state.ended.as_ref().filter(|_| facts.refreshes.is_empty()) else {
        return Cow::Borrowed(facts);
    };
    let known = ENDINGS.iter().find(|(_, status)| *status == ended.status);
    let refresh = Refresh {
        id: ended.id.clone(),
        state: known.map_or(RefreshState::Failed, |(state, _)| *state),
        started: ended.started,
        ended: None,
        reason: String::new(),
        version: None,
    };
    Cow::Owned(LaunchFacts {
        refreshes: vec![refresh],
        ..facts.clone()
    })
}

/// Stores how the change's refresh has ended, where that alone keeps another from starting.
pub fn remember(facts: &LaunchFacts, counts: &Counts, state: &mut RolloutState) {
    if let Some(newest) = facts.refreshes.first()
        && let Some((_, status)) = ENDINGS.iter().find(|(ending, _)| *ending == newest.state)
        && newest.started >= state.since
        && (counts.stale > 0 || state.restarted_at > Time::default())
    {
        state.ended = Some(EndedRefresh {
            id: newest.id.clone(),
            started: newest.started,
            status: (*status).to_owned(),
        });
    }
}

/// Whether the list may lack a refresh that we have started. If so, the plan asks for it again.
pub fn may_lack_ours(inputs: &RolloutInputs, state: &RolloutState, plan: &mut Plan) -> bool {
    let (view, facts) = (inputs.view, inputs.facts);
    if !state.asked
        || facts.refreshes.iter().any(|refresh| {
            refresh.started >= state.since && state.superseded.as_ref() != Some(&refresh.id)
        })
    {
        return false;
    }
    let is_asking = view
        .calls
        .get(&Lane::Refresh)
        .is_some_and(|call| call.in_flight);
    // An earlier agent may have asked just before this one began.
    let last_try = view.refresh_asked_at.max(inputs.snapshot.first_read_at);
    let may_lack =
        is_asking || (last_try > state.noticed_at && !lag::shows(Some(facts.read_at), last_try));
    plan.reads.launch |= may_lack && plan.reached(facts.read_at + secs(1));
    may_lack
}
