//! What is done for a pool under each of its operators.

use super::full::{deletion, hand_back, ignition};
use super::scale_in::ScaleIn;
use super::upkeep::Upkeep;
use super::{held_deletion, marks, upkeep};
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::{Operator, Pool, PoolStage};
use crate::model::target::Target;
use crate::plan::Plan;
use crate::plan::hooks::declared;

pub fn plan(
    view: &PoolView,
    hooks: &declared::Outcome,
    scale_in: ScaleIn,
    plan: &mut Plan,
) -> Upkeep {
    let (scope, pool) = (&view.scope, &view.pool);

    let is_past_saving = held_deletion::is_past_saving(scope);
    match (pool.operator, scope.stage) {
        (Operator::Poolwarden | Operator::HandingBack, PoolStage::WindingDown)
            if pool.is_deleted() && !is_past_saving =>
        {
            deletion::plan(view, hooks, plan);
            return Upkeep {
                provisioned: deletion::condition(view, hooks),
                ..Upkeep::default()
            };
        }
        (Operator::HandingBack, _) => hand_back::plan(view, plan),
        (Operator::Poolwarden, _) if is_past_saving => hand_back::plan(view, plan),
        (Operator::TakingOver | Operator::Poolwarden, PoolStage::Active) => {
            if pool.operator == Operator::TakingOver
                && let Err(obstacle) = ignition::prove_access(view, plan)
            {
                return Upkeep {
                    takeover_refusal: Some(obstacle),
                    ..upkeep::shared(view, hooks, plan)
                };
            }
            if !take_over(pool, plan) {
                return upkeep::full(view, hooks, scale_in, plan);
            }
        }
        // Its Cluster or namespace is being deleted, and the pool's own deletion follows.
        (Operator::Poolwarden, _) => {}
        (Operator::Capa | Operator::TakingOver, _) => {
            drop_stale_marks(view, plan);
            return upkeep::shared(view, hooks, plan);
        }
        (Operator::Eks, _) => {
            drop_stale_marks(view, plan);
            return upkeep::eks(view, plan);
        }
    }
    Upkeep::default()
}

/// Says whether it planned a write.
fn take_over(pool: &Pool, plan: &mut Plan) -> bool {
    // The MachinePool names the cluster, so it has to outlast the drain of a deleted pool.
    let hold_owner = pool
        .machine_pool
        .meta
        .edit()
        .add_finalizer(names::FINALIZER);
    let pause_capa = pool
        .infra
        .meta
        .edit()
        .set(capi::PAUSED, names::AGENT)
        .add_finalizer(names::FINALIZER);
    plan.edit(Target::MachinePool, hold_owner, "taking it over")
        || plan.edit(Target::AwsMachinePool, pause_capa, "taking it over")
}

/// The MachinePool of an active pool keeps its wake annotation.
fn drop_stale_marks(view: &PoolView, plan: &mut Plan) {
    let machine_pool = &view.pool.machine_pool;
    if view.scope.stage != PoolStage::Active || machine_pool.meta.has_finalizer(names::FINALIZER) {
        marks::let_go(machine_pool, plan);
    }
}
