//! When a Full pool's replicas fall, the Machines marked for deletion leave.
//!
//! Under Shared, CAPA lowers the capacity at the same moment. AWS has no call that lowers it only if nobody else has, so two instances would end.

use crate::model::action::AwsWrite;
use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::api::names::capi;
use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::hook::Transition;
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
    // A decrement on an old read would be one too many.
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
    let is_ours_to_size =
        view.pool.operator == Operator::Poolwarden && !machine_pool.is_autoscaled();
    let is_too_large = group.desired > machine_pool.replicas?.max(group.min);
    if !is_ours_to_size || !is_too_large || !view.has_served_hook(Transition::Terminating) {
        return None;
    }
    view.marked_for_deletion
        .iter()
        .find(|id| snapshot.stage_of(id) == Some(Stage::InService))
}

/// Only where somebody counts on the choice.
pub fn condition(view: &PoolView) -> Option<Condition> {
    let is_counted_on = !view.marked_for_deletion.is_empty()
        || view.pool.machine_pool.meta.has(capi::AUTOSCALER_MIN_SIZE);
    let message = "when replicas fall its group picks the instance, whichever Machine is marked for deletion; an exact choice needs ownership: Full";
    (is_counted_on && view.pool.operator == Operator::Capa).then(|| {
        Condition::unmet(ConditionType::ExactScaleIn, Reason::NeedsFull, message)
            .with_fix("set that, or let the autoscaler size the group itself")
    })
}
