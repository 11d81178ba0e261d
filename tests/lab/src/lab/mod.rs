//! One experiment: a namespace with a Cluster, its own AWS, and the agents that serve it.

mod access;
mod agents;
mod nodes;

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use self::nodes::follow_instances;
use crate::aws::{Place, Rule, Simulator};
use crate::kube::{ControlPlane, Kube, Options, documents, managers};
use crate::process::{Process, Scratch};
use crate::until;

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

    /// On a control plane of its own, for what concerns a whole cluster.
    pub async fn alone() -> Self {
        Self::on(ControlPlane::start(Options::default()).await).await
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
                .map(|(suffix, pattern)| (format!("{QUEUE}-{suffix}"), Rule { pattern: pattern.clone(), queue: Some(QUEUE.to_owned()) }))
                .collect();
            world.catalogue.insert(
                "DescribeImages",
                ["1", "2", "3", "bad"].into_iter().map(|n| json!({"imageId": format!("ami-{n}"), "rootDeviceName": "/dev/xvda", "blockDeviceMapping": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": 8}}]})).collect(),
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
        lab.allow(&["shared", "full", "ignition", "optional"]);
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
}
