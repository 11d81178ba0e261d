//! The replacement comes first.

use lab::aws::{Hook, LAUNCHING, NO_CAPACITY};
use lab::{Lab, until};
use serde_json::{Value, json};

const KEPT: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

fn says(text: &str) -> impl Fn(&Value) -> bool {
    move |status| status["message"].to_string().contains(text)
}

#[tokio::test]
async fn replace_first_leaves_no_pod_unschedulable_in_a_full_pool() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.serving(3, json!({})).await;
    lab.filling_deployment("shop", 3).await;
    let unschedulable = lab.watch_unschedulable();
    lab.let_nodes_join(false);
    assert!(
        lab.run(&["retire", &hosts[0].node, "--replace-first"])
            .await
            .0
    );

    lab.in_state("web", "Terminating:Wait", 1).await;
    let replacement = lab.start_node("web", 3).await;
    let is_kept = async || lab.node(&replacement).await["metadata"]["annotations"][KEPT] == "true";
    until("the autoscaler is kept off the replacement", is_kept).await;
    let waiting = lab
        .retirement(&hosts[0], "waits", says("no usable Node yet"))
        .await;
    assert_eq!(waiting["phase"], "WaitingForReplacement");
    assert!(lab.moment("excluded", &hosts[0].node).is_none());
    assert!(
        lab.run(&["status"])
            .await
            .1
            .contains("waiting for its replacement until")
    );

    lab.untaint(&replacement).await;
    let ended = lab.phase(&hosts[0], "Completed").await;
    assert_eq!(
        [&ended["replacedBy"], &ended["cause"]],
        [&replacement.id, "Requested"]
    );
    until("the pod has moved", async || {
        let pods = lab.kube.list("pods").await;
        pods.iter()
            .any(|pod| pod["spec"]["nodeName"] == replacement.node)
    })
    .await;
    until("the autoscaler may have it", async || {
        lab.is_unmarked(&replacement).await
    })
    .await;
    assert_eq!(unschedulable(), [""; 0]);
    assert_eq!(lab.aws.read(|world| world.group("web").desired), 3);
    assert_eq!(
        agent.metric("replacement_waits_total", &["Usable"]).await,
        1.0
    );
}

#[tokio::test]
async fn replace_starts_the_replacement_for_a_pod_that_has_nowhere_to_go_and_breaks_no_budget() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.deployment("shop", 2, 100).await;
    lab.budget("shop", 1).await;
    let (fewest, unschedulable) = (
        lab.watch_availability("shop").await,
        lab.watch_unschedulable(),
    );
    lab.order(&hosts[0]).await;

    assert_eq!(
        lab.phase(&hosts[0], "Completed").await["outcome"],
        "Drained"
    );
    assert!(!unschedulable().is_empty(), "the pool was not full");
    assert_eq!(fewest(), 1);
}

#[tokio::test]
async fn a_drain_goes_on_after_its_wait_and_says_why_nothing_was_launched() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.pod("other", &hosts[1], json!({})).await;
    lab.aws.change(|world| {
        // Only the group's activities can tell.
        (world.launches_fail, world.lose_events) = (true, 1.0);
        world.set_lifecycle(&hosts[0].id, "Terminating");
    });
    lab.in_state("web", "Terminating:Wait", 1).await;
    lab.send(|world| {
        world.hook_fields("web", lab::DRAIN_HOOK, &hosts[0].id, lab::aws::TERMINATING)
    });
    lab.retirement(&hosts[0], "names AWS's reason", says(NO_CAPACITY))
        .await;
    assert!(lab.is_untouched("app").await);

    lab.policy(json!({"drain": {"waitForReplacement": "1s"}}))
        .await;
    lab.completed(&hosts[0]).await;
    assert!(
        lab.event("ReplacementMissing")
            .await
            .contains("the drain went on")
    );
}

#[tokio::test]
async fn a_weighted_group_is_whole_without_an_instance_that_is_scaled_in() {
    let lab = Lab::start().await;
    let (mut agent, hosts) = lab.serving(2, json!({})).await;
    agent.stop(lab::process::Signal::TERM).await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.aws.change(|world| {
        world.group("web").weight = Some(2);
        world.next_to_leave.push(hosts[0].id.clone());
    });
    lab.in_state("web", "Terminating:Wait", 1).await;
    let _agent = lab.agent().await;
    lab.completed(&hosts[0]).await;
    assert!(lab.phase(&hosts[0], "Completed").await["replacement"].is_null());
}

#[tokio::test]
async fn a_refresh_whose_replacement_never_joins_fails_and_its_node_keeps_its_pods() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.owned_pool(2, json!({})).await;
    let patch = json!({"spec": {"drain": {"waitForReplacement": "3s", "joinWait": "0s"}}});
    lab.kube.patch("poolpolicies/default", patch).await;
    for host in &hosts {
        lab.pod(&host.id, host, json!({})).await;
    }
    lab.let_nodes_join(false);
    lab.change_template(json!({"ami": {"id": "ami-2"}})).await;

    let held = lab.in_state("web", "Terminating:Wait", 1).await.remove(0);
    assert!(
        lab.rollout("Failed").await["message"]
            .to_string()
            .contains(&held.id)
    );
    until("it is cancelled", async || lab.refreshes() == ["Cancelled"]).await;
    lab.retirement(&held, "says so", says("keeps its pods"))
        .await;
    for host in &hosts {
        assert!(lab.is_untouched(&host.id).await);
    }

    lab.let_nodes_join(true);
    lab.change_template(json!({"ami": {"id": "ami-3"}})).await;
    lab.register_node(&lab.in_state("web", "InService", 2).await[1].id)
        .await;
    lab.completed(&held).await;
    lab.rolled(2).await;
}

#[tokio::test]
async fn a_launch_hook_waits_for_the_start_up_taints_to_go() {
    let lab = Lab::start().await;
    let (_agent, _) = lab
        .serving(
            1,
            json!({"startupTaints": ["example.com/warming:NoSchedule"]}),
        )
        .await;
    lab.let_nodes_join(false);
    lab.aws.change(|world| {
        let hook = Hook::new(LAUNCHING, 30, "ABANDON");
        world
            .group("web")
            .hooks
            .insert("poolwarden-launch".into(), hook);
    });
    lab.scale("web", 2).await;
    let host = lab.in_state("web", "Pending:Wait", 1).await.remove(0);
    let taints = json!([{"key": "example.com/warming", "effect": "NoSchedule"}]);
    lab.register_tainted_node(&host.id, taints).await;
    until("the hook has had a heartbeat", async || {
        !lab.aws_calls("RecordLifecycleActionHeartbeat").is_empty()
    })
    .await;
    assert!(lab.is_held(&host));
    lab.untaint(&host).await;
    lab.completed(&host).await;
}
