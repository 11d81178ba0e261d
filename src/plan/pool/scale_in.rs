//! When replicas fall, the Machines marked for deletion leave, unless CAPA has already lowered the capacity.

use crate::model::action::AwsWrite;
use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::Operator;
use crate::model::ids::InstanceId;
use crate::model::time::millis;
use crate::plan::Plan;

/// Who picks the next instance to leave when the pool shrinks.
#[derive(Clone, Copy, PartialEq)]
pub enum ScaleIn {
    ByGroup,
    /// A Machine marked for deletion is about to lower the capacity, so nothing else may.
    MarkedMachine,
}

pub fn plan(view: &PoolView, plan: &mut Plan) -> ScaleIn {
    let Some(snapshot) = &view.snapshot else {
        return ScaleIn::ByGroup;
    };
    let Some(instance) = chosen(view, snapshot) else {
        return ScaleIn::ByGroup;
    };
    // CAPA is racing for the same decrement, so the read has to be as young as it can be.
    let since = view
        .written_at
        .max(view.replicas_seen_at)
        .max(plan.now - millis(500));
    if plan.group_is_fresh(Some(snapshot.read_at), since) {
        plan.act(
            AwsWrite::Terminate {
                instance: instance.clone(),
                lower_capacity: true,
            },
            "replicas fell and its Machine is marked for deletion",
        );
    }
    ScaleIn::MarkedMachine
}

fn chosen<'a>(view: &'a PoolView, snapshot: &GroupSnapshot) -> Option<&'a InstanceId> {
    let machine_pool = &view.pool.machine_pool;
    let [group] = snapshot.groups.as_slice() else {
        return None;
    };
    let mut hooks = view.hooks.as_ref()?.by_group.values().flatten();
    let is_ours_to_size = view.pool.operator != Operator::Eks && !machine_pool.is_autoscaled();
    let is_too_large = group.desired > machine_pool.replicas?.max(group.min);
    if !is_ours_to_size || !is_too_large || !hooks.any(|hook| view.drains_with(hook)) {
        return None;
    }
    view.marked_for_deletion
        .iter()
        .find(|id| snapshot.stage_of(id) == Some(Stage::InService))
}
