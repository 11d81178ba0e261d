//! `protectDeletion`, against CAPA's own forced deletions.

use lab::agent::Agent;
use lab::{Host, Lab, until};
use serde_json::json;

use super::{host_control_plane, is_gone, timed};

/// Three nodes with a pod each. A budget keeps the first, `db`.
async fn populated(lab: &Lab) -> (Agent, Vec<Host>) {
    lab.allow(&["shared", "deletion"]);
    let hosts = lab.pool("web", 3, json!({})).await;
    host_control_plane(lab).await;
    lab.policy(json!({"protectDeletion": true})).await;
    let agent = lab.agent().await;
    lab.settled(&hosts).await;
    lab.pool_condition("web", "DrainsOnDeletion", "DeletionProtected")
        .await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    for host in &hosts[1..] {
        lab.pod(&host.id, host, json!({})).await;
    }
    (agent, hosts)
}

pub async fn of_a_pool(lab: &Lab) {
    let (_agent, hosts) = populated(lab).await;
    lab.kube.delete("machinepools/web").await;
    let refused = async || {
        lab.aws.read(|world| {
            let mut calls = world.calls.iter();
            calls.any(|call| {
                call.key == "CAPA"
                    && call.action == "DeleteAutoScalingGroup"
                    && call.error.is_some()
            })
        })
    };
    timed(
        "Shared: AWS refuses CAPA's deletion of a protected group",
        until("CAPA has tried", refused),
    )
    .await;
    lab.blocked(&hosts[0]).await;
    assert!(lab.is_untouched("db").await);

    lab.budget("db", 0).await;
    timed(
        "its last node is drained, and CAPA deletes the pool",
        is_gone(lab),
    )
    .await;
    for (host, pod) in hosts.iter().zip(["db", &hosts[1].id, &hosts[2].id]) {
        assert!(lab.completed(host).await.at >= lab.happened("exited", pod).await.at);
    }
}

pub async fn of_a_cluster(lab: &Lab) {
    let (_agent, _) = populated(lab).await;
    lab.kube.delete("clusters/demo").await;
    let gone = async || lab.kube.list("clusters").await.is_empty();
    timed(
        "a Cluster is deleted past a protected group and a budget",
        until("the Cluster is gone", gone),
    )
    .await;
    is_gone(lab).await;
}
