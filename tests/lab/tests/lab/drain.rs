//! What leaves a node, in what order, and what the drain waits for.

use lab::aws::{Effect, Fault, TERMINATING};
use lab::kube::{EXIT_AFTER, items};
use lab::{DRAIN_HOOK, Lab, until};
use serde_json::{Value, json};

async fn finish(lab: &Lab, pod: &str) {
    lab.kube
        .set_status(&format!("pods/{pod}"), json!({"phase": "Succeeded"}))
        .await;
}

fn attached(names: &[&str]) -> Value {
    json!({"volumesAttached": names.iter().map(|name| json!({"name": format!("kubernetes.io/csi/ebs.csi.aws.com^{name}"), "devicePath": ""})).collect::<Vec<_>>()})
}

#[tokio::test]
async fn cluster_apis_rules_and_labels_decide_the_order() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": lab.namespace()}});
    let elsewhere = json!({"matchLabels": {"absent": "yes"}});
    let web = json!({"selector": {"matchLabels": {"cluster.x-k8s.io/pool-name": "web"}}});
    for (name, app, drain, machines, namespaces) in [
        (
            "a",
            "storage",
            json!({"behavior": "Skip"}),
            json!({"clusterSelector": elsewhere}),
            &here,
        ),
        (
            "b",
            "storage",
            json!({"behavior": "Skip"}),
            web.clone(),
            &elsewhere,
        ),
        (
            "c",
            "storage",
            json!({"behavior": "Drain", "order": 100}),
            web.clone(),
            &here,
        ),
        (
            "d",
            "storage",
            json!({"behavior": "Skip"}),
            web.clone(),
            &here,
        ),
        (
            "e",
            "ingress",
            json!({"behavior": "Drain", "order": -1}),
            web.clone(),
            &here,
        ),
        (
            "f",
            "monitor",
            json!({"behavior": "Skip"}),
            web.clone(),
            &here,
        ),
    ] {
        let pods =
            json!([{"selector": {"matchLabels": {"app": app}}, "namespaceSelector": namespaces}]);
        lab.kube.apply(json!({"kind": "MachineDrainRule", "metadata": {"name": name}, "spec": {"drain": drain, "machines": [machines], "pods": pods}})).await;
    }
    for (pod, label) in [
        ("storage", None),
        ("ingress", None),
        ("monitor", None),
        ("app", None),
        ("skipped", Some("Skip")),
        ("job", Some("wait-completed")),
    ] {
        lab.pod(
            pod,
            &hosts[0],
            json!({"metadata": {"labels": {"cluster.x-k8s.io/drain": label}}}),
        )
        .await;
    }

    lab.scale("web", 0).await;
    lab.happened("exited", "app").await;
    lab.retirement(&hosts[0], "waits for the job", |status| {
        status["podsRemaining"] == 2
            && status["message"]
                .as_str()
                .is_some_and(|text| text.contains("wait-completed"))
    })
    .await;
    assert!(lab.is_untouched("storage").await);
    finish(&lab, "job").await;
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "storage").await.at);
    assert!(
        lab.happened("exited", "ingress").await.at <= lab.happened("terminating", "app").await.at
    );
    for pod in ["monitor", "skipped", "job"] {
        assert!(lab.is_untouched(pod).await, "{pod}");
    }
}

#[tokio::test]
async fn the_exclude_annotations_skip_the_drain_and_the_volume_wait() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    lab.kube
        .annotate(
            &format!("machines/{}", hosts[0].pair),
            "machine.cluster.x-k8s.io/exclude-node-draining",
            Some(""),
        )
        .await;
    lab.kube
        .annotate(
            &format!("machines/{}", hosts[1].pair),
            "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach",
            Some(""),
        )
        .await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.kube
        .set_status(&format!("nodes/{}", hosts[1].node), attached(&["vol-1"]))
        .await;

    lab.scale("web", 0).await;
    for (host, outcome) in hosts.iter().zip(["Skipped", "Drained"]) {
        lab.completed(host).await;
        assert_eq!(lab.phase(host, "Completed").await["outcome"], outcome);
    }
}

