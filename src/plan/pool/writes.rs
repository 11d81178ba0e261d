//! When a pool's template, group or refresh may be written to.

use serde_json::json;

use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::pool_view::PoolView;
use crate::model::time::{Span, secs};
use crate::plan::Plan;

/// Between tries of a write that AWS refused.
const RETRY: Span = secs(3);

/// Says whether AWS has been read since our last write, and a refused one may be tried again.
pub fn may_write(view: &PoolView, plan: &mut Plan) -> bool {
    let launch_is_read = view
        .launch
        .as_ref()
        .is_some_and(|facts| facts.read_at > view.written_at);
    let group_is_read = view
        .snapshot
        .as_ref()
        .is_some_and(|snapshot| snapshot.read_at > view.written_at);
    plan.reads.launch |= !launch_is_read;
    plan.reads.group |= !group_is_read;
    launch_is_read
        && group_is_read
        && view
            .write_refusal
            .as_ref()
            .is_none_or(|(at, _)| plan.reached(*at + RETRY))
}

/// Stores the rollout's state, and only once that shows plans the writes that depend on it. Says what `may_write` does.
pub fn record_then_write(
    view: &PoolView,
    state: &RolloutState,
    mut writes: Plan,
    plan: &mut Plan,
) -> bool {
    let infra = &view.pool.infra;
    let steps = std::mem::take(&mut writes.steps);
    plan.absorb(writes);
    if !may_write(view, plan) {
        return false;
    }
    // Any write to the pool wakes CAPA, which would drop a draining instance from the list.
    let would_wake_capa =
        !view.pool.operator.keeps_capa_paused() && !view.unlisted_draining.is_empty();
    if RolloutState::of(&infra.meta).as_ref() == Some(state) {
        plan.steps.extend(steps);
    } else if !would_wake_capa {
        let body = json!({"metadata": {"annotations": {names::ROLLOUT_STATE: state.text()}}});
        plan.act(
            ObjectWrite::Patch {
                target: infra.target(),
                of: infra.meta.clone(),
                body,
            },
            "recording its rollout",
        );
    }
    true
}
