//! The pods of the nodes that are being drained. Nodes that ask together share one list and one watch.
//!
//! A node never joins a watch that runs already: only a list made after its cordon is sure to have every pod.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Workload;
use crate::k8s::api::Filter;
use crate::k8s::kinds;
use crate::k8s::shared_watches::Followed;
use crate::k8s::store::{Health, Store, node_term};
use crate::model::facts::workload::Pod;

/// No further node is expected after this long without one.
const QUIET: Duration = Duration::from_millis(5);
/// How long nodes wait for more to come, and for a list that is under way.
const LONGEST_GATHERING: Duration = Duration::from_millis(250);

/// One node's pods, kept current for as long as this exists.
pub struct NodePods {
    pub node: String,
    wake: Box<dyn Fn() + Send + Sync>,
    watch: OnceLock<Arc<Followed<Pod>>>,
}

/// The nodes that wait for their list.
#[derive(Default)]
pub(super) struct Gathering {
    waiting: Mutex<Vec<Weak<NodePods>>>,
    listing: tokio::sync::Mutex<()>,
}

/// An old etcd makes each node's list read every pod, and a new one does not. A list of all pods delays
/// the first eviction by the pods of the nodes that stay, so those have to be few, and few for each that asks.
fn is_one_list_cheaper(asking: usize, nodes: usize) -> bool {
    asking > 1 && nodes.saturating_sub(asking) <= (asking * 9).min(250)
}

impl Gathering {
    /// Once no more are coming: the drains of a burst are woken together, and ask one after another.
    async fn take(&self) -> Vec<Weak<NodePods>> {
        let (began, mut count) = (Instant::now(), 0);
        while count != self.waiting.lock().len() && began.elapsed() < LONGEST_GATHERING {
            count = self.waiting.lock().len();
            tokio::time::sleep(QUIET).await;
        }
        std::mem::take(&mut *self.waiting.lock())
    }
}

impl NodePods {
    /// `None` until their list has been tried.
    pub fn seen(&self) -> Option<(Health, Vec<Arc<Pod>>)> {
        let store = &self.watch.get()?.store;
        let health = store.health.borrow().clone();
        health
            .is_tried()
            .then(|| (health, store.find(&node_term(&self.node))))
    }
}

impl Workload {
    /// `wake` is called when the pods change, and when their watch fails or recovers.
    pub fn pods_on(
        self: &Arc<Self>,
        node: String,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Arc<NodePods> {
        let pods = Arc::new(NodePods {
            node,
            wake: Box::new(wake),
            watch: OnceLock::new(),
        });
        self.gathering.waiting.lock().push(Arc::downgrade(&pods));
        tokio::spawn(self.clone().list_for_waiting());
        pods
    }

    /// Nodes that ask while a list is under way gather for the next.
    async fn list_for_waiting(self: Arc<Self>) {
        let _turn = self.gathering.listing.lock().await;
        let waiting = self.gathering.take().await;
        let waiting = Vec::from_iter(waiting.iter().filter_map(Weak::upgrade));
        let mut healths = Vec::new();
        if is_one_list_cheaper(waiting.len(), self.nodes.count()) {
            healths.push(self.watch_for(&waiting, Filter::default()));
        } else {
            for pods in waiting.chunks(1) {
                let filter = Filter {
                    fields: Some(format!("spec.nodeName={}", pods[0].node)),
                    ..Filter::default()
                };
                healths.push(self.watch_for(pods, filter));
            }
        }
        drop(waiting);
        let tried = join_all(healths.iter_mut().map(|health| health.changed()));
        let _ = tokio::time::timeout(LONGEST_GATHERING, tried).await;
    }

    fn watch_for(
        &self,
        nodes: &[Arc<NodePods>],
        filter: Filter,
    ) -> tokio::sync::watch::Receiver<Health> {
        let mut audience = Audience::default();
        for pods in nodes {
            let of_node = audience.0.entry(pods.node.clone()).or_default();
            of_node.push(Arc::downgrade(pods));
        }
        let audience = Arc::new(audience);
        let (for_pods, for_changes) = (audience.clone(), audience.clone());
        // The other nodes' pods would only cost memory.
        let store = Store::<Pod>::keeping(kinds::POD, move |raw| {
            let node = raw.spec["nodeName"].as_str();
            node.is_some_and(|node| for_pods.0.contains_key(node))
        });
        store.on_change(move |old, new| {
            for pod in old.into_iter().chain(new) {
                for_changes.wake(&pod.node);
            }
        });
        let health = store.health.subscribe();
        let on_health = move || {
            for node in audience.0.keys() {
                audience.wake(node);
            }
        };
        let watch = Arc::new(self.follow(store, filter, on_health));
        for pods in nodes {
            let _ = pods.watch.set(watch.clone());
            // The list may have come already.
            if watch.store.health.borrow().is_tried() {
                (pods.wake)();
            }
        }
        health
    }
}

/// Who reads one watch, by node. Node names get reused, so two instances can have the same.
#[derive(Default)]
struct Audience(BTreeMap<String, Vec<Weak<NodePods>>>);

impl Audience {
    fn wake(&self, node: &str) {
        for pods in self.0.get(node).into_iter().flatten() {
            if let Some(pods) = pods.upgrade() {
                (pods.wake)();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_large_part_of_a_cluster_shares_a_list() {
        for (asking, nodes) in [(2, 20), (30, 280), (900, 1000)] {
            assert!(
                super::is_one_list_cheaper(asking, nodes),
                "{asking} of {nodes}"
            );
        }
        for (asking, nodes) in [(1, 1), (2, 21), (100, 1000)] {
            assert!(
                !super::is_one_list_cheaper(asking, nodes),
                "{asking} of {nodes}"
            );
        }
    }
}
