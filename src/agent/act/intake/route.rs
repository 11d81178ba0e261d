//! Passes a notice to the loops that it concerns, and says whose it is.

use futures::future::{join_all, try_join_all};

use super::hook;
use super::hook::Fired;
use super::owners::{PATIENCE, find_owners, known_owners, pools_with_group};
use crate::agent::state::State;
use crate::agent::state::inventory::Trigger;
use crate::agent::wakes::Change;
use crate::model::api::retirement::Cause;
use crate::model::facts::instance::InstanceState;
use crate::model::facts::notice::{Event, Notice};
use crate::model::ids::InstanceId;
use crate::model::time::Time;
use crate::plan::message::disposal::Routing;
use crate::plan::message::notice::causes;
use crate::plan::message::state_change::{Reaction, reaction};

pub async fn route(state: &State, notice: &Notice) -> Routing {
    let received = state.clock.now();
    match &notice.event {
        Event::Test => Routing::Handled,
        Event::Other => Routing::Foreign,
        Event::Activity { group } | Event::Refresh { group } => group_changed(state, notice, group),
        Event::Hook {
            group,
            instance,
            name,
            transition,
            ..
        } => {
            hook::route(
                state,
                &Fired {
                    notice,
                    group,
                    instance,
                    name,
                    transition: *transition,
                    received,
                },
            )
            .await
        }
        Event::State {
            instance,
            state: new,
        } => state_changed(state, notice, instance, *new, received).await,
        Event::Warning { .. } | Event::ScheduledChange { .. } => {
            let deliveries = causes(notice, received)
                .into_iter()
                .map(|(id, cause)| deliver(state, notice, id, cause));
            join_all(deliveries)
                .await
                .into_iter()
                .max()
                .unwrap_or(Routing::Foreign)
        }
    }
}

fn group_changed(state: &State, notice: &Notice, group: &str) -> Routing {
    let pools = pools_with_group(state, notice, group);
    for pool in &pools {
        state.inventory.want_groups(pool, Trigger::Event, None);
        if matches!(notice.event, Event::Refresh { .. }) {
            state.wakes.on(Change::LaunchOutdated(pool));
        }
    }
    if pools.is_empty() {
        Routing::Foreign
    } else {
        Routing::Handled
    }
}

async fn state_changed(
    state: &State,
    notice: &Notice,
    id: &InstanceId,
    new: InstanceState,
    received: Time,
) -> Routing {
    let owners = match new {
        // Only an instance that has just started can be a member that no read has shown.
        InstanceState::Running => find_owners(state, notice, id, received)
            .await
            .unwrap_or_default(),
        _ => known_owners(state, notice, id).await,
    };
    for view in &owners {
        let reaction = reaction(view, new);
        if reaction == Reaction::NoteCauseAndRead {
            for (_, cause) in causes(notice, received) {
                state.retirements.note(view, cause);
            }
        }
        if reaction != Reaction::Nothing {
            state.inventory.want_instance(&view.scope, &view.key);
        }
    }
    if owners.is_empty() {
        Routing::Foreign
    } else {
        Routing::Handled
    }
}

/// For causes that AWS cannot be asked about later, so that their message stays until they are stored.
async fn deliver(state: &State, notice: &Notice, id: InstanceId, cause: Cause) -> Routing {
    let Some(owners) = find_owners(state, notice, &id, cause.noticed_at).await else {
        return Routing::Undecided;
    };
    if owners.is_empty() {
        return Routing::Foreign;
    }
    let mut saves = Vec::new();
    for view in owners {
        if !view.is_gone() {
            saves.extend(state.retirements.note(&view, cause.clone()));
        }
    }
    match tokio::time::timeout(PATIENCE, try_join_all(saves)).await {
        Ok(Ok(_)) => Routing::Handled,
        _ => Routing::Unsaved,
    }
}
