//! One experiment: a namespace with a Cluster, its own AWS, and the agents that serve it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::agent::{self, Agent};
use crate::aws::{Call, Effect, Fault, Instance, Place, Simulator};
use crate::kube::{ControlPlane, Kube, Moment, documents, managers};
use crate::process::{Process, Scratch, Signal, free_port};
use crate::proxy::Proxy;
use crate::{merged, until};

pub const CLUSTER: &str = "demo";
pub const QUEUE: &str = "poolwarden";

pub struct Lab {
    pub aws: Simulator,
    /// The management cluster, in the lab's namespace. It is its own workload cluster.
    pub kube: Kube,
    pub plane: Arc<ControlPlane>,
    pub(crate) capa: Option<Process>,
    pub folder: Scratch,
    kubeconfig: PathBuf,
    accounts: String,
    joining: Arc<parking_lot::Mutex<bool>>,
    _nodes: JoinSet<()>,
}

impl Lab {
    pub async fn start() -> Self {
        Self::on(ControlPlane::shared()).await
    }

    pub async fn on(plane: Arc<ControlPlane>) -> Self {
        Self::named(plane, format!("lab-{:08x}", fastrand::u32(..))).await
    }

    pub(crate) async fn named(plane: Arc<ControlPlane>, namespace: String) -> Self {
        let aws = Simulator::start().await;
        let kube = plane.admin().await.within(&namespace);
        kube.apply(json!({"kind": "Namespace", "metadata": {"name": namespace}}))
            .await;
        aws.change(|world| {
            world.add_queue(QUEUE, Place::default());
            let patterns = crate::read_json("infra/terraform/rules.json");
            world.rules = patterns
                .as_object()
                .into_iter()
                .flatten()
                .map(|(suffix, pattern)| (format!("{QUEUE}-{suffix}"), (QUEUE.to_owned(), pattern.clone())))
                .collect();
            world.catalogue.insert(
                "DescribeImages",
                (1..4).map(|n| json!({"imageId": format!("ami-{n}"), "rootDeviceName": "/dev/xvda", "blockDeviceMapping": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": 8}}]})).collect(),
            );
        });
        let capa = match managers::capa() {
            Some(manager) => Some(managers::start_capa(&plane, &kube, &manager, aws.url()).await),
            None => None,
        };
        let (mut nodes, joining, folder) = (
            JoinSet::new(),
            Arc::new(parking_lot::Mutex::new(true)),
            Scratch::new(),
        );
        nodes.spawn(follow_instances(
            aws.clone(),
            kube.clone(),
            plane.clone(),
            joining.clone(),
        ));
        let lab = Self {
            kubeconfig: folder.path.join("kubeconfig"),
            accounts: format!("{namespace}-system"),
            aws,
            kube,
            plane,
            capa,
            folder,
            joining,
            _nodes: nodes,
        };
        lab.allow(&["shared", "full", "optional"]);
        lab.point_agent_at(lab.plane.port).await;
        lab.grant(&documents(
            &std::fs::read_to_string(crate::source("deploy/poolwarden.yaml"))
                .expect("the manifest"),
        ))
        .await;
        lab.point_cluster_at(lab.plane.port).await;
        if !lab.plane.options.without.contains(&"cluster.x-k8s.io") {
            lab.cluster(json!({})).await;
        }
        lab
    }

    pub fn namespace(&self) -> &str {
        &self.kube.namespace
    }

    /// Limits the agent to these parts of the shipped IAM policy.
    pub fn allow(&self, parts: &[&str]) {
        self.aws.change(|world| {
            world
                .allowed
                .insert(agent::KEY.into(), crate::iam_actions(parts))
        });
    }

    /// Whether instances that start from now on register a Node.
    pub fn let_nodes_join(&self, join: bool) {
        *self.joining.lock() = join;
    }

    /// The account lives apart from the lab's namespace, so that it survives that namespace's deletion.
    pub async fn token(&self, account: &str, role: Option<&str>) -> String {
        let home = self.kube.within(&self.accounts_namespace());
        home.apply(json!({"kind": "Namespace", "metadata": {"name": home.namespace}}))
            .await;
        home.apply(json!({"kind": "ServiceAccount", "metadata": {"name": account}}))
            .await;
        if let Some(role) = role {
            home.apply(json!({
                "kind": "ClusterRoleBinding", "metadata": {"name": format!("{}-{account}", home.namespace)},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": home.namespace}],
            }))
            .await;
        }
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 86_400}});
        let issued = home
            .post(&format!("serviceaccounts/{account}/token"), &request)
            .await
            .expect("a token");
        issued["status"]["token"]
            .as_str()
            .expect("a token")
            .to_owned()
    }

