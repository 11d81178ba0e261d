//! The drain hook in the spec of a pool that CAPA runs. CAPA deletes every hook that the spec does not declare.

use serde_json::json;

use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::facts::hook::{DRAIN_HOOK, DeclaredHook, Transition};
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::{Operator, PoolStage};
use crate::plan::Plan;

/// Something that keeps removing our hook from the spec wins after this many rounds.
const MOST_INJECTIONS: usize = 3;

/// Adds our hook to a spec that declares none, or withdraws it. Says whether it planned a write.
pub fn plan(view: &PoolView, plan: &mut Plan) -> bool {
    let infra = &view.pool.infra;
    let is_wanted = view.scope.stage == PoolStage::Active
        && view.scope.settings.hooks.add_drain_hook
        && view.pool.operator != Operator::Eks;
    if !is_wanted {
        return infra.meta.has(names::INJECTED_HOOK) && withdraw(view, plan);
    }
    if infra.hooks.is_some()
        || view.pool.operator.is_or_will_be_us()
        || view.injections >= MOST_INJECTIONS
    {
        return false;
    }
    let annotations = json!({names::INJECTED_HOOK: DRAIN_HOOK});
    let metadata =
        json!({"name": infra.meta.key.name, "uid": infra.meta.uid, "annotations": annotations});
    let body = json!({"metadata": metadata, "spec": {"lifecycleHooks": [DeclaredHook::drain()]}});
    plan.act(
        ObjectWrite::Apply {
            target: infra.target(),
            key: infra.meta.key.clone(),
            body,
        },
        "the pool declares no lifecycle hook",
    );
    true
}

fn withdraw(view: &PoolView, plan: &mut Plan) -> bool {
    let infra = &view.pool.infra;
    let mut body = json!({"metadata": {"annotations": {names::INJECTED_HOOK: null}}});
    if !infra.hooks_claimed
        && infra
            .hooks
            .iter()
            .flatten()
            .all(|hook| hook.name == DRAIN_HOOK)
    {
        // CAPA deletes the hook as soon as it is withdrawn, which would release the instances that it holds.
        if let Some(snapshot) = &view.snapshot {
            let is_holding = snapshot
                .groups
                .iter()
                .any(|group| snapshot.has_waiting(&group.name, Transition::Terminating));
            if !plan.group_is_fresh(Some(snapshot.read_at), view.written_at) || is_holding {
                return false;
            }
        } else if !view.is_out_of_reach() {
            return false;
        }
        body["spec"] = json!({"lifecycleHooks": null});
    }
    plan.act(
        ObjectWrite::Patch {
            target: infra.target(),
            of: infra.meta.clone(),
            body,
        },
        "withdrawing the drain hook",
    );
    true
}
