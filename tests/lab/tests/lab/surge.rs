//! Surges with Kubernetes' own controllers, and the receipts of drains.

use std::time::Duration;

use lab::admission::Verdict;
use lab::kube::name_of;
use lab::process::Signal;
use lab::{CLUSTER, Host, Lab, merged, until};
use serde_json::{Value, json};

use crate::retire_rollouts::retire;

const NONE: [Duration; 0] = [];

fn downtime(receipt: &Value) -> Duration {
    let text = receipt["downtime"].as_str().expect("a downtime");
    text.parse::<jiff::SignedDuration>().unwrap().unsigned_abs()
}

/// A pool whose second node takes no pod, and an annotated single replica under a budget on its first. No replacement joins.
async fn cornered(lab: &Lab, policy: Value) -> (lab::agent::Agent, Vec<Host>, Value) {
    let (agent, hosts) = lab
        .serving(
            2,
            merged(
                json!({"causes": {"request": "Drain"}, "drain": {"waitForReplacement": "0s"}}),
                policy,
            ),
        )
        .await;
    lab.let_nodes_join(false);
    let taints = json!([{"key": "full", "effect": "NoSchedule"}]);
    lab.kube
        .patch(
            &format!("nodes/{}", hosts[1].node),
            json!({"spec": {"taints": taints}}),
        )
        .await;
    let pod = lab.single("shop", 0, Some("true")).await;
    lab.budget("shop", 1).await;
    (agent, hosts, pod)
}

/// Gives the name of the successor, once the Retirement names it.
async fn waits_for_room(lab: &Lab, host: &Host) -> String {
    let status = lab
        .retirement(host, "names the successor", |status| {
            status["message"]
                .as_str()
                .is_some_and(|text| text.ends_with("fits on no node"))
        })
        .await;
    let mut pods = lab.pods_of("shop").await;
    pods.retain(|pod| pod["spec"]["nodeName"].is_null());
    assert!(
        status["blockers"][0]["reason"]
            .as_str()
            .unwrap()
            .contains(name_of(&pods[0]))
    );
    name_of(&pods[0]).to_owned()
}

async fn is_as_it_was(lab: &Lab, pod: &Value) -> bool {
    let pods = lab.pods_of("shop").await;
    let same = |field: &str| pods[0]["metadata"][field] == pod["metadata"][field];
    let owner = |pod: &Value| pod["metadata"]["ownerReferences"][0]["uid"].clone();
    pods.len() == 1
        && same("uid")
        && same("labels")
        && same("annotations")
        && owner(&pods[0]) == owner(pod)
}

#[tokio::test]
async fn a_pool_rolls_under_a_single_replica_that_opted_in_and_the_receipt_has_the_other() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.owned_pool(3, json!({})).await;
    lab.change_policy(retire(json!({}))).await;
    lab.single("careful", 1000, Some("true")).await;
    lab.budget("careful", 1).await;
    lab.single("careless", 6000, None).await;
    lab.deployment("shop", 6, 100).await;
    let (careful, careless) = (
        lab.watch_outages("careful").await,
        lab.watch_outages("careless").await,
    );
    let evictions = lab.watch_evictions();

    lab.set_image("web", "ami-2").await;
    let mut total = Duration::ZERO;
    for count in 1..=3 {
        until("the next instance leaves", async || {
            lab.terminated().len() >= count
        })
        .await;
    }
    for host in &hosts {
        total += downtime(&lab.phase(host, "Completed").await["receipt"]);
    }
    let mut receipt = Value::Null;
    until("the rollout's receipt is final", async || {
        receipt = lab.pool_status("web").await["rollout"]["receipt"].take();
        receipt["endedAt"].is_string()
    })
    .await;

    assert_eq!(careful(), NONE);
    let [outage] = careless()[..] else {
        panic!("{:?}", careless())
    };
    assert_eq!(
        (&receipt["moved"], &receipt["forced"], evictions()),
        (&json!(8), &json!(0), 8)
    );
    assert_eq!(downtime(&receipt), total);
    assert!(
        total.abs_diff(outage) < outage / 5,
        "{total:?} for {outage:?}"
    );
    let seconds = agent.metric("workload_downtime_seconds_total", &[]).await;
    assert!((seconds - total.as_secs_f64()).abs() < 0.01, "{seconds}");
    assert_eq!(agent.metric("pods_moved_total", &["Outdated"]).await, 8.0);
    assert!(
        lab.event("RolloutCompleted")
            .await
            .contains("8 pods moved, 0 forced")
    );
    assert!(
        lab.run(&["status"])
            .await
            .1
            .contains("last rollout: 8 pods moved")
    );
    assert!(
        lab.run(&["rollout", "status", "web"])
            .await
            .1
            .contains("8 pods moved")
    );
    assert!(
        !lab.kubernetes_writes()
            .iter()
            .any(|write| write.contains("deployments") || write.contains("replicasets"))
    );
}

