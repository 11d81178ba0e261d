//! Plays the Nodes of the simulated instances, and tells what happened on them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::aws::{Instance, Simulator};
use crate::kube::{ControlPlane, Kube, Moment, items};
use crate::{BAD_IMAGE, Lab, merged, until};

impl Lab {
    /// Whether instances that start from now on register a Node.
    pub fn let_nodes_join(&self, join: bool) {
        *self.joining.lock() = join;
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

    /// Makes the host's Node again with this patch, which can change what a Node's owner cannot.
    pub async fn replace_node(&self, host: &crate::Host, patch: Value) {
        let old = self.node(host).await;
        self.kube.delete(&format!("nodes/{}", host.node)).await;
        let metadata = json!({"name": host.node, "labels": old["metadata"]["labels"]});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": old["spec"], "status": old["status"]});
        self.kube
            .post("nodes", &merged(node, patch))
            .await
            .expect("a Node");
    }

    /// Gives the group's newest instance a Node that is Ready and has a start-up taint, once the group has `size` in service.
    pub async fn start_node(&self, group: &str, size: usize) -> crate::Host {
        let host = self
            .in_state(group, "InService", size)
            .await
            .pop()
            .expect("an instance");
        let taints = json!([{"key": "node.cilium.io/agent-not-ready", "effect": "NoSchedule"}]);
        self.register_tainted_node(&host.id, taints).await;
        host
    }

    /// Plays node-problem-detector.
    pub async fn set_condition(&self, host: &crate::Host, kind: &str, status: &str) {
        let mut all = items(&conditions("True")).to_vec();
        all.retain(|condition| condition["type"] != kind);
        all.push(json!({"type": kind, "status": status}));
        self.kube
            .set_status(&format!("nodes/{}", host.node), json!({"conditions": all}))
            .await;
    }

    /// Waits until the Node has, or no longer has, the taint of an outdated one.
    pub async fn tainted_outdated(&self, host: &crate::Host, is_tainted: bool) {
        let taint = json!({"key": "poolwarden.dev/outdated", "effect": "PreferNoSchedule"});
        until(
            &format!("{} has the outdated taint: {is_tainted}", host.node),
            async || items(&self.node(host).await["spec"]["taints"]).contains(&taint) == is_tainted,
        )
        .await;
    }

    pub async fn untaint(&self, host: &crate::Host) {
        let patch = json!({"spec": {"taints": null}});
        self.kube
            .patch(&format!("nodes/{}", host.node), patch)
            .await;
    }

    pub async fn register_node(&self, id: &str) {
        self.register_tainted_node(id, Value::Null).await;
    }

    pub async fn register_tainted_node(&self, id: &str, taints: Value) {
        let instance = self.aws.read(|world| world.instance(id).clone());
        register(&self.kube, &instance, taints).await;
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

async fn register(kube: &Kube, instance: &Instance, taints: Value) {
    let (name, room) = (
        instance.dns_name(),
        json!({"cpu": "8", "memory": "32Gi", "pods": "110"}),
    );
    let status = json!({"conditions": conditions("True"), "capacity": room, "allocatable": room, "nodeInfo": {"kubeletVersion": "v1.34.0"}});
    let labels = json!({"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": instance.zone, "lab": kube.namespace});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": {"providerID": instance.provider_id(), "taints": taints}});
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
pub(super) async fn follow_instances(
    aws: Simulator,
    kube: Kube,
    plane: Arc<ControlPlane>,
    joining: Arc<parking_lot::Mutex<bool>>,
) {
    use futures::StreamExt;
    let (mut up, mut down) = (HashSet::new(), HashSet::new());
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
                // A test may have stopped a new instance's kubelet before this loop has seen it start.
                if down.remove(&instance.dns_name()) {
                    plane.kubelets.dead.lock().remove(&instance.dns_name());
                }
            } else if instance.power != "running" && up.remove(&instance.id) {
                down.insert(instance.dns_name());
                plane.kubelets.dead.lock().insert(instance.dns_name());
            } else {
                continue;
            }
            let data = instance.template.as_ref().map(|(.., data)| data);
            let is_bad = data.is_some_and(|data| data["ImageId"] == BAD_IMAGE);
            if !starts || (*joining.lock() && !is_bad) {
                flipped.push(instance);
            }
        }
        let kube = &kube;
        futures::stream::iter(flipped)
            .for_each_concurrent(8, |instance| async move {
                if instance.power == "running" {
                    register(kube, &instance, Value::Null).await;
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
