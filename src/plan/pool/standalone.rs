//! The report of a standalone agent's one pool.

use std::sync::Arc;

use super::health;
use super::report::workload_reachable;
use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::api::names::standalone::{CLUSTER, NO_GROUP, POOL};
use crate::model::api::policy_status::{GroupOperator, PoolReport};
use crate::model::facts::group::HookSet;
use crate::model::facts::hook;
use crate::model::facts::hook::{Hook, Transition};
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::scope::Scope;
use crate::model::facts::tracked_pool::{GroupProblem, TrackedPool};
use crate::model::facts::troubles::Troubles;
use crate::model::facts::workload::Node;
use crate::model::text::{brief, line};
use crate::plan::Plan;

/// What is known of that pool.
pub struct StandaloneView<'a> {
    pub scope: &'a Scope,
    pub tracked: Option<&'a TrackedPool>,
    pub workload_failure: Option<String>,
    /// Why the last listing by tag failed.
    pub listing_failure: Option<String>,
    /// IAM does not let us read the groups' hooks.
    pub hooks_denied: bool,
    pub troubles: Troubles,
    /// The key of the managed tag, unless every instance counts.
    pub tag: Option<&'a str>,
    /// The cluster's Nodes. Only a pool without members needs them.
    pub nodes: Vec<Arc<Node>>,
}

/// `None` until everything has been read once, or something has failed.
pub fn report(view: &StandaloneView, plan: &mut Plan) -> Option<PoolReport> {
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
        _ => {
            no_members(view).unwrap_or(Condition::met(ConditionType::GroupReady, Reason::Found, ""))
        }
    };
    let workload = workload_reachable(view.scope, view.workload_failure.as_deref());
    let hooks = view.tracked.and_then(|tracked| tracked.hooks.as_deref());
    if hooks.is_none() && group.holds() && workload.holds() {
        return None;
    }
    let snapshot = view.tracked.and_then(|tracked| tracked.snapshot.as_ref());
    let mut conditions = vec![group, workload, hooks_ready(view, hooks)];
    conditions.extend(health::of_troubles(&view.troubles, view.scope));
    if let Some((tracked, snapshot)) = view.tracked.zip(snapshot) {
        conditions.extend(health::of_launches(
            view.scope,
            snapshot,
            &tracked.activities,
            plan,
        ));
    }
    Some(PoolReport {
        operator: Some(GroupOperator::User),
        name: POOL.into(),
        cluster: CLUSTER.into(),
        members: snapshot.map_or(0, |snapshot| snapshot.listed().count() as i32),
        conditions,
        ..PoolReport::default()
    })
}

/// A wrong tag or region finds nothing, and AWS calls that no error.
fn no_members(view: &StandaloneView) -> Option<Condition> {
    let tracked = view
        .tracked
        .filter(|tracked| tracked.members_read_at.is_some())?;
    let snapshot = tracked
        .snapshot
        .as_ref()
        .filter(|snapshot| snapshot.members.is_empty())?;
    let stranger = view.nodes.iter().find(|node| {
        !node.is_control_plane && node.instance.as_ref().is_some_and(|id| !snapshot.knows(id))
    })?;
    let region = &tracked.source.aws_identity.region;
    let message = match view.tag {
        Some(tag) => format!(
            "no Node here is a member: the agent looks in {region} for instances with the tag key {}",
            brief(tag)
        ),
        None => {
            format!("no Node here is a member: the agent looks for their instances in {region}")
        }
    };
    let fix = if stranger.zone.is_empty() || stranger.zone.starts_with(region) {
        "give their instances that tag, or correct --managed-tag; it is a key alone, without quotes"
            .to_owned()
    } else {
        format!(
            "set AWS_REGION to the region of their zone, {}",
            line(&stranger.zone, 40)
        )
    };
    Some(Condition::unmet(ConditionType::GroupReady, Reason::NoMembers, message).with_fix(fix))
}

fn hooks_ready(view: &StandaloneView, hooks: Option<&HookSet>) -> Condition {
    let kind = ConditionType::LifecycleHookReady;
    if view.hooks_denied {
        return Condition::met(kind, Reason::NotChecked, "");
    }
    let can_drain = |hook: &Hook| {
        hook.transition == Transition::Terminating && (hook.heard || !hook::is_eks(&hook.name))
    };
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
