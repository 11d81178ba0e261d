//! Pods that come back, never start or ask for time, the agent's own, and Cluster API's timeouts.

use lab::kube::{EXIT_AFTER, name_of};
use lab::{Lab, merged, until};
use serde_json::json;

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

#[tokio::test]
async fn a_pod_that_tolerates_the_cordon_is_evicted_three_times_at_most_and_named() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({"drain": {"timeout": "6s"}})).await;
    let spec = json!({"nodeName": null, "nodeSelector": {"kubernetes.io/hostname": hosts[0].node}, "tolerations": [{"operator": "Exists"}]});
    let template = merged(
        Lab::pod_manifest("sticky", None, 0),
        json!({"kind": null, "metadata": {"name": null}, "spec": spec}),
    );
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": "sticky"}}, "template": template});
    lab.kube
        .apply(json!({"kind": "Deployment", "metadata": {"name": "sticky"}, "spec": spec}))
        .await;
    until("it runs", async || {
        lab.kube.get("deployments/sticky").await["status"]["readyReplicas"] == 1
    })
    .await;
    // Alone, a pod that exits before its successor is bound would leave the node empty, and end the drain.
    lab.guarded_pod("tenant", &hosts[0], json!({})).await;

    lab.scale_in(&hosts[0]);
    lab.retirement(&hosts[0], "names the pod", |status| {
        status["message"].to_string().contains("keeps putting pods")
    })
    .await;
    lab.completed(&hosts[0]).await;
    let evictions = lab
        .kubernetes_writes()
        .iter()
        .filter(|write| write.contains("/sticky-") && write.contains("eviction"))
        .count();
    assert!((1..=3).contains(&evictions), "{evictions} evictions");
}

#[tokio::test]
async fn only_a_pod_with_work_to_finish_is_awaited_and_only_for_as_long_as_it_asks() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    let asking = |wish: &str| json!({"metadata": {"annotations": {DO_NOT_DISRUPT: wish}}});
    for (name, patch) in [
        ("unpulled", asking("true")),
        ("young", asking("30m")),
        ("old", asking("30m")),
        (
            "batch",
            json!({"metadata": {"labels": {"cluster.x-k8s.io/drain": "WaitCompleted"}}}),
        ),
    ] {
        lab.pod(name, &hosts[0], patch).await;
    }
    let waiting = json!([{"name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": "ImagePullBackOff"}}}]);
    lab.kube
        .set_status(
            "pods/unpulled",
            json!({"phase": "Pending", "containerStatuses": waiting}),
        )
        .await;
    let started = |ago: i64| json!({"startTime": lab::aws::iso((lab::aws::wall_clock() / 1000 - ago) * 1000)});
    lab.kube.set_status("pods/young", started(0)).await;
    lab.kube.set_status("pods/old", started(30 * 60 - 5)).await;

    lab.scale_in(&hosts[0]);
    lab.happened("gone", "unpulled").await;
    lab.happened("gone", "old").await;
    lab.retirement(&hosts[0], "waits for two", |status| {
        status["podsRemaining"] == 2
    })
    .await;
    assert!(lab.is_untouched("young").await && lab.is_untouched("batch").await);
}

#[tokio::test]
async fn cluster_apis_timeouts_beat_the_policys_and_zero_means_none() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({"drain": {"timeout": "1s"}})).await;
    let limits = |seconds: u32| json!({"deletion": {"nodeDrainTimeoutSeconds": seconds, "nodeVolumeDetachTimeoutSeconds": seconds}});
    lab.kube
        .patch(
            "machinepools/web",
            json!({"spec": {"template": {"spec": limits(0)}}}),
        )
        .await;
    lab.kube
        .patch(
            &format!("machines/{}", hosts[1].pair),
            json!({"spec": limits(4)}),
        )
        .await;
    let volume =
        json!({"volumesAttached": [{"name": "kubernetes.io/csi/ebs^vol-1", "devicePath": ""}]});
    lab.kube
        .set_status(&format!("nodes/{}", hosts[1].node), volume)
        .await;
    lab.guarded_pod("patient", &hosts[0], json!({})).await;
    lab.guarded_pod("hurried", &hosts[1], json!({})).await;

    lab.aws
        .change(|world| world.scale_in(&[&hosts[0].id, &hosts[1].id]));
    lab.completed(&hosts[1]).await;
    assert!(lab.is_untouched("patient").await && lab.is_held(&hosts[0]));
}

#[tokio::test]
async fn our_own_replicas_neither_hold_nor_cost_a_hook_when_the_group_scales_to_zero() {
    // Its own cluster, in which no other lab has a Node for a successor.
    let plane = lab::kube::ControlPlane::start(lab::kube::Options::default()).await;
    let lab = Lab::on(plane).await.as_nth().await;
    let hosts = lab.tagged_group(2).await;
    let ours = json!({"metadata": {"labels": {"app": "poolwarden", "app.kubernetes.io/name": "poolwarden"}}});
    lab.pod("leader", &hosts[0], ours.clone()).await;
    lab.pod("standby", &hosts[1], ours).await;
    lab.budget("poolwarden", 1).await;
    lab.pod(
        "app",
        &hosts[1],
        json!({"metadata": {"annotations": {EXIT_AFTER: "4000"}}}),
    )
    .await;
    let _agent = lab.nth(&[("POD_NAME", "leader")]).await;

    lab.aws.change(|world| world.group("web").desired = 0);
    let (own, other) = (
        lab.completed(&hosts[0]).await,
        lab.completed(&hosts[1]).await,
    );
    assert!(own.at >= other.at, "the agent's instance goes last");
    for pod in lab.kube.list("pods").await {
        assert_ne!(name_of(&pod), "app");
    }
}
