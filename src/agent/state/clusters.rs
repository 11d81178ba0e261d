//! The connections to the workload clusters that are in use.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::inventory::Inventory;
use super::node_watch::NodeWatch;
use super::strangers::Strangers;
use crate::agent::wakes::{Audience, Change, Wakes};
use crate::k8s::api::Api;
use crate::k8s::store::Health;
use crate::k8s::workload::Workload;
use crate::model::facts::mode::Mode;
use crate::model::facts::scope::Scope;
use crate::model::ids::{InstanceId, Key};
use crate::model::time::Time;
use crate::runtime::Task;

/// Connects to each cluster on first use, and announces the changes to its Nodes.
pub struct Clusters {
    connections: Mutex<BTreeMap<Key, Connection>>,
    management: Api,
    nodes: NodeWatch,
}

struct Connection {
    workload: Arc<Workload>,
    used_at: Time,
    _tasks: [Task; 2],
}

impl Clusters {
    pub fn new(
        management: Api,
        mode: Mode,
        inventory: Arc<Inventory>,
        strangers: Arc<Strangers>,
        wakes: Arc<Wakes>,
    ) -> Self {
        Self {
            connections: Mutex::default(),
            management,
            nodes: NodeWatch {
                mode,
                inventory,
                strangers,
                wakes,
            },
        }
    }

    /// Has the pools of any cluster read that has a Node of this instance.
    pub fn look_for(&self, id: &InstanceId) {
        for (cluster, workload) in self.all() {
            if workload.nodes.has(id.as_str()) {
                self.nodes.look_for(&cluster, Some(id));
            }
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
        let (nodes, key) = (self.nodes.clone(), cluster.clone());
        workload
            .nodes
            .on_change(move |old, new| nodes.changed(&key, old, new));
        let report = report_health(
            workload.clone(),
            workload.nodes.health.subscribe(),
            cluster.clone(),
            self.nodes.wakes.clone(),
        );
        let (followed, api, cluster) = (workload.clone(), self.management.clone(), cluster.clone());
        let follow = match self.nodes.mode {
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
