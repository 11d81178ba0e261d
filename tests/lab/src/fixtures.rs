//! The objects that experiments are made of, and the conditions that they wait for.

use serde_json::{Value, json};

use crate::agent::Agent;
use crate::aws::{Ending, Place, REGION};
use crate::kube::{EXIT_AFTER, items};
use crate::{CLUSTER, Lab, until};

pub const DRAIN_HOOK: &str = "poolwarden-drain";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

/// An instance, by each of its names.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub id: String,
    pub node: String,
    pub pair: String,
}

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: Value) -> Value {
    let (Some(fields), Value::Object(changes)) = (base.as_object_mut(), &patch) else {
        return patch;
    };
    for (name, change) in changes {
        let old = fields.remove(name).unwrap_or_default();
        fields.extend((!change.is_null()).then(|| (name.clone(), merged(old, change.clone()))));
    }
    base
}

impl Lab {
    pub fn reference(&self, group: &str, kind: &str, name: &str) -> Value {
        match self.kube.capi_version {
            "v1beta1" => {
                json!({"apiVersion": format!("{group}/v1beta2"), "kind": kind, "name": name})
            }
            _ => json!({"apiGroup": group, "kind": kind, "name": name}),
        }
    }

    /// The lab's Cluster, with a patch to its AWSCluster's spec.
    pub async fn cluster(&self, aws_spec: Value) {
        self.named_cluster(CLUSTER, aws_spec).await;
    }

    /// The AWSCluster is paused and given a status, so that a real CAPA builds no network.
    pub async fn named_cluster(&self, name: &str, aws_spec: Value) {
        let subnets = json!([{"id": "subnet-1", "availabilityZone": "us-east-1a", "isPublic": false}, {"id": "subnet-2", "availabilityZone": "us-east-1b", "isPublic": false}]);
        let endpoint = json!({"host": "127.0.0.1", "port": self.plane.port});
        let spec = merged(
            json!({"region": REGION, "controlPlaneEndpoint": endpoint, "network": {"vpc": {"id": "vpc-1"}, "subnets": subnets}}),
            aws_spec,
        );
        self.kube.apply(json!({"kind": "AWSClusterControllerIdentity", "metadata": {"name": "default"}, "spec": {"allowedNamespaces": {}}})).await;
        self.kube.apply(json!({"kind": "AWSCluster", "metadata": {"name": name, "annotations": {"cluster.x-k8s.io/paused": "true"}}, "spec": spec})).await;
        let groups =
            json!({"node": {"id": "sg-node", "name": "node"}, "lb": {"id": "sg-lb", "name": "lb"}});
        self.kube
            .set_status(
                &format!("awsclusters/{name}"),
                json!({"ready": true, "networkStatus": {"securityGroups": groups}}),
            )
            .await;
        let spec = json!({"infrastructureRef": self.reference(INFRASTRUCTURE, "AWSCluster", name)});
        self.kube
            .apply(json!({"kind": "Cluster", "metadata": {"name": name}, "spec": spec}))
            .await;
        if crate::kube::managers::capi().is_some() && self.plane.options.without.is_empty() {
            self.mark_initialized(&format!("clusters/{name}")).await;
        }
    }

