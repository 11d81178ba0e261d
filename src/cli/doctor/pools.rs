//! The agent's presence, the policies, and each pool's faults.

use std::sync::Arc;

use super::Findings;
use crate::agent::doctor::PoolCheck;
use crate::k8s::presence::Lookout;
use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::api::names::capi;
use crate::model::api::policy_status::{DisruptionReport, PolicyStatus, PoolReport, RolloutPhase};
use crate::model::facts::objects::Policy;
use crate::model::facts::presence::{AgentState, Presence};
use crate::model::ids::Key;
use crate::plan::protection::{self, Effect, Fault};

pub async fn policies(
    policies: &[(Arc<Policy>, PolicyStatus)],
    lookout: &mut Lookout<'_>,
    findings: &mut Findings,
) {
    for (policy, status) in policies {
        let key = &policy.meta.key;
        // With pools, each of those says whether the agent is there.
        let needs_agent = status.pools.is_empty() && !policy.is_leaving();
        // Only the running agent reads the queue.
        let mut stored = unprotected_machines(&policy.status);
        if needs_agent || stored.is_some() {
            let presence = lookout.of_policy(policy).await;
            if presence.is_absent() {
                stored = None;
            }
            if presence.is_absent() && needs_agent {
                findings.note(
                    true,
                    &format!("policy {key}: {}: {presence}", Reason::NoAgent),
                    protection::NO_AGENT_FIX,
                );
            }
        }
        if let Some(unready) = unprotected_machines(status).or(stored) {
            findings.note(
                true,
                &format!("policy {key}: {}: {}", unready.reason, unready.message),
                "restore the agent's access to what the message names",
            );
        }
        let ready = status.condition(&ConditionType::Ready);
        let conflict = status.condition(&ConditionType::Conflict);
        // Its other reasons show in its pools.
        if let Some(ready) = ready
            && matches!(ready.reason, Reason::NoPoolSelected | Reason::Superseded)
        {
            findings.note(
                true,
                &format!("policy {key}: {}: {}", ready.reason, ready.message),
                "correct its selector or its priority, or delete it",
            );
        } else if let Some(conflict) = conflict
            && conflict.holds()
        {
            findings.note(
                false,
                &format!("policy {key}: {}", conflict.message),
                "if this one should have them, raise its spec.priority",
            );
        }
    }
}

fn unprotected_machines(status: &PolicyStatus) -> Option<&Condition> {
    let ready = status.condition(&ConditionType::Ready)?;
    (ready.reason == Reason::MachinesNotProtected).then_some(ready)
}

fn agent(presence: &Presence, findings: &mut Findings) {
    match presence.state {
        AgentState::Alive => findings.ok(&presence.to_string()),
        AgentState::Unelected => findings.note(
            false,
            &presence.to_string(),
            "start it with that flag, as the chart does",
        ),
        AgentState::Unreadable => findings.note(
            false,
            &presence.to_string(),
            "run doctor with the agent's own account",
        ),
        // Each of its pools fails for that.
        AgentState::Silent | AgentState::NeverSeen | AgentState::Elsewhere => {}
    }
}

/// A dry run meets no refused write and reads no queue, so those come from what the agent has stored.
fn faults(pool: &PoolCheck, report: &PoolReport, presence: &Presence) -> Vec<Fault> {
    let mut faults = protection::from_outside(report, pool.policy.as_deref(), presence);
    let mut stored = pool.policy.iter().flat_map(|policy| &policy.status.pools);
    if let Some(stored) = stored.find(|stored| stored.name == report.name)
        && !presence.is_absent()
    {
        for fault in protection::of_report(stored) {
            faults.retain(|own| own.condition != fault.condition || own.reason != Reason::Pending);
            if faults.iter().all(|own| own.condition != fault.condition) {
                faults.push(fault);
            }
        }
    }
    faults
}

