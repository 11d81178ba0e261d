//! When a `Shared` pool's deletion is ours to hold up. Its hooks go by this too.

use crate::model::api::names;
use crate::model::facts::group::{DeletionProtection, Group};
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::{Operator, PoolStage, Scope};

/// Its pods then have nowhere to go, and as in Cluster API nothing is drained.
pub fn is_cluster_going(scope: &Scope) -> bool {
    scope
        .cluster
        .as_ref()
        .is_none_or(|cluster| cluster.meta.is_deleting())
}

/// AWS is out of reach, and nobody will mend the identity of a cluster that is going.
pub fn is_past_saving(scope: &Scope) -> bool {
    scope.aws_identity.is_err() && is_cluster_going(scope)
}

/// `Full` drains a deleted pool by itself.
pub fn is_asked_for(view: &PoolView) -> bool {
    let infra = &view.pool.infra;
    // Its own policy may have been deleted with it, and have left it to one that asks for less.
    let was_asked_for = infra.has_our_protection()
        && view.pool.is_deleted()
        && infra.meta.annotation(names::POLICY) != view.scope.policy.as_deref();
    (view.scope.settings.protect_deletion || was_asked_for)
        && matches!(view.pool.operator, Operator::Capa | Operator::TakingOver)
}

/// The protection is ours, and the policy no longer wants it.
pub fn is_unwanted(view: &PoolView) -> bool {
    view.pool.infra.has_our_protection() && !(is_asked_for(view) && view.scope.stage.is_selected())
}

pub fn group(view: &PoolView) -> Option<&Group> {
    view.snapshot.as_ref()?.groups.first()
}

/// The pool is deleted, and CAPA can do nothing about it yet.
pub fn holds_deletion(view: &PoolView) -> bool {
    is_asked_for(view)
        && view.scope.stage == PoolStage::WindingDown
        && view.pool.is_deleted()
        && !is_cluster_going(&view.scope)
        && group(view).is_some_and(|group| group.protection != DeletionProtection::None)
}