    /// Cluster API never takes this back, which stands in for a control plane.
    async fn mark_initialized(&self, path: &str) {
        until("Cluster API has seen the infrastructure", async || {
            self.kube.get(path).await["status"]["initialization"]["infrastructureProvisioned"]
                == true
        })
        .await;
        let condition = json!({"type": "ControlPlaneInitialized", "status": "True", "reason": "Initialized", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        until("the control plane counts as initialized", async || {
            self.kube
                .set_status(
                    path,
                    json!({"conditions": [condition], "initialization": {"controlPlaneInitialized": true}}),
                )
                .await;
            self.kube.annotate(path, "lab/wake", Some(&fastrand::u32(..).to_string())).await;
            until("Cluster API has reconciled", async || {
                items(&self.kube.get(path).await["status"]["conditions"]).len() > 2
            })
            .await;
            items(&self.kube.get(path).await["status"]["conditions"])
                .iter()
                .any(|seen| seen["type"] == condition["type"] && seen["status"] == "True")
        })
        .await;
    }

    /// A reference to a control plane object with this `status.externalManagedControlPlane`.
    pub async fn hosted_control_plane(&self, managed: Value) -> Value {
        self.kube
            .apply(json!({"kind": "HostedControlPlane", "metadata": {"name": "hosted"}}))
            .await;
        self.kube
            .set_status(
                "hostedcontrolplanes/hosted",
                json!({"initialized": true, "externalManagedControlPlane": managed}),
            )
            .await;
        self.reference(
            "controlplane.cluster.x-k8s.io",
            "HostedControlPlane",
            "hosted",
        )
    }

    pub async fn policy(&self, spec: Value) {
        self.kube
            .apply(json!({"kind": "PoolPolicy", "metadata": {"name": "default"}, "spec": spec}))
            .await;
    }

    pub async fn bootstrap_secret(&self, name: &str, user_data: &str) {
        let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": CLUSTER}});
        self.kube.apply(json!({"kind": "Secret", "metadata": metadata, "stringData": {"value": user_data, "format": "cloud-config"}})).await;
    }

    /// A MachinePool and its infrastructure pool, with nothing in AWS.
    pub async fn pool_objects(
        &self,
        cluster: &str,
        kind: &str,
        name: &str,
        replicas: usize,
        spec: Value,
    ) {
        let defaults = match kind {
            "AWSMachinePool" => {
                json!({"minSize": 0, "maxSize": 100.max(replicas), "awsLaunchTemplate": {"instanceType": "m5.large", "ami": {"id": "ami-1"}}})
            }
            _ => json!({"eksNodegroupName": name}),
        };
        self.bootstrap_secret(&format!("{name}-bootstrap"), "#cloud-config\n# token one")
            .await;
        self.kube
            .apply(
                json!({"kind": kind, "metadata": {"name": name}, "spec": merged(defaults, spec)}),
            )
            .await;
        let machine = json!({
            "clusterName": cluster, "version": "v1.34.0", "bootstrap": {"dataSecretName": format!("{name}-bootstrap")},
            "infrastructureRef": self.reference(INFRASTRUCTURE, kind, name),
        });
        let spec =
            json!({"clusterName": cluster, "replicas": replicas, "template": {"spec": machine}});
        self.kube
            .apply(json!({"kind": "MachinePool", "metadata": {"name": name, "labels": {"pool": name}}, "spec": spec}))
            .await;
    }

    /// An AWSMachinePool and its group, whose instances have joined.
    pub async fn pool(&self, name: &str, size: usize, spec: Value) -> Vec<Host> {
        let spot = !spec["awsLaunchTemplate"]["spotMarketOptions"].is_null();
        if self.capa.is_none() {
            self.aws
                .change(|world| world.add_group(Place::default(), name, CLUSTER, size).spot = spot);
        }
        self.pool_objects(CLUSTER, "AWSMachinePool", name, size, spec)
            .await;
        self.joined(name, size).await
    }

    pub async fn spot_pool(&self, name: &str, size: usize) -> Vec<Host> {
        self.pool(
            name,
            size,
            json!({"awsLaunchTemplate": {"spotMarketOptions": {}}}),
        )
        .await
    }

    /// Through the MachinePool. Without a real CAPA, the lab passes it on to the group.
    pub async fn scale(&self, pool: &str, replicas: usize) {
        self.scale_objects(pool, replicas).await;
        if self.capa.is_none() {
            self.aws
                .change(|world| world.group(pool).desired = replicas);
        }
    }

    pub async fn scale_objects(&self, pool: &str, replicas: usize) {
        self.kube
            .patch(
                &format!("machinepools/{pool}"),
                json!({"spec": {"replicas": replicas}}),
            )
            .await;
    }

    pub fn host(&self, id: &str) -> Host {
        let instance = self.aws.read(|world| world.instance(id).clone());
        let group = instance.group.as_deref().unwrap_or_default();
        Host {
            id: id.into(),
            node: instance.dns_name(),
            pair: format!("{}-{id}", group.trim_start_matches("eks-")),
        }
    }

    /// The group's instances in a state, oldest first, once there are exactly `count`.
    pub async fn in_state(&self, group: &str, lifecycle: &str, count: usize) -> Vec<Host> {
        let mut ids = Vec::new();
        until(
            &format!("{group} has {count} instances in {lifecycle}"),
            async || {
                ids = self.aws.read(|world| world.members(group, lifecycle));
                ids.len() == count
            },
        )
        .await;
        ids.iter().map(|id| self.host(id)).collect()
    }

    pub async fn joined(&self, group: &str, count: usize) -> Vec<Host> {
        let hosts = self.in_state(group, "InService", count).await;
        for host in &hosts {
            until("the Node has joined", async || {
                !self.node(host).await.is_null()
            })
            .await;
        }
        hosts
    }

    /// The usual start: a pool `web` under a policy, with its pairs and its drain hook in place.
    pub async fn serving(&self, size: usize, policy: Value) -> (Agent, Vec<Host>) {
        let hosts = self.spot_pool("web", size).await;
        self.policy(policy).await;
        let agent = self.agent().await;
        self.settled(&hosts).await;
        (agent, hosts)
    }

    pub async fn settled(&self, hosts: &[Host]) {
        self.paired(hosts).await;
        until("the policy is Ready", async || {
            let policy = self.kube.get("poolpolicies/default").await;
            let ready = &policy["status"]["conditions"][0];
            ready["status"] == "True"
                && ready["observedGeneration"] == policy["metadata"]["generation"]
                && !items(&policy["status"]["pools"]).is_empty()
        })
        .await;
        self.queue_empties().await;
    }

    pub async fn paired(&self, hosts: &[Host]) {
        for host in hosts {
            until(&format!("Machine {} is Running", host.pair), async || {
                let status = &self.machine(host).await["status"];
                status["phase"] == "Running" && status["nodeRef"]["name"] == host.node
            })
            .await;
        }
    }

    pub async fn unpaired(&self, host: &Host) {
        until(&format!("the pair {} is gone", host.pair), async || {
            self.machine(host).await.is_null() && self.aws_machine(host).await.is_null()
        })
        .await;
    }

    /// The pair and the Node are both gone.
    pub async fn removed(&self, host: &Host) {
        self.unpaired(host).await;
        until("the Node is gone", async || self.node(host).await.is_null()).await;
    }

    pub async fn node(&self, host: &Host) -> Value {
        self.kube.get(&format!("nodes/{}", host.node)).await
    }

    pub async fn is_cordoned(&self, host: &Host) -> bool {
        self.node(host).await["spec"]["unschedulable"] == true
    }

    pub async fn machine(&self, host: &Host) -> Value {
        self.kube.get(&format!("machines/{}", host.pair)).await
    }

    pub async fn aws_machine(&self, host: &Host) -> Value {
        self.kube.get(&format!("awsmachines/{}", host.pair)).await
    }

    /// The Retirement's status, once it passes the test.
    pub async fn retirement(
        &self,
        host: &Host,
        what: &str,
        test: impl Fn(&Value) -> bool,
    ) -> Value {
        let mut status = Value::Null;
        until(&format!("Retirement {} {what}", host.id), async || {
            status = self.kube.get(&format!("retirements/{}", host.id)).await["status"].take();
            test(&status)
        })
        .await;
        status
    }

    pub async fn phase(&self, host: &Host, phase: &str) -> Value {
        self.retirement(host, &format!("is {phase}"), |status| {
            status["phase"] == phase
        })
        .await
    }

    pub async fn blocked(&self, host: &Host) -> Value {
        self.retirement(host, "names a budget", |status| {
            items(&status["blockers"])
                .iter()
                .any(|blocker| blocker["budget"].is_string())
        })
        .await
    }

    pub async fn pool_status(&self, pool: &str) -> Value {
        let policies = self.kube.list("poolpolicies").await;
        policies
            .iter()
            .flat_map(|policy| items(&policy["status"]["pools"]))
            .find(|entry| entry["name"] == pool)
            .cloned()
            .unwrap_or_default()
    }

    /// The message of a pool's condition, once it has this reason.
    pub async fn pool_condition(&self, pool: &str, kind: &str, reason: &str) -> String {
        let mut message = None;
        until(&format!("{kind} of {pool} is {reason}"), async || {
            let status = self.pool_status(pool).await;
            let condition = items(&status["conditions"])
                .iter()
                .find(|condition| condition["type"] == kind && condition["reason"] == reason);
            message = condition
                .map(|condition| condition["message"].as_str().unwrap_or_default().to_owned());
            message.is_some()
        })
        .await;
        message.unwrap_or_default()
    }

    /// The message of an Event with this reason, once there is one.
    pub async fn event(&self, reason: &str) -> String {
        let path = format!("events?fieldSelector=reason={reason}");
        until(&format!("there is an Event {reason}"), async || {
            !self.kube.list(&path).await.is_empty()
        })
        .await;
        self.kube.list(&path).await[0]["message"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }

    /// Waits for the agent to complete a hook of the instance with CONTINUE.
    pub async fn completed(&self, host: &Host) -> Ending {
        until(&format!("the hook of {} ends", host.id), async || {
            self.aws.read(|world| world.ending(&host.id)).is_some()
        })
        .await;
        let ending = self
            .aws
            .read(|world| world.ending(&host.id))
            .expect("it has ended");
        assert!(
            ending.result == "CONTINUE" && !ending.timed_out,
            "{ending:?}"
        );
        ending
    }

    pub fn is_held(&self, host: &Host) -> bool {
        self.aws
            .read(|world| !world.instance(&host.id).actions.is_empty())
    }

    pub fn pod_manifest(name: &str, node: Option<&str>, exit_millis: u64) -> Value {
        json!({
            "kind": "Pod",
            "metadata": {"name": name, "labels": {"app": name}, "annotations": {EXIT_AFTER: exit_millis.to_string()}},
            "spec": {"nodeName": node, "containers": [{"name": "app", "image": "app"}]},
        })
    }

    /// A running pod labelled `app=<name>`, with a patch to its manifest.
    pub async fn pod(&self, name: &str, host: &Host, patch: Value) {
        self.kube
            .apply(merged(
                Self::pod_manifest(name, Some(&host.node), 100),
                patch,
            ))
            .await;
        until(&format!("pod {name} runs"), async || {
            self.kube.get(&format!("pods/{name}")).await["status"]["phase"] == "Running"
        })
        .await;
    }

    /// A pod whose budget, of the same name, allows no disruption.
    pub async fn guarded_pod(&self, name: &str, host: &Host, patch: Value) {
        self.pod(name, host, patch).await;
        self.budget(name, 1).await;
    }

    pub async fn budget(&self, app: &str, min_available: usize) {
        let spec =
            json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
        self.kube
            .apply(json!({"kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec}))
            .await;
        until("the budget is computed", async || {
            let budget = self.kube.get(&format!("poddisruptionbudgets/{app}")).await;
            budget["status"]["observedGeneration"] == budget["metadata"]["generation"]
        })
        .await;
    }

    /// Spread over the lab's nodes, and ready.
    pub async fn deployment(&self, name: &str, replicas: usize, exit_millis: u64) {
        let selector = json!({"matchLabels": {"app": name}});
        let spread = json!([{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}]);
        let placement = json!({"kind": null, "metadata": {"name": null}, "spec": {"nodeName": null, "nodeSelector": {"lab": self.namespace()}, "topologySpreadConstraints": spread}});
        let template = merged(Self::pod_manifest(name, None, exit_millis), placement);
        self.kube.apply(json!({"kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": replicas, "selector": selector, "template": template}})).await;
        until(&format!("{name} is ready"), async || {
            self.kube.get(&format!("deployments/{name}")).await["status"]["readyReplicas"]
                == replicas
        })
        .await;
    }

    /// Follows an app's pods from now on. The function gives the fewest that were ready at once.
    pub async fn watch_availability(&self, app: &str) -> impl Fn() -> usize + use<> {
        use futures::StreamExt;
        let serves = |pod: &Value| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let initial = self
            .kube
            .list(&format!("pods?labelSelector=app={app}"))
            .await;
        let mut ready: std::collections::HashSet<String> = initial
            .iter()
            .filter(|pod| serves(pod))
            .map(|pod| pod["metadata"]["uid"].to_string())
            .collect();
        let fewest = std::sync::Arc::new(parking_lot::Mutex::new(ready.len()));
        let (mut pods, app, noted) = (self.kube.watch("pods"), app.to_owned(), fewest.clone());
        tokio::spawn(async move {
            while let Some((pod, gone)) = pods.next().await {
                let uid = pod["metadata"]["uid"].to_string();
                let _ = if serves(&pod) && !gone && pod["metadata"]["labels"]["app"] == app {
                    ready.insert(uid)
                } else {
                    ready.remove(&uid)
                };
                let mut noted = noted.lock();
                *noted = ready.len().min(*noted);
            }
        });
        move || *fewest.lock()
    }

    /// The pod has not been told to leave.
    pub async fn is_untouched(&self, pod: &str) -> bool {
        let pod = self.kube.get(&format!("pods/{pod}")).await;
        !pod.is_null() && pod["metadata"]["deletionTimestamp"].is_null()
    }
}
