//! A pool's entry in its policy's status.

use super::upkeep::Upkeep;
use super::{deletion_guard, health, scale_in, version};
use crate::model::api::condition::{Condition, ConditionType, Obstacle, Reason};
use crate::model::api::policy::{Ownership, Strategy};
use crate::model::api::policy_status::{GroupOperator, PoolReport};
use crate::model::facts::known::Known;
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::{Operator, Owner, Pairing, Pool, Scope};
use crate::model::facts::tracked_pool::GroupProblem;
use crate::model::ids::Key;
use crate::model::text::line;
use crate::plan::Plan;
use crate::plan::hooks::declared;
use crate::plan::pool::rollout::peers;
use crate::plan::pool::rollout::refresh::RETIRE_NEEDS_DISABLE;

pub fn report(
    view: &PoolView,
    hooks: declared::Outcome,
    mut upkeep: Upkeep,
    plan: &mut Plan,
) -> PoolReport {
    let drains_on_deletion = deletion_guard::condition(view, &hooks);
    let mut conditions = vec![
        group_ready(view),
        workload_reachable(&view.scope, view.workload_failure.as_deref()),
        hooks.condition,
        pairs_managed(view.pool.pairing),
        paused(&view.scope),
    ];
    if view.scope.settings.ownership == Ownership::Full {
        conditions.push(owned(&view.pool, upkeep.takeover_refusal));
    }
    conditions.extend(upkeep.provisioned);
    conditions.extend(hooks.launch_condition);
    conditions.extend(rollout_configured(view));
    conditions.extend(drains_on_deletion);
    conditions.extend(scale_in::condition(view));
    conditions.extend(health::of_troubles(&view.troubles, &view.scope));
    if let Some(snapshot) = &view.snapshot {
        conditions.extend(health::of_launches(
            &view.scope,
            snapshot,
            &view.rollout.activities,
            plan,
        ));
    }
    if let Some(rollout) = &mut upkeep.rollout {
        conditions.extend(version::hold_if_behind(view, rollout));
    }
    let members: Vec<_> = view
        .snapshot
        .iter()
        .flat_map(|snapshot| snapshot.listed())
        .collect();
    PoolReport {
        name: view.pool.machine_pool.meta.key.name.clone(),
        cluster: view.scope.cluster_key.name.clone(),
        operator: Some(match view.pool.operator {
            Operator::Capa | Operator::TakingOver => GroupOperator::Capa,
            Operator::Poolwarden | Operator::HandingBack => GroupOperator::Poolwarden,
            Operator::Eks => GroupOperator::Eks,
        }),
        members: members.len() as i32,
        pairs: members
            .iter()
            .filter(|member| view.paired.contains(&member.reported.id))
            .count() as i32,
        rollout: upkeep.rollout,
        disruption: None,
        conditions,
    }
}

/// What has yet to be read would look like trouble, and replace a true report, such as the last agent's.
pub fn is_worth_writing(view: &PoolView, plan: &Plan, last: Option<&PoolReport>) -> bool {
    let hooks_tried = view.hooks.is_some() || view.hook_refusal.is_some();
    let launch_tried = view.launch.is_some() || view.launch_failure.is_some();
    let aws_tried = view.scope.aws_identity.is_err()
        || view.group_problem.is_some()
        || (hooks_tried && launch_tried);
    let cluster_tried = view.workload_failure.is_some() || view.nodes_listed;
    let instances_tried = view.instance_reads_failing
        || plan
            .instances_to_read
            .iter()
            .all(|id| view.instance_reads.contains_key(id));
    let bootstrap_tried = view.bootstrap != Known::Unknown || view.bootstrap_watch_failed;
    let activities_tried = !health::awaits_activities(&view.rollout.activities, plan);
    aws_tried
        && cluster_tried
        && (last.is_some() || (instances_tried && bootstrap_tried && activities_tried))
}

fn group_ready(view: &PoolView) -> Condition {
    let has_groups = view
        .snapshot
        .as_ref()
        .is_some_and(|snapshot| !snapshot.groups.is_empty());
    let (reason, message) = match (&view.scope.aws_identity, &view.group_problem) {
        (Err(error), _) => (Reason::NoAccess, error.clone()),
        (_, Some(GroupProblem::NotOwned(why))) => (Reason::NotOwned, why.clone()),
        (_, Some(GroupProblem::Unreadable(failure))) => (Reason::Unreadable, failure.to_string()),
        _ if has_groups => return Condition::met(ConditionType::GroupReady, Reason::Found, ""),
        _ => (
            Reason::NotFound,
            "the pool has no Auto Scaling group".into(),
        ),
    };
    Condition::unmet(ConditionType::GroupReady, reason, message)
}

