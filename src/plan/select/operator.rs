//! Who runs a pool's group and launch template: CAPA, poolwarden or EKS.

use crate::model::api::condition::{Obstacle, Reason};
use crate::model::api::policy::Ownership;
use crate::model::facts::pool::{InfraKind, InfraPool};
use crate::model::facts::pool_spec::{PROCESSES, PoolSpec, image_name};
use crate::model::facts::scope::{Operator, Pairing, Scope};

/// Gives the operator, and why a Full policy does not get the pool.
pub fn choose(infra: &InfraPool, pairing: Pairing, scope: &Scope) -> (Operator, Option<Obstacle>) {
    let (is_wanted, refusal) = match scope.settings.ownership {
        Ownership::Shared => (false, None),
        Ownership::Full => {
            let refusal = refusal(infra, pairing);
            (scope.stage.is_selected() && refusal.is_none(), refusal)
        }
    };
    let operator = match infra.kind {
        InfraKind::NodeGroup => Operator::Eks,
        InfraKind::Group if is_wanted && infra.is_held() => Operator::Poolwarden,
        InfraKind::Group if is_wanted => Operator::TakingOver,
        InfraKind::Group if infra.is_held() => Operator::HandingBack,
        InfraKind::Group => Operator::Capa,
    };
    (operator, refusal)
}

fn refusal(infra: &InfraPool, pairing: Pairing) -> Option<Obstacle> {
    if infra.kind == InfraKind::NodeGroup {
        return Some(Obstacle::new(
            Reason::ManagedPool,
            "EKS runs a managed pool's group",
        ));
    }
    if pairing == Pairing::Unsupported {
        return Some(Obstacle::new(
            Reason::ClusterApiTooOld,
            "Cluster API before 1.9 stops at paused objects",
        ));
    }
    let message = match &infra.spec {
        Ok(spec) => format!("spec.{} is not supported", unsupported_field(spec)?),
        Err(error) => error.clone(),
    };
    Some(Obstacle::new(Reason::UnsupportedSpec, message))
}

fn unsupported_field(spec: &PoolSpec) -> Option<String> {
    let preferences = &spec.refresh_preferences;
    if preferences
        .strategy
        .as_ref()
        .is_some_and(|strategy| strategy != "Rolling")
    {
        return Some("refreshPreferences.strategy other than Rolling".into());
    }
    if let Some(name) = preferences.unknown.keys().next() {
        return Some(format!("refreshPreferences.{name}"));
    }
    for name in spec.suspend_processes.processes.keys() {
        if !PROCESSES
            .iter()
            .any(|known| known.eq_ignore_ascii_case(name))
        {
            return Some(format!("suspendProcesses.processes.{name}"));
        }
    }
    if image_name(&spec.aws_launch_template.image_lookup_format, "", "").is_none() {
        return Some(
            "awsLaunchTemplate.imageLookupFormat with anything but {{.BaseOS}} and {{.K8sVersion}}"
                .into(),
        );
    }
    None
}
