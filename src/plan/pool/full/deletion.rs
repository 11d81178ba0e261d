//! Deletes a pool that we operate. It is scaled to zero first, so that every node is drained.

use super::{capi_fields, group};
use crate::model::action::AwsWrite;
use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::api::names;
use crate::model::api::names::capa;
use crate::model::facts::group::Member;
use crate::model::facts::lag;
use crate::model::facts::launch_template::RefreshState;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::Scope;
use crate::model::provision::HeldInstances;
use crate::model::provision::{Provision, Sizes};
use crate::model::time::secs;
use crate::plan::Plan;
use crate::plan::hooks::declared;
use crate::plan::pool::marks;
use crate::plan::pool::writes::may_write;

const REASON: &str = "its pool is deleted";

/// Its pods then have nowhere to go, and as in Cluster API nothing is drained.
pub fn is_cluster_going(scope: &Scope) -> bool {
    scope
        .cluster
        .as_ref()
        .is_none_or(|cluster| cluster.meta.is_deleting())
}

pub fn plan(view: &PoolView, hooks: &declared::Outcome, plan: &mut Plan) {
    capi_fields::members(view, plan);
    capi_fields::wake_owner(view, plan);
    let (Some(snapshot), Some(facts)) = (&view.snapshot, &view.launch) else {
        // The group is another's, so nothing here is ours to delete.
        if view.scope.aws_identity.is_ok() && view.is_out_of_reach() {
            finish(view, plan);
        }
        return;
    };
    if !may_write(view, plan) || !plan.group_is_fresh(Some(snapshot.read_at), plan.now - secs(2)) {
        return;
    }
    let is_empty = snapshot.members.is_empty();
    plan.wake_at(plan.now + secs(if is_empty { 2 } else { 5 }));

    let Some(group) = snapshot.groups.first() else {
        // A group that we have just made may be too new to show.
        if !lag::shows(Some(snapshot.read_at), view.group_asked_at) {
            return;
        }
        match view.own_template() {
            Some(template) => plan.act(
                Provision::DeleteTemplate {
                    template: template.id.clone(),
                },
                REASON,
            ),
            None => finish(view, plan),
        }
        return;
    };
    if group.deleting {
        return;
    }
    let name = group.name.clone();
    let cluster_is_going = is_cluster_going(&view.scope);
    let is_only_warm = snapshot.listed().next().is_none()
        && snapshot
            .members
            .values()
            .all(|member| !member.reported.lifecycle.is_waiting());
    if cluster_is_going || (group.max == 0 && is_only_warm) {
        plan.act(
            Provision::DeleteGroup {
                group: name,
                force: cluster_is_going || !is_empty,
            },
            REASON,
        );
    } else if group.max == 0 {
        for member in snapshot
            .listed()
            .filter(|member| hooks.may_end_instances && is_passed_over(member))
        {
            plan.act(
                AwsWrite::Terminate {
                    instance: member.reported.id.clone(),
                    lower_capacity: false,
                },
                REASON,
            );
        }
        // A suspended Terminate process or a running refresh would keep the last instances.
        group::suspend(
            group,
            |process| process != "Terminate" && group.suspended.contains(process),
            plan,
        );
        if facts
            .refreshes
            .iter()
            .any(|refresh| refresh.state == RefreshState::Running)
        {
            plan.act(
                Provision::CancelRefresh {
                    group: name,
                    held: HeldInstances::Await,
                },
                REASON,
            );
        }
    } else if hooks.may_end_instances || is_empty {
        plan.act(
            Provision::Resize {
                group: name,
                sizes: Sizes {
                    min: 0,
                    max: 0,
                    desired: Some(0),
                },
            },
            REASON,
        );
    }
}

/// A scale-in does not take these. Terminating them through the group does, and runs its hooks.
fn is_passed_over(member: &Member) -> bool {
    let stage = member.reported.lifecycle.stage;
    stage == Stage::Standby || (stage == Stage::InService && member.reported.protected)
}

/// What the deletion is waiting for, if a person has to step in.
pub fn condition(view: &PoolView, hooks: &declared::Outcome) -> Option<Condition> {
    let mut members = view.snapshot.iter().flat_map(|snapshot| snapshot.listed());
    let refusal = view
        .calls
        .values()
        .find_map(|call| call.refusal().filter(|failure| !failure.is_transient()));
    let message = if let Some(kept) = members.find(|member| {
        matches!(
            member.reported.lifecycle.stage,
            Stage::Retained | Stage::Other
        )
    }) {
        format!(
            "the group keeps {}, which has to be terminated by hand",
            kept.reported.id
        )
    } else if !hooks.may_end_instances
        && view
            .snapshot
            .as_ref()
            .is_some_and(|snapshot| !snapshot.members.is_empty())
    {
        "waiting for the drain hook; see the condition LifecycleHookReady".to_owned()
    } else {
        refusal?.to_string()
    };
    Some(Condition::unmet(
        ConditionType::Provisioned,
        Reason::Deleting,
        message,
    ))
}

fn finish(view: &PoolView, plan: &mut Plan) {
    let infra = &view.pool.infra;
    let edit = infra
        .meta
        .edit()
        .remove_finalizer(names::FINALIZER)
        .remove_finalizer(capa::POOL_FINALIZER);
    if !plan.edit(infra.target(), edit, "nothing of it is left in AWS") {
        marks::let_go(&view.pool.machine_pool, plan);
    }
}
