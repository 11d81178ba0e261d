//! When a pool's template, group or refresh may be written to.

use serde_json::json;

use crate::model::action::ObjectWrite;
use crate::model::api::condition::{Obstacle, Reason};
use crate::model::api::names;
use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::pool_view::PoolView;
use crate::model::lane::Lane;
use crate::plan::Plan;

/// Says whether the group has been read since our last write. If not, the plan asks for a read.
pub fn is_group_read(view: &PoolView, plan: &mut Plan) -> bool {
    let is_read = view
        .snapshot
        .as_ref()
        .is_some_and(|snapshot| snapshot.read_at > view.written_at);
    plan.reads.group |= !is_read;
    is_read
}

fn is_launch_read(view: &PoolView, plan: &mut Plan) -> bool {
    let is_read = view
        .launch
        .as_ref()
        .is_some_and(|facts| facts.read_at > view.written_at);
    plan.reads.launch |= !is_read;
    is_read
}

/// Says whether all of the pool has been read since our last write.
pub fn may_write(view: &PoolView, plan: &mut Plan) -> bool {
    is_launch_read(view, plan) & is_group_read(view, plan)
}

/// Why AWS has refused one of these writes, which is still needed.
pub fn refusal(view: &PoolView, writes: &Plan) -> Option<Obstacle> {
    writes
        .steps
        .iter()
        .find_map(|step| view.refusal(&step.action))
        .map(|why| Obstacle::new(Reason::RefusedByAws, why))
}

/// Stores the rollout's state, and only once that shows plans the writes that depend on it. Says what `may_write` does.
pub fn record_then_write(
    view: &PoolView,
    state: &RolloutState,
    mut writes: Plan,
    plan: &mut Plan,
) -> bool {
    let infra = &view.pool.infra;
    let (of_template, steps): (Vec<_>, Vec<_>) = std::mem::take(&mut writes.steps)
        .into_iter()
        .partition(|step| Lane::of(&step.action) == Lane::Template);
    plan.absorb(writes);
    // A join token needs nothing of the group, and of the state only what says which tags and security groups are ours.
    let stored = RolloutState::of(&infra.meta);
    let ours = |state: &RolloutState| {
        state
            .full
            .clone()
            .map(|full| (full.tags, full.security_groups))
    };
    if stored.as_ref().map(ours) == Some(ours(state)) && is_launch_read(view, plan) {
        plan.steps.extend(of_template);
    }
    if !may_write(view, plan) {
        return false;
    }
    // Any write to the pool wakes CAPA, which would drop a draining instance from the list.
    let would_wake_capa =
        !view.pool.operator.keeps_capa_paused() && !view.unlisted_draining.is_empty();
    if stored.as_ref() == Some(state) {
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
