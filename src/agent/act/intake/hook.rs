//! Handles the message of a lifecycle hook.

use std::time::Duration;

use futures::future::join_all;

use super::owners::{PATIENCE, pools_with_group};
use crate::agent::state::State;
use crate::agent::state::inventory::Trigger;
use crate::agent::views::instance::instance_view;
use crate::agent::wakes::Change;
use crate::model::facts::hook::Transition;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::lag::LAG;
use crate::model::facts::mode::Mode;
use crate::model::facts::notice::{Notice, Path};
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::{Time, secs};
use crate::plan::hooks::heard::Hearing;
use crate::plan::message::disposal::Routing;
use crate::plan::message::hook::Follow;
use crate::plan::message::notice::Tagging;
use crate::plan::message::{hook, notice};
use crate::plan::retire::end;
use crate::runtime::backoff;

/// A hook's message, taken apart.
pub struct Fired<'a> {
    pub notice: &'a Notice,
    pub group: &'a str,
    pub instance: &'a InstanceId,
    pub name: &'a str,
    pub transition: Transition,
    pub path: Path,
    pub received: Time,
}

pub async fn route(state: &State, fired: &Fired<'_>) -> Routing {
    if let Mode::Standalone(standalone) = &state.config.mode {
        return route_by_tag(state, fired, &standalone.pool()).await;
    }
    let pools = pools_with_group(state, fired.notice, fired.group);
    let routings = join_all(pools.iter().map(|pool| route_in_pool(state, fired, pool))).await;
    routings.into_iter().max().unwrap_or(Routing::Foreign)
}

async fn route_in_pool(state: &State, fired: &Fired<'_>, pool: &Key) -> Routing {
    let view = view_in(state, pool, fired.instance);
    let follow = hook::follow(view.as_ref(), fired.transition);
    if let (Follow::NoteCause, Some(view)) = (&follow, view) {
        for (_, cause) in notice::causes(fired.notice, fired.received) {
            state.retirements.note(&view, cause);
        }
    }
    if follow != Follow::AlreadySeen {
        state.inventory.want_groups(pool, Trigger::Event, None);
    }

    let tracked = state.inventory.pool(pool);
    let defined = tracked
        .as_ref()
        .and_then(|tracked| tracked.all_hooks().find(|hook| hook.name == fired.name));
    if defined.is_none() {
        state.wakes.on(Change::HooksOutdated(pool));
    }
    let routing = match state.scopes.of_pool(pool) {
        Some(scope) => hook::routing(
            fired.name,
            defined,
            &scope.settings.hooks,
            &state.config.queues,
        ),
        None => Routing::Foreign,
    };
    // Otherwise the retirement's planner keeps reading the group, and eagerly.
    let is_expected =
        view_in(state, pool, fired.instance).is_some_and(|view| end::is_before_hooks(&view));
    if routing == Routing::Handled && (follow == Follow::ReadGroup || is_expected) {
        read_until_shown(state, fired, pool).await;
    }
    routing
}

fn view_in(state: &State, pool: &Key, id: &InstanceId) -> Option<InstanceView> {
    instance_view(state, &InstanceKey::new(&pool.namespace, id))
        .filter(|view| view.scope.pool_name() == Some(&pool.name))
}

/// AWS's reads lag behind its events, and a short hook would lapse before the resync found it.
async fn read_until_shown(state: &State, fired: &Fired<'_>, pool: &Key) {
    let last_chance = notice::happened_at(fired.notice, state.clock.now()) + LAG;
    for delay in backoff(Duration::from_secs(2)).skip(2) {
        let has_shown = view_in(state, pool, fired.instance)
            .is_some_and(|view| hook::has_shown(&view, fired.transition));
        if has_shown {
            return;
        }
        state.inventory.want_groups(pool, Trigger::Event, None);
        if state.clock.now() > last_chance {
            return;
        }
        tokio::time::sleep(delay).await;
    }
}

/// Standalone: AWS cannot be asked which hooks reach the queue, so the message stays until its hook's name is stored.
async fn route_by_tag(state: &State, fired: &Fired<'_>, pool: &Key) -> Routing {
    let until = tokio::time::Instant::now() + LAG.to_std() + PATIENCE / 4;
    match tokio::time::timeout_at(until, tagging(state, fired, pool)).await {
        Ok(Tagging::Tagged) => {}
        Ok(Tagging::Foreign) => return Routing::Foreign,
        Ok(Tagging::Unlisted) | Err(_) => return Routing::Undecided,
    }
    let hearing =
        state
            .heard_hooks
            .hear(pool, fired.group, fired.name, fired.transition, fired.path);
    let is_member = state.inventory.home(fired.instance).is_some();
    if is_member {
        route_in_pool(state, fired, pool).await;
    }
    if hearing == Hearing::Ignored {
        return Routing::Foreign;
    }
    match tokio::time::timeout_at(
        until,
        state.heard_hooks.until_stored(fired.group, fired.name),
    )
    .await
    {
        Ok(()) if is_member => Routing::Handled,
        Ok(()) => Routing::Foreign,
        Err(_) => Routing::Unsaved,
    }
}

/// Has the tagged instances listed until it can tell, or there is no way to AWS.
async fn tagging(state: &State, fired: &Fired<'_>, pool: &Key) -> Tagging {
    let mut ask_at = Time::default();
    loop {
        let next_read = state.inventory.next_group_read();
        let Some(tracked) = state.inventory.pool(pool) else {
            return Tagging::Unlisted;
        };
        let listed_in = state.tagged.listing().groups.get(fired.instance).cloned();
        let tagging = notice::tagging(
            fired.notice,
            fired.received,
            &tracked,
            fired.group,
            listed_in.as_deref(),
        );
        if tagging != Tagging::Unlisted {
            return tagging;
        }
        let (now, identity) = (state.clock.now(), &tracked.source.aws_identity);
        let is_our_group = tracked
            .groups()
            .iter()
            .any(|group| group.name == fired.group);
        if now >= ask_at {
            state.wakes.on(if is_our_group {
                Change::Newcomer(identity)
            } else {
                Change::Stranger(identity)
            });
            let pause = if is_our_group {
                secs(1)
            } else {
                (now - fired.received) * 2 + secs(2)
            };
            let listed_by = notice::listed_by(fired.notice, fired.received);
            ask_at = if now < listed_by {
                listed_by.min(now + pause)
            } else {
                now + pause
            };
        }
        let _ = tokio::time::timeout((ask_at - now).to_std(), next_read).await;
    }
}
