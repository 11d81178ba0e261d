//! Keeps one AWSMachine/Machine pair per instance. Each plan takes one step, so a crash between any two is just another start.

pub mod machine_hooks;
pub mod manifests;
pub mod removal;
#[cfg(test)]
mod tests;
pub mod upkeep;

use super::Plan;
use crate::model::api::names;
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::scope::PoolStage;
use crate::model::target::Target;
use crate::model::time::Time;

pub fn plan(view: &InstanceView, capi_version: &str, now: Time) -> Plan {
    let mut plan = Plan::new(now);
    if view.is_paused() {
        return plan;
    }
    if view.membership == Membership::Ungrouped {
        lone_machine(view, &mut plan);
    } else if view.machine_has(names::UNPAIR) || view.has_twin {
        removal::unpair(view, &mut plan);
    } else if view.is_gone() {
        removal::end(view, &mut plan);
    } else if removal::outlives_its_pair(view, &mut plan) {
        removal::unpair(view, &mut plan);
    } else if let Some(pool) = view.scope.pool()
        && view.scope.stage == PoolStage::Active
    {
        upkeep::plan(view, pool, capi_version, &mut plan);
    }
    plan
}

/// A Machine outside pools only carries our hooks. Its AWSMachine is CAPA's.
fn lone_machine(view: &InstanceView, plan: &mut Plan) {
    let Some(machine) = &view.machine else { return };
    let draining = machine.meta.is_deleting() && machine.has_our_hooks();
    let (edit, reason) = match view.scope.stage {
        PoolStage::Active | PoolStage::Releasing if draining && view.is_gone() => {
            (machine_hooks::let_go(machine), "the instance is gone")
        }
        PoolStage::Active if machine.meta.is_deleting() => return,
        PoolStage::Releasing if draining && view.open_record().is_some() => return,
        PoolStage::Active => (machine_hooks::add(machine), "so that its drain is ours"),
        _ => (
            machine_hooks::remove(machine),
            "it is no longer ours to drain",
        ),
    };
    plan.edit(Target::Machine, edit, reason);
}
