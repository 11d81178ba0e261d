//! The report of a standalone agent's one pool.

use super::report::workload_reachable;
use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::api::names::standalone::{CLUSTER, NO_GROUP, POOL};
use crate::model::api::policy_status::PoolReport;
use crate::model::facts::group::HookSet;
use crate::model::facts::hook;
use crate::model::facts::hook::{Hook, Transition};
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::scope::Scope;
use crate::model::facts::tracked_pool::{GroupProblem, TrackedPool};
use crate::model::text::line;

/// What is known of that pool.
pub struct StandaloneView<'a> {
    pub scope: &'a Scope,
    pub tracked: Option<&'a TrackedPool>,
    pub workload_failure: Option<String>,
    /// Why the last listing by tag failed.
    pub listing_failure: Option<String>,
    /// IAM does not let us read the groups' hooks.
    pub hooks_denied: bool,
}

/// `None` until everything has been read once, or something has failed.
pub fn report(view: &StandaloneView) -> Option<PoolReport> {
    let problem = view
        .tracked
        .and_then(|tracked| tracked.group_problem.as_ref());
    let group = match (&view.scope.aws_identity, problem) {
        (Err(error), _) => Condition::unmet(ConditionType::GroupReady, Reason::Unreadable, error),
        (_, Some(GroupProblem::Unreadable(failure))) => Condition::unmet(
            ConditionType::GroupReady,
            Reason::Unreadable,
            failure.to_string(),
        ),
        _ if let Some(failure) = &view.listing_failure => {
            Condition::unmet(ConditionType::GroupReady, Reason::Unreadable, failure)
        }
        _ => Condition::met(ConditionType::GroupReady, Reason::Found, ""),
    };
    let workload = workload_reachable(view.scope, view.workload_failure.as_deref());
    let hooks = view.tracked.and_then(|tracked| tracked.hooks.as_deref());
    if hooks.is_none() && group.holds() && workload.holds() {
        return None;
    }
    let snapshot = view.tracked.and_then(|tracked| tracked.snapshot.as_ref());
    Some(PoolReport {
        name: POOL.into(),
        cluster: CLUSTER.into(),
        members: snapshot.map_or(0, |snapshot| snapshot.listed().count() as i32),
        conditions: vec![group, workload, hooks_ready(view, hooks)],
        ..PoolReport::default()
    })
}

fn hooks_ready(view: &StandaloneView, hooks: Option<&HookSet>) -> Condition {
    let kind = ConditionType::LifecycleHookReady;
    if view.hooks_denied {
        return Condition::met(kind, Reason::NotChecked, "");
    }
    let can_drain =
        |hook: &Hook| hook.transition == Transition::Terminating && !hook::is_eks(&hook.name);
    let mut hookless = Vec::new();
    for (group, hooks) in hooks.iter().flat_map(|hooks| &hooks.by_group) {
        if group != NO_GROUP && !hooks.iter().any(can_drain) {
            hookless.push(group.as_str());
        }
    }
    if hookless.is_empty() {
        return Condition::met(kind, Reason::InPlace, "");
    }
    let fix = line(
        &format!("add a terminate hook to {}", hookless.join(", ")),
        970,
    );
    Condition::unmet(kind, Reason::DrainHookMissing, "instances leave undrained").with_fix(fix)
}

/// Whether a marked Node's instance is in service, so that `release` has to wait for its marks to go.
pub fn is_back(view: Option<&InstanceView>) -> bool {
    let Some(view) = view else { return true };
    view.membership == Membership::Unknown
        || (view.member().is_some() && !view.is_down() && !view.is_warm())
}
