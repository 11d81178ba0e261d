//! The connections to the workload clusters that are in use.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::inventory::Inventory;
use crate::agent::wakes::{Audience, Change, Wakes};
use crate::k8s::api::Api;
use crate::k8s::store::Health;
use crate::k8s::workload::Workload;
use crate::model::facts::lag::LAG;
use crate::model::facts::mode::Mode;
use crate::model::facts::scope::Scope;
use crate::model::facts::workload::Node;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::Time;
use crate::runtime::Task;

/// Connects to each cluster on first use, and announces the changes to its Nodes.
pub struct Clusters {
    connections: Mutex<BTreeMap<Key, Connection>>,
    management: Api,
    mode: Mode,
    inventory: Arc<Inventory>,
    wakes: Arc<Wakes>,
}

struct Connection {
    workload: Arc<Workload>,
    used_at: Time,
    _tasks: [Task; 2],
}

impl Clusters {
    pub fn new(management: Api, mode: Mode, inventory: Arc<Inventory>, wakes: Arc<Wakes>) -> Self {
        Self {
            connections: Mutex::default(),
            management,
            mode,
            inventory,
            wakes,
        }
    }

    /// `None` if the Cluster is gone.
    pub fn connect(&self, scope: &Scope) -> Option<Arc<Workload>> {
        if !scope.has_cluster() {
            return None;
        }
        let mut connections = self.connections.lock();
        let connection = connections
            .entry(scope.cluster_key.clone())
            .or_insert_with_key(|cluster| self.open(cluster));
        connection.used_at = self.management.clock.now();
        Some(connection.workload.clone())
    }

    /// Makes no connection, and keeps none alive.
    pub fn get(&self, cluster: &Key) -> Option<Arc<Workload>> {
        Some(self.connections.lock().get(cluster)?.workload.clone())
    }

    pub fn all(&self) -> Vec<(Key, Arc<Workload>)> {
        self.connections
            .lock()
            .iter()
            .map(|(key, connection)| (key.clone(), connection.workload.clone()))
            .collect()
    }

    pub fn close(&self, cluster: &Key) {
        self.connections.lock().remove(cluster);
    }

    pub fn close_unused_since(&self, time: Time) {
        self.connections
            .lock()
            .retain(|_, connection| connection.used_at >= time);
    }

    fn open(&self, cluster: &Key) -> Connection {
        let workload = Workload::new();
        let nodes = NodeWatch {
            cluster: cluster.clone(),
            inventory: self.inventory.clone(),
            wakes: self.wakes.clone(),
        };
        workload
            .nodes
            .on_change(move |old, new| nodes.changed(old, new));
        let report = report_health(
            workload.clone(),
            workload.nodes.health.subscribe(),
            cluster.clone(),
            self.wakes.clone(),
        );
        let (followed, api, cluster) = (workload.clone(), self.management.clone(), cluster.clone());
        let follow = match self.mode {
            Mode::ClusterApi => Task::spawn(async move { followed.connect(api, cluster).await }),
            Mode::Standalone(_) => Task::spawn(async move { followed.attach(api).await }),
        };
        Connection {
            workload,
            used_at: self.management.clock.now(),
            _tasks: [follow, Task::spawn(report)],
        }
    }
}

async fn report_health(
    workload: Arc<Workload>,
    mut health: watch::Receiver<Health>,
    cluster: Key,
    wakes: Arc<Wakes>,
) {
    let mut last = None;
    while health.changed().await.is_ok() {
        let failure = workload.failure();
        match (&failure, &last) {
            (Some(error), None) => {
                tracing::warn!(%cluster, error, "cannot reach the workload cluster")
            }
            (None, Some(_)) => tracing::info!(%cluster, "reached the workload cluster"),
            _ => {}
        }
        last = failure;
        wakes.on(Change::Shared(Audience::Cluster(cluster.clone())));
    }
}

#[derive(Clone)]
struct NodeWatch {
    cluster: Key,
    inventory: Arc<Inventory>,
    wakes: Arc<Wakes>,
}

impl NodeWatch {
    fn changed(&self, old: Option<&Node>, new: Option<&Node>) {
        let readiness_changed = old.map(|node| node.readiness) != new.map(|node| node.readiness);
        for id in old
            .into_iter()
            .chain(new)
            .filter_map(|node| node.instance.as_ref())
        {
            self.wakes.on(Change::Instance(&InstanceKey::new(
                &self.cluster.namespace,
                id,
            )));
            if readiness_changed && let Some(pool) = self.inventory.home(id) {
                self.wakes.on(Change::PoolFacts(&pool));
            }
        }

        // It has no AWS id, so it may be any member's.
        if old
            .into_iter()
            .chain(new)
            .any(|node| node.instance.is_none())
        {
            self.wakes
                .on(Change::Shared(Audience::Cluster(self.cluster.clone())));
        }
        // A new Node may be the first sign of a new member, which the first read may not show yet.
        if let (None, Some(node)) = (old, new)
            && self.look_for(node.instance.as_ref())
        {
            let (watch, id) = (self.clone(), node.instance.clone());
            tokio::spawn(async move {
                tokio::time::sleep(LAG.to_std()).await;
                watch.look_for(id.as_ref());
            });
        }
    }

    /// Has the cluster's pools read, unless one is known to have the instance. Says whether it did.
    fn look_for(&self, id: Option<&InstanceId>) -> bool {
        if id.is_some_and(|id| self.inventory.home(id).is_some()) {
            return false;
        }
        for tracked in self
            .inventory
            .pools_where(|_, tracked| tracked.source.cluster == self.cluster)
            .values()
        {
            self.wakes
                .on(Change::Newcomer(&tracked.source.aws_identity));
        }
        true
    }
}
