//! Deletes a pool that we operate. It is scaled to zero first, so that every node is drained.

use super::{capi_fields, ignition};
use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::api::names;
use crate::model::api::names::capa;
use crate::model::facts::lag;
use crate::model::facts::pool_view::PoolView;
use crate::model::provision::Provision;
use crate::plan::Plan;
use crate::plan::hooks::declared;
use crate::plan::pool::emptying::{self, REASON};
use crate::plan::pool::held_deletion;
use crate::plan::pool::marks;

pub fn plan(view: &PoolView, hooks: &declared::Outcome, plan: &mut Plan) {
    capi_fields::members(view, plan);
    capi_fields::wake_owner(view, plan);
    let (Some(snapshot), Some(_)) = (&view.snapshot, &view.launch) else {
        // The group is another's, so nothing here is ours to delete.
        if view.scope.aws_identity.is_ok() && view.is_out_of_reach() {
            finish(view, plan);
        }
        return;
    };
    if !emptying::is_freshly_read(view, snapshot, plan) {
        return;
    }
    let Some(group) = snapshot.groups.first() else {
        // A group that we have just made may be too new to show.
        if !lag::shows(Some(snapshot.read_at), view.group_asked_at) {
            return;
        }
        match view.own_template() {
            Some(template) => {
                ignition::delete_objects(view, |_| true, plan);
                plan.act(
                    Provision::DeleteTemplate {
                        template: template.id.clone(),
                    },
                    REASON,
                );
            }
            None => finish(view, plan),
        }
        return;
    };
    if group.deleting {
        return;
    }
    let cluster_is_going = held_deletion::is_cluster_going(&view.scope);
    if cluster_is_going || emptying::is_emptied(group, snapshot) {
        plan.act(
            Provision::DeleteGroup {
                group: group.name.clone(),
                force: cluster_is_going || !snapshot.members.is_empty(),
            },
            REASON,
        );
    } else {
        emptying::plan(view, group, snapshot, hooks, plan);
    }
}

pub fn condition(view: &PoolView, hooks: &declared::Outcome) -> Option<Condition> {
    let message = emptying::obstacle(view, hooks)?;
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
