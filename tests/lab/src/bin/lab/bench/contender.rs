//! Who does the draining.

use std::process::Command;

use futures::StreamExt;
use futures::future::join_all;
use lab::agent::{self, Agent};
use lab::kube::Kube;
use lab::{DRAIN_HOOK, Host, Lab, QUEUE, until};
use serde_json::json;

use super::fleet::Fleet;

pub const PODS_PER_NODE: usize = 10;
/// As many as the agent uses.
const CONNECTIONS: usize = 64;
/// Those of its five documented rules.
const NTH_EVENTS: [&str; 5] = [
    "EC2 Instance-terminate Lifecycle Action",
    "EC2 Spot Instance Interruption Warning",
    "EC2 Instance Rebalance Recommendation",
    "EC2 Instance State-change Notification",
    "AWS Health Event",
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Contender {
    Floor,
    ClusterApi,
    Standalone,
    Nth,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    ClusterApi,
    Standalone,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::ClusterApi => "Cluster API mode",
            Self::Standalone => "Standalone mode",
        }
    }
}

/// A contender that has started.
pub enum Handler {
    Bare(Kube),
    Process(Agent),
}

impl Handler {
    pub fn process(&self) -> Option<&Agent> {
        match self {
            Self::Bare(_) => None,
            Self::Process(agent) => Some(agent),
        }
    }

    /// The others hear of it from the queue.
    pub async fn drain_if_bare(&self, lab: &Lab, hosts: &[Host]) {
        if let Self::Bare(client) = self {
            bare_drain(lab, client, hosts).await;
        }
    }
}

pub fn pod_name(host: &Host, index: usize) -> String {
    format!("{}-{index}", host.id)
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Floor => "Floor",
            Self::ClusterApi => Mode::ClusterApi.name(),
            Self::Standalone => Mode::Standalone.name(),
            Self::Nth => "NTH tuned",
        }
    }

    pub fn mode(self) -> Option<Mode> {
        match self {
            Self::ClusterApi => Some(Mode::ClusterApi),
            Self::Standalone => Some(Mode::Standalone),
            Self::Floor | Self::Nth => None,
        }
    }

    pub async fn start(self, fleet: &Fleet, hosts: &[Host]) -> Handler {
        let lab = &fleet.lab;
        lab.aws.change(|world| world.queue(QUEUE).visible.clear());
        Handler::Process(match self {
            Self::Floor => return Handler::Bare(bare_client(fleet).await),
            Self::ClusterApi => {
                lab.policy(json!({})).await;
                let agent = fleet.spawn_agent(&[]).ready().await;
                lab.settled(hosts).await;
                agent
            }
            // It takes its limit of drains from the same variable as NTH.
            Self::Standalone => lab.nth(&[("WORKERS", "100")]).await,
            Self::Nth => Self::start_nth(fleet).await,
        })
    }

    /// It reads its credentials only where a pod has them, so it gets a mount namespace of its own.
    async fn start_nth(fleet: &Fleet) -> Agent {
        let lab = &fleet.lab;
        lab.aws
            .change(|world| world.queue(QUEUE).only = Some(&NTH_EVENTS));
        lab.folder
            .write("token", lab.token("nth", Some("cluster-admin")).await);
        lab.folder.write("ca.crt", &lab.plane.certificate);
        let script = "mount -t tmpfs none /var/run && account=/var/run/secrets/kubernetes.io/serviceaccount && mkdir -p $account && cp token ca.crt $account && exec \"$0\"";
        let mut command = Command::new("unshare");
        command
            .args([
                "--mount",
                "--map-root-user",
                "sh",
                "-c",
                script,
                &lab::variable("LAB_NTH").expect("LAB_NTH"),
            ])
            .current_dir(&lab.folder.path)
            .env_clear();
        command
            .env("PATH", "/usr/bin:/bin")
            .envs(agent::aws_environment(lab.aws.url(), "NTH"))
            .envs([
                ("ENABLE_SQS_TERMINATION_DRAINING", "true"),
                ("NODE_NAME", "bench"),
                ("QUEUE_URL", &lab.aws.queue_url(QUEUE)),
                ("AWS_ENDPOINT", lab.aws.url()),
                ("INSTANCE_METADATA_URL", lab.aws.url()),
                ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
                ("KUBERNETES_SERVICE_PORT", &fleet.port().to_string()),
                ("WORKERS", "100"),
                ("KUBE_API_QPS", "1000"),
                ("KUBE_API_BURST", "2000"),
            ]);
        let mut nth = lab.spawn(command);
        until("it has started", async || {
            nth.process.assert_running();
            nth.process.log().contains("Started monitoring")
        })
        .await;
        nth
    }
}

/// A service account, as the handlers have: an administrator's calls skip authorisation and flow control.
async fn bare_client(fleet: &Fleet) -> Kube {
    let lab = &fleet.lab;
    let user = json!({"token": lab.token("floor", Some("cluster-admin")).await});
    let kubeconfig = lab.plane.kubeconfig(fleet.port(), user, "default");
    let client = Kube::new(&kubeconfig, lab.kube.capi_version).await;
    // Its connections are open beforehand, as a handler's are.
    join_all((0..CONNECTIONS).map(|_| client.text("/version"))).await;
    client.within(&lab.kube.namespace)
}

/// The cordons and evictions alone, from a client that already knows every name.
async fn bare_drain(lab: &Lab, client: &Kube, hosts: &[Host]) {
    // The message's way here, and the completion's way back.
    let round_trip = lab.aws.read(|world| world.round_trip);
    if !round_trip.is_zero() {
        tokio::time::sleep(round_trip).await;
    }
    let cordon = async |host: &Host| {
        drop(
            client
                .patch(
                    &format!("nodes/{}", host.node),
                    json!({"spec": {"unschedulable": true}}),
                )
                .await,
        )
    };
    futures::stream::iter(hosts)
        .for_each_concurrent(CONNECTIONS, cordon)
        .await;
    let pods = |host| (0..PODS_PER_NODE).map(move |index| pod_name(host, index));
    let evict = async |pod: String| {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        client
            .post(&format!("pods/{pod}/eviction"), &eviction)
            .await
            .expect("an eviction");
    };
    futures::stream::iter(hosts.iter().flat_map(pods))
        .for_each_concurrent(CONNECTIONS, evict)
        .await;
    for host in hosts {
        while !pods(host).all(|pod| lab.moment("gone", &pod).is_some()) {
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
        lab.aws
            .read(|world| world.complete_hook(&host.id, DRAIN_HOOK));
    }
}
