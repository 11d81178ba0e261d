//! Scales a deleted pool's group to zero, so that every node is drained before the group goes.

use super::full::group;
use super::writes::may_write;
use crate::model::action::AwsWrite;
use crate::model::facts::group::{Group, GroupSnapshot, Member};
use crate::model::facts::launch_template::RefreshState;
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::pool_view::PoolView;
use crate::model::provision::{HeldInstances, Provision, Sizes};
use crate::model::time::secs;
use crate::plan::Plan;
use crate::plan::hooks::declared;

pub const REASON: &str = "its pool is deleted";

/// Whether the pool has been read just now, and since our last write. The plan keeps it so.
pub fn is_freshly_read(view: &PoolView, snapshot: &GroupSnapshot, plan: &mut Plan) -> bool {
    if !may_write(view, plan) || !plan.group_is_fresh(Some(snapshot.read_at), plan.now - secs(2)) {
        return false;
    }
    plan.wake_at(plan.now + secs(if snapshot.members.is_empty() { 2 } else { 5 }));
    true
}

/// Nothing with pods is left, and nothing can come.
pub fn is_emptied(group: &Group, snapshot: &GroupSnapshot) -> bool {
    let mut members = snapshot.members.values();
    group.max == 0
        && snapshot.listed().next().is_none()
        && members.all(|member| !member.reported.lifecycle.is_waiting())
}

pub fn plan(
    view: &PoolView,
    group: &Group,
    snapshot: &GroupSnapshot,
    hooks: &declared::Outcome,
    plan: &mut Plan,
) {
    if group.max > 0 {
        if hooks.may_end_instances || snapshot.members.is_empty() {
            let sizes = Sizes {
                min: 0,
                max: 0,
                desired: Some(0),
            };
            plan.act(
                Provision::Resize {
                    group: group.name.clone(),
                    sizes,
                },
                REASON,
            );
        }
        return;
    }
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
    let mut refreshes = view.launch.iter().flat_map(|facts| &facts.refreshes);
    if refreshes.any(|refresh| refresh.state == RefreshState::Running) {
        plan.act(
            Provision::CancelRefresh {
                group: group.name.clone(),
                held: HeldInstances::Await,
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
pub fn obstacle(view: &PoolView, hooks: &declared::Outcome) -> Option<String> {
    let snapshot = view.snapshot.as_ref();
    let mut members = snapshot.iter().flat_map(|snapshot| snapshot.listed());
    if let Some(kept) = members.find(|member| {
        matches!(
            member.reported.lifecycle.stage,
            Stage::Retained | Stage::Other
        )
    }) {
        return Some(format!(
            "the group keeps {}, which has to be terminated by hand",
            kept.reported.id
        ));
    }
    if !hooks.may_end_instances && snapshot.is_some_and(|snapshot| !snapshot.members.is_empty()) {
        return Some("waiting for the drain hook; see the condition LifecycleHookReady".to_owned());
    }
    let mut refusals = view.calls.values().filter_map(|call| call.refusal());
    refusals
        .find(|failure| !failure.is_transient())
        .map(ToString::to_string)
        .or(view.launch_failure.clone())
}