#[tokio::test]
async fn under_auto_a_spot_warning_takes_nothing_down_and_critical_pods_go_last() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({"drain": {"surge": "Auto"}})).await;
    let pod = lab.single("shop", 1000, None).await;
    let host = Lab::host_of(&pod, &hosts);
    for (name, class) in [
        ("dns", "system-cluster-critical"),
        ("cni", "system-node-critical"),
    ] {
        lab.pod(name, host, json!({"spec": {"priorityClassName": class}}))
            .await;
    }
    let outages = lab.watch_outages("shop").await;
    lab.warn(host);

    let receipt = lab.phase(host, "Completed").await["receipt"].take();
    assert_eq!(
        (outages(), receipt),
        (
            NONE.to_vec(),
            json!({"moved": 3, "forced": 0, "downtime": "0s"})
        )
    );
    for (first, second) in [(name_of(&pod), "dns"), ("dns", "cni")] {
        assert!(
            lab.happened("gone", first).await.version
                < lab.happened("terminating", second).await.version,
            "{second}"
        );
    }
}

#[tokio::test]
async fn a_withdrawn_drain_puts_the_pod_back_also_after_a_crash_and_so_does_release() {
    let lab = Lab::start().await;
    let (mut agent, hosts, pod) = cornered(&lab, json!({})).await;
    let (host, outages) = (&hosts[0], lab.watch_outages("shop").await);
    let withdraw = async || lab.kube.delete(&format!("retirements/{}", host.id)).await;
    let restored = async || {
        until("all is as it was", async || {
            is_as_it_was(&lab, &pod).await && lab.is_unmarked(host).await
        })
        .await
    };

    lab.order(host).await;
    waits_for_room(&lab, host).await;
    let surged = lab.kube.get(&format!("pods/{}", name_of(&pod))).await["metadata"].take();
    assert_eq!(
        surged["annotations"]["poolwarden.dev/pod-template-hash"],
        pod["metadata"]["labels"]["pod-template-hash"]
    );
    assert!(surged["labels"]["pod-template-hash"].is_null());
    assert!(lab.run(&["freeze"]).await.0);
    restored().await;

    assert!(lab.run(&["thaw"]).await.0);
    waits_for_room(&lab, host).await;
    agent.stop(Signal::KILL).await;
    withdraw().await;
    agent = lab.agent().await;
    restored().await;

    for is_withdrawn in [false, true] {
        lab.settled(&hosts).await;
        lab.order(host).await;
        waits_for_room(&lab, host).await;
        agent.stop(Signal::KILL).await;
        if is_withdrawn {
            withdraw().await;
        }
        assert!(lab.run(&["release"]).await.0);
        let labels =
            lab.kube.get(&format!("pods/{}", name_of(&pod))).await["metadata"]["labels"].take();
        assert_eq!(labels, pod["metadata"]["labels"]);
        restored().await;
        withdraw().await;
        lab.kube
            .annotate("poolpolicies/default", "poolwarden.dev/released", None)
            .await;
        agent = lab.agent().await;
    }
    assert_eq!(outages(), NONE);
}

#[tokio::test]
async fn a_surge_outlasts_a_crash_and_a_roll_of_its_deployment() {
    let lab = Lab::start().await;
    let (mut agent, hosts, pod) = cornered(&lab, json!({})).await;
    let outages = lab.watch_outages("shop").await;
    lab.scale_in(&hosts[0]);
    waits_for_room(&lab, &hosts[0]).await;
    agent.stop(Signal::KILL).await;
    lab.kube
        .patch(
            "deployments/shop",
            json!({"spec": {"template": {"metadata": {"annotations": {"rolled": "yes"}}}}}),
        )
        .await;
    let _agent = lab.agent().await;
    until("a pod of the new ReplicaSet waits", async || {
        lab.pods_of("shop")
            .await
            .iter()
            .any(|pod| pod["metadata"]["annotations"]["rolled"] == "yes")
    })
    .await;
    assert!(lab.is_untouched(name_of(&pod)).await);

    lab.untaint(&hosts[1]).await;
    lab.completed(&hosts[0]).await;
    until("only the new pod is left", async || {
        lab.pods_of("shop").await.len() == 1
    })
    .await;
    assert_eq!(outages(), NONE);
}

