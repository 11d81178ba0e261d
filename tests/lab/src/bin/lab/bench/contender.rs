//! Who does the draining.

use std::process::Command;

use futures::StreamExt;
use lab::agent::{self, Agent};
use lab::kube::Kube;
use lab::{DRAIN_HOOK, Host, Lab, QUEUE, until};
use serde_json::json;

pub const PODS_PER_NODE: usize = 10;
/// As many as the agent uses.
const CONNECTIONS: usize = 24;
/// Those of its five documented rules.
const NTH_EVENTS: [&str; 5] = [
    "EC2 Instance-terminate Lifecycle Action",
    "EC2 Spot Instance Interruption Warning",
    "EC2 Instance Rebalance Recommendation",
    "EC2 Instance State-change Notification",
    "AWS Health Event",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Floor,
    Poolwarden,
    NthTuned,
    NthDefaults,
}

pub fn nth_binary() -> String {
    lab::variable("LAB_NTH").expect(
        "set LAB_NTH to an aws-node-termination-handler binary, or leave it out with --only floor,poolwarden,scale",
    )
}

pub fn pod_name(host: &Host, index: usize) -> String {
    format!("{}-{index}", host.id)
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Floor => "Floor",
            Self::Poolwarden => "poolwarden",
            Self::NthTuned => "NTH tuned",
            Self::NthDefaults => "NTH defaults",
        }
    }

    pub async fn start(self, lab: &Lab, hosts: &[Host]) -> Option<Agent> {
        lab.aws.change(|world| world.queue(QUEUE).visible.clear());
        match self {
            Self::Floor => None,
            Self::Poolwarden => {
                lab.policy(json!({})).await;
                let agent = lab.spawn(lab.command(&["run"])).ready().await;
                lab.settled(hosts).await;
                Some(agent)
            }
            Self::NthTuned | Self::NthDefaults => Some(self.start_nth(lab).await),
        }
    }

    /// It reads its credentials only where a pod has them, so it gets a mount namespace of its own.
    async fn start_nth(self, lab: &Lab) -> Agent {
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
                &nth_binary(),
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
                ("KUBERNETES_SERVICE_PORT", &lab.plane.port.to_string()),
            ]);
        if self == Self::NthTuned {
            command.envs([
                ("WORKERS", "100"),
                ("KUBE_API_QPS", "1000"),
                ("KUBE_API_BURST", "2000"),
            ]);
        }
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
pub async fn bare_client(lab: &Lab) -> Kube {
    let user = json!({"token": lab.token("floor", Some("cluster-admin")).await});
    let kubeconfig = lab.plane.kubeconfig(lab.plane.port, user, "default");
    Kube::new(&kubeconfig, lab.kube.capi_version)
        .await
        .within(&lab.kube.namespace)
}

/// The cordons and evictions alone, from a client that already knows every name.
pub async fn bare_drain(lab: &Lab, client: &Kube, hosts: &[Host]) {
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
