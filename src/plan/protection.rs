//! The one place that says whether a pool is protected: whether a termination now would be drained as its policy asks.
//! `Ready`, `status`, `doctor`, the log and the metrics all read it.

use serde::Serialize;

use super::pool::health::of_troubles;
use super::pool::report::workload_reachable;
use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::api::names;
use crate::model::api::policy_status::{GroupOperator, PoolReport};
use crate::model::facts::objects::Policy;
use crate::model::facts::presence::Presence;
use crate::model::facts::scope::Scope;
use crate::model::facts::troubles::Troubles;

pub const NO_AGENT_FIX: &str =
    "see the agent's pods and their log; it needs --leader-elect to show that it is alive";

/// Something that keeps the agent from doing for a pool what its policy asks.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fault {
    pub effect: Effect,
    pub reason: Reason,
    pub message: String,
    #[serde(skip)]
    pub condition: ConditionType,
    #[serde(skip)]
    pub fix: Option<String>,
}

/// What a fault costs. The names are a metric's labels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Unprotected,
    /// Nodes are drained, but a setting does not work.
    Unapplied,
    /// All works as the policy says, which may not be what its user expects.
    Advice,
}

/// One cluster's Machines outside pools. They have no report of their own.
pub struct LoneMachines {
    pub scope: Scope,
    pub is_cluster_tried: bool,
    pub workload_failure: Option<String>,
    pub troubles: Troubles,
}

/// Every type has a row, so that no new condition can fail unseen.
fn effect(condition: &Condition) -> Option<Effect> {
    use ConditionType::*;
    if condition.holds() {
        return None;
    }
    match (&condition.r#type, &condition.reason) {
        // A policy may cover managed pools beside those that it takes over.
        (Owned, Reason::ManagedPool) | (DrainsOnDeletion, Reason::SharedOwnership) => None,
        (ActionsAllowed, Reason::TerminationRefused) => Some(Effect::Unapplied),
        (
            GroupReady | WorkloadReachable | LifecycleHookReady | QueueReadable | ActionsAllowed
            | Launching | Owned | Provisioned | DrainsOnDeletion,
            _,
        ) => Some(Effect::Unprotected),
        (LaunchHookReady | RolloutConfigured | VersionInImage, _) => Some(Effect::Unapplied),
        (ExactScaleIn, _) | (PairsManaged, Reason::ClusterApiTooOld) => Some(Effect::Advice),
        (Ready | Conflict | PairsManaged | Paused | FromLaterVersion(_), _) => None,
    }
}

/// Those that a pool's own conditions show.
pub fn of_report(report: &PoolReport) -> Vec<Fault> {
    of_conditions(&report.conditions)
}

/// Those that a pool of the same cluster would have.
pub fn of_machines(machines: &LoneMachines) -> Vec<Fault> {
    let scope = &machines.scope;
    let mut conditions = of_troubles(&machines.troubles, scope);
    conditions.push(workload_reachable(
        scope,
        machines.workload_failure.as_deref(),
    ));
    if let Err(error) = &scope.aws_identity {
        conditions.push(Condition::unmet(
            ConditionType::GroupReady,
            Reason::NoAccess,
            error,
        ));
    }
    of_conditions(&conditions)
}

fn of_conditions(conditions: &[Condition]) -> Vec<Fault> {
    let fault = |condition: &Condition| {
        Some(Fault {
            effect: effect(condition)?,
            reason: condition.reason.clone(),
            message: condition.message.clone(),
            condition: condition.r#type.clone(),
            fix: condition.fix.clone(),
        })
    };
    conditions.iter().filter_map(fault).collect()
}

/// As the agent sees them.
pub fn of_pool(report: &PoolReport, policy: Option<&Policy>) -> Vec<Fault> {
    let mut faults = Vec::new();
    // A standalone policy only tunes, so drains go on without it.
    if policy.is_some_and(Policy::is_leaving) && report.operator != Some(GroupOperator::User) {
        let fix = format!(
            "to resume, remove the annotation {} or make the policy again",
            names::RELEASED
        );
        faults.push(Fault::unprotected(
            Reason::Released,
            "its policy is released or deleted",
            &fix,
        ));
    }
    if let Some(error) = policy.and_then(|policy| policy.unreadable.as_ref()) {
        faults.push(Fault {
            effect: Effect::Unapplied,
            ..Fault::unprotected(
                Reason::InvalidSpec,
                &format!("its policy cannot be read whole: {error}"),
                "run the version that wrote it",
            )
        });
    }
    faults.extend(of_report(report));
    faults
}

/// As a command sees them. A report is only the last word of an agent that may have gone since.
pub fn from_outside(report: &PoolReport, policy: Option<&Policy>, agent: &Presence) -> Vec<Fault> {
    let mut faults = Vec::new();
    let is_behind = |policy: &Policy| {
        policy.status.observed_generation < policy.meta.generation
            || policy
                .status
                .pools
                .iter()
                .all(|pool| pool.name != report.name)
    };
    if agent.is_absent() {
        faults.push(Fault::unprotected(
            Reason::NoAgent,
            &agent.to_string(),
            NO_AGENT_FIX,
        ));
    } else if policy.is_some_and(is_behind) {
        faults.push(Fault::unprotected(
            Reason::NotReported,
            "the agent has yet to report on it under this policy",
            NO_AGENT_FIX,
        ));
    }
    faults.extend(of_pool(report, policy));
    faults
}

pub fn is_protected(faults: &[Fault]) -> bool {
    faults
        .iter()
        .all(|fault| fault.effect != Effect::Unprotected)
}

impl Fault {
    fn unprotected(reason: Reason, message: &str, fix: &str) -> Self {
        Self {
            effect: Effect::Unprotected,
            reason,
            message: message.into(),
            condition: ConditionType::Ready,
            fix: Some(fix.into()),
        }
    }
}
