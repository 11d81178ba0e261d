//! One workload cluster: its client, its Nodes, and the Pods of the Nodes being drained.

pub mod node_pods;
mod writes;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::api::{Api, Filter};
use super::kinds;
use super::kinds::Kind;
use super::raw::{field, text};
use super::store::{Object, Store};
use crate::k8s::shared_watches::{ByNamespace, Followed};
use crate::model::api::names;
use crate::model::api::selector::Selector;
use crate::model::facts::cluster::{Namespace, Secret};
use crate::model::facts::deployment::Deployment;
use crate::model::facts::workload::{DaemonSet, Node, Pod};
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::{InstanceId, Key};
use crate::runtime::{Task, WatchRetries};

const RELIST_SPACING: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

/// The index term of the Nodes whose provider id names no instance.
pub const NO_AWS_ID: &str = "no-aws-id";
/// That of the anonymous ones among them.
pub const ANONYMOUS: &str = "anonymous";

/// That of the Nodes with a mark of ours.
pub const MARKED: &str = "marked";

/// The index term of such a Node's name or address.
pub fn alias_term(alias: &str) -> String {
    format!("alias/{alias}")
}

/// A cluster whose Nodes we drain. Its stores outlive a change of client, as when the kubeconfig is rotated.
pub struct Workload {
    pub nodes: Arc<Store<Node>>,
    api: watch::Sender<Option<Api>>,
    namespaces: OnceLock<Followed<Namespace>>,
    unscheduled: Mutex<Weak<Followed<Pod>>>,
    pods: ByNamespace<Pod>,
    deployments: ByNamespace<Deployment>,
    daemon_sets: ByNamespace<DaemonSet>,
    gathering: node_pods::Gathering,
    surged: Mutex<Option<Arc<Followed<Pod>>>>,
    relist: Notify,
    /// A write has failed in a way that an unreachable cluster would explain.
    suspicion: Notify,
    /// Why there is no client.
    unusable: Mutex<Option<String>>,
}