    pub fn accounts_namespace(&self) -> String {
        self.accounts.clone()
    }

    async fn point_agent_at(&self, port: u16) {
        let token = self.token("poolwarden", None).await;
        self.folder.write(
            "kubeconfig",
            self.plane
                .kubeconfig(port, json!({"token": token}), &self.accounts_namespace())
                .to_string(),
        );
    }

    pub async fn point_cluster_at(&self, port: u16) {
        let token = self.token("workload", Some("cluster-admin")).await;
        self.set_kubeconfig(
            CLUSTER,
            &self
                .plane
                .kubeconfig(port, json!({"token": token}), "default")
                .to_string(),
        )
        .await;
    }

    pub async fn set_kubeconfig(&self, cluster: &str, kubeconfig: &str) {
        let metadata = json!({"name": format!("{cluster}-kubeconfig"), "labels": {"cluster.x-k8s.io/cluster-name": cluster}});
        self.kube.apply(json!({"kind": "Secret", "metadata": metadata, "stringData": {"value": kubeconfig}})).await;
    }

    /// Agents started from now on reach the management cluster through it.
    pub async fn management_proxy(&self) -> Proxy {
        let proxy = Proxy::to(self.plane.port).await;
        self.point_agent_at(proxy.port).await;
        proxy
    }

    pub async fn workload_proxy(&self) -> Proxy {
        let proxy = Proxy::to(self.plane.port).await;
        self.point_cluster_at(proxy.port).await;
        proxy
    }

    /// The binary with access to this lab, and nothing else in its environment.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(agent::binary());
        command
            .args(arguments)
            .env_clear()
            .envs(agent::aws_environment(self.aws.url(), agent::KEY))
            .env("KUBECONFIG", &self.kubeconfig);
        command
            .env("POOLWARDEN_QUEUE_URL", self.aws.queue_url(QUEUE))
            .env("POOLWARDEN_NAMESPACE", self.namespace());
        command
    }

    pub fn spawn(&self, mut command: Command) -> Agent {
        let port = free_port();
        let address = format!("127.0.0.1:{port}");
        command.env("POOLWARDEN_HTTP_ADDR", &address);
        Agent {
            process: Process::start(command, self.folder.path.join(format!("agent-{port}.log"))),
            address,
        }
    }

    /// Runs a command to its end. Gives whether it succeeded, and all that it printed.
    pub async fn run(&self, arguments: &[&str]) -> (bool, String) {
        let mut command = self.spawn(self.command(arguments));
        (command.exit().await.success(), command.process.log())
    }

    /// Its resync is so rare that only events and watches can explain what it does.
    pub async fn agent(&self) -> Agent {
        self.agent_with(&["--resync-period=1h"]).await
    }

    pub async fn agent_with(&self, flags: &[&str]) -> Agent {
        self.spawn(self.command(&[&["run", "--log-level=debug"], flags].concat()))
            .ready()
            .await
    }

    /// The agent's writes to Kubernetes so far, from the API server's audit log.
    pub fn kubernetes_writes(&self) -> Vec<String> {
        self.plane.writes_from(&self.accounts_namespace())
    }

    pub fn aws_calls(&self, action: &str) -> Vec<Call> {
        self.aws.read(|world| {
            world
                .calls_of(action)
                .filter(|call| call.key != "CAPA")
                .cloned()
                .collect()
        })
    }

    /// The agent's writes to AWS so far, apart from the queue.
    pub fn aws_writes(&self) -> Vec<String> {
        self.aws.read(|world| {
            let writes = world
                .calls
                .iter()
                .filter(|call| call.is_write() && call.service != "sqs" && call.key != "CAPA");
            writes.map(|call| call.action.clone()).collect()
        })
    }

    /// Waits for an agent with a short resync period to have read the groups this many more times.
    pub async fn resyncs(&self, count: usize) {
        let reads = || {
            self.aws_calls("DescribeLifecycleHooks").len()
                / self.aws.read(|world| world.groups.len().max(1))
        };
        let target = reads() + count;
        until("the agent has resynced", async || reads() >= target).await;
    }

    /// Waits for an agent with a short resync period to go through three resyncs without a write.
    async fn writes_cease(&self) {
        until("the agent has stopped writing", async || {
            let before = (self.kubernetes_writes(), self.aws_writes());
            self.resyncs(3).await;
            (self.kubernetes_writes(), self.aws_writes()) == before
        })
        .await;
    }

    /// Lets the fleet settle, then fails if a new agent writes anything. Gives that agent, which resyncs each second.
    pub async fn restart_in_silence(&self, mut agent: Agent) -> Agent {
        let resyncing = async || self.agent_with(&["--resync-period=1s"]).await;
        assert!(agent.stop(Signal::TERM).await.success());
        agent = resyncing().await;
        self.writes_cease().await;
        assert!(agent.stop(Signal::TERM).await.success());

        // The groups are then known well before the instances are.
        let slow = Fault {
            times: Some(1),
            ..Fault::new("DescribeInstances", Effect::Delay(Duration::from_secs(2)))
        };
        self.aws.change(|world| world.faults.push(slow));
        let (kubernetes, aws) = (self.kubernetes_writes().len(), self.aws_writes().len());
        agent = resyncing().await;
        self.resyncs(6).await;
        let written = [
            &self.kubernetes_writes()[kubernetes..],
            &self.aws_writes()[aws..],
        ]
        .concat();
        assert!(written.is_empty(), "a restart wrote {written:?}");
        agent
    }

    pub fn send(&self, message: impl FnOnce(&mut crate::aws::World) -> Value) {
        self.aws.change(|world| {
            let body = message(world);
            world.send(QUEUE, body);
        });
    }

    pub async fn queue_empties(&self) {
        until("the queue is empty", async || {
            self.aws.read(|world| world.queue(QUEUE).depth() == 0)
        })
        .await;
    }

    /// When `what` first happened to a node, or to a pod in the lab's namespace.
    pub fn moment(&self, what: &str, name: &str) -> Option<Moment> {
        let timeline = self.plane.kubelets.timeline.lock();
        timeline
            .get(&format!("{what} {name}"))
            .or(timeline.get(&format!("{what} {}/{name}", self.namespace())))
            .copied()
    }

    pub async fn happened(&self, what: &str, name: &str) -> Moment {
        until(&format!("{name} is {what}"), async || {
            self.moment(what, name).is_some()
        })
        .await;
        self.moment(what, name).expect("it has happened")
    }

    pub async fn register_node(&self, id: &str) {
        register(
            &self.kube,
            &self.aws.read(|world| world.instance(id).clone()),
        )
        .await;
    }
}

