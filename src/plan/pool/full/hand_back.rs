//! Gives a pool back to CAPA in a state that makes it roll nothing.

use serde_json::json;

use super::tags;
use crate::model::api::names;
use crate::model::api::names::{capa, capi};
use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::PoolStage;
use crate::plan::Plan;
use crate::plan::pool::writes::may_write;

/// CAPA rolls a pool whose tags differ from this annotation. Says whether it planned a write.
pub fn record_tags_for_capa(view: &PoolView, plan: &mut Plan) -> bool {
    let infra = &view.pool.infra;
    let Some(template) = view.template() else {
        return false;
    };
    let tags = tags::additional(view);
    let recorded = infra.last_applied_tags();
    let all = tags::all(view);
    let have_arrived = tags
        .keys()
        .chain(recorded.keys())
        .all(|key| template.latest.tags.get(key) == all.get(key));
    if !have_arrived || recorded == tags {
        return false;
    }
    let edit = infra
        .meta
        .edit()
        .set(capa::LAST_APPLIED_TAGS, &json!(tags).to_string());
    plan.edit(
        infra.target(),
        edit,
        "so that handing it back rolls nothing",
    )
}

pub fn plan(view: &PoolView, plan: &mut Plan) {
    let infra = &view.pool.infra;
    // CAPA would delete a drain hook that the spec does not declare yet.
    if !plan.steps.is_empty() {
        return;
    }
    // It would also drop a draining instance from the list.
    let is_reachable = view.scope.stage != PoolStage::Orphaned
        && !view.is_out_of_reach()
        && view.launch_failure.is_none();
    if is_reachable && (!may_write(view, plan) || !view.unlisted_draining.is_empty()) {
        return;
    }
    if record_tags_for_capa(view, plan) {
        return;
    }

    let mut state = RolloutState {
        full: None,
        outdated: 0,
        earlier: Vec::new(),
        ..RolloutState::of(&infra.meta).unwrap_or_default()
    };
    if let Some(template) = view.template() {
        // What earlier versions differ in was applied in place.
        state.template = template.id.clone();
        state.baseline = template.latest.number;
    }
    let edit = infra
        .meta
        .edit()
        .unset(capi::PAUSED)
        .remove_finalizer(names::FINALIZER)
        .set(names::ROLLOUT_STATE, &state.text());
    plan.edit(infra.target(), edit, "handing it back to CAPA");
}
