//! The loop that removes archived Retirements. No cache has them, so it lists them now and then.

use std::sync::Arc;

use crate::agent::state::State;
use crate::k8s::api::{Filter, Request};
use crate::k8s::kinds;
use crate::k8s::store::Object;
use crate::model::facts::meta::Meta;
use crate::model::facts::objects::Retirement;
use crate::model::failure::unless_gone;
use crate::model::time::{Span, mins};
use crate::plan::retire::keeping;
use crate::runtime::{PassResult, Priority};

const PACE: Span = mins(10);

pub async fn pass(state: Arc<State>, label: &'static str) -> PassResult {
    let (management, keep) = (&state.management, state.config.keep_retirements);
    if keep == Span::ENDLESS {
        return Ok(None);
    }
    let filter = Filter {
        namespace: management.share.namespace.clone(),
        labels: Some(label.into()),
        page_size: Some(100),
        ..Filter::default()
    };
    let mut archived = Vec::new();
    let take = |raw| {
        let Retirement { meta, record } = Retirement::read(&raw);
        if let Some(end) = record.ok().and_then(|record| record.status.finished_at)
            && management.share.includes(&meta)
        {
            archived.push((
                end,
                Meta {
                    key: meta.key,
                    uid: meta.uid,
                    ..Meta::default()
                },
            ));
        }
    };
    management
        .api
        .each(kinds::RETIREMENT, &filter, take)
        .await?;
    for meta in keeping::to_remove(archived, keep, state.clock.now()) {
        let request = Request::delete(kinds::RETIREMENT, &meta);
        unless_gone(management.api.send(&request, Priority::Tidying).await)?;
    }
    Ok(Some(PACE.to_std()))
}
