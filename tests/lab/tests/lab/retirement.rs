//! From a terminate hook to a drained node, a completed hook and a removed pair.

use lab::aws::{Effect, Fault, Hook, TERMINATING};
use lab::kube::EXIT_AFTER;
use lab::process::Signal;
use lab::proxy::Link;
use lab::{DRAIN_HOOK, Lab, until};
use serde_json::json;

#[tokio::test]
async fn a_scale_in_drains_completes_and_removes() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.serving(2, json!({})).await;
    let leaving = &hosts[0];
    lab.pod(
        "slow",
        leaving,
        json!({"metadata": {"annotations": {EXIT_AFTER: "2000"}}}),
    )
    .await;
    lab.pod(
        "twin",
        leaving,
        json!({"metadata": {"annotations": {EXIT_AFTER: "2000"}}}),
    )
    .await;
    lab.pod(
        "mirror",
        leaving,
        json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}),
    )
    .await;
    lab.pod("bystander", &hosts[1], json!({})).await;
    let template = lab::merged(
        Lab::pod_manifest("logs", None, 0),
        json!({"kind": null, "spec": {"nodeSelector": {"kubernetes.io/hostname": leaving.node}}}),
    );
    lab.kube.apply(json!({"kind": "DaemonSet", "metadata": {"name": "logs"}, "spec": {"selector": {"matchLabels": {"app": "logs"}}, "template": template}})).await;
    until("the DaemonSet runs", async || {
        lab.kube.get("daemonsets/logs").await["status"]["numberReady"] == 1
    })
    .await;

    lab.scale_in(leaving);
    let ending = lab.completed(leaving).await;
    lab.removed(leaving).await;

    assert!(
        lab.happened("cordoned", &leaving.node).await.version
            < lab.happened("terminating", "slow").await.version
    );
    for (pod, other) in [("slow", "twin"), ("twin", "slow")] {
        assert!(
            lab.moment("exited", pod)
                .is_some_and(|exit| exit.at <= ending.at),
            "an accepted eviction is not a gone pod"
        );
        assert!(
            lab.happened("terminating", other).await.at < lab.happened("exited", pod).await.at,
            "evictions run in parallel"
        );
    }
    let evictions: Vec<_> = lab
        .kubernetes_writes()
        .into_iter()
        .filter(|write| write.contains(" pods/"))
        .collect();
    assert_eq!(
        evictions.len(),
        2,
        "DaemonSet and mirror pods stay, and nothing is deleted outright: {evictions:?}"
    );
    assert!(evictions.iter().all(|write| write.ends_with("/eviction")));
    assert!(!lab.is_cordoned(&hosts[1]).await);
    let status = lab.phase(leaving, "Completed").await;
    assert_eq!(
        (
            &status["outcome"],
            &status["node"],
            &status["completedHooks"]
        ),
        (
            &json!("Drained"),
            &json!(leaving.node),
            &json!([DRAIN_HOOK])
        )
    );
    assert!(lab.event("Cordoned").await.contains(&leaving.node));
    assert_eq!(
        agent
            .metric(
                "retirements_total",
                &[r#"cause="Termination""#, r#"outcome="Drained""#]
            )
            .await,
        1.0
    );
    assert_eq!(agent.metric("time_to_cordon_seconds_count", &[]).await, 1.0);
    assert!(agent.metric("drain_duration_seconds_sum", &[]).await >= 2.0);
    assert!(!agent.get("/metrics").await.1.contains(&leaving.id));
}

#[tokio::test]
async fn a_budget_blocks_is_named_and_then_clears_while_heartbeats_hold_the_hook() {
    let lab = Lab::start().await;
    let hook =
        json!({"name": DRAIN_HOOK, "lifecycleTransition": TERMINATING, "heartbeatTimeout": "30s"});
    let hosts = lab.pool("web", 1, json!({"lifecycleHooks": [hook]})).await;
    lab.policy(json!({})).await;
    let agent = lab.agent().await;
    lab.settled(&hosts).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.pod("free", &hosts[0], json!({})).await;

    lab.scale("web", 0).await;
    let status = lab.blocked(&hosts[0]).await;
    assert_eq!(
        (&status["phase"], &status["blockers"][0]["budget"]),
        (&json!("Draining"), &json!("db"))
    );
    assert_eq!(
        status["blockers"][0]["pod"],
        format!("{}/db", lab.namespace())
    );
    lab.happened("exited", "free").await;
    assert!(lab.event("DrainBlocked").await.contains("budget db"));
    assert_eq!(agent.metric("drains_blocked", &[]).await, 1.0);
    // Each heartbeat buys 30 seconds, so the hook outlives twice that only if they keep coming.
    for beats in 1..=3 {
        until("another heartbeat", async || {
            lab.aws_calls("RecordLifecycleActionHeartbeat").len() >= beats
        })
        .await;
        lab.aws.advance(std::time::Duration::from_secs(10));
    }
    assert!(lab.is_held(&hosts[0]) && lab.is_untouched("db").await);

    lab.budget("db", 0).await;
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "db").await.at);
}