#[tokio::test]
async fn a_deployment_that_is_scaled_to_zero_or_deleted_leaves_no_pod() {
    let lab = Lab::start().await;
    let (mut agent, hosts, _) = cornered(&lab, json!({})).await;
    let (host, none_is_left) = (&hosts[0], async || lab.pods_of("shop").await.is_empty());
    let withdraw = async || lab.kube.delete(&format!("retirements/{}", host.id)).await;
    lab.order(host).await;
    waits_for_room(&lab, host).await;
    lab.kube
        .patch("deployments/shop", json!({"spec": {"replicas": 0}}))
        .await;
    assert_eq!(lab.phase(host, "Drained").await["outcome"], "Drained");
    withdraw().await;

    // No drain is left that would evict this one.
    lab.single("shop", 0, Some("true")).await;
    lab.order(host).await;
    waits_for_room(&lab, host).await;
    agent.stop(Signal::KILL).await;
    withdraw().await;
    lab.kube.delete("deployments/shop").await;
    until("its ReplicaSet is gone", async || {
        lab.kube.list("replicasets").await.is_empty()
    })
    .await;
    assert!(!none_is_left().await);
    let _agent = lab.agent().await;
    until("the pod is gone too", none_is_left).await;
}

#[tokio::test]
async fn a_successor_without_room_is_named_until_the_timeout_and_its_outage_outlasts_the_retirement()
 {
    let lab = Lab::start().await;
    let (agent, hosts, _) = cornered(&lab, json!({})).await;
    lab.scale_in(&hosts[0]);
    let successor = waits_for_room(&lab, &hosts[0]).await;
    lab.change_policy(json!({"drain": {"timeout": "1s"}})).await;

    let status = lab.phase(&hosts[0], "Completed").await;
    assert!(lab.event("SurgeTimedOut").await.contains(&successor));
    assert_eq!(
        (
            &status["receipt"]["forced"],
            &status["outages"][0]["workload"]
        ),
        (&json!(1), &json!("Deployment/shop"))
    );
    assert_eq!(agent.metric("workloads_down", &[]).await, 1.0);
    assert!(
        lab.run(&["status"])
            .await
            .1
            .contains("has had no Ready pod since")
    );
    lab.untaint(&hosts[1]).await;
    let closed = lab
        .retirement(&hosts[0], "has a final receipt", |status| {
            status["outages"].is_null()
        })
        .await;
    assert!(downtime(&closed["receipt"]) > downtime(&status["receipt"]));
}

#[tokio::test]
async fn a_successor_without_room_starts_the_replacement() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.single("shop", 0, Some("true")).await;
    let outages = lab.watch_outages("shop").await;
    let (succeeded, printed) = lab.run(&["retire", &hosts[0].node, "--wait"]).await;
    assert!(
        succeeded && printed.contains("1 pod moved, 0 forced, 0s without a Ready pod"),
        "{printed}"
    );
    assert_eq!(outages(), NONE);
}

#[tokio::test]
async fn where_pods_may_not_be_patched_they_are_evicted_and_that_is_said() {
    let lab = Lab::start().await;
    let (mut agent, hosts) = lab
        .serving(3, json!({"drain": {"waitForReplacement": "0s"}}))
        .await;
    let drain = async |reason: &str| {
        let host = Lab::host_of(&lab.single("shop", 0, Some("true")).await, &hosts);
        lab.scale_in(host);
        let status = lab.phase(host, "Completed").await;
        assert!(
            status["outcome"] == "Drained"
                && status["surgeRefusal"].as_str().unwrap().contains(reason),
            "{status}"
        );
    };
    let is_patch = |request: &Value| request["operation"] == "UPDATE";
    let webhook = lab
        .admission(&["pods"], move |request| {
            if is_patch(request) {
                Verdict::Refuse(400, "labels are fixed")
            } else {
                Verdict::Allow
            }
        })
        .await;
    drain("labels are fixed").await;
    assert!(lab.event("SurgeRefused").await.contains("labels are fixed"));
    assert_eq!(agent.metric("surges_total", &["Refused"]).await, 1.0);
    drop(webhook);

    // The rights of the first release.
    agent.stop(Signal::TERM).await;
    let rules = json!([
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "delete"]},
        {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
    ]);
    lab.set_kubeconfig(CLUSTER, &lab.kubeconfig_with("old", rules).await)
        .await;
    let _agent = lab.agent().await;
    drain("forbidden").await;
    let (_, report) = lab.run(&["doctor"]).await;
    assert!(
        report.contains("RBAC denies patch pods, list deployments"),
        "{report}"
    );
    assert_eq!(lab.pods_of("shop").await.len(), 1);
}
