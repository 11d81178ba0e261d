//! Ends a pair: with its instance, or leaving the instance and its Node as they are.

use super::machine_hooks;
use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::known::Known;
use crate::model::facts::lag::{self, LAG};
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::machine::Machine;
use crate::model::facts::scope::{Pairing, PoolStage};
use crate::model::ids::pair_name;
use crate::model::target::Target;
use crate::model::time::{millis, secs};
use crate::plan::Plan;
use crate::plan::retire::down::CLEARING;
use crate::plan::retire::idle;

/// Whether the pair has to end although its instance does not.
pub fn outlives_its_pair(view: &InstanceView, plan: &mut Plan) -> bool {
    let is_marked = view.aws_machine.as_ref().is_some_and(|aws| aws.is_ours())
        || view
            .machine
            .as_ref()
            .is_some_and(|machine| is_ours(view, machine) || machine.has_our_hooks());
    if !is_marked {
        return false;
    }
    match view.scope.stage {
        PoolStage::Releasing => true,
        PoolStage::WindingDown => view.scope.aws_identity.is_err(),
        PoolStage::Orphaned if view.scope.aws_identity.is_err() || view.instance_reads_failing => {
            true
        }
        PoolStage::Orphaned => {
            // If the instance is gone after all, its Node should go with the Machine.
            let is_alive = view.is_known_alive(plan.now);
            plan.reads.instance =
                !is_alive && plan.reached(view.instance_read_at().unwrap_or_default() + secs(2));
            is_alive
        }
        PoolStage::Active => {
            let detached = view
                .record
                .as_ref()
                .is_some_and(|record| idle::is_let_go(view, record));
            let mut warm = false;
            if let Some(member) = view.member()
                && matches!(view.stage(), Some(Stage::Warming | Stage::Warm))
                && !view.is_waiting()
            {
                // Lagging reads can replay the whole way into the warm pool for an instance that has just left it.
                warm = lag::shows(view.group_read_at(), member.since);
                plan.reads.group |= !warm && plan.reached(member.since + LAG + millis(1));
            }
            let unwanted = view
                .scope
                .pool()
                .is_some_and(|pool| matches!(pool.pairing, Pairing::Off | Pairing::Unsupported));
            detached || warm || unwanted
        }
    }
}

/// Also true of a Machine that Cluster API made again, from a stale cache, for an AWSMachine of ours.
fn is_ours(view: &InstanceView, machine: &Machine) -> bool {
    if let Some(aws) = &view.aws_machine {
        return aws.is_ours();
    }
    let has_our_name = view
        .scope
        .pool_name()
        .is_some_and(|pool| machine.meta.key.name == pair_name(pool, &view.key.id));
    machine.meta.has(names::POOL) || (has_our_name && machine.instance.is_none())
}

/// Says whether it planned a step, which it does until the AWSMachine is gone, or is not ours.
fn remove_aws_machine(view: &InstanceView, reason: &'static str, plan: &mut Plan) -> bool {
    let Some(aws) = view.aws_machine.as_ref().filter(|aws| aws.is_ours()) else {
        return false;
    };
    // Finalizer first: an AWSMachine left deleting by a crash would read as a person's order.
    if plan.edit(
        Target::AwsMachine,
        aws.meta.edit().remove_finalizer(names::FINALIZER),
        reason,
    ) {
        return true;
    }
    if aws.meta.is_deleting() {
        return false;
    }
    plan.act(
        ObjectWrite::Delete(Target::AwsMachine, aws.meta.clone()),
        reason,
    );
    true
}

/// Ends the pair and keeps the Node, which Cluster API would delete with the Machine, by name.
pub fn unpair(view: &InstanceView, plan: &mut Plan) {
    const REASON: &str = "unpairing";
    let Some(machine) = &view.machine else {
        remove_aws_machine(view, REASON, plan);
        return;
    };
    if !is_ours(view, machine) && !machine.meta.has(names::UNPAIR) {
        plan.edit(
            Target::Machine,
            machine_hooks::remove(machine).unset(names::WAKE),
            "it is no longer ours to drain",
        );
        return;
    }
    let intent = machine
        .meta
        .edit()
        .set(names::UNPAIR, "true")
        .set(capi::PAUSED, names::AGENT);
    if plan.edit(Target::Machine, intent, REASON) || remove_aws_machine(view, REASON, plan) {
        return;
    }
    if machine.meta.is_deleting() {
        plan.edit(
            Target::Machine,
            machine
                .meta
                .edit()
                .remove_finalizer(capi::MACHINE_FINALIZER),
            REASON,
        );
    } else {
        plan.act(
            ObjectWrite::Delete(Target::Machine, machine.meta.clone()),
            REASON,
        );
    }
}

/// The instance is gone.
pub fn end(view: &InstanceView, plan: &mut Plan) {
    const REASON: &str = "the instance is gone";
    let since = view.state_since().unwrap_or(plan.now);
    let retiring = view.record.is_some() || view.scope.stage != PoolStage::Orphaned;
    // The retirement clears the pods and removes the Node first. Only the pair shows that they are ours.
    match view.node {
        Known::Unknown if view.workload_failure.is_none() => return,
        Known::Present(_) if retiring && !plan.reached(since + CLEARING + secs(5)) => return,
        _ => {}
    }
    let Some(machine) = &view.machine else {
        remove_aws_machine(view, REASON, plan);
        return;
    };
    let ours = is_ours(view, machine);
    if !ours && !machine.has_our_hooks() && view.scope.stage != PoolStage::Active {
        return;
    }
    // Without sight of the Nodes, the name that Cluster API would delete may be another's by now.
    if ours && (view.node_name_reused || view.workload_failure.is_some()) {
        return unpair(view, plan);
    }
    if !machine.meta.is_deleting() {
        return plan.act(
            ObjectWrite::Delete(Target::Machine, machine.meta.clone()),
            REASON,
        );
    }
    let edited = plan.edit(Target::Machine, machine_hooks::let_go(machine), REASON);
    if let Some(aws) = &view.aws_machine {
        plan.edit(
            Target::AwsMachine,
            aws.meta.edit().remove_finalizer(names::FINALIZER),
            REASON,
        );
    } else if !edited {
        machine_hooks::wake(machine, "gone", true, plan);
    }
}
