//! A PoolPolicy's finalizer and status.

use std::collections::BTreeSet;

use serde_json::json;

use super::Plan;
use super::admission::calendar::Calendar;
use super::select::scope::selects_pool;
use crate::model::action::ObjectWrite;
use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::policy_status::{PolicyStatus, PoolReport};
use crate::model::facts::mode::Mode;
use crate::model::facts::objects::Policy;
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::target::Target;
use crate::model::text::line;
use crate::model::time::{Span, Time, millis};

/// Nothing announces that the last mark of a released pool has gone.
const HOLDING_POLL: Span = millis(500);

/// One policy, and everything in its namespace that it might be responsible for.
pub struct PolicyView<'a> {
    pub policy: &'a Policy,
    pub mode: &'a Mode,
    /// Every pool of the namespace, with its report once it has one.
    pub pools: &'a [(Scope, Option<PoolReport>)],
    /// The scope of each AWSMachine and Machine with a mark of ours. Only a policy that is leaving needs them.
    pub marked: Vec<Scope>,
}

pub fn plan(view: &PolicyView, now: Time) -> Plan {
    let mut plan = Plan::new(now);
    let meta = &view.policy.meta;
    let holding = holding(view);
    if !holding.is_empty() {
        plan.wake_at(now + HOLDING_POLL);
    }
    if meta.has(capi::DELETE_FOR_MOVE) {
        return plan;
    }

    let needs_finalizer = match view.mode {
        Mode::ClusterApi => !view.policy.is_leaving() || !holding.is_empty(),
        // There a policy only tunes, and so has nothing to release.
        Mode::Standalone(_) => false,
    };
    let edit = if needs_finalizer {
        meta.edit().add_finalizer(names::FINALIZER)
    } else {
        meta.edit().remove_finalizer(names::FINALIZER)
    };
    if plan.edit(Target::Policy, edit, "to release its pools before it goes") {
        return plan;
    }

    if let Some(status) = status(view, &holding, now)
        && status != view.policy.status
    {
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

fn is_under(scope: &Scope, policy: &Policy) -> bool {
    scope.stage != PoolStage::Orphaned && scope.policy.as_ref() == Some(&policy.meta.key.name)
}

/// Pools and Machines that have yet to be released or to finish deleting.
fn holding(view: &PolicyView) -> Vec<String> {
    if !view.policy.is_leaving() || view.mode.standalone().is_some() {
        return Vec::new();
    }
    let mut scopes = Vec::new();
    for (scope, _) in view.pools {
        let is_claimed = scope
            .pool()
            .is_some_and(|pool| pool.infra.meta.has(names::POLICY));
        if is_under(scope, view.policy) && (is_claimed || scope.stage == PoolStage::WindingDown) {
            scopes.push(scope);
        }
    }
    for scope in &view.marked {
        if is_under(scope, view.policy) || scope.stage == PoolStage::Orphaned {
            scopes.push(scope);
        }
    }
    let names = scopes.into_iter().map(|scope| match scope.pool_name() {
        Some(pool) => format!("pool {pool}"),
        None => format!("Machines of {}", scope.cluster_key.name),
    });
    Vec::from_iter(BTreeSet::from_iter(names))
}

/// `None` while a pool has yet to be looked at, so that a restart does not blank the status.
fn status(view: &PolicyView, holding: &[String], now: Time) -> Option<PolicyStatus> {
    let old = &view.policy.status;
    let generation = view.policy.meta.generation;
    let mut pools = Vec::new();
    for (scope, report) in view.pools {
        if is_under(scope, view.policy) {
            let mut report = report.clone()?;
            let before = old.pools.iter().find(|old| old.name == report.name);
            stamp(
                &mut report.conditions,
                before.map_or(&[], |old| &old.conditions),
                generation,
                now,
            );
            pools.push(report);
        }
    }
    let mut conditions = vec![ready(view.policy, holding, &pools), conflict(view)];
    stamp(&mut conditions, &old.conditions, generation, now);
    Some(PolicyStatus {
        observed_generation: generation,
        conditions,
        pools,
    })
}

/// Puts conditions into the form in which they are stored.
fn stamp(conditions: &mut [Condition], before: &[Condition], generation: i64, now: Time) {
    for condition in conditions {
        let unchanged = before
            .iter()
            .find(|old| old.r#type == condition.r#type && old.status == condition.status);
        condition.last_transition_time = unchanged.map_or(now, |old| old.last_transition_time);
        condition.observed_generation = generation;
        if let Some(fix) = condition.fix.take() {
            condition.message = format!("{}; {fix}", condition.message);
        }
    }
}

fn ready(policy: &Policy, holding: &[String], pools: &[PoolReport]) -> Condition {
    let mut problems = Vec::new();
    for pool in pools {
        for problem in pool.problems() {
            problems.push(format!("{}: {}", pool.name, problem.reason));
        }
    }
    let (reason, message) = if !holding.is_empty() {
        (
            Reason::Releasing,
            format!("waiting for {}", holding.join(", ")),
        )
    } else if policy.is_leaving() {
        (
            Reason::Released,
            format!("remove the annotation {} to resume", names::RELEASED),
        )
    } else if let Some(error) = &policy.unreadable {
        (Reason::InvalidSpec, error.clone())
    } else if let Err(error) = Calendar::read(&policy.settings.disruption) {
        (Reason::InvalidSpec, format!("no window will open: {error}"))
    } else if !problems.is_empty() {
        (Reason::PoolsNotProtected, problems.join(", "))
    } else {
        return Condition::met(
            ConditionType::Ready,
            Reason::Protected,
            format!("{} pools", pools.len()),
        );
    };
    Condition::unmet(ConditionType::Ready, reason, line(&message, 1000))
}

fn conflict(view: &PolicyView) -> Condition {
    let policy = view.policy;
    let mut lost = Vec::new();
    for (scope, _) in view.pools {
        let (Some(pool), Some(winner)) = (scope.pool_name(), &scope.policy) else {
            continue;
        };
        let labels = scope
            .pool()
            .map(|pool| pool.machine_pool.meta.labels.clone());
        let is_selected = selects_pool(policy, &labels.unwrap_or_default());
        if is_selected
            && scope.stage != PoolStage::Orphaned
            && !policy.is_leaving()
            && *winner != policy.meta.key.name
        {
            lost.push(format!("{pool} belongs to the older policy {winner}"));
        }
    }
    if lost.is_empty() {
        return Condition::unmet(ConditionType::Conflict, Reason::None, "");
    }
    Condition::met(
        ConditionType::Conflict,
        Reason::OlderPolicyWins,
        line(&lost.join(", "), 1000),
    )
}
