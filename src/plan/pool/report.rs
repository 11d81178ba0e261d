//! A pool's entry in its policy's status.

use super::ownership;
use super::view::PoolView;
use crate::model::api::policy_status::{self, Condition, PoolReport};
use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::scope::Pairing;
use crate::model::failure::Class;

pub fn report(view: &PoolView, hooks: Condition, owner: ownership::Outcome) -> PoolReport {
    let (scope, snapshot) = (&view.scope, view.snapshot.as_deref());
    let group = match (&scope.aws_identity, &view.group_failure, snapshot) {
        (Err(error), ..) => Condition::new(policy_status::GROUP_READY, false, "NoAccess", error),
        (_, Some(failure), _) if failure.class == Class::Invalid => Condition::new(
            policy_status::GROUP_READY,
            false,
            "NotOwned",
            failure.to_string(),
        ),
        (_, Some(failure), _) => Condition::new(
            policy_status::GROUP_READY,
            false,
            "Unreadable",
            failure.to_string(),
        ),
        (.., Some(snapshot)) if !snapshot.groups.is_empty() => {
            Condition::new(policy_status::GROUP_READY, true, "Found", "")
        }
        _ => Condition::new(
            policy_status::GROUP_READY,
            false,
            "NotFound",
            "the pool has no Auto Scaling group",
        ),
    };
    let workload = match &view.workload_failure {
        Some(failure) if scope.paused => {
            let message = format!(
                "protection is lost: {failure}. The EKS token of a paused cluster expires after 15 minutes; unpause it"
            );
            Condition::new(
                policy_status::WORKLOAD_REACHABLE,
                false,
                "ProtectionLost",
                message,
            )
        }
        Some(failure) => Condition::new(
            policy_status::WORKLOAD_REACHABLE,
            false,
            "Unreachable",
            failure,
        ),
        None => Condition::new(policy_status::WORKLOAD_REACHABLE, true, "Connected", ""),
    };
    let (managed, reason, message) = match view.pool.pairing {
        Pairing::Create => (true, "Created", ""),
        Pairing::Adopt => (
            true,
            "Adopted",
            "CAPA makes this pool's pairs; if its MachinePoolMachines gate is off again, set spec.pairs to Create",
        ),
        Pairing::Off => (false, "Off", ""),
        Pairing::Unsupported => (
            false,
            "ClusterAPITooOld",
            "Cluster API before 1.9 stops at paused objects, so nodes are drained but get no pairs",
        ),
    };
    let mut conditions = vec![
        group,
        workload,
        hooks,
        Condition::new(policy_status::PAIRS_MANAGED, managed, reason, message),
    ];
    conditions.push(Condition::new(
        policy_status::PAUSED,
        scope.paused,
        if scope.paused { "Paused" } else { "NotPaused" },
        "",
    ));
    conditions.extend(owner.conditions);
    if view.pool.infra.is_held() {
        conditions.push(Condition::new(
            policy_status::DRAINS_ON_DELETION,
            true,
            "FullOwnership",
            "",
        ));
    } else if !view.pool.infra.managed {
        let message = "CAPA force-deletes the group of a deleted pool, which runs no hook; scale to zero first";
        conditions.push(Condition::new(
            policy_status::DRAINS_ON_DELETION,
            false,
            "SharedOwnership",
            message,
        ));
    }
    let members: Vec<_> = snapshot
        .into_iter()
        .flat_map(GroupSnapshot::listed)
        .collect();
    PoolReport {
        name: view.pool.machine_pool.meta.key.name.clone(),
        cluster: scope.cluster_key.name.clone(),
        members: members.len() as i32,
        pairs: members
            .iter()
            .filter(|member| view.paired.contains(&member.reported.id))
            .count() as i32,
        rollout: owner.rollout,
        conditions,
    }
}
