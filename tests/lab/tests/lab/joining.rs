//! Launch hooks and warm pools.

use lab::aws::{Hook, LAUNCHING, wall_clock};
use lab::{Lab, until};
use serde_json::json;

fn add_launch_hook(lab: &Lab) {
    lab.aws.change(|world| {
        world.group("web").hooks.insert(
            "poolwarden-launch".into(),
            Hook::new(LAUNCHING, 30, "ABANDON"),
        )
    });
}

#[tokio::test]
async fn a_launch_continues_when_its_node_is_ready_and_is_abandoned_with_a_reason_at_the_limit() {
    let lab = Lab::start().await;
    let (_agent, _) = lab
        .serving(0, json!({"hooks": {"launchTimeout": "14s"}}))
        .await;
    lab.let_nodes_join(false);
    add_launch_hook(&lab);
    let began = wall_clock();
    lab.scale("web", 2).await;
    let hosts = lab.in_state("web", "Pending:Wait", 2).await;
    let (slow, never) = (&hosts[0], &hosts[1]);
    let provider_id = lab
        .aws
        .read(|world| world.instance(&never.id).provider_id());
    lab.kube
        .apply(json!({"kind": "Node", "metadata": {"name": never.node}, "spec": {"providerID": provider_id}}))
        .await;

    until("a heartbeat", async || {
        lab.aws_calls("RecordLifecycleActionHeartbeat")
            .iter()
            .any(|call| call.params["InstanceId"] == slow.id)
    })
    .await;
    assert!(lab.is_held(slow));
    lab.register_node(&slow.id).await;
    lab.completed(slow).await;

    let reason = lab.event("LaunchAbandoned").await;
    assert!(
        reason.contains(&never.id) && reason.contains("not Ready"),
        "a Node without a Ready condition is not ready: {reason}"
    );
    let ending = lab
        .aws
        .read(|world| {
            world
                .endings
                .iter()
                .find(|ending| ending.instance == never.id)
                .cloned()
        })
        .unwrap();
    assert!(ending.result == "ABANDON" && !ending.timed_out && ending.at - began >= 14_000);
    lab.removed(never).await;
}

#[tokio::test]
async fn a_warm_instance_has_no_pair_drains_on_its_return_and_is_uncordoned_when_reused() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.serving(0, json!({})).await;
    add_launch_hook(&lab);
    lab.aws
        .change(|world| world.group("web").warm_pool = Some(1));
    let host = lab.in_state("web", "Warmed:Stopped", 1).await.remove(0);
    lab.completed(&host).await;
    assert!(
        lab.kube.list("awsmachines").await.is_empty()
            && lab.kube.list("retirements").await.is_empty()
    );
    lab.aws
        .change(|world| world.group("web").warm_pool = Some(0));

    for round in ["first", "second"] {
        lab.scale("web", 1).await;
        assert_eq!(lab.joined("web", 1).await, std::slice::from_ref(&host));
        lab.paired(std::slice::from_ref(&host)).await;
        until("it is schedulable", async || !lab.is_cordoned(&host).await).await;
        lab.pod(round, &host, json!({})).await;

        lab.scale("web", 0).await;
        lab.in_state("web", "Warmed:Stopped", 1).await;
        assert!(lab.completed(&host).await.at >= lab.happened("exited", round).await.at);
        lab.unpaired(&host).await;
        assert_eq!(
            lab.phase(&host, "Completed").await["cause"],
            "WarmPoolReturn"
        );
        assert!(lab.is_cordoned(&host).await);
    }
}
