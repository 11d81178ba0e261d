//! What we write on a pool's objects for our own sake, and taking it off again.

use serde_json::json;

use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::pool::{InfraKind, MachinePool};
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::{Pairing, PoolStage, Scope};
use crate::model::target::Target;
use crate::model::time::{Span, Time};
use crate::plan::hooks::declared;
use crate::plan::wake::Wake;
use crate::plan::{Plan, wake};

/// Before CAPA 2.8 the CRD has no field for the kind, and the API server drops it without a word.
const MOST_TRIES: usize = 2;

fn has_our_machine_kind(view: &PoolView) -> bool {
    view.pool.infra.has_machine_kind && !view.pool.infra.machine_kind_claimed
}

fn set_machine_kind(view: &PoolView, kind: Option<&str>, reason: &'static str, plan: &mut Plan) {
    let infra = &view.pool.infra;
    let status = json!({"infrastructureMachineKind": kind});
    plan.act(
        ObjectWrite::PatchStatus {
            target: infra.target(),
            of: infra.meta.clone(),
            status,
        },
        reason,
    );
}

/// Once the kind is set, Cluster API counts ready replicas from the Machines, so they have to be there first.
pub fn machine_kind(view: &PoolView, plan: &mut Plan) {
    let infra = &view.pool.infra;
    match view.pool.pairing {
        Pairing::Create
            if infra.kind == InfraKind::Group
                && !infra.has_machine_kind
                && view.machine_kind_tries < MOST_TRIES
                && !view.paired.is_empty() =>
        {
            let Some(snapshot) = &view.snapshot else {
                return;
            };
            let mut in_service = snapshot
                .listed()
                .filter(|member| member.reported.lifecycle.stage == Stage::InService);
            if in_service.all(|member| view.paired.contains(&member.reported.id)) {
                set_machine_kind(view, Some("AWSMachine"), "its Machines are there", plan);
            }
        }
        Pairing::Off if has_our_machine_kind(view) => {
            set_machine_kind(view, None, "it has no pairs", plan)
        }
        _ => {}
    }
}

/// Names the pool's policy on it. Says whether it planned a write.
pub fn claim(view: &PoolView, plan: &mut Plan) -> bool {
    let infra = &view.pool.infra;
    let edit = infra
        .meta
        .edit()
        .annotate(names::POLICY, view.scope.policy.as_deref());
    plan.edit(infra.target(), edit, "a policy selects it")
}

/// Takes the claim off once nothing else of ours is left.
pub fn release(view: &PoolView, hooks: &declared::Outcome, plan: &mut Plan) {
    let infra = &view.pool.infra;
    if !infra.meta.has(names::POLICY) {
        return;
    }
    if has_our_machine_kind(view) {
        return set_machine_kind(view, None, "it is no longer selected", plan);
    }
    let hooks_are_done = hooks.released || view.scope.stage == PoolStage::Orphaned;
    if hooks_are_done
        && view.leftovers == 0
        && !infra.is_held()
        && !infra.has_our_protection()
        && plan.steps.is_empty()
    {
        let edit = infra
            .meta
            .edit()
            .unset(names::POLICY)
            .unset(names::WAKE)
            .unset(names::OWNED_HOOKS)
            .unset(names::ROLLOUT_STATE);
        plan.edit(infra.target(), edit, "it is no longer selected");
    }
}

/// Removes our marks from a MachinePool. Says whether it planned a write.
pub fn let_go(pool: &MachinePool, plan: &mut Plan) -> bool {
    let mut edit = pool.meta.edit().remove_finalizer(names::FINALIZER);
    if !pool.meta.is_deleting() {
        edit = edit.unset(names::WAKE);
    }
    plan.edit(
        Target::MachinePool,
        edit,
        "its AWSMachinePool is no longer ours",
    )
}

/// For a MachinePool whose infrastructure pool is gone, or is none of our concern.
pub fn without_infrastructure(scope: &Scope, pool: &MachinePool, now: Time) -> Plan {
    let mut plan = Plan::new(now);
    if scope.paused || pool.meta.is_paused_by_user() {
        return plan;
    }
    let unprotect = pool
        .meta
        .edit()
        .remove_finalizer(names::DELETION_PROTECTION);
    if plan.edit(
        Target::MachinePool,
        unprotect,
        "its AWSMachinePool is no longer ours",
    ) {
        return plan;
    }
    // Cluster API does not see a paused pool go, so its deletion may need waking.
    if !let_go(pool, &mut plan) && pool.meta.has(names::WAKE) {
        let wake = Wake {
            target: Target::MachinePool,
            object: &pool.meta,
            state: "gone",
            behind: true,
            debounce: Span::ZERO,
        };
        wake::plan(&wake, "its paused AWSMachinePool is gone", &mut plan);
    }
    plan
}