#[tokio::test]
async fn a_budget_holds_throughout_a_scale_in_of_several_nodes() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(5, json!({})).await;
    lab.deployment("shop", 5, 300).await;
    lab.budget("shop", 4).await;
    let fewest = lab.watch_availability("shop").await;

    lab.scale("web", 3).await;
    let staying = lab.in_state("web", "InService", 3).await;
    for host in hosts.iter().filter(|host| !staying.contains(host)) {
        lab.completed(host).await;
        lab.removed(host).await;
    }
    assert_eq!(fewest(), 4);
}

#[tokio::test]
async fn at_the_timeout_pods_are_deleted_gracefully_and_the_hook_is_completed() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.serving(1, json!({"drain": {"timeout": "3s"}})).await;
    lab.guarded_pod(
        "db",
        &hosts[0],
        json!({"metadata": {"annotations": {EXIT_AFTER: "1500"}}}),
    )
    .await;
    lab.pod(
        "stuck",
        &hosts[0],
        json!({"metadata": {"finalizers": ["lab/never"]}, "spec": {"terminationGracePeriodSeconds": 1}}),
    )
    .await;

    lab.scale("web", 0).await;
    let ending = lab.completed(&hosts[0]).await;
    let (cordon, deletion, exit) = (
        lab.happened("cordoned", &hosts[0].node).await,
        lab.happened("terminating", "db").await,
        lab.happened("exited", "db").await,
    );
    assert!(
        deletion.at - cordon.at >= 2500,
        "the budget holds until the timeout"
    );
    assert!(
        exit.at - deletion.at >= 1500 && ending.at >= exit.at,
        "the pod gets its grace period"
    );
    assert_eq!(lab.phase(&hosts[0], "Completed").await["outcome"], "Forced");
    assert_eq!(agent.metric("deadlines_missed_total", &[]).await, 1.0);
}

#[tokio::test]
async fn a_failed_completion_is_retried_and_another_owners_hook_is_left_alone() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.serving(1, json!({})).await;
    lab.aws.change(|world| {
        world
            .group("web")
            .hooks
            .insert("backup".into(), Hook::new(TERMINATING, 3600, "CONTINUE"));
        world.faults.push(Fault {
            times: Some(4),
            ..Fault::new("CompleteLifecycleAction", Effect::InternalError)
        });
        world.faults.push(Fault {
            times: Some(1),
            ..Fault::new("CompleteLifecycleAction", Effect::Throttle)
        });
        world.scale_in(&[&hosts[0].id]);
    });

    assert_eq!(lab.completed(&hosts[0]).await.hook, DRAIN_HOOK);
    lab.phase(&hosts[0], "Terminating").await;
    assert!(lab.is_held(&hosts[0]));
    assert!(
        lab.aws_calls("CompleteLifecycleAction")
            .iter()
            .all(|call| call.params["LifecycleHookName"] == DRAIN_HOOK)
    );
    assert_eq!(
        agent
            .metric(
                "aws_calls_total",
                &[
                    r#"operation="CompleteLifecycleAction""#,
                    r#"outcome="throttled""#
                ]
            )
            .await,
        1.0
    );
    assert!(agent.metric("errors_total", &[r#"loop="retire""#]).await >= 1.0);
}

#[tokio::test]
async fn an_instance_without_a_node_is_released_after_the_join_wait_and_a_late_one_is_drained() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.serving(0, json!({"drain": {"joinWait": "8s"}})).await;
    lab.let_nodes_join(false);
    lab.scale("web", 2).await;
    let hosts = lab.in_state("web", "InService", 2).await;
    let (never, late) = (&hosts[0], &hosts[1]);
    lab.kube
        .apply(Lab::pod_manifest("early", Some(&late.node), 100))
        .await;

    let began = lab::aws::wall_clock();
    lab.scale("web", 0).await;
    lab.phase(late, "WaitingForNode").await;
    lab.register_node(&late.id).await;

    assert!(lab.completed(late).await.at >= lab.happened("exited", "early").await.at);
    assert!(lab.completed(never).await.at - began >= 8000);
    assert_eq!(lab.phase(never, "Completed").await["outcome"], "Skipped");
    lab.unpaired(never).await;
}

#[tokio::test]
async fn an_unreachable_cluster_is_not_an_empty_one() {
    let lab = Lab::start().await;
    let proxy = lab.workload_proxy().await;
    let (agent, hosts) = lab
        .serving(1, json!({"drain": {"timeout": "2s", "joinWait": "1s"}}))
        .await;
    lab.pod("app", &hosts[0], json!({})).await;
    proxy.set(Link::Down);
    lab.pool_condition("web", "WorkloadReachable", "Unreachable")
        .await;
    lab.aws.change(|world| {
        world.group("web").hooks.insert(
            "poolwarden-quick".into(),
            Hook::new(TERMINATING, 30, "CONTINUE"),
        );
        world.scale_in(&[&hosts[0].id]);
    });

    until("a heartbeat, well after both time limits", async || {
        !lab.aws_calls("RecordLifecycleActionHeartbeat").is_empty()
    })
    .await;
    assert!(
        lab.phase(&hosts[0], "WaitingForNode").await["message"]
            .as_str()
            .unwrap()
            .contains("cannot see")
    );
    assert!(lab.aws_calls("CompleteLifecycleAction").is_empty());
    assert_eq!(agent.metric("cluster_reachable", &[]).await, 0.0);

    proxy.set(Link::Up);
    assert_eq!(
        lab.phase(&hosts[0], "Completed").await["outcome"],
        "Drained"
    );
}

#[tokio::test]
async fn a_drain_goes_on_while_the_management_cluster_is_away() {
    let lab = Lab::start().await;
    let proxy = lab.management_proxy().await;
    let (agent, hosts) = lab.serving(1, json!({})).await;
    lab.pod("app", &hosts[0], json!({})).await;
    proxy.set(Link::Down);
    until("readyz names a watch", async || {
        agent
            .get("/readyz")
            .await
            .1
            .contains("watch machines.cluster.x-k8s.io")
    })
    .await;

    lab.scale_in(&hosts[0]);
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "app").await.at);

    proxy.set(Link::Up);
    lab.removed(&hosts[0]).await;
    assert_eq!(
        lab.phase(&hosts[0], "Completed").await["outcome"],
        "Drained"
    );
}

