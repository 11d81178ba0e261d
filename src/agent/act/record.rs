//! The loop that writes drafts to Retirements, and removes finished ones.

use std::sync::Arc;

use crate::agent::state::State;
use crate::agent::state::retirements::Unsaved;
use crate::agent::views::instance::instance_view;
use crate::k8s::kinds;
use crate::model::action::ObjectWrite;
use crate::model::api::retirement::Record;
use crate::model::facts::meta::Meta;
use crate::model::facts::objects::Retirement;
use crate::model::failure::Fallible;
use crate::model::ids::InstanceKey;
use crate::model::target::Target;
use crate::plan::retire::record;
use crate::plan::retire::record::SaveClock;
use crate::runtime::{PassResult, Priority};

pub async fn pass(state: Arc<State>, key: InstanceKey) -> PassResult {
    let draft = state.retirements.unsaved(&key);
    if !draft.is_some_and(|draft| draft.record.status.is_just_admitted()) {
        state.damper.lull().await;
    }
    save(&state, &key, SaveClock::InSteps).await?;
    if let Some(stored) = state.retirements.stored(&key)
        && let Ok(stored_record) = &stored.record
        && record::has_expired(stored_record, state.clock.now())
        && state.retirements.unsaved(&key).is_none()
        && instance_view(&state, &key).is_some()
    {
        delete(&state, &stored.meta).await?;
    }
    Ok(None)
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
        for text in record::events(old, new) {
            state
                .management
                .event(kinds::RETIREMENT, &stored.meta, text);
        }
    }
    retirements.close(key, &draft.record);
    Ok(())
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
    match record::spec_write(key, current, &draft.record.spec, watch_filter) {
        Some(write) => state.management.write(&write, Priority::Tidying).await,
        None => Ok(()),
    }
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
