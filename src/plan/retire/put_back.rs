//! Gives surged pods back to their ReplicaSets, so that none is left without a controller.

use super::pass::Pass;
use super::surge_rules;
use crate::model::action::WorkloadWrite;
use crate::model::facts::instance_view::InstanceView;
use crate::model::lane::Lane;
use crate::model::time::{Span, millis};
use crate::plan::Plan;

/// Nothing announces the first list of the surged pods, or a change to a Deployment.
const POLL: Span = millis(500);

/// For an instance that is not being drained. Says whether nothing is left to do.
pub fn all(view: &InstanceView, plan: &mut Plan) -> bool {
    // A dead node's pod can still look Ready, and its ReplicaSet would then keep it and end the successor.
    let is_left_alone =
        view.is_down() || (view.has_unreadable_record && view.scope.stage.is_selected());
    if is_left_alone || !view.may_have_surged_pods() {
        return true;
    }
    for pod in view.surged.iter().flatten() {
        // Its ReplicaSet would end the successor, and the eviction then the pod itself.
        let eviction = view.calls.get(&Lane::Eviction(pod.meta.uid.clone()));
        if !eviction.is_some_and(|call| call.in_flight) {
            plan.act(WorkloadWrite::PutBack(pod.clone()), "its drain is over");
        }
    }
    plan.wake_at(plan.now + POLL);
    false
}

/// A Deployment that has been deleted or scaled to zero ends its own pods, whatever their budget says.
pub fn unwanted(pass: &mut Pass) {
    for pod in pass.view.surged.iter().flatten() {
        let Some(key) = pod.deployment_key() else {
            continue;
        };
        let is_planned = pass
            .plan
            .steps
            .iter()
            .any(|step| Lane::of(&step.action) == Lane::PutBack(pod.meta.uid.clone()));
        if let Some(Ok(deployment)) = pass.context.workloads.deployments.get(&key)
            && deployment
                .as_ref()
                .is_none_or(|known| !surge_rules::makes_successors(known, pod))
            && !is_planned
        {
            pass.plan.act(
                WorkloadWrite::PutBack(pod.clone()),
                "its Deployment wants no pods",
            );
        }
        pass.watches.deployments.insert(key);
        pass.plan.wake_at(pass.now + POLL);
    }
}

/// Why a pod could not be put back.
pub fn refusal(view: &InstanceView) -> Option<String> {
    let mut pods = view.surged.iter().flatten();
    pods.find_map(|pod| {
        Some(
            view.calls
                .get(&Lane::PutBack(pod.meta.uid.clone()))?
                .refusal()?
                .to_string(),
        )
    })
}
