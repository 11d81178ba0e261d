//! Makes a member's pair, and keeps it current.

use serde_json::{Map, Value, json};

use super::{machine_hooks, manifests};
use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::selector::Labels;
use crate::model::facts::group::Member;
use crate::model::facts::instance::InstanceState;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::machine::{AwsMachine, Machine, Remediation};
use crate::model::facts::scope::{Pairing, Pool};
use crate::model::ids::{Key, pair_name};
use crate::model::target::Target;
use crate::model::text::digest;
use crate::model::time::secs;
use crate::plan::{Plan, wake};

pub fn plan(view: &InstanceView, pool: &Pool, capi_version: &str, plan: &mut Plan) {
    let Some(member) = view.member() else { return };
    let stage = member.reported.lifecycle.stage;
    let may_create = pool.pairing == Pairing::Create
        && (stage.is_serving() || stage == Stage::Standby)
        && !view.is_pair_deleted();
    let awaits_ec2 = match (&view.aws_machine, view.instance_state()) {
        (Some(aws), _) if !aws.is_ours() => false,
        (_, Some(InstanceState::Pending)) => true,
        (Some(_), Some(_)) => false,
        (None, Some(state)) => may_create && !state.is_up() && !state.is_irreversible(),
        (Some(aws), None) => !aws.status.ready,
        (None, None) => may_create,
    };
    if awaits_ec2 && !stage.is_terminating() {
        let changed = member
            .not_before
            .unwrap_or_default()
            .max(member.since - secs(1));
        plan.poll_instance(view, changed, secs(1));
    }
    let Some(aws) = &view.aws_machine else {
        if may_create {
            create_aws_machine(view, pool, member, plan);
        }
        return;
    };
    if aws.is_ours() && mend_aws_machine(view, aws, plan) {
        return;
    }
    let state = digest(json!(aws.status).to_string());
    match &view.machine {
        None if aws.is_ours() && may_create => {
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
                machine_hooks::add(machine).annotate(names::POOL, aws.meta.annotation(names::POOL));
            if !plan.edit(Target::Machine, marks, "so that its drain is ours") && aws.is_ours() {
                machine_hooks::wake(
                    machine,
                    &state,
                    aws.status.ready && !machine.provisioned,
                    plan,
                );
            }
            if plan.steps.is_empty() {
                follow_template(machine, pool, plan);
            }
            // As a MachineSet does, so that the health check can mark it again when it next allows a remediation.
            if let Remediation::Outdated(conditions) = &machine.remediation
                && plan.steps.is_empty()
            {
                let status = json!({"conditions": conditions});
                plan.act(
                    ObjectWrite::ReplaceStatusLists {
                        target: Target::Machine,
                        of: machine.meta.clone(),
                        status,
                    },
                    "its health check's mark is out of date",
                );
            }
        }
        _ => {}
    }
}

/// Cluster API takes off only what it alone has put on, so what we copied too would stay for ever.
fn follow_template(machine: &Machine, pool: &Pool, plan: &mut Plan) {
    let stale = |copied: &[String], template: &Labels| {
        let keys = copied.iter().filter(|key| !template.contains_key(*key));
        Map::from_iter(keys.map(|key| (key.clone(), Value::Null)))
    };
    let labels = stale(&machine.copied_labels, &pool.machine_pool.template_labels);
    let annotations = stale(
        &machine.copied_annotations,
        &pool.machine_pool.template_annotations,
    );
    if !labels.is_empty() || !annotations.is_empty() {
        let body = json!({"metadata": {"labels": labels, "annotations": annotations}});
        plan.act(
            ObjectWrite::Patch {
                target: Target::Machine,
                of: machine.meta.clone(),
                body,
            },
            "its pool's template no longer has these",
        );
    }
}

fn create_aws_machine(view: &InstanceView, pool: &Pool, member: &Member, plan: &mut Plan) {
    let Some(instance) = view.instance().filter(|instance| instance.state.is_up()) else {
        return;
    };
    let name = match &view.machine {
        Some(machine) => machine.infrastructure.name.clone(),
        None => pair_name(&pool.machine_pool.meta.key.name, &view.key.id),
    };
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

/// Says whether it planned a write.
fn mend_aws_machine(view: &InstanceView, aws: &AwsMachine, plan: &mut Plan) -> bool {
    let marks = aws
        .meta
        .edit()
        .set(capi::PAUSED, names::AGENT)
        .add_finalizer(names::FINALIZER);
    if plan.edit(
        Target::AwsMachine,
        marks,
        "to keep CAPA off the live instance",
    ) {
        return true;
    }
    // An ending instance keeps its last status, so that a normal scale-in never shows as a failure.
    let Some(instance) = view
        .instance()
        .filter(|instance| !instance.state.is_irreversible())
    else {
        return false;
    };
    let status = manifests::aws_machine_status(instance);
    if status == aws.status {
        return false;
    }
    let write = ObjectWrite::PatchStatus {
        target: Target::AwsMachine,
        of: aws.meta.clone(),
        status: json!(status),
    };
    plan.act(write, "the instance changed");
    true
}
