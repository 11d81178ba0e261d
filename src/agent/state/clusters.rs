//! The workload clusters that are in use.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agent::Agent;
use crate::k8s::workload::Workload;
use crate::model::facts::scope::Scope;
use crate::model::ids::{InstanceKey, Key};
use crate::model::time::Time;
use crate::runtime::Task;

struct Connection {
    workload: Arc<Workload>,
    used_at: Time,
    _task: Task,
}

#[derive(Default)]
pub struct Clusters(Mutex<BTreeMap<Key, Connection>>);

impl Clusters {
    pub fn get(&self, cluster: &Key) -> Option<Arc<Workload>> {
        self.0
            .lock()
            .get(cluster)
            .map(|connection| connection.workload.clone())
    }

    pub fn all(&self) -> Vec<(Key, Arc<Workload>)> {
        self.0
            .lock()
            .iter()
            .map(|(key, connection)| (key.clone(), connection.workload.clone()))
            .collect()
    }

    pub fn close(&self, unwanted: impl Fn(&Key, Time) -> bool) {
        self.0
            .lock()
            .retain(|key, connection| !unwanted(key, connection.used_at));
    }
}

impl Agent {
    /// Connects on first use. `None` if the Cluster is gone.
    pub fn workload(&self, scope: &Scope) -> Option<Arc<Workload>> {
        scope.cluster.as_ref()?;
        let mut connections = self.clusters.0.lock();
        if !connections.contains_key(&scope.cluster_key) {
            connections.insert(
                scope.cluster_key.clone(),
                self.connect(scope.cluster_key.clone()),
            );
        }
        let connection = connections.get_mut(&scope.cluster_key)?;
        connection.used_at = self.now();
        Some(connection.workload.clone())
    }

    fn connect(&self, cluster: Key) -> Connection {
        let workload = Workload::new();
        let (me, namespace) = (self.me.clone(), cluster.namespace.clone());
        workload.nodes.on_change(move |old, new| {
            let Some(agent) = me.upgrade() else { return };
            agent.node_changed_standalone(old, new);
            for id in old
                .into_iter()
                .chain(new)
                .filter_map(|node| node.instance.as_ref())
            {
                agent.wake_instance(&InstanceKey::new(&namespace, id));
                if old.map(|node| node.readiness) != new.map(|node| node.readiness) {
                    agent
                        .fleet
                        .state
                        .lock()
                        .home(id)
                        .into_iter()
                        .for_each(|pool| agent.loops.pool.wake(pool));
                }
            }
        });
        let (me, api, followed) = (
            self.me.clone(),
            self.management.api.clone(),
            workload.clone(),
        );
        let mut health = workload.nodes.health.subscribe();
        let standalone = self.config.standalone.is_some();
        let task = Task::spawn(async move {
            let report = async {
                let mut last = None;
                while health.changed().await.is_ok() {
                    match (followed.failure(), &last) {
                        (Some(error), None) => {
                            tracing::warn!(%cluster, error, "cannot reach the workload cluster")
                        }
                        (None, Some(_)) => tracing::info!(%cluster, "reached the workload cluster"),
                        _ => {}
                    }
                    last = followed.failure();
                    me.upgrade()
                        .iter()
                        .for_each(|agent| agent.wake_cluster(&cluster));
                }
            };
            let follow = async {
                if standalone {
                    followed.attach(api).await
                } else {
                    followed.connect(api, cluster.clone()).await
                }
            };
            futures::future::join(follow, report).await;
        });
        Connection {
            workload,
            used_at: self.now(),
            _task: task,
        }
    }
}
