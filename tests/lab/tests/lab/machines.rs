//! Any kind of control plane, and Machines outside pools.

use lab::{CLUSTER, Lab, until};
use serde_json::json;

const PRE_DRAIN: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/poolwarden";
const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";

#[tokio::test]
async fn nodes_are_drained_and_deleted_under_every_kind_of_control_plane() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(10, json!({})).await;
    let mut hosts = hosts.iter();
    for with_control_plane_machine in [false, true] {
        if with_control_plane_machine {
            lab.lone_machine(
                "control-plane",
                json!({CONTROL_PLANE: "", "cluster.x-k8s.io/cluster-name": CLUSTER}),
            )
            .await;
        }
        for variant in ["true", "false", "missing", "not found", "no reference"] {
            let reference = lab
                .hosted_control_plane(json!(variant.parse::<bool>().ok()))
                .await;
            if variant == "not found" {
                lab.kube.delete("hostedcontrolplanes/hosted").await;
            }
            lab.kube
                .patch(
                    "clusters/demo",
                    json!({"spec": {"controlPlaneRef": (variant != "no reference").then_some(reference)}}),
                )
                .await;
            let host = hosts.next().unwrap();
            lab.pod(&host.id, host, json!({})).await;

            lab.kube.delete(&format!("machines/{}", host.pair)).await;
            lab.removed(host).await;
            assert!(
                lab.moment("exited", &host.id).is_some_and(
                    |exit| exit.at <= lab.aws.read(|world| world.ending(&host.id)).unwrap().at
                ),
                "{variant}"
            );
        }
    }
}

#[tokio::test]
async fn a_selected_worker_machine_gets_our_drain_and_its_notices_delete_it() {
    let lab = Lab::start().await;
    let mut workers = Vec::new();
    for name in ["deleted", "interrupted", "maintained"] {
        workers.push(lab.lone_machine(name, json!({"role": "worker"})).await);
    }
    let unselected = lab.lone_machine("unselected", json!({})).await;
    lab.policy(json!({"machines": {"selector": {"matchLabels": {"role": "worker"}}}}))
        .await;
    let _agent = lab.agent().await;
    for host in &workers {
        until("it carries our hooks", async || {
            lab.machine(host).await["metadata"]["annotations"][PRE_DRAIN].is_string()
        })
        .await;
        lab.guarded_pod(
            &host.pair,
            host,
            json!({"spec": {"terminationGracePeriodSeconds": 5}}),
        )
        .await;
    }

    lab.kube.delete("machines/deleted").await;
    // The notices wait for no place, and would take the only one first.
    lab.blocked(&workers[0]).await;
    lab.warn(&workers[1]);
    lab.send(|world| world.scheduled_change(&[&workers[2].id, &unselected.id], 1800, "upcoming"));
    for host in &workers {
        lab.blocked(host).await;
        until("its Machine is deleted", async || {
            lab.machine(host).await["metadata"]["deletionTimestamp"].is_string()
        })
        .await;
        assert!(lab.aws_machine(host).await["metadata"]["deletionTimestamp"].is_null());
        lab.budget(&host.pair, 0).await;
        lab.terminate_once_deleted(host).await;
        assert_eq!(lab.phase(host, "Completed").await["outcome"], "Drained");
    }
    assert!(lab.aws_writes().is_empty());
    assert!(
        !lab.kubernetes_writes()
            .iter()
            .any(|write| write.contains("awsmachines")
                || write.contains("unselected")
                || write.contains(&unselected.id))
    );
}

#[tokio::test]
async fn a_control_plane_machine_is_never_touched_and_a_worker_loses_our_hooks_with_its_policy() {
    let lab = Lab::start().await;
    let (control_plane, worker) = (
        lab.lone_machine("control-plane", json!({CONTROL_PLANE: ""}))
            .await,
        lab.lone_machine("worker", json!({})).await,
    );
    lab.policy(json!({"machines": {}})).await;
    let _agent = lab.agent().await;
    until("the worker carries our hooks", async || {
        lab.machine(&worker).await["metadata"]["annotations"][PRE_DRAIN].is_string()
    })
    .await;

    lab.warn(&control_plane);
    lab.queue_empties().await;
    lab.order(&control_plane).await;
    lab.phase(&control_plane, "Rejected").await;
    assert!(
        !lab.kubernetes_writes()
            .iter()
            .any(|write| write.contains("control-plane") || write.contains("nodes"))
    );

    lab.kube.delete("poolpolicies/default").await;
    until("the policy goes", async || {
        lab.kube.get("poolpolicies/default").await.is_null()
    })
    .await;
    let machine = lab.machine(&worker).await;
    assert!(
        machine["metadata"]["annotations"].is_null()
            && machine["metadata"]["deletionTimestamp"].is_null()
    );
}
