//! The loop of a standalone agent's one pool: its report, and storing the hooks that have been heard.

use std::sync::Arc;

use serde_json::json;

use crate::agent::state::State;
use crate::k8s::api::{Request, Verb};
use crate::k8s::kinds;
use crate::model::api::names::standalone::HEARD_HOOKS;
use crate::model::ids::Key;
use crate::plan::pool::standalone;
use crate::plan::pool::standalone::StandaloneView;
use crate::runtime::{PassResult, Priority};

pub async fn pass(state: Arc<State>, key: Key) -> PassResult {
    let Some(scope) = state.scopes.of_pool(&key) else {
        return Ok(None);
    };
    let tracked = state.inventory.pool(&key);
    let view = StandaloneView {
        scope: &scope,
        tracked: tracked.as_deref(),
        workload_failure: state
            .clusters
            .connect(&scope)
            .and_then(|workload| workload.failure()),
        listing_failure: state.tagged.failure(),
        hooks_denied: state.heard_hooks.reading_is_denied(),
    };
    if let Some(report) = standalone::report(&view) {
        state.pools.set_report(&key, report);
    }

    if let Some(heard) = state.heard_hooks.unsaved(&state.tagged.listing()) {
        let body =
            json!({"metadata": {"name": HEARD_HOOKS}, "data": {"hooks": json!(heard).to_string()}});
        let request = Request::new(
            Verb::Apply,
            kinds::CONFIG_MAP,
            &key.sibling(HEARD_HOOKS),
            body,
        );
        state
            .management
            .api
            .send(&request, Priority::Tidying)
            .await?;
        state.heard_hooks.set_stored(heard);
    }
    Ok(None)
}
