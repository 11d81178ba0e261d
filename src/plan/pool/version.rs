//! A MachinePool's version changes no instance while its image is pinned.

use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::api::policy_status::{RolloutPhase, RolloutReport};
use crate::model::facts::pool_view::PoolView;
use crate::model::text::line;

/// Such as 1, 34 and 2 of `v1.34.2-eks-a1`.
fn numbers(version: &str) -> Option<Vec<u32>> {
    let release = version.trim_start_matches('v').split(['-', '+']).next()?;
    release.split('.').map(|part| part.parse().ok()).collect()
}

/// Holds a rollout that has nothing left to replace, and has left kubelets behind the version. Gives the condition that says so.
pub fn hold_if_behind(view: &PoolView, rollout: &mut RolloutReport) -> Option<Condition> {
    if rollout.phase != RolloutPhase::Done || !view.pool.infra.pins_image {
        return None;
    }
    let version = view.pool.machine_pool.version.as_ref()?;
    let wanted = numbers(version)?;
    let mut behind = Vec::new();
    for member in view.snapshot.as_ref()?.listed() {
        if let Some(node) = view.rollout.nodes.get(&member.reported.id)
            && !member.reported.lifecycle.stage.is_terminating()
            && numbers(&node.kubelet_version).is_some_and(|has| has < wanted)
        {
            behind.push(&node.kubelet_version);
        }
    }
    let message = format!(
        "{} Nodes have kubelet {} and the MachinePool asks for {version}, but the image is pinned",
        behind.len(),
        behind.first()?
    );
    rollout.phase = RolloutPhase::Held;
    rollout.message = line(&message, 300);
    rollout.up_to_date = (rollout.up_to_date - behind.len() as i32).max(0);
    rollout.percent = (rollout.up_to_date * 100)
        .checked_div(rollout.instances)
        .unwrap_or(0);
    let condition = Condition::unmet(
        ConditionType::VersionInImage,
        Reason::VersionNotInImage,
        &rollout.message,
    );
    Some(
        condition
            .with_fix("give awsLaunchTemplate an image of that version, or set the version back"),
    )
}
