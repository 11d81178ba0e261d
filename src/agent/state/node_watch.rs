//! Says which `Change` each change to a workload cluster's Node is.

use std::sync::Arc;

use super::inventory::Inventory;
use super::strangers::Strangers;
use crate::agent::wakes::{Audience, Change, Wakes};
use crate::model::facts::lag::LAG;
use crate::model::facts::mode::Mode;
use crate::model::facts::workload::Node;
use crate::model::ids::{AdmissionKey, InstanceId, InstanceKey, Key};
use crate::model::time::Span;

/// What it takes to tell whose a Node is.
#[derive(Clone)]
pub struct NodeWatch {
    pub mode: Mode,
    pub inventory: Arc<Inventory>,
    pub strangers: Arc<Strangers>,
    pub wakes: Arc<Wakes>,
}

impl NodeWatch {
    pub fn changed(&self, cluster: &Key, old: Option<&Node>, new: Option<&Node>) {
        let usability_changed = old.map(|node| (node.readiness, &node.taints))
            != new.map(|node| (node.readiness, &node.taints));
        let cordon_changed = old.map(Node::is_cordoned_by_us) != new.map(Node::is_cordoned_by_us);
        let health_changed = old.map(|node| &node.conditions) != new.map(|node| &node.conditions);
        for node in old.into_iter().chain(new) {
            let Some(id) = &node.instance else {
                // It has no AWS id, so it may be any member's.
                self.wakes
                    .on(Change::Shared(Audience::Cluster(cluster.clone())));
                continue;
            };
            self.wakes
                .on(Change::Instance(&InstanceKey::new(&cluster.namespace, id)));
            if !usability_changed && !cordon_changed && !health_changed {
                continue;
            }
            match self.inventory.home(id) {
                Some(pool) if usability_changed => self.wakes.on(Change::PoolFacts(&pool)),
                pool => {
                    let machines = AdmissionKey::Machines(cluster.clone());
                    let key = pool.map_or(machines, AdmissionKey::Pool);
                    self.wakes.on(Change::Places(&key));
                }
            }
        }
        // Without Cluster API, a new Node may be the first sign of a new member. With it, only a warning makes that urgent.
        if let (None, Some(node)) = (old, new) {
            let is_warned = node
                .instance
                .as_ref()
                .is_some_and(|id| self.strangers.is_warned(id));
            if is_warned || self.mode.standalone().is_some() {
                self.look_for(cluster, node.instance.as_ref());
            }
        }
    }

    /// Has the cluster's pools read unless one is known to have the instance, and again once a read is sure to show it.
    pub fn look_for(&self, cluster: &Key, id: Option<&InstanceId>) {
        let (watch, cluster, id) = (self.clone(), cluster.clone(), id.cloned());
        tokio::spawn(async move {
            for pause in [Span::ZERO, LAG] {
                tokio::time::sleep(pause.to_std()).await;
                if id
                    .as_ref()
                    .is_some_and(|id| watch.inventory.home(id).is_some())
                {
                    return;
                }
                for tracked in watch
                    .inventory
                    .pools_where(|_, tracked| tracked.source.cluster == cluster)
                    .values()
                {
                    watch
                        .wakes
                        .on(Change::Newcomer(&tracked.source.aws_identity));
                }
            }
        });
    }
}
