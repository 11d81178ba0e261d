//! The loop that writes drafts to Retirements, and archives or removes finished ones.

use std::sync::Arc;

use serde_json::json;

use super::execute::conclude;
use crate::agent::state::State;
use crate::agent::state::retirements::Unsaved;
use crate::agent::views::instance::instance_view;
use crate::k8s::events::Event;
use crate::k8s::kinds;
use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::api::retirement::Record;
use crate::model::api::selector::Labels;
use crate::model::event::EventText;
use crate::model::facts::meta::Meta;
use crate::model::facts::objects::Retirement;
use crate::model::facts::scope::Scope;
use crate::model::failure::{Class, Fallible};
use crate::model::ids::{InstanceKey, Key};
use crate::model::target::Target;
use crate::plan::Plan;
use crate::plan::retire::keeping::{self, Fate, PoolActivity};
use crate::plan::retire::record::SaveClock;
use crate::plan::retire::{events, record};
use crate::runtime::{PassResult, Priority};

pub async fn pass(state: Arc<State>, key: InstanceKey) -> PassResult {
    let longest = || state.retirements.wait_to_store(&key);
    state.damper.lull(longest).await;
    // Boxed, so that a burst's passes wait in little memory.
    Box::pin(keep(state, key)).await
}

async fn keep(state: Arc<State>, key: InstanceKey) -> PassResult {
    save(&state, &key, SaveClock::InSteps).await?;
    let Some(stored) = state.retirements.stored(&key) else {
        return Ok(None);
    };
    let (Ok(record), None) = (&stored.record, state.retirements.unsaved(&key)) else {
        return Ok(None);
    };
    let Some(view) = instance_view(&state, &key) else {
        return Ok(None);
    };
    let mut plan = Plan::new(state.clock.now());
    match keeping::fate(
        record,
        &view,
        || activity(&state, &view.scope),
        state.config.keep_retirements,
        &mut plan,
    ) {
        Fate::Stay => return conclude(&state, &plan, []),
        Fate::Archive => {
            let write = ObjectWrite::Patch {
                target: Target::Retirement,
                of: stored.meta.clone(),
                body: json!({"metadata": {"labels": {names::ARCHIVED: "true"}}}),
            };
            state.management.write(&write, Priority::Tidying).await?;
        }
        Fate::Delete => delete(&state, &stored.meta).await?,
    }
    Ok(None)
}

fn activity(state: &State, scope: &Scope) -> PoolActivity {
    let is_leaving = state
        .retirements
        .keys()
        .iter()
        .any(|key| key.namespace == scope.cluster_key.namespace);
    let is_short = state
        .rulings
        .report(&scope.admission_key())
        .is_some_and(|report| report.missing_nodes > 0);
    let is_rolling = scope
        .pool_key()
        .is_some_and(|pool| state.rollouts.is_under_way(&pool));
    if is_leaving || is_short || is_rolling {
        PoolActivity::Busy
    } else {
        PoolActivity::AtRest
    }
}

pub async fn save(state: &State, key: &InstanceKey, clock: SaveClock) -> Fallible {
    let retirements = &state.retirements;
    let Some(draft) = retirements.unsaved(key) else {
        return Ok(());
    };
    if state.config.dry_run {
        retirements.causes_stored(key, &draft.record.spec.causes);
        return Ok(());
    }
    if let Err(failure) = save_spec(state, key, &draft).await {
        let view = instance_view(state, key);
        if record::may_go_unsaved(view.as_ref(), &draft.record, &failure) {
            retirements.close(key, &draft.record);
        }
        return Err(failure);
    }

    let Some(stored) = retirements
        .stored(key)
        .filter(|stored| draft.replaces.as_ref() != Some(&stored.meta.uid))
    else {
        return Ok(());
    };
    let Ok(Record { spec, status: old }) = &stored.record else {
        return Ok(());
    };
    retirements.causes_stored(key, &spec.causes);
    let new = &draft.record.status;
    if let Some(write) = record::status_write(&stored.meta, old, new, clock) {
        state.management.write(&write, Priority::Tidying).await?;
        for text in events::of_retirement(old, new) {
            state
                .management
                .event(kinds::RETIREMENT, &stored.meta, text);
        }
        tell_node(state, key, &draft.record, events::of_node(old, new));
    }
    retirements.close(key, &draft.record);
    Ok(())
}

fn tell_node(state: &State, key: &InstanceKey, record: &Record, texts: Vec<EventText>) {
    let cluster = record
        .spec
        .cluster
        .as_ref()
        .and_then(|name| state.clusters.get(&Key::new(&key.namespace, name)));
    let (Some(node), Some(api)) = (
        &record.status.node,
        cluster.and_then(|workload| workload.api().ok()),
    ) else {
        return;
    };
    // As the kubelet does. kubectl describe finds a Node's Events by its name in place of its UID.
    let about = Meta {
        key: Key::global(node),
        uid: node.clone(),
        ..Meta::default()
    };
    for text in texts {
        Event {
            kind: kinds::NODE,
            about: &about,
            text,
            source: names::AGENT,
            annotations: Labels::new(),
        }
        .record(&api);
    }
}

async fn save_spec(state: &State, key: &InstanceKey, draft: &Unsaved) -> Fallible {
    let stored = state.retirements.stored(key);
    let current = match stored.as_deref() {
        // A later version's is left as it is. The draft stays in memory, and its messages on the queue.
        Some(Retirement { record: Err(_), .. }) => return Ok(()),
        Some(finished) if draft.replaces.as_ref() == Some(&finished.meta.uid) => {
            delete(state, &finished.meta).await?;
            None
        }
        Some(Retirement {
            meta,
            record: Ok(record),
        }) => Some((meta, record)),
        None => None,
    };
    let watch_filter = state.management.share.watch_filter.as_deref();
    let Some(write) = record::spec_write(key, current, &draft.record, watch_filter) else {
        return Ok(());
    };
    let result = state.management.write(&write, Priority::Tidying).await;
    // An archived Retirement of the same instance is in no cache, and has to make way.
    if current.is_none()
        && result
            .as_ref()
            .is_err_and(|failure| failure.class == Class::Conflict)
        && let Some(held) = state
            .management
            .api
            .get(kinds::RETIREMENT, &key.retirement())
            .await?
        && held.meta().label(names::ARCHIVED).is_some()
    {
        delete(state, &held.meta()).await?;
        return state.management.write(&write, Priority::Tidying).await;
    }
    result
}

async fn delete(state: &State, retirement: &Meta) -> Fallible {
    state
        .management
        .write(
            &ObjectWrite::Delete(Target::Retirement, retirement.clone()),
            Priority::Tidying,
        )
        .await
}
