//! The fields of an AWSMachinePool that Cluster API reads, which are ours under Full, and waking it to read them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::provision;
use crate::model::action::ObjectWrite;
use crate::model::api::condition::{Obstacle, Reason};
use crate::model::api::names::capi;
use crate::model::facts::pool_view::PoolView;
use crate::model::ids::InstanceId;
use crate::model::target::Target;
use crate::model::text::digest;
use crate::model::time::{Time, secs};
use crate::plan::wake::Wake;
use crate::plan::{Plan, wake};

/// Cluster API deletes the Node of an instance that leaves the list, so a draining one stays on it.
pub fn members(view: &PoolView, plan: &mut Plan) {
    let (infra, owner) = (&view.pool.infra, &view.pool.machine_pool);
    let (Some(snapshot), None) = (&view.snapshot, &view.group_problem) else {
        return;
    };
    let group = snapshot.groups.first();
    let draining = infra.provider_ids.iter().filter(|text| {
        InstanceId::from_provider_id(text).is_some_and(|id| view.unlisted_draining.contains(&id))
    });
    let list: BTreeSet<String> = snapshot
        .listed()
        .map(|member| member.reported.id.provider_id(&member.reported.zone))
        .chain(draining.cloned())
        .collect();
    let arn = group.map(|group| &group.arn).or(infra.provider_id.as_ref());
    let of = infra.meta.clone();
    let status = json!({"replicas": list.len(), "ready": true});
    if list != infra.provider_ids || arn != infra.provider_id.as_ref() {
        let body = json!({"spec": {"providerID": arn, "providerIDList": list}});
        plan.act(
            ObjectWrite::Patch {
                target: infra.target(),
                of,
                body,
            },
            "its members changed",
        );
    } else if group.is_some() && differs(&infra.status, &status) {
        plan.act(
            ObjectWrite::PatchStatus {
                target: infra.target(),
                of,
                status,
            },
            "its members changed",
        );
    }
    if let Some(group) = group
        && owner.is_autoscaled()
        && !owner.meta.is_deleting()
        && owner.replicas != Some(group.desired)
        && plan.group_is_fresh(Some(snapshot.read_at), plan.now - secs(2))
    {
        let body = json!({"spec": {"replicas": group.desired}});
        plan.act(
            ObjectWrite::Patch {
                target: Target::MachinePool,
                of: owner.meta.clone(),
                body,
            },
            "an autoscaler sizes its group",
        );
    }
}

/// Cluster API's pool controller watches neither a paused pool nor the Machines that it counts.
pub fn wake_owner(view: &PoolView, plan: &mut Plan) {
    let (infra, owner) = (&view.pool.infra, &view.pool.machine_pool);
    let miscounted = infra.has_machine_kind
        && owner
            .ready_replicas
            .is_some_and(|count| count != view.ready_machines);
    let published = view.pool.operator.keeps_capa_paused()
        && infra.status["ready"] == true
        && infra.status["replicas"] == infra.provider_ids.len();
    if published || miscounted {
        let behind = (miscounted || owner.listed != infra.listed)
            && owner.meta.has_finalizer(capi::POOL_FINALIZER);
        let state = digest(json!([&infra.provider_ids, view.ready_machines]).to_string());
        let wake = Wake {
            target: Target::MachinePool,
            object: &owner.meta,
            state: &state,
            behind,
            debounce: secs(1) / 2,
        };
        wake::plan(
            &wake,
            "Cluster API does not watch its paused pool or its Machines",
            plan,
        );
    }
}

fn differs(held: &Value, wanted: &Value) -> bool {
    wanted
        .as_object()
        .into_iter()
        .flatten()
        .any(|(name, value)| held[name] != *value)
}

/// The template's id and CAPA's conditions.
pub fn status(view: &PoolView, made: &provision::Outcome, plan: &mut Plan) {
    let infra = &view.pool.infra;
    let mut conditions = infra.status["conditions"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let either = made.template.clone().or(made.group.clone());
    for (kind, obstacle) in [
        ("Ready", &either),
        ("ASGReady", &made.group),
        ("LaunchTemplateReady", &made.template),
    ] {
        let mut condition = match obstacle {
            Some(Obstacle {
                reason: Reason::Pending,
                ..
            }) if conditions.iter().any(|held| held["type"] == kind) => continue,
            Some(Obstacle { reason, message }) => {
                json!({"type": kind, "status": "False", "severity": "Warning", "reason": reason, "message": message})
            }
            None => json!({"type": kind, "status": "True"}),
        };
        let index = conditions.iter().position(|held| held["type"] == kind);
        let unchanged = index
            .map(|index| &conditions[index])
            .filter(|held| held["status"] == condition["status"]);
        let now = || json!(Time(plan.now.0 / 1000 * 1000));
        condition["lastTransitionTime"] =
            unchanged.map_or_else(now, |held| held["lastTransitionTime"].clone());
        match index {
            Some(index) => conditions[index] = condition,
            None => conditions.push(condition),
        }
    }
    let template = view.own_template();
    let status = json!({
        "conditions": conditions,
        "launchTemplateID": template.map(|template| &template.id),
        "launchTemplateVersion": template.map(|template| template.latest.number.to_string()),
    });
    if differs(&infra.status, &status) {
        plan.act(
            ObjectWrite::PatchStatus {
                target: infra.target(),
                of: infra.meta.clone(),
                status,
            },
            "reporting",
        );
    }
}