impl Workload {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            nodes: Store::new(kinds::NODE),
            api: watch::Sender::new(None),
            namespaces: OnceLock::new(),
            unscheduled: Mutex::default(),
            pods: ByNamespace::new(),
            deployments: ByNamespace::new(),
            daemon_sets: ByNamespace::new(),
            gathering: Default::default(),
            surged: Mutex::default(),
            relist: Notify::new(),
            suspicion: Notify::new(),
            unusable: Mutex::default(),
        })
    }

    pub fn failure(&self) -> Option<String> {
        self.unusable.lock().clone().or_else(|| {
            self.nodes
                .health
                .borrow()
                .failure
                .as_ref()
                .map(Failure::to_string)
        })
    }

    /// The Nodes have been listed whole at least once. Their watch may have failed since.
    pub fn has_listed_nodes(&self) -> bool {
        self.nodes.health.borrow().listed_at.is_some()
    }

    /// Before that, the lack of a failure says nothing.
    pub fn is_tried(&self) -> bool {
        self.failure().is_some() || self.has_listed_nodes()
    }

    pub fn relist(&self) {
        self.relist.notify_one();
    }

    /// Follows the cluster's kubeconfig Secret and, through it, the Nodes.
    pub async fn connect(&self, management: Api, cluster: Key) {
        let key = cluster.sibling(format!("{}-kubeconfig", cluster.name));
        let secrets = Store::<Secret>::new(kinds::SECRET);
        let changed = Arc::new(Notify::new());
        secrets.on_change({
            let changed = changed.clone();
            move |_, _| changed.notify_one()
        });
        let _watch = Task::spawn(secrets.clone().keep(management.clone(), Filter::only(&key)));
        let mut secret_health = secrets.health.subscribe();
        let mut in_use = None;
        let mut retries = WatchRetries::new();
        loop {
            let health = secret_health
                .wait_for(|health| health.is_tried())
                .await
                .map(|health| health.clone())
                .unwrap_or_default();
            let kubeconfig = secrets.get(&key).and_then(|secret| secret.text("value"));
            if kubeconfig != in_use || kubeconfig.is_none() {
                let missing = health.failure.unwrap_or_else(|| {
                    Failure::new(Class::Gone, "does not exist, or has no key named value")
                });
                let connected = match &kubeconfig {
                    Some(text) => management.transport.connect(text).await,
                    None => Err(missing),
                };
                self.adopt(
                    connected.map(|transport| management.workload(transport)),
                    &key,
                );
                in_use = kubeconfig;
            }
            let Some(api) = self.api.borrow().clone() else {
                let _ = tokio::time::timeout(SLOWEST_RETRY, changed.notified()).await;
                continue;
            };

            let failure = tokio::select! { biased; () = changed.notified() => continue,
                failure = self.follow_nodes(&api) => failure,
            };

            // The Secret's watch may be the one that is stuck.
            if failure.class == Class::Unauthenticated
                && let Ok(Some(raw)) = management.get(kinds::SECRET, &key).await
            {
                secrets.absorb(&raw);
            }
            // Pod watches on the same path may be hanging.
            self.api.send_modify(|_| {});
            tokio::select! {
                biased;
                () = changed.notified() => {}
                () = retries.pause() => {}
            }
        }
    }

    /// Follows the Nodes of the cluster that the agent runs in.
    pub async fn attach(&self, own: Api) {
        let api = own.workload(own.transport.clone());
        let mut retries = WatchRetries::new();
        loop {
            self.api.send_replace(Some(api.clone()));

            self.follow_nodes(&api).await;

            retries.pause().await;
        }
    }

    /// A client that works is kept when its Secret goes or turns bad: it can still drain.
    fn adopt(&self, api: Fallible<Api>, secret: &Key) {
        let problem = api
            .as_ref()
            .err()
            .map(|failure| format!("Secret {secret} {failure}"));
        if let Ok(api) = api {
            self.api.send_replace(Some(api));
        }
        if self.api.borrow().is_some() && problem.is_some() {
            tracing::debug!(problem, "keeping the old client");
            return;
        }
        if std::mem::replace(&mut *self.unusable.lock(), problem.clone()) != problem {
            self.nodes.health.send_modify(|_| {});
        }
    }

    async fn follow_nodes(&self, api: &Api) -> Failure {
        loop {
            let began = tokio::time::Instant::now();
            let mut health = self.nodes.health.subscribe();
            let asked_again = async {
                let _ = health.changed().await;
                self.relist.notified().await;
                tokio::time::sleep_until(began + RELIST_SPACING).await;
            };
            let everything = Filter::default();
            tokio::select! {
                biased;
                failure = self.nodes.follow(api, &everything) => return failure,
                () = asked_again => {}
                () = self.check_suspicions(api) => {}
            }
        }
    }

    /// Admission can answer a write with any status, or never. A read passes no admission, so it tells that from an outage. Any name will do.
    async fn check_suspicions(&self, api: &Api) {
        loop {
            self.suspicion.notified().await;
            if let Err(failure) = api.get(kinds::NODE, &Key::global(names::AGENT)).await
                && (failure.is_transient() || failure.class == Class::Unauthenticated)
            {
                self.relist();
            }
            tokio::time::sleep(RELIST_SPACING).await;
        }
    }

    fn follow<T: Object>(
        &self,
        store: Arc<Store<T>>,
        filter: Filter,
        on_health: impl Fn() + Send + 'static,
    ) -> Followed<T> {
        let mut clients = self.api.subscribe();
        let followed = store.clone();
        let mut health = store.health.subscribe();
        let follow = async move {
            loop {
                let api = clients.borrow_and_update().clone();
                let keep = async {
                    match api {
                        Some(api) => followed.clone().keep(api, filter.clone()).await,
                        None => std::future::pending().await,
                    }
                };
                tokio::select! {
                    biased;
                    closed = clients.changed() => if closed.is_err() { return },
                    () = keep => {}
                }
            }
        };
        let report = async move {
            while health.changed().await.is_ok() {
                on_health();
            }
        };
        Followed {
            store,
            _task: Task::spawn(async move {
                futures::future::join(follow, report).await;
            }),
        }
    }

    /// The pods that have no node yet. The drains that need them share one watch, which ends with the last.
    pub fn unscheduled_pods(&self, wake: impl Fn() + Send + Sync + 'static) -> Arc<Followed<Pod>> {
        let mut shared = self.unscheduled.lock();
        shared.upgrade().unwrap_or_else(|| {
            let store = Store::<Pod>::new(kinds::POD);
            store.on_change(move |_, new| {
                if new.is_some_and(|pod| pod.is_unschedulable) {
                    wake();
                }
            });
            let filter = Filter {
                fields: Some("spec.nodeName=".into()),
                ..Filter::default()
            };
            let followed = Arc::new(self.follow(store, filter, || {}));
            *shared = Arc::downgrade(&followed);
            followed
        })
    }

    /// It wakes nobody, or every pod of the namespace would wake every retirement.
    pub fn pods_in(&self, namespace: &str) -> Arc<Followed<Pod>> {
        self.pods
            .share(namespace, || self.follow_in(kinds::POD, namespace))
    }

    pub fn deployments_in(&self, namespace: &str) -> Arc<Followed<Deployment>> {
        self.deployments
            .share(namespace, || self.follow_in(kinds::DEPLOYMENT, namespace))
    }

    /// Those of all namespaces. `wake` is called once they are listed, or cannot be.
    pub fn daemon_sets(&self, wake: impl Fn() + Send + 'static) -> Arc<Followed<DaemonSet>> {
        self.daemon_sets.share("", || {
            self.follow(Store::new(kinds::DAEMON_SET), Filter::default(), wake)
        })
    }

    fn follow_in<T: Object>(&self, kind: Kind, namespace: &str) -> Followed<T> {
        let filter = Filter {
            namespace: Some(namespace.to_owned()),
            ..Filter::default()
        };
        self.follow(Store::new(kind), filter, || {})
    }

    /// Starts the one watch of the surged pods, unless it runs. `wake` gets the instance of each that changes.
    pub fn watch_surged(
        &self,
        wake: impl Fn(InstanceId) + Send + Sync + 'static,
    ) -> Arc<Followed<Pod>> {
        let start = || {
            let store = Store::<Pod>::new(kinds::POD);
            store.on_change(move |old, new| {
                let labels = old
                    .into_iter()
                    .chain(new)
                    .filter_map(|pod| pod.meta.label(names::SURGED));
                labels.filter_map(InstanceId::parse).for_each(&wake);
            });
            let filter = Filter {
                labels: Some(names::SURGED.into()),
                ..Filter::default()
            };
            Arc::new(self.follow(store, filter, || {}))
        };
        self.surged.lock().get_or_insert_with(start).clone()
    }

    /// `None` while they are not watched.
    pub fn surged(&self) -> Option<Arc<Store<Pod>>> {
        Some(self.surged.lock().as_ref()?.store.clone())
    }

    /// Ends that watch once no drain holds it and nothing can be left to put back.
    pub fn rest_surge_watch(&self) {
        let has_marks = self.nodes.has(MARKED);
        self.surged.lock().take_if(|watch| {
            !has_marks
                && Arc::strong_count(watch) == 1
                && watch.store.all().iter().all(|pod| pod.surged.is_none())
        });
    }

    /// `None` if the PodDisruptionBudget is gone, selects nothing or may not be read.
    pub async fn budget_selector(&self, key: &Key) -> Fallible<Option<Selector>> {
        match self.api()?.get(kinds::BUDGET, key).await {
            Ok(budget) => Ok(budget.and_then(|budget| field(&budget.spec["selector"]))),
            Err(failure) if failure.class == Class::Denied => {
                tracing::warn!(error = %failure, "an unschedulable pod of another controller will not start the replacement; allow get on poddisruptionbudgets");
                Ok(None)
            }
            Err(failure) => Err(failure),
        }
    }

    /// Watched only once a drain rule needs their labels.
    pub fn namespaces(&self, wake: impl Fn() + Send + 'static) -> &Store<Namespace> {
        &self
            .namespaces
            .get_or_init(|| self.follow(Store::new(kinds::NAMESPACE), Filter::default(), wake))
            .store
    }

    pub fn api(&self) -> Fallible<Api> {
        self.api.borrow().clone().ok_or_else(|| {
            Failure::new(Class::Unavailable, "not connected to the workload cluster")
        })
    }

    /// How the volumes behind these claims end in a Node's `volumesAttached`.
    pub async fn volume_handles(&self, claims: &[Key]) -> Fallible<Vec<String>> {
        let api = self.api()?;
        let mut handles = Vec::new();
        for claim in claims {
            let Some(name) = api
                .get(kinds::CLAIM, claim)
                .await?
                .and_then(|claim| text(&claim.spec["volumeName"]))
            else {
                continue;
            };
            let Some(volume) = api.get(kinds::VOLUME, &Key::global(name)).await? else {
                continue;
            };
            let in_tree = volume.spec["awsElasticBlockStore"]["volumeID"]
                .as_str()
                .and_then(|id| id.rsplit('/').next());
            if let Some(handle) = text(&volume.spec["csi"]["volumeHandle"]) {
                handles.push(format!("^{handle}"));
            } else if let Some(id) = in_tree {
                handles.push(id.to_owned());
            }
        }
        Ok(handles)
    }
}
