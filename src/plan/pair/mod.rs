//! Keeps one AWSMachine/Machine pair per instance. Each plan takes one step, so a crash between any two is just another start.

pub mod manifests;
#[cfg(test)]
mod tests;

use serde_json::json;

use super::Plan;
use super::retire::CLEARING;
use super::wake::{self, Wake};
use crate::model::action::ObjectWrite;
use crate::model::api::names::{self, capi};
use crate::model::api::retirement::CauseKind;
use crate::model::facts::group::Stage;
use crate::model::facts::instance::InstanceState;
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::known::Known;
use crate::model::facts::machine::{AwsMachine, Machine};
use crate::model::facts::meta::Edit;
use crate::model::facts::scope::{Pairing, Pool, PoolStage};
use crate::model::ids::{Key, pair_name};
use crate::model::target::Target;
use crate::model::text::digest;
use crate::model::time::{Span, Time, secs};

pub fn plan(view: &InstanceView, capi_version: &str, now: Time) -> Plan {
    let mut plan = Plan::new(now);
    if view.is_paused() {
        return plan;
    }
    if view.membership == Membership::Ungrouped {
        lone_machine(view, &mut plan);
    } else if view.machine_has(names::UNPAIR) || view.has_twin {
        unpair(view, &mut plan);
    } else if view.is_gone() {
        end(view, &mut plan);
    } else if lives_on(view, &mut plan) {
        unpair(view, &mut plan);
    } else if let Some(pool) = view
        .scope
        .pool
        .as_ref()
        .filter(|_| view.scope.stage == PoolStage::Active)
    {
        keep(view, pool, capi_version, &mut plan);
    }
    plan
}

fn hooks(machine: &Machine, wanted: bool) -> Edit {
    let value = wanted.then_some(names::AGENT);
    machine
        .meta
        .edit()
        .annotate(names::PRE_DRAIN_HOOK, value)
        .annotate(names::PRE_TERMINATE_HOOK, value)
}

/// Lets Cluster API finish deleting a Machine without a drain of its own.
pub fn let_go(machine: &Machine) -> Edit {
    let unset = [capi::EXCLUDE_DRAIN, capi::EXCLUDE_VOLUME_WAIT]
        .into_iter()
        .filter(|key| !machine.meta.has(key));
    unset.fold(hooks(machine, false), |edit, key| {
        edit.set(key, names::AGENT)
    })
}

/// A Machine outside pools only carries our hooks. Its AWSMachine is CAPA's.
fn lone_machine(view: &InstanceView, plan: &mut Plan) {
    let Some(machine) = &view.machine else { return };
    let draining = machine.meta.is_deleting() && machine.has_our_hooks();
    match view.scope.stage {
        PoolStage::Active | PoolStage::Releasing if draining && view.is_gone() => {
            plan.edit(Target::Machine, let_go(machine), "the instance is gone")
        }
        PoolStage::Active if machine.meta.is_deleting() => false,
        PoolStage::Releasing
            if draining
                && view
                    .record
                    .as_ref()
                    .is_some_and(|record| !record.is_finished()) =>
        {
            false
        }
        PoolStage::Active => plan.edit(
            Target::Machine,
            hooks(machine, true),
            "so that its drain is ours",
        ),
        _ => plan.edit(
            Target::Machine,
            hooks(machine, false),
            "it is no longer ours to drain",
        ),
    };
}

/// Whether the pair has to end although its instance does not.
fn lives_on(view: &InstanceView, plan: &mut Plan) -> bool {
    let blind = view.scope.aws_identity.is_err() || view.instance_reads_failing;
    let owned = view.aws_machine.as_ref().is_some_and(|aws| aws.is_ours())
        || view
            .machine
            .as_ref()
            .is_some_and(|machine| is_ours(view, machine) || machine.has_our_hooks());
    match view.scope.stage {
        _ if !owned => false,
        PoolStage::Releasing => true,
        PoolStage::WindingDown => view.scope.aws_identity.is_err(),
        PoolStage::Orphaned if blind => true,
        PoolStage::Orphaned => {
            // If the instance is gone after all, its Node should go with the Machine.
            let asked = view.instance_read_at().filter(|at| {
                plan.now - *at < secs(5)
                    && view.instance_state() != Some(InstanceState::ShuttingDown)
            });
            plan.reads.instance = asked.is_none()
                && plan.reached(view.instance_read_at().unwrap_or_default() + secs(2));
            asked.is_some()
        }
        PoolStage::Active => {
            let drained = view.record.as_ref().is_some_and(|record| {
                record.is_finished() && record.standing(CauseKind::Detached).is_some()
            });
            let warm =
                matches!(view.stage(), Some(Stage::Warming | Stage::Warm)) && !view.is_waiting();
            let unwanted =
                view.scope.pool.as_ref().is_some_and(|pool| {
                    matches!(pool.pairing, Pairing::Off | Pairing::Unsupported)
                });
            (view.is_detached() && drained) || warm || unwanted
        }
    }
}