fn fix(problem: &Fault) -> &str {
    if let Some(fix) = &problem.fix {
        return fix;
    }
    match (&problem.condition, &problem.reason) {
        (_, Reason::NoAccess) => "mend the cluster's region and identity",
        (_, Reason::NotOwned) => {
            "give the pool another name, or tag the group if it really is this cluster's"
        }
        (_, Reason::NotFound) => {
            "see the AWSMachinePool's conditions, or wait for its group to be made"
        }
        (_, Reason::InvalidHook) => "correct the pool's spec.lifecycleHooks",
        (ConditionType::LifecycleHookReady | ConditionType::LaunchHookReady, Reason::Pending) => {
            "start the agent, which puts the hook in place"
        }
        (_, Reason::Pending) => "start the agent, or give it a moment",
        (ConditionType::PairsManaged | ConditionType::Owned, Reason::ClusterApiTooOld) => {
            "upgrade Cluster API"
        }
        (ConditionType::Owned, Reason::UnsupportedSpec) => {
            "remove that field, or leave the pool under Shared"
        }
        (ConditionType::WorkloadReachable, _) => {
            "check the cluster's kubeconfig Secret and the network path to its API server"
        }
        _ => "mend what the message names",
    }
}

/// `usual` is where the Lease of an agent without a policy is.
pub async fn pools(
    pools: &[PoolCheck],
    lookout: &mut Lookout<'_>,
    usual: &Key,
    findings: &mut Findings,
) {
    if pools.is_empty() {
        findings.note(
            false,
            "no policy selects a pool",
            "create a PoolPolicy beside your MachinePools; an empty spec selects them all",
        );
    }
    let mut agents = Vec::new();
    for pool in pools {
        let whose = format!("pool {}", pool.key);
        let presence = match &pool.policy {
            Some(policy) => lookout.of_policy(policy).await,
            None => lookout.of_lease(usual).await,
        };
        if !agents.contains(&(presence.lease.clone(), presence.state)) {
            agents.push((presence.lease.clone(), presence.state));
            agent(&presence, findings);
        }
        let Some(report) = &pool.report else {
            findings.note(
                true,
                &format!("{whose}: AWS or its cluster gave no answer in time"),
                "check the network paths",
            );
            continue;
        };
        let faults = faults(pool, report, &presence);
        if protection::is_protected(&faults) {
            let proviso = if presence.state == AgentState::Alive {
                ""
            } else {
                ", if the agent runs"
            };
            findings.ok(&format!(
                "{whose}: {} members are protected{proviso}",
                report.members
            ));
        }
        for fault in &faults {
            let fails =
                fault.effect == Effect::Unprotected || fault.reason == Reason::RefreshNotDisabled;
            findings.note(
                fails,
                &format!("{whose}: {}: {}", fault.reason, fault.message),
                fix(fault),
            );
        }
        if let Some(adopted) = report
            .conditions
            .iter()
            .find(|condition| condition.reason == Reason::Adopted)
        {
            findings.note(
                false,
                &format!("{whose}: {}", adopted.message),
                "turn CAPA's MachinePoolMachines gate off, and then set spec.pairs to Create",
            );
        }
        if let Some(rollout) = report
            .rollout
            .as_ref()
            .filter(|rollout| matches!(rollout.phase, RolloutPhase::Failed | RolloutPhase::Unknown))
        {
            let lacks_nodes = report
                .disruption
                .as_ref()
                .is_some_and(|places| places.missing_nodes > 0);
            findings.note(
                rollout.phase == RolloutPhase::Failed && lacks_nodes,
                &format!("{whose}: rollout {}: {}", rollout.phase, rollout.message),
                "mend what the message names",
            );
        }
        if let Some(disruption) = &report.disruption {
            admission(&whose, disruption, findings);
        }
        if pool.fights_autoscaler {
            let fix = format!(
                "kubectl -n {} annotate machinepool {} {}=external-autoscaler",
                pool.key.namespace,
                pool.key.name,
                capi::REPLICAS_MANAGED_BY
            );
            findings.note(
                true,
                &format!("{whose}: its group is tagged for cluster-autoscaler, whose changes will be undone"),
                &fix,
            );
        }
    }
}

fn admission(whose: &str, report: &DisruptionReport, findings: &mut Findings) {
    if !report.window_open && report.next_window.is_none() {
        let fix = "correct the policy's disruption.timeZone and disruption.windows";
        findings.note(true, &format!("{whose}: {}", report.message), fix);
    }
    if report.repair_stopped {
        findings.note(
            true,
            &format!("{whose}: {}", report.repair_message),
            "find what they have in common; poolwarden retire replaces one regardless",
        );
    }
    if report.frozen && report.frozen_until.is_none() {
        let what = format!("{whose} is frozen with no end, so nothing leaves by our choice");
        findings.note(
            false,
            &what,
            "when that is no longer wanted: poolwarden thaw",
        );
    }
}
