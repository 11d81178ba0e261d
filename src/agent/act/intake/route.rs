//! Passes a notice to the loops that it concerns, and says whose it is.

use std::time::Duration;

use futures::future::try_join_all;

use super::hook;
use super::hook::Fired;
use super::owners::{PATIENCE, find_owners, known_owners, pools_with_group, search};
use crate::agent::state::State;
use crate::agent::state::inventory::Trigger;
use crate::agent::wakes::Change;
use crate::model::facts::activity::LaunchTry;
use crate::model::facts::instance::InstanceState;
use crate::model::facts::notice::{Event, Notice};
use crate::model::ids::{InstanceId, InstanceKey};
use crate::model::time::Time;
use crate::plan::burst::Haste;
use crate::plan::message::disposal::Routing;
use crate::plan::message::notice::{causes, happened_at};
use crate::plan::message::state_change::{Reaction, reaction};

pub async fn route(state: &State, notice: &Notice, haste: Haste) -> Routing {
    let received = state.clock.now();
    match &notice.event {
        Event::Test => Routing::Handled,
        Event::Other => Routing::Foreign,
        Event::Activity { group, .. } | Event::Refresh { group } => {
            group_changed(state, notice, group, haste)
        }
        Event::Hook {
            group,
            instance,
            name,
            transition,
            path,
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
                    path: *path,
                    received,
                },
            )
            .await
        }
        Event::State {
            instance,
            state: new,
        } => state_changed(state, notice, instance, *new, received, haste).await,
        Event::Warning { instance, .. } => warned(state, notice, instance, received).await,
        Event::ScheduledChange { entities, .. } => {
            let are_found = || {
                entities
                    .iter()
                    .all(|entity| state.inventory.home(&entity.instance).is_some())
            };
            let is_settled = search(state, notice, received, Duration::ZERO, are_found).await;
            let mut routing = deliver(state, notice, received).await;
            if !is_settled {
                let is_settled = search(state, notice, received, PATIENCE, are_found).await;
                routing = deliver(state, notice, received).await.max(if is_settled {
                    Routing::Foreign
                } else {
                    Routing::Undecided
                });
            }
            routing
        }
    }
}

fn group_changed(state: &State, notice: &Notice, group: &str, haste: Haste) -> Routing {
    let pools = pools_with_group(state, notice, group);
    for pool in &pools {
        if haste == Haste::Now {
            state.inventory.want_groups(pool, Trigger::Event, None);
        } else {
            state.inventory.add_to_next_read(pool, Trigger::Event, None);
        }
        if matches!(notice.event, Event::Refresh { .. }) {
            state.wakes.on(Change::LaunchOutdated(pool));
        }
        if let Event::Activity { launch_failure, .. } = &notice.event
            && launch_failure.is_some()
            && let Some(tracked) = state.inventory.pool(pool)
        {
            let heard = LaunchTry {
                started: happened_at(notice, state.clock.now()),
                terminating_since: None,
                failure: launch_failure.clone(),
            };
            state.inventory.update(pool, &tracked.source, |tracked| {
                tracked
                    .activities
                    .entry(group.to_owned())
                    .or_default()
                    .heard = Some(heard);
            });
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
    haste: Haste,
) -> Routing {
    let owners = match new {
        // Only an instance that has just started can be a member that no read has shown. Without pairs to make, its Node is soon enough.
        InstanceState::Running if state.config.mode.standalone().is_none() => {
            find_owners(state, notice, id, received)
                .await
                .unwrap_or_default()
        }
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
            state.inventory.want_instance(&view.scope, &view.key, haste);
        }
    }
    if owners.is_empty() {
        Routing::Foreign
    } else {
        Routing::Handled
    }
}

async fn warned(state: &State, notice: &Notice, id: &InstanceId, received: Time) -> Routing {
    let owners = find_owners(state, notice, id, received).await;
    if owners.as_ref().is_some_and(|owners| !owners.is_empty()) {
        return deliver(state, notice, received).await;
    }
    state.strangers.keep(id, notice, received);
    state.clusters.look_for(id);
    // It may have shown just now.
    if let Some(pool) = state.inventory.home(id) {
        state
            .wakes
            .on(Change::Drain(&InstanceKey::new(&pool.namespace, id)));
    }
    if owners.is_some() {
        Routing::Foreign
    } else {
        Routing::Undecided
    }
}

/// For causes that AWS cannot be asked about later, so that their message stays until they are stored.
async fn deliver(state: &State, notice: &Notice, received: Time) -> Routing {
    let mut routing = Routing::Foreign;
    let mut saves = Vec::new();
    for (id, cause) in causes(notice, received) {
        for view in known_owners(state, notice, &id).await {
            routing = Routing::Handled;
            if !view.is_gone() {
                saves.extend(state.retirements.note(&view, cause.clone()));
            }
        }
        tokio::task::consume_budget().await;
    }
    match tokio::time::timeout(PATIENCE, try_join_all(saves)).await {
        Ok(Ok(_)) => routing,
        _ => Routing::Unsaved,
    }
}