/// Also true of a Machine that Cluster API made again, from a stale cache, for an AWSMachine of ours.
fn is_ours(view: &InstanceView, machine: &Machine) -> bool {
    match &view.aws_machine {
        Some(aws) => aws.is_ours(),
        None => {
            let our_name = view
                .scope
                .pool_name
                .as_ref()
                .is_some_and(|pool| machine.meta.key.name == pair_name(pool, &view.key.id));
            machine.meta.has(names::POOL) || (our_name && machine.instance.is_none())
        }
    }
}

fn remove_aws_machine(aws: &AwsMachine, reason: &'static str, plan: &mut Plan) {
    // Finalizer first: an AWSMachine left deleting by a crash would read as a person's order.
    if !plan.edit(
        Target::AwsMachine,
        aws.meta.edit().finalizer(names::FINALIZER, false),
        reason,
    ) && !aws.meta.is_deleting()
    {
        plan.act(
            ObjectWrite::Delete(Target::AwsMachine, aws.meta.clone()),
            reason,
        );
    }
}

/// Ends the pair and keeps the Node, which Cluster API would delete with the Machine, by name.
fn unpair(view: &InstanceView, plan: &mut Plan) {
    const REASON: &str = "unpairing";
    let aws = view.aws_machine.as_ref().filter(|aws| aws.is_ours());
    let Some(machine) = &view.machine else {
        return aws
            .into_iter()
            .for_each(|aws| remove_aws_machine(aws, REASON, plan));
    };
    if !is_ours(view, machine) && !machine.meta.has(names::UNPAIR) {
        plan.edit(
            Target::Machine,
            hooks(machine, false).unset(names::WAKE),
            "it is no longer ours to drain",
        );
        return;
    }
    if plan.edit(
        Target::Machine,
        machine
            .meta
            .edit()
            .set(names::UNPAIR, "true")
            .set(capi::PAUSED, names::AGENT),
        REASON,
    ) {
        return;
    }
    match aws.filter(|aws| aws.meta.has_finalizer(names::FINALIZER) || !aws.meta.is_deleting()) {
        Some(aws) => remove_aws_machine(aws, REASON, plan),
        None if !machine.meta.is_deleting() => plan.act(
            ObjectWrite::Delete(Target::Machine, machine.meta.clone()),
            REASON,
        ),
        None => drop(
            plan.edit(
                Target::Machine,
                machine
                    .meta
                    .edit()
                    .finalizer(capi::MACHINE_FINALIZER, false),
                REASON,
            ),
        ),
    }
}

