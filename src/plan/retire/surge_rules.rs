//! Which pods get a surge, and when a surged one may go. A drain and a forecast go by the same rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::api::policy::Surge;
use crate::model::facts::deployment::{Deployment, DeploymentStrategy};
use crate::model::facts::workload::{Pod, SurgeWish};

/// All pods of one Deployment.
pub struct Replicas<'a> {
    pub deployment: &'a Deployment,
    pub pods: &'a [Arc<Pod>],
}

/// Whether the pod's Deployment has to be looked at before the pod is evicted.
pub fn is_candidate(pod: &Pod, setting: Surge) -> bool {
    let is_covered = match (setting, pod.surge_wish) {
        (Surge::Off, _) | (_, SurgeWish::Forbidden) => false,
        (_, SurgeWish::Wanted) => true,
        (Surge::Annotated, SurgeWish::None) => false,
        (Surge::Auto, SurgeWish::None) => pod.claims.is_empty() && !pod.has_host_port,
    };
    is_covered && pod.lineage.is_some() && pod.is_serving()
}

/// Why two of these pods may not be able to run at once.
pub fn hindrance(pod: &Pod, deployment: &Deployment) -> Option<&'static str> {
    match deployment.strategy {
        DeploymentStrategy::Recreate => Some("its strategy is Recreate"),
        DeploymentStrategy::MaxSurgeZero => Some("its maxSurge is 0"),
        DeploymentStrategy::Surges if !pod.claims.is_empty() => Some("it has a claim"),
        DeploymentStrategy::Surges if pod.has_host_port => Some("it has a host port"),
        DeploymentStrategy::Surges => None,
    }
}

/// Whether the Deployment would make another pod in place of this one.
pub fn makes_successors(deployment: &Deployment, pod: &Pod) -> bool {
    deployment.wants_pods() && deployment.selector.matches(&pod.meta.labels)
}

impl Replicas<'_> {
    /// For a candidate, while the pods of these Nodes will not stay.
    pub fn calls_for_surge(&self, pod: &Pod, leaving: &BTreeSet<String>) -> bool {
        makes_successors(self.deployment, pod)
            && (pod.surge_wish == SurgeWish::Wanted
                || (hindrance(pod, self.deployment).is_none()
                    && !self.has_ready_pod_outside(leaving)))
    }

    fn has_ready_pod_outside(&self, nodes: &BTreeSet<String>) -> bool {
        self.serving()
            .any(|pod| pod.surged.is_none() && !nodes.contains(&pod.node))
    }

    /// How many Ready pods a surge that begins now has to keep. The successors of earlier ones add nothing.
    pub fn to_keep(&self) -> usize {
        let earlier = self
            .serving()
            .filter(|pod| pod.surged.is_some())
            .filter_map(|pod| Some(pod.lineage.as_ref()?.ready));
        earlier.fold(self.serving().count(), usize::min).max(1)
    }

    fn serving(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.iter().filter(|pod| pod.is_serving())
    }

    /// Whether the Deployment would be left with as many Ready pods as before the surge, whichever ReplicaSet has made them.
    /// Surged pods go in the order of their names, so that two drains never count on one successor.
    /// A Node that only waits for its drain is good enough for a successor: that drain may be waiting for this one.
    pub fn can_spare(&self, pod: &Pod, draining: &BTreeSet<String>) -> bool {
        let before = pod.lineage.as_ref().map_or(0, |lineage| lineage.ready);
        let left = self
            .serving()
            .filter(|other| other.surged.is_none() || other.meta.key > pod.meta.key);
        left.count() >= before.min(self.deployment.replicas) && self.has_ready_pod_outside(draining)
    }

    /// What a surged pod is waiting for.
    pub fn complaint(&self, draining: &BTreeSet<String>) -> String {
        let made = self
            .pods
            .iter()
            .filter(|pod| pod.surged.is_none() && !pod.meta.is_deleting() && !pod.finished);
        let unfit = made.filter(|pod| !pod.is_ready || draining.contains(&pod.node));
        let Some(successor) = unfit.max_by_key(|pod| (!pod.is_ready, pod.meta.created)) else {
            return format!(
                "Deployment {} has made no successor",
                self.deployment.meta.key.name
            );
        };
        let lack = if successor.is_unschedulable {
            "fits on no node"
        } else if successor.is_ready {
            "is on a node that is leaving too"
        } else {
            "is not Ready"
        };
        format!("its successor {} {lack}", successor.meta.key.name)
    }
}