#[tokio::test]
async fn other_controllers_machine_hooks_run_in_their_turn() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    let (host, machine) = (&hosts[0], format!("machines/{}", hosts[0].pair));
    let hooks = ["pre-drain", "pre-terminate"]
        .map(|stage| format!("{stage}.delete.hook.machine.cluster.x-k8s.io/backup"));
    lab.kube
        .patch(
            &machine,
            json!({"metadata": {"annotations": {&hooks[0]: "", &hooks[1]: ""}}}),
        )
        .await;
    lab.pod("app", host, json!({})).await;
    let waits_for = async |hook: &str| {
        lab.retirement(host, hook, |status| {
            status["phase"] == "WaitingForHooks"
                && status["message"].as_str().unwrap().contains(hook)
        })
        .await
    };

    lab.scale("web", 0).await;
    waits_for(&hooks[0]).await;
    until("the Machine is deleted", async || {
        lab.machine(host).await["metadata"]["deletionTimestamp"].is_string()
    })
    .await;
    assert!(lab.is_untouched("app").await);
    lab.kube.annotate(&machine, &hooks[0], None).await;
    waits_for(&hooks[1]).await;
    until("our pre-drain hook is released", async || {
        lab.machine(host).await["metadata"]["annotations"]
            .get(hooks[0].replace("backup", "poolwarden"))
            .is_none()
    })
    .await;
    assert!(lab.moment("exited", "app").is_some() && lab.is_held(host));
    lab.kube.annotate(&machine, &hooks[1], None).await;
    lab.completed(host).await;
    lab.removed(host).await;
    assert_eq!(lab.phase(host, "Completed").await["cause"], "Termination");
}

#[tokio::test]
async fn a_machine_hook_that_never_ends_is_waited_for_only_until_the_timeout() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({"drain": {"timeout": "3s"}})).await;
    let hooks = ["pre-drain", "pre-terminate"]
        .map(|stage| format!("{stage}.delete.hook.machine.cluster.x-k8s.io/stuck"));
    lab.kube
        .patch(
            &format!("machines/{}", hosts[0].pair),
            json!({"metadata": {"annotations": {&hooks[0]: "", &hooks[1]: ""}}}),
        )
        .await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.scale("web", 0).await;
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "app").await.at);
}

#[tokio::test]
async fn pods_that_ask_not_to_be_disrupted_may_finish() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.pod(
        "build",
        &hosts[0],
        json!({"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}}),
    )
    .await;
    lab.pod(
        "train",
        &hosts[0],
        json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}),
    )
    .await;
    lab.pod("app", &hosts[0], json!({})).await;

    lab.scale("web", 0).await;
    lab.retirement(&hosts[0], "waits for both", |status| {
        status["podsRemaining"] == 2 && items(&status["blockers"]).len() == 2
    })
    .await;
    assert!(lab.moment("exited", "app").is_some() && lab.is_held(&hosts[0]));
    finish(&lab, "build").await;
    finish(&lab, "train").await;
    lab.completed(&hosts[0]).await;
    assert!(lab.is_untouched("build").await && lab.is_untouched("train").await);
}