fn conditions(ready: &str) -> Value {
    let pressures = ["MemoryPressure", "DiskPressure", "PIDPressure"]
        .map(|kind| json!({"type": kind, "status": "False"}));
    pressures
        .into_iter()
        .chain([json!({"type": "Ready", "status": ready})])
        .collect()
}

async fn register(kube: &Kube, instance: &Instance) {
    let (name, room) = (
        instance.dns_name(),
        json!({"cpu": "8", "memory": "32Gi", "pods": "110"}),
    );
    let status = json!({"conditions": conditions("True"), "capacity": room, "allocatable": room, "nodeInfo": {"kubeletVersion": "v1.34.0"}});
    let labels = json!({"kubernetes.io/hostname": name, "lab": kube.namespace});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": {"providerID": instance.provider_id()}});
    if kube
        .post("nodes", &merged(node, json!({"status": status})))
        .await
        .is_err()
    {
        let _ = kube
            .try_patch(&format!("nodes/{name}/status"), json!({"status": status}))
            .await;
    }
}

/// Gives running instances a Node, and stops the kubelets of the others.
async fn follow_instances(
    aws: Simulator,
    kube: Kube,
    plane: Arc<ControlPlane>,
    joining: Arc<parking_lot::Mutex<bool>>,
) {
    use futures::StreamExt;
    let mut up = std::collections::HashSet::new();
    loop {
        let changed: Vec<Instance> = aws.read(|world| {
            std::mem::take(&mut world.changed)
                .iter()
                .filter_map(|id| world.instances.get(id).cloned())
                .collect()
        });
        let mut flipped = Vec::new();
        for instance in changed {
            let starts = instance.power == "running"
                && !instance.lifecycle.starts_with("Warmed")
                && up.insert(instance.id.clone());
            if starts {
                plane.kubelets.dead.lock().remove(&instance.dns_name());
            } else if instance.power != "running" && up.remove(&instance.id) {
                plane.kubelets.dead.lock().insert(instance.dns_name());
            } else {
                continue;
            }
            flipped.extend((!starts || *joining.lock()).then_some(instance));
        }
        let kube = &kube;
        futures::stream::iter(flipped)
            .for_each_concurrent(8, |instance| async move {
                if instance.power == "running" {
                    register(kube, &instance).await;
                } else if instance.power.starts_with("stop") {
                    let _ = kube
                        .try_patch(
                            &format!("nodes/{}/status", instance.dns_name()),
                            json!({"status": {"conditions": conditions("Unknown")}}),
                        )
                        .await;
                }
            })
            .await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
