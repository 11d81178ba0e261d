//! A PoolPolicy's finalizer and status.

use std::collections::BTreeSet;

use serde_json::json;

use super::Plan;
use super::admission::calendar::Calendar;
use super::protection::{self, Effect, LoneMachines};
use super::select::scope::selects_pool;
use crate::model::action::ObjectWrite;
use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::policy_status::{PolicyStatus, PoolReport};
use crate::model::facts::mode::Mode;
use crate::model::facts::objects::Policy;
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::ids::Key;
use crate::model::target::Target;
use crate::model::text::line;
use crate::model::time::{Span, Time, millis};

/// Nothing announces that the last mark of a released pool has gone.
const HOLDING_POLL: Span = millis(500);

/// One policy, and everything in its namespace that it might be responsible for.
pub struct PolicyView<'a> {
    pub policy: &'a Policy,
    pub mode: &'a Mode,
    pub lease: Option<&'a Key>,
    /// The policies that have the Machines outside pools which this one matches.
    pub machine_winners: BTreeSet<String>,
    /// Those that it has itself, where there is something to drain.
    pub machines: Vec<LoneMachines>,
    /// Every pool of the namespace, with its report once it has one.
    pub pools: &'a [(Scope, Option<PoolReport>)],
    /// The scope of each AWSMachine and Machine with a mark of ours. Only a policy that is leaving needs them.
    pub marked: Vec<Scope>,
    /// The infrastructure pools that it has claimed, and that no MachinePool refers to any more.
    pub strays: Vec<String>,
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

    if let Some(status) = status(view, now)
        && status != view.policy.status
    {
        // A merge patch keeps what it does not name.
        let mut fields = json!(status);
        fields["lease"] = json!(status.lease);
        plan.act(
            ObjectWrite::PatchStatus {
                target: Target::Policy,
                of: meta.clone(),
                status: fields,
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
    let strays = view.strays.iter().map(|name| format!("pool {name}"));
    Vec::from_iter(BTreeSet::from_iter(names.chain(strays)))
}

/// `None` while a pool or a cluster has yet to be looked at, so that a restart does not blank the status.
pub fn status(view: &PolicyView, now: Time) -> Option<PolicyStatus> {
    if view
        .machines
        .iter()
        .any(|machines| !machines.is_cluster_tried)
    {
        return None;
    }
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
    let conflict = conflict(view);
    let mut conditions = vec![ready(view, &pools, &conflict), conflict];
    stamp(&mut conditions, &old.conditions, generation, now);
    Some(PolicyStatus {
        observed_generation: generation,
        lease: view.lease.map(Key::to_string),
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

fn ready(view: &PolicyView, pools: &[PoolReport], conflict: &Condition) -> Condition {
    let (policy, holding) = (view.policy, holding(view));
    let mut problems = Vec::new();
    for pool in pools {
        for fault in protection::of_pool(pool, Some(policy)) {
            if fault.effect == Effect::Unprotected {
                problems.push(format!("{}: {}", pool.name, fault.reason));
            }
        }
    }
    let has_nothing = pools.is_empty() && !view.machine_winners.contains(&policy.meta.key.name);
    let existing = Vec::from_iter(
        view.pools
            .iter()
            .map(|(scope, _)| scope)
            .filter(|scope| scope.pool().is_some()),
    );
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
    } else if has_nothing && conflict.holds() {
        (
            Reason::Superseded,
            format!(
                "{}; raise spec.priority, or narrow the other's selector",
                conflict.message
            ),
        )
    } else if has_nothing
        && !existing.is_empty()
        && !existing.iter().any(|scope| selects(view, scope))
    {
        let names = Vec::from_iter(existing.iter().filter_map(|scope| scope.pool_name()));
        (
            Reason::NoPoolSelected,
            format!(
                "its selector matches none of the namespace's MachinePools: {}",
                names.join(", ")
            ),
        )
    } else if let Some(problem) = machines_problem(view) {
        // First, because only the pools have conditions and an alert of their own.
        problems.insert(0, problem);
        (Reason::MachinesNotProtected, problems.join("; "))
    } else if !problems.is_empty() {
        (Reason::PoolsNotProtected, problems.join(", "))
    } else {
        return Condition::met(
            ConditionType::Ready,
            Reason::Protected,
            strays_noted(format!("{} pools", pools.len()), &view.strays),
        );
    };
    Condition::unmet(ConditionType::Ready, reason, line(&message, 1000))
}

fn machines_problem(view: &PolicyView) -> Option<String> {
    let mut problems = Vec::new();
    for machines in &view.machines {
        let cluster = &machines.scope.cluster_key.name;
        for fault in protection::of_machines(machines) {
            if fault.effect == Effect::Unprotected {
                problems.push(format!(
                    "Machines of {cluster}: {}: {}",
                    fault.reason, fault.message
                ));
            }
        }
    }
    (!problems.is_empty()).then(|| problems.join("; "))
}

fn strays_noted(message: String, strays: &[String]) -> String {
    if strays.is_empty() {
        return message;
    }
    line(
        &format!(
            "{message}; no MachinePool refers to {}, which can be deleted",
            strays.join(", ")
        ),
        1000,
    )
}

/// A standalone policy's selector is ignored.
fn selects(view: &PolicyView, scope: &Scope) -> bool {
    match scope.pool() {
        Some(pool) => selects_pool(view.policy, &pool.machine_pool.meta.labels),
        None => view.mode.standalone().is_some(),
    }
}

fn conflict(view: &PolicyView) -> Condition {
    let policy = view.policy;
    let (mut reason, mut lost) = (Reason::OlderPolicyWins, Vec::new());
    for (scope, _) in view.pools {
        let (Some(pool), Some(winner)) = (scope.pool_name(), &scope.policy) else {
            continue;
        };
        if !selects(view, scope)
            || scope.stage == PoolStage::Orphaned
            || policy.is_leaving()
            || *winner == policy.meta.key.name
        {
            continue;
        }
        if scope.settings.priority > policy.settings.priority {
            reason = Reason::HigherPriorityWins;
            lost.push(format!(
                "{pool} belongs to the policy {winner}, whose priority is higher"
            ));
        } else {
            lost.push(format!("{pool} belongs to the older policy {winner}"));
        }
    }
    for winner in &view.machine_winners {
        if *winner != policy.meta.key.name && !policy.is_leaving() {
            lost.push(format!("Machines belong to the policy {winner}"));
        }
    }
    if lost.is_empty() {
        return Condition::unmet(ConditionType::Conflict, Reason::None, "");
    }
    Condition::met(
        ConditionType::Conflict,
        reason,
        line(&lost.join(", "), 1000),
    )
}