pub fn workload_reachable(scope: &Scope, failure: Option<&str>) -> Condition {
    let kind = ConditionType::WorkloadReachable;
    match failure {
        None => Condition::met(kind, Reason::Connected, ""),
        Some(failure) if scope.paused && scope.owner != Owner::Standalone => {
            let advice = "A paused cluster's kubeconfig is not renewed, and an EKS token expires after 15 minutes; unpause it";
            Condition::unmet(
                kind,
                Reason::ProtectionLost,
                format!("protection is lost: {failure}. {advice}"),
            )
        }
        Some(failure) => Condition::unmet(kind, Reason::Unreachable, failure),
    }
}

fn pairs_managed(pairing: Pairing) -> Condition {
    let kind = ConditionType::PairsManaged;
    match pairing {
        Pairing::Create => Condition::met(kind, Reason::Created, ""),
        Pairing::Adopt => Condition::met(
            kind,
            Reason::Adopted,
            "CAPA makes this pool's pairs; if its MachinePoolMachines gate is off again, set spec.pairs to Create",
        ),
        Pairing::Off => Condition::unmet(kind, Reason::Off, ""),
        Pairing::Unsupported => Condition::unmet(
            kind,
            Reason::ClusterApiTooOld,
            "Cluster API before 1.9 stops at paused objects, so nodes are drained but get no pairs",
        ),
    }
}

fn paused(scope: &Scope) -> Condition {
    if scope.paused {
        Condition::met(ConditionType::Paused, Reason::Paused, "")
    } else {
        Condition::unmet(ConditionType::Paused, Reason::NotPaused, "")
    }
}

fn owned(pool: &Pool, refused_by_aws: Option<Obstacle>) -> Condition {
    let kind = ConditionType::Owned;
    match (
        pool.takeover_refusal.clone().or(refused_by_aws),
        pool.operator,
    ) {
        (Some(refusal), _) => refusal.condition(kind),
        (None, Operator::Poolwarden) => Condition::met(kind, Reason::Full, ""),
        (None, Operator::HandingBack) => {
            Condition::unmet(kind, Reason::Full, "it is being handed back to CAPA")
        }
        (None, _) => Condition::unmet(kind, Reason::Pending, "it has yet to be taken over"),
    }
}

/// Only where the policy asks for more than a plain refresh.
fn rollout_configured(view: &PoolView) -> Option<Condition> {
    let kind = ConditionType::RolloutConfigured;
    let rollout = &view.scope.settings.rollout;
    let retires = rollout.strategy == Strategy::Retire;
    if !retires && rollout.after.is_none() {
        return None;
    }
    let cycle = peers::after(&view.pool.machine_pool.meta.key, &view.peers).cycle;
    Some(if view.pool.operator == Operator::Eks {
        Condition::met(
            kind,
            Reason::ManagedPool,
            "EKS rolls this pool, whatever the policy says",
        )
    } else if retires && view.is_refreshed_by_capa() {
        Condition::unmet(kind, Reason::RefreshNotDisabled, RETIRE_NEEDS_DISABLE)
            .with_fix("set it; until then CAPA starts instance refreshes, and nothing is retired")
    } else if let Some(after) = &rollout.after
        && !view.peers.iter().any(|peer| after.matches(&peer.labels))
    {
        Condition::unmet(kind, Reason::NoPoolSelected, "rollout.after selects no MachinePool, so it holds nothing")
            .with_fix("correct the selector; for pools in other namespaces, run the agent with --rollout-scope=fleet")
    } else if !cycle.is_empty() {
        let names = line(
            &Vec::from_iter(cycle.iter().map(Key::to_string)).join(", "),
            500,
        );
        let message =
            format!("rollout.after makes a cycle with {names}, which this pool does not wait for");
        Condition::unmet(kind, Reason::Cycle, message).with_fix("narrow the selector")
    } else {
        Condition::met(kind, Reason::AsDeclared, "")
    })
}