#[tokio::test]
async fn completion_waits_for_the_volumes_of_evicted_pods_only_and_not_for_ever() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    let volume = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-logs"}});
    lab.kube.apply(json!({"kind": "PersistentVolume", "metadata": {"name": lab.namespace()}, "spec": volume})).await;
    let claim = json!({"volumeName": lab.namespace(), "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    lab.kube
        .apply(
            json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "logs"}, "spec": claim}),
        )
        .await;
    let stays = json!({"metadata": {"labels": {"cluster.x-k8s.io/drain": "skip"}}, "spec": {"volumes": [{"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}}]}});
    lab.pod("logs", &hosts[0], stays).await;
    lab.kube
        .set_status(
            &format!("nodes/{}", hosts[0].node),
            attached(&["vol-db", "vol-logs"]),
        )
        .await;
    lab.kube
        .set_status(
            &format!("nodes/{}", hosts[1].node),
            attached(&["vol-stuck"]),
        )
        .await;

    lab.scale("web", 0).await;
    for host in &hosts {
        lab.phase(host, "WaitingForVolumes").await;
        assert!(lab.is_held(host));
    }
    lab.kube
        .set_status(&format!("nodes/{}", hosts[0].node), attached(&["vol-logs"]))
        .await;
    lab.completed(&hosts[0]).await;
    assert!(lab.is_held(&hosts[1]));
    lab.policy(json!({"drain": {"volumeDetachTimeout": "2s"}}))
        .await;
    lab.completed(&hosts[1]).await;
}

#[tokio::test]
async fn the_load_balancer_label_comes_first_and_evictions_after_the_delay() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab
        .serving(1, json!({"drain": {"loadBalancerDelay": "3s"}}))
        .await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.scale("web", 0).await;
    let excluded = lab.happened("excluded", &hosts[0].node).await;
    assert_eq!(
        lab.node(&hosts[0]).await["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/scale-down-disabled"],
        "true"
    );
    assert!(lab.happened("terminating", "app").await.at - excluded.at >= 2500);
    lab.completed(&hosts[0]).await;
}

#[tokio::test]
async fn a_dead_node_holds_up_neither_its_hook_nor_its_machine() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    let (unreachable, stopped) = (&hosts[0], &hosts[1]);
    for (pod, host) in [("app", unreachable), ("db", stopped)] {
        lab.pod(
            pod,
            host,
            json!({"spec": {"terminationGracePeriodSeconds": 3600}}),
        )
        .await;
        lab.plane.kubelets.dead.lock().insert(host.node.clone());
        let status = lab::merged(
            attached(&["vol-1"]),
            json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}),
        );
        lab.kube
            .set_status(&format!("nodes/{}", host.node), status)
            .await;
    }
    lab.kube.delete("pods/db").await;
    lab.aws.change(|world| {
        world.group("web").suspended.insert("HealthCheck".into());
        world.set_power(&stopped.id, "stopping");
        world.scale_in(&[&unreachable.id]);
    });
    lab.kube.delete(&format!("machines/{}", stopped.pair)).await;

    for host in &hosts {
        lab.completed(host).await;
        lab.removed(host).await;
    }
    assert!(lab.moment("terminating", "app").is_some());
}

#[tokio::test]
async fn the_agents_own_pod_goes_last_and_its_namesake_does_not() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 1, json!({})).await;
    let own = lab.kube.within(&lab.accounts_namespace());
    own.apply(Lab::pod_manifest("poolwarden-0", Some(&hosts[0].node), 100))
        .await;
    lab.pod(
        "poolwarden-0",
        &hosts[0],
        json!({"metadata": {"annotations": {EXIT_AFTER: "1000"}}}),
    )
    .await;
    lab.policy(json!({})).await;
    let mut command = lab.command(&["run"]);
    command
        .env("POD_NAME", "poolwarden-0")
        .env("POD_NAMESPACE", &own.namespace);
    let _agent = lab.spawn(command).ready().await;
    lab.settled(&hosts).await;

    lab.scale("web", 0).await;
    lab.completed(&hosts[0]).await;
    assert!(
        lab.happened("exited", "poolwarden-0").await.at
            <= lab
                .happened("terminating", &format!("{}/poolwarden-0", own.namespace))
                .await
                .at
    );
}

#[tokio::test]
async fn a_mass_termination_cordons_every_node_before_the_first_eviction() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(8, json!({})).await;
    for (index, host) in hosts.iter().enumerate() {
        lab.pod(&format!("app-{index}"), host, json!({})).await;
    }
    lab.scale("web", 0).await;
    let (mut last_cordon, mut first_eviction) = (0, u64::MAX);
    for (index, host) in hosts.iter().enumerate() {
        lab.completed(host).await;
        last_cordon = last_cordon.max(lab.happened("cordoned", &host.node).await.version);
        first_eviction = first_eviction.min(
            lab.happened("terminating", &format!("app-{index}"))
                .await
                .version,
        );
    }
    assert!(last_cordon < first_eviction);
}

