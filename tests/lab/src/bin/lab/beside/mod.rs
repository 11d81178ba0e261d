//! Coexistence with the real Cluster API and CAPA managers.

mod deletion;
mod ignition;
mod one_pool;

use std::time::Instant;

use lab::kube::{ControlPlane, Options, managers};
use lab::{Lab, until};
use serde_json::json;

async fn timed(what: &str, work: impl Future<Output = ()>) {
    let began = Instant::now();
    work.await;
    println!("{:>7.2}s  {what}", began.elapsed().as_secs_f64());
}

async fn own(lab: &Lab, ownership: &str) {
    lab.policy(json!({"ownership": ownership, "rollout": {"settle": "3s"}}))
        .await;
    let paused = async || {
        lab.kube.get("awsmachinepools/web").await["metadata"]["annotations"]
            .get("cluster.x-k8s.io/paused")
            .is_some()
    };
    until("the pool changes hands", async || {
        paused().await == (ownership == "Full")
    })
    .await;
}

async fn is_gone(lab: &Lab) {
    for plural in ["machinepools", "awsmachinepools", "machines", "awsmachines"] {
        until(&format!("there are no {plural}"), async || {
            lab.kube.list(plural).await.is_empty()
        })
        .await;
    }
    assert!(
        lab.aws
            .read(|world| world.groups.is_empty() && world.templates.is_empty())
    );
}

/// Cluster API gives Machines their Nodes only once the cluster has a control plane.
async fn host_control_plane(lab: &Lab) {
    let hosted = lab.hosted_control_plane(json!(true)).await;
    lab.kube
        .patch(
            "clusters/demo",
            json!({"spec": {"controlPlaneRef": hosted}}),
        )
        .await;
}

pub async fn run() {
    assert!(
        managers::capi().and(managers::capa()).is_some(),
        "set LAB_CAPI_MANAGER and LAB_CAPA_MANAGER"
    );
    let plane = ControlPlane::start(Options::default()).await;
    let lab = async || Lab::on(plane.clone()).await;
    deletion::of_a_pool(&lab().await).await;
    deletion::of_a_cluster(&lab().await).await;
    for version in ["2.3", "3.4"] {
        ignition::changes_hands(&lab().await, version).await;
    }
    one_pool::run(&lab().await).await;
    println!("All checks passed.");
}