fn end(view: &InstanceView, plan: &mut Plan) {
    const REASON: &str = "the instance is gone";
    let aws = view.aws_machine.as_ref();
    let since = view
        .instance_read
        .as_ref()
        .map_or(plan.now, |instance_read| instance_read.since);
    let retiring = view.record.is_some() || view.scope.stage != PoolStage::Orphaned;
    // The retirement clears the pods and removes the Node first. Only the pair shows that they are ours.
    match view.node {
        Known::Unknown if view.workload_failure.is_none() => return,
        Known::Present(_) if retiring && !plan.reached(since + CLEARING + secs(5)) => return,
        _ => {}
    }
    let Some(machine) = &view.machine else {
        return aws
            .into_iter()
            .filter(|aws| aws.is_ours())
            .for_each(|aws| remove_aws_machine(aws, REASON, plan));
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
    let edited = plan.edit(Target::Machine, let_go(machine), REASON);
    match aws {
        Some(aws) => drop(plan.edit(
            Target::AwsMachine,
            aws.meta.edit().finalizer(names::FINALIZER, false),
            REASON,
        )),
        None if !edited => wake_machine(machine, "gone", true, plan),
        None => {}
    }
}

fn wake_machine(machine: &Machine, state: &str, behind: bool, plan: &mut Plan) {
    let behind = behind && machine.meta.has_finalizer(capi::MACHINE_FINALIZER);
    let wake = Wake {
        target: Target::Machine,
        object: &machine.meta,
        state,
        behind,
        debounce: Span::ZERO,
    };
    wake::plan(
        &wake,
        "Cluster API does not watch its paused AWSMachine",
        plan,
    );
}

fn keep(view: &InstanceView, pool: &Pool, capi_version: &str, plan: &mut Plan) {
    let Some(member) = view.member() else { return };
    let lifecycle = member.reported.lifecycle;
    let pairable = pool.pairing == Pairing::Create
        && (lifecycle.stage.is_serving() || lifecycle.stage == Stage::Standby)
        && !view.is_pair_deleted();
    let aws = view.aws_machine.as_ref();
    let unsettled = match (aws, view.instance_state()) {
        (Some(aws), _) if !aws.is_ours() => false,
        (_, Some(state)) => {
            state == InstanceState::Pending
                || (aws.is_none() && pairable && !state.is_up() && !state.is_irreversible())
        }
        (Some(aws), None) => !aws.status.ready,
        (None, None) => pairable,
    };
    if unsettled && !lifecycle.stage.is_terminating() {
        plan.poll_instance(
            view,
            member
                .not_before
                .unwrap_or(member.since - secs(1))
                .max(member.since - secs(1)),
            secs(1),
        );
    }
    let Some(aws) = aws else {
        if let Some(instance) = view
            .instance()
            .filter(|instance| pairable && instance.state.is_up())
        {
            let name = view.machine.as_ref().map_or_else(
                || pair_name(&pool.machine_pool.meta.key.name, &view.key.id),
                |machine| machine.infrastructure.name.clone(),
            );
            let key = Key::new(&view.key.namespace, name);
            let body = manifests::aws_machine(&key, pool, member, instance);
            plan.act(
                ObjectWrite::Create {
                    target: Target::AwsMachine,
                    key,
                    body,
                },
                "a new member",
            );
        }
        return;
    };
    if aws.is_ours() {
        let marks = aws
            .meta
            .edit()
            .set(capi::PAUSED, names::AGENT)
            .finalizer(names::FINALIZER, true);
        if plan.edit(
            Target::AwsMachine,
            marks,
            "to keep CAPA off the live instance",
        ) {
            return;
        }
        // An ending instance keeps its last status, so that a normal scale-in never shows as a failure.
        let current = view
            .instance()
            .filter(|instance| !instance.state.is_irreversible())
            .map(manifests::aws_machine_status);
        if let Some(status) = current.filter(|status| *status != aws.status) {
            return plan.act(
                ObjectWrite::PatchStatus {
                    target: Target::AwsMachine,
                    of: aws.meta.clone(),
                    status: json!(status),
                },
                "the instance changed",
            );
        }
    }
    let state = digest(json!(aws.status).to_string());
    match &view.machine {
        None if aws.is_ours() && pairable => {
            let body = manifests::machine(
                &aws.meta.key,
                pool,
                capi_version,
                &wake::value(&state, 0, plan.now),
            );
            plan.act(
                ObjectWrite::Apply {
                    target: Target::Machine,
                    key: aws.meta.key.clone(),
                    body,
                },
                "a new member",
            );
        }
        Some(machine)
            if !machine.meta.is_deleting()
                && matches!(pool.pairing, Pairing::Create | Pairing::Adopt) =>
        {
            let marks =
                hooks(machine, true).annotate(names::POOL, aws.meta.annotation(names::POOL));
            if !plan.edit(Target::Machine, marks, "so that its drain is ours") && aws.is_ours() {
                wake_machine(
                    machine,
                    &state,
                    aws.status.ready && !machine.provisioned,
                    plan,
                );
            }
        }
        _ => {}
    }
}
