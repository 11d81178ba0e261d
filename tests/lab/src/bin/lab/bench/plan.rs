//! `poolwarden plan` on a large cluster.

use std::time::{Duration, Instant};

use futures::StreamExt;
use lab::kube::{ControlPlane, Options};
use lab::{Lab, merged, until_within};
use serde_json::{Value, json};

const NODES: usize = 1000;
const WORKLOADS: usize = 1000;
const REPLICAS: usize = 30;
const PATIENCE: Duration = Duration::from_secs(3600);

/// About as large as a real pod. The lab runs no StatefulSet controller, so its pods stay as they are made.
fn pod(owner: &Value, index: usize, node: &str) -> Value {
    let (name, uid) = (lab::kube::name_of(owner), &owner["metadata"]["uid"]);
    let owners = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": uid, "controller": true}]);
    let variables =
        (0..30).map(|number| json!({"name": format!("SETTING_{number}"), "value": "x".repeat(40)}));
    let container = json!({"name": "app", "image": "app", "env": Vec::from_iter(variables)});
    let own = json!({"apiVersion": "v1", "metadata": {"labels": {"app": name}, "ownerReferences": owners}, "spec": {"containers": [container]}});
    merged(
        Lab::pod_manifest(&format!("{name}-{index}"), Some(node), 0),
        own,
    )
}

pub async fn measure() -> String {
    let options = Options {
        without: &["cluster.x-k8s.io", "poolwarden.dev"],
        audit: false,
        machine_controller: false,
        ..Options::default()
    };
    let lab = Lab::on(ControlPlane::start(options).await).await;
    lab.aws.change(|world| world.lose_events = 1.0);
    lab.add_tagged_group("web", "here", NODES);
    until_within(PATIENCE, "every Node has joined", async || {
        lab.plane.kubelets.nodes.lock().len() == NODES
    })
    .await;
    let nodes = Vec::from_iter(lab.plane.kubelets.nodes.lock().iter().cloned());
    for number in 0..WORKLOADS {
        let (name, kube) = (
            format!("app-{number}"),
            &lab.kube.within(&format!("team-{}", number % 50)),
        );
        let selector = json!({"matchLabels": {"app": name}});
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app"}]}});
        kube.apply(json!({"kind": "Namespace", "metadata": {"name": kube.namespace}}))
            .await;
        let owner = kube.apply(json!({"kind": "StatefulSet", "metadata": {"name": name}, "spec": {"replicas": REPLICAS, "selector": selector, "template": template}})).await;
        let pods = (0..REPLICAS)
            .map(|index| pod(&owner, index, &nodes[(number * REPLICAS + index) % NODES]));
        futures::stream::iter(pods)
            .for_each_concurrent(8, async |pod| {
                drop(kube.post("pods", &pod).await.expect("a pod"))
            })
            .await;
        kube.apply(json!({"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": {"maxUnavailable": 1, "selector": selector}})).await;
    }
    let kubeconfig = lab
        .folder
        .write("admin", lab.plane.admin_kubeconfig().to_string());
    let command = || {
        let mut command = lab.command(&["plan"]);
        command.env_clear().env("KUBECONFIG", &kubeconfig);
        command
    };
    until_within(PATIENCE, "all is clear", async || {
        lab.spawn(command()).exit().await.success()
    })
    .await;

    let (lists, began, mut peak) = (lab.kube.lists("").await, Instant::now(), 0);
    let mut running = lab.spawn(command());
    while running.process.exit_status().is_none() {
        peak = running.process.try_status_field("VmHWM").unwrap_or(peak);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let (time, lists) = (
        began.elapsed().as_secs_f64(),
        lab.kube.lists("").await - lists,
    );
    format!(
        "{}\n| Time | List calls | Peak memory |\n|--:|--:|--:|\n| {time:.1} s | {lists} | {} MB |",
        running.process.log(),
        peak / 1024
    )
}