#[tokio::test]
async fn a_drain_resumes_after_a_kill_whatever_else_arrives_about_the_instance() {
    let lab = Lab::start().await;
    let (mut agent, hosts) = lab.serving(1, json!({})).await;
    let host = &hosts[0];
    lab.guarded_pod(
        "db",
        host,
        json!({"spec": {"terminationGracePeriodSeconds": 5}}),
    )
    .await;
    lab.aws.change(|world| {
        (world.repeat_events, world.delay_events) = (1.0, 0.5);
        world.scale_in(&[&host.id]);
    });
    lab.warn(host);
    let started = lab.blocked(host).await["drainStartedAt"].take();
    agent.stop(Signal::KILL).await;

    let _agent = lab.agent().await;
    lab.budget("db", 0).await;
    lab.completed(host).await;
    lab.removed(host).await;
    assert_eq!(
        lab.phase(host, "Completed").await["drainStartedAt"],
        started
    );
    assert_eq!(lab.aws_calls("CompleteLifecycleAction").len(), 1);
}

#[tokio::test]
async fn an_action_that_has_already_ended_is_tried_quietly_until_the_wait_ends() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.serving(1, json!({})).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.aws.change(|world| {
        world
            .group("web")
            .hooks
            .insert("backup".into(), Hook::new(TERMINATING, 3600, "CONTINUE"));
        world.scale_in(&[&hosts[0].id]);
    });
    lab.blocked(&hosts[0]).await;
    lab.aws
        .change(|world| world.complete_hook(&hosts[0].id, DRAIN_HOOK));

    lab.budget("db", 0).await;
    until("the completion is tried again", async || {
        lab.aws_calls("CompleteLifecycleAction").len() > 1
    })
    .await;
    lab.aws
        .change(|world| world.complete_hook(&hosts[0].id, "backup"));
    assert!(lab.phase(&hosts[0], "Completed").await["completedHooks"].is_null());
    assert_eq!(
        agent.metric("errors_total", &[r#"loop="retire""#]).await,
        0.0
    );
}

#[tokio::test]
async fn an_untrue_hook_message_costs_a_cordon_that_is_undone() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.kube
        .patch(
            &format!("nodes/{}", hosts[1].node),
            json!({"spec": {"unschedulable": true}}),
        )
        .await;
    for host in &hosts {
        lab.send(|world| world.hook_fields("web", DRAIN_HOOK, &host.id, TERMINATING));
    }

    lab.happened("cordoned", &hosts[0].node).await;
    for host in &hosts {
        lab.phase(host, "Cancelled").await;
        assert!(lab.node(host).await["metadata"]["annotations"].is_null());
    }
    assert!(!lab.is_cordoned(&hosts[0]).await && lab.is_untouched("app").await);
    assert!(lab.is_cordoned(&hosts[1]).await, "a person's cordon stays");
}
