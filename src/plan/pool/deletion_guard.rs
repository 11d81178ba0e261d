//! `protectDeletion`: CAPA cannot force-delete a group that has deletion protection, so there is time to drain it.
//!
//! A finalizer on both of the pool's objects says that the protection is ours, and keeps them until it is lifted.

use super::emptying;
use super::held_deletion::{group, holds_deletion, is_asked_for, is_cluster_going};
use super::writes::is_group_read;
use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::api::names;
use crate::model::facts::group::DeletionProtection;
use crate::model::facts::lag::{self, LAG};
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::{Operator, PoolStage};
use crate::model::facts::tracked_pool::GroupProblem;
use crate::model::lane::{Call, Lane};
use crate::model::provision::Provision;
use crate::model::target::Target;
use crate::model::time::millis;
use crate::plan::hooks::declared;
use crate::plan::{Plan, wake};

pub fn plan(view: &PoolView, hooks: &declared::Outcome, plan: &mut Plan) {
    // A namespace's objects go in any order, so its pools stay protected until it is their turn or their Cluster's.
    if is_asked_for(view)
        && view.scope.stage.is_selected()
        && !view.pool.is_deleted()
        && !is_cluster_going(&view.scope)
    {
        return protect(view, plan);
    }
    if let (true, Some(snapshot), Some(group)) = (holds_deletion(view), &view.snapshot, group(view))
    {
        if !emptying::is_freshly_read(view, snapshot, plan) {
            return;
        }
        if !emptying::is_emptied(group, snapshot) {
            return emptying::plan(view, group, snapshot, hooks, plan);
        }
    }
    lift(view, plan);
}

fn protect(view: &PoolView, plan: &mut Plan) {
    const REASON: &str = "so that it is drained before it is deleted";
    let (infra, owner) = (&view.pool.infra, &view.pool.machine_pool);
    let Some(group) = group(view).filter(|group| !group.deleting) else {
        return;
    };
    // Any write to the pool wakes CAPA, which would drop a draining instance from the list.
    if group.protection != DeletionProtection::None || !view.unlisted_draining.is_empty() {
        return;
    }
    if plan.edit(
        Target::MachinePool,
        owner.meta.edit().add_finalizer(names::DELETION_PROTECTION),
        REASON,
    ) || plan.edit(
        infra.target(),
        infra.meta.edit().add_finalizer(names::DELETION_PROTECTION),
        REASON,
    ) {
        return;
    }
    if is_group_read(view, plan) && shows_our_last_call(view, plan) {
        plan.act(
            Provision::SetProtection {
                group: group.name.clone(),
                protection: DeletionProtection::AgainstForce,
            },
            REASON,
        );
    }
}

/// A read that lags can lack the protection that we have just set.
fn shows_our_last_call(view: &PoolView, plan: &mut Plan) -> bool {
    let shows = lag::shows(
        view.snapshot.as_ref().map(|snapshot| snapshot.read_at),
        view.protection_asked_at,
    );
    plan.reads.group |= !shows && plan.reached(view.protection_asked_at + LAG + millis(1));
    shows
}

/// Without the finalizer a protection is never lifted, so we give up only on a group that will not come back within reach.
fn is_lost(view: &PoolView) -> bool {
    match &view.group_problem {
        _ if view.scope.aws_identity.is_err() => is_cluster_going(&view.scope),
        Some(GroupProblem::NotOwned(_)) => true,
        Some(_) => view.scope.cluster.is_none(),
        None => false,
    }
}

fn lift(view: &PoolView, plan: &mut Plan) {
    const REASON: &str = "its deletion is no longer ours to hold up";
    let (infra, owner) = (&view.pool.infra, &view.pool.machine_pool);
    if !infra.has_our_protection() {
        plan.edit(
            Target::MachinePool,
            owner
                .meta
                .edit()
                .remove_finalizer(names::DELETION_PROTECTION),
            REASON,
        );
        return;
    }
    let is_reachable = !is_lost(view);
    if is_reachable && !is_group_read(view, plan) {
        return;
    }
    if let Some(group) = group(view).filter(|group| is_reachable && !group.deleting) {
        if group.protection == DeletionProtection::AgainstForce {
            return plan.act(
                Provision::SetProtection {
                    group: group.name.clone(),
                    protection: DeletionProtection::None,
                },
                REASON,
            );
        }
        if !shows_our_last_call(view, plan) {
            return;
        }
    }
    let mut edit = infra
        .meta
        .edit()
        .remove_finalizer(names::DELETION_PROTECTION);
    // After so many refusals, CAPA's next try may be minutes away.
    if infra.meta.is_deleting() {
        edit = edit.set(names::WAKE, &wake::value("unprotected", 0, plan.now));
    }
    plan.edit(infra.target(), edit, REASON);
}

pub fn condition(view: &PoolView, hooks: &declared::Outcome) -> Option<Condition> {
    let kind = ConditionType::DrainsOnDeletion;
    if let Some(refusal) = view.calls.get(&Lane::Protection).and_then(Call::refusal)
        && (view.pool.infra.has_our_protection() && !refusal.is_transient())
    {
        return Some(Condition::unmet(
            kind,
            Reason::RefusedByAws,
            refusal.to_string(),
        ));
    }
    let is_protected =
        group(view).is_some_and(|group| group.protection != DeletionProtection::None);
    Some(match view.pool.operator {
        Operator::Eks => return None,
        Operator::Poolwarden | Operator::HandingBack => {
            Condition::met(kind, Reason::FullOwnership, "")
        }
        _ if holds_deletion(view) => {
            match emptying::obstacle(view, hooks).or_else(|| anothers_protection(view)) {
                Some(message) => Condition::unmet(kind, Reason::Deleting, message),
                None => Condition::met(kind, Reason::Deleting, "draining its nodes"),
            }
        }
        _ if !is_asked_for(view) || view.scope.stage != PoolStage::Active => {
            let message = "CAPA force-deletes the group of a deleted pool, which runs no hook; set protectDeletion, or scale to zero first";
            Condition::unmet(kind, Reason::SharedOwnership, message)
        }
        _ if is_protected => Condition::met(kind, Reason::DeletionProtected, ""),
        _ => Condition::unmet(
            kind,
            Reason::Pending,
            "its group has no deletion protection yet",
        ),
    })
}

fn anothers_protection(view: &PoolView) -> Option<String> {
    let group = group(view)?;
    let is_ours = view.pool.infra.has_our_protection()
        && group.protection == DeletionProtection::AgainstForce;
    (!is_ours && emptying::is_emptied(group, view.snapshot.as_ref()?)).then(|| {
        format!(
            "group {} is empty, and has a deletion protection that is not ours to lift",
            group.name
        )
    })
}