#[tokio::test]
async fn over_the_limit_drains_wait_with_heartbeats_and_a_spot_warning_skips_the_line() {
    let lab = Lab::start().await;
    let hook = json!({"lifecycleHooks": [{"name": DRAIN_HOOK, "lifecycleTransition": TERMINATING, "heartbeatTimeout": "30s"}]});
    let (first, second) = (
        lab.pool("zone-a", 1, hook.clone()).await.remove(0),
        lab.pool("zone-b", 1, hook).await.remove(0),
    );
    let (_agent, spot) = lab
        .serving(1, json!({"drain": {"maxConcurrent": 1, "gather": "3s"}}))
        .await;
    lab.guarded_pod("db", &first, json!({})).await;
    for (pod, host) in [("free", &first), ("waits", &second), ("urgent", &spot[0])] {
        lab.pod(pod, host, json!({})).await;
    }

    lab.scale("zone-a", 0).await;
    lab.retirement(&first, "has its turn", |status| {
        status["drainStartedAt"].is_string()
    })
    .await;
    lab.scale("zone-b", 0).await;
    lab.phase(&second, "Queued").await;
    assert!(
        lab.happened("cordoned", &second.node).await.version
            < lab.happened("terminating", "free").await.version
    );
    lab.warn(&spot[0]);
    lab.completed(&spot[0]).await;
    until("the waiting one gets a heartbeat", async || {
        lab.aws_calls("RecordLifecycleActionHeartbeat")
            .iter()
            .any(|call| call.params["InstanceId"] == second.id)
    })
    .await;
    assert!(lab.is_untouched("waits").await);

    lab.budget("db", 0).await;
    assert!(lab.completed(&second).await.at >= lab.happened("exited", "waits").await.at);
}

#[tokio::test]
async fn throttled_heartbeats_keep_every_hook_and_stop_at_completion() {
    let lab = Lab::start().await;
    let hook = json!({"lifecycleHooks": [{"name": DRAIN_HOOK, "lifecycleTransition": TERMINATING, "heartbeatTimeout": "30s"}]});
    let hosts = lab.pool("web", 20, hook).await;
    lab.policy(json!({})).await;
    let _agent = lab.agent().await;
    lab.settled(&hosts).await;
    lab.deployment("db", 20, 0).await;
    lab.budget("db", 20).await;
    lab.aws.change(|world| {
        world.faults.push(Fault {
            above_per_second: 4,
            ..Fault::new("autoscaling", Effect::Throttle)
        })
    });
    let beats = |id: &str| {
        Vec::from_iter(
            lab.aws_calls("RecordLifecycleActionHeartbeat")
                .into_iter()
                .filter(|call| call.params["InstanceId"] == id && call.error.is_none())
                .map(|call| call.at),
        )
    };

    lab.scale("web", 0).await;
    until("every held instance has had two heartbeats", async || {
        hosts
            .iter()
            .all(|host| beats(&host.id).len() >= 2 || !lab.is_held(host))
    })
    .await;
    lab.kube.delete("poddisruptionbudgets/db").await;
    for host in &hosts {
        lab.completed(host).await;
        lab.phase(host, "Completed").await;
        assert!(
            beats(&host.id)
                .windows(2)
                .all(|pair| pair[1] - pair[0] > 2000),
            "one heartbeat loop per action"
        );
    }
    let late = lab
        .aws_calls("RecordLifecycleActionHeartbeat")
        .into_iter()
        .filter(|call| {
            lab.aws
                .read(|world| world.ending(call.params["InstanceId"].as_str().unwrap()))
                .is_some_and(|ending| call.at > ending.at + 5000)
        });
    assert_eq!(late.count(), 0);
}
