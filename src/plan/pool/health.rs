//! The conditions that a pool has in either mode, and only while they fail: its queue, its rights and its launches.

use std::collections::BTreeMap;

use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::facts::activity::Activities;
use crate::model::facts::group::{Group, GroupSnapshot};
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::scope::{Owner, PoolStage, Scope};
use crate::model::facts::troubles::{DeniedCall, Troubles};
use crate::model::text::line;
use crate::model::time::{Span, Time, mins, secs};
use crate::plan::Plan;

/// How often a group that is short of instances is asked why.
const ACTIVITIES_PACE: Span = secs(30);
/// Where the desired capacity is unknown, a failed launch counts for this long.
const FAILURE_MEMORY: Span = mins(15);

pub fn of_troubles(troubles: &Troubles, scope: &Scope) -> Vec<Condition> {
    let mut conditions = Vec::new();
    if let Some(why) = &troubles.queue {
        let message = format!("Spot warnings are missed: {why}");
        conditions.push(Condition::unmet(
            ConditionType::QueueReadable,
            Reason::Unreadable,
            message,
        ));
    }
    // The IAM policy of aws-node-termination-handler has no heartbeats, and is enough.
    let is_needed =
        |call: &DeniedCall| *call != DeniedCall::Heartbeat || scope.owner != Owner::Standalone;
    if let Some((call, why)) = troubles.denials.iter().find(|(call, _)| is_needed(call)) {
        let reason = match call {
            DeniedCall::Completion | DeniedCall::Heartbeat => Reason::RefusedByAws,
            DeniedCall::Termination => Reason::TerminationRefused,
        };
        conditions.push(Condition::unmet(ConditionType::ActionsAllowed, reason, why));
    }
    conditions
}

pub fn of_launches(
    scope: &Scope,
    snapshot: &GroupSnapshot,
    activities: &BTreeMap<String, Activities>,
    plan: &mut Plan,
) -> Option<Condition> {
    if scope.stage != PoolStage::Active {
        return None;
    }
    let (unread, mut failures) = (Activities::default(), Vec::new());
    for group in &snapshot.groups {
        let known = activities.get(&group.name).unwrap_or(&unread);
        if let Some(why) = launch_failure(group, snapshot, known, plan) {
            failures.push(format!("group {} cannot launch: {why}", group.name));
        }
    }
    let message = line(&failures.join("; "), 1000);
    (!failures.is_empty())
        .then(|| Condition::unmet(ConditionType::Launching, Reason::LaunchFailed, message))
}

fn launch_failure(
    group: &Group,
    snapshot: &GroupSnapshot,
    known: &Activities,
    plan: &mut Plan,
) -> Option<String> {
    let serving = snapshot.listed().filter(|member| {
        *member.group == *group.name && member.reported.lifecycle.stage == Stage::InService
    });
    if group.desired_unread.is_some() {
        let heard = known.heard.as_ref()?;
        let has_worked = serving
            .into_iter()
            .any(|member| member.not_before.is_some() && member.since > heard.started);
        return heard
            .failure
            .clone()
            .filter(|_| !has_worked && !plan.reached(heard.started + FAILURE_MEMORY));
    }
    let capacity: i32 = serving.map(|member| member.reported.weight).sum();
    if capacity + group.untagged.len() as i32 >= group.desired {
        return None;
    }
    if group.suspended.contains("Launch") {
        return Some("its Launch process is suspended".into());
    }
    if known
        .read_at
        .is_none_or(|at| plan.reached(at + ACTIVITIES_PACE))
    {
        plan.activities_to_read.insert(group.name.clone());
    }
    // One that is much older was for capacity that the group has had since.
    let is_recent = known
        .read_at
        .is_some_and(|at| plan.now - at < ACTIVITIES_PACE * 2)
        && known.failure.is_none();
    let since = if is_recent {
        Time::default()
    } else {
        plan.now - FAILURE_MEMORY
    };
    known.launch_since(since)?.failure.clone()
}

/// Whether the plan asks a group for the first time why it is short.
pub fn awaits_activities(activities: &BTreeMap<String, Activities>, plan: &Plan) -> bool {
    let is_unread = |name: &String| {
        activities
            .get(name)
            .is_none_or(|known| known.read_at.is_none())
    };
    plan.activities_to_read.iter().any(is_unread)
}
