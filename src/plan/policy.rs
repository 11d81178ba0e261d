//! A PoolPolicy's finalizer and status.

use serde_json::json;

use super::Plan;
use crate::model::action::ObjectWrite;
use crate::model::api::names::{self, capi};
use crate::model::api::policy_status::{CONFLICT, Condition, PolicyStatus, PoolReport, READY};
use crate::model::facts::objects::Policy;
use crate::model::target::Target;
use crate::model::text::line;
use crate::model::time::Time;

pub struct PolicyView<'a> {
    pub policy: &'a Policy,
    /// `None` while a pool has yet to be looked at, so that a restart does not blank the status.
    pub pools: Option<Vec<PoolReport>>,
    /// Matching pools that an older policy has, with that policy's name.
    pub shadowed: Vec<(String, String)>,
    /// Pools and Machines that have yet to be released or to finish deleting.
    pub holding: Vec<String>,
    /// False in standalone mode, where a policy only tunes, and so has nothing to release.
    pub leaves_marks: bool,
}

pub fn plan(view: &PolicyView, now: Time) -> Plan {
    let mut plan = Plan::new(now);
    let meta = &view.policy.meta;
    if meta.has(capi::DELETE_FOR_MOVE) {
        return plan;
    }
    let needed = view.leaves_marks && (!view.policy.is_leaving() || !view.holding.is_empty());
    let edit = if needed {
        meta.edit().add_finalizer(names::FINALIZER)
    } else {
        meta.edit().remove_finalizer(names::FINALIZER)
    };
    if plan.edit(Target::Policy, edit, "to release its pools before it goes") {
        return plan;
    }
    let (Some(mut pools), old) = (view.pools.clone(), &view.policy.status) else {
        return plan;
    };
    let stamp = |conditions: &mut Vec<Condition>, before: &[Condition]| {
        for condition in conditions {
            let unchanged = before
                .iter()
                .find(|old| old.r#type == condition.r#type && old.status == condition.status);
            condition.last_transition_time = unchanged.map_or(now, |old| old.last_transition_time);
            condition.observed_generation = meta.generation;
        }
    };
    for pool in &mut pools {
        stamp(
            &mut pool.conditions,
            old.pools
                .iter()
                .find(|old| old.name == pool.name)
                .map_or(&[], |old| &old.conditions),
        );
    }
    let mut conditions = vec![ready(view, &pools), conflict(view)];
    stamp(&mut conditions, &old.conditions);
    let status = PolicyStatus {
        observed_generation: meta.generation,
        conditions,
        pools,
    };
    if status != *old {
        plan.act(
            ObjectWrite::PatchStatus {
                target: Target::Policy,
                of: meta.clone(),
                status: json!(status),
            },
            "reporting",
        );
    }
    plan
}

fn ready(view: &PolicyView, pools: &[PoolReport]) -> Condition {
    let problems: Vec<String> = pools
        .iter()
        .flat_map(|pool| {
            pool.problems()
                .map(|problem| format!("{}: {}", pool.name, problem.reason))
        })
        .collect();
    let (reason, message) = match &view.policy.settings {
        _ if view.policy.is_leaving() && !view.holding.is_empty() => (
            "Releasing",
            format!("waiting for {}", view.holding.join(", ")),
        ),
        _ if view.policy.is_leaving() => (
            "Released",
            format!("remove the annotation {} to resume", names::RELEASED),
        ),
        Err(error) => ("InvalidSpec", error.clone()),
        Ok(_) if !problems.is_empty() => ("PoolsNotProtected", problems.join(", ")),
        Ok(_) => return Condition::new(READY, true, "Protected", format!("{} pools", pools.len())),
    };
    Condition::new(READY, false, reason, line(&message, 1000))
}

fn conflict(view: &PolicyView) -> Condition {
    let lost: Vec<String> = view
        .shadowed
        .iter()
        .map(|(pool, winner)| format!("{pool} belongs to the older policy {winner}"))
        .collect();
    Condition::new(
        CONFLICT,
        !lost.is_empty(),
        if lost.is_empty() {
            "None"
        } else {
            "OlderPolicyWins"
        },
        line(&lost.join(", "), 1000),
    )
}
