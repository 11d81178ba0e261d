//! Every way that a node leaves, other than a terminate hook.

use lab::aws::wall_clock;
use lab::kube::{EXIT_AFTER, items};
use lab::process::Signal;
use lab::{Host, Lab, until};
use serde_json::{Value, json};

const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";

fn terminated(lab: &Lab) -> Vec<Value> {
    let calls = lab
        .aws_calls(TERMINATE)
        .into_iter()
        .filter(|call| call.error.is_none());
    calls
        .inspect(|call| assert_eq!(call.params["ShouldDecrementDesiredCapacity"], "false"))
        .map(|call| call.params["InstanceId"].clone())
        .collect()
}

async fn mark_unhealthy(lab: &Lab, host: &Host) {
    let condition = |kind| json!({"type": kind, "status": "False", "reason": "Unhealthy", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    lab.kube
        .set_status(
            &format!("machines/{}", host.pair),
            json!({"conditions": [condition("HealthCheckSucceeded"), condition("OwnerRemediated")]}),
        )
        .await;
}

#[tokio::test]
async fn a_spot_warning_drains_at_once_and_starts_the_replacement_early() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.guarded_pod(
        "db",
        &hosts[0],
        json!({"spec": {"terminationGracePeriodSeconds": 5}}),
    )
    .await;
    lab.warn(&hosts[0]);

    assert_eq!(lab.blocked(&hosts[0]).await["cause"], "SpotInterruption");
    lab.in_state("web", "Terminating:Wait", 1).await;
    lab.paired(&lab.joined("web", 1).await).await;
    assert!(lab.is_held(&hosts[0]) && lab.is_untouched("db").await);
    lab.budget("db", 0).await;
    lab.completed(&hosts[0]).await;
    lab.removed(&hosts[0]).await;
    assert_eq!(terminated(&lab), [json!(hosts[0].id)]);
}

#[tokio::test]
async fn without_our_hook_an_interruption_only_drains() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 1, json!({})).await;
    lab.aws
        .change(|world| world.instance(&hosts[0].id).capacity_reservation = Some("cr-1".into()));
    lab.policy(json!({"hooks": {"addDrainHook": false}})).await;
    let _agent = lab.agent().await;
    lab.paired(&hosts).await;
    lab.pod("app", &hosts[0], json!({})).await;

    lab.send(|world| {
        world.ec2_event(
            &hosts[0].id,
            "EC2 Capacity Reservation Instance Interruption Warning",
            json!({"instance-action": "terminate"}),
        )
    });
    assert_eq!(
        lab.phase(&hosts[0], "Drained").await["cause"],
        "CapacityReservationInterruption"
    );
    assert!(lab.moment("exited", "app").is_some() && lab.aws_writes().is_empty());
    lab.aws
        .change(|world| world.set_power(&hosts[0].id, "shutting-down"));
    lab.removed(&hosts[0]).await;
    assert_eq!(
        lab.phase(&hosts[0], "Completed").await["outcome"],
        "Drained"
    );
}

#[tokio::test]
async fn a_warning_counts_only_for_an_interruptible_instance_and_not_long_after_its_deadline() {
    let lab = Lab::start().await;
    let on_demand = lab.pool("steady", 1, json!({})).await.remove(0);
    let (_agent, spot) = lab.serving(1, json!({})).await;
    lab.paired(std::slice::from_ref(&on_demand)).await;
    for (host, age, pod) in [(&on_demand, 0, "steady"), (&spot[0], 3600, "spot")] {
        lab.pod(pod, host, json!({})).await;
        lab.send(|world| world.spot_warning(&host.id, age));
        lab.phase(host, "Cancelled").await;
        assert!(!lab.is_cordoned(host).await && lab.is_untouched(pod).await);
    }
    assert!(terminated(&lab).is_empty());
}

#[tokio::test]
async fn a_blocked_pod_is_deleted_while_its_grace_period_fits_unless_the_policy_holds() {
    let lab = Lab::start().await;
    let held = lab.spot_pool("held", 1).await.remove(0);
    let spec =
        json!({"selector": {"matchLabels": {"pool": "held"}}, "drain": {"atDeadline": "Hold"}});
    lab.kube
        .apply(json!({"kind": "PoolPolicy", "metadata": {"name": "careful"}, "spec": spec}))
        .await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    let grace = json!({"spec": {"terminationGracePeriodSeconds": 60}});
    lab.guarded_pod("db", &hosts[0], grace.clone()).await;
    lab.guarded_pod("ledger", &held, grace).await;
    lab.pod("job", &hosts[0], json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, "spec": {"terminationGracePeriodSeconds": 60}})).await;

    // Delivered 50 seconds late, so the 60 seconds of grace must begin within the next 10.
    let deadline = wall_clock() + 70_000;
    lab.send(|world| world.spot_warning(&held.id, 52));
    lab.send(|world| world.spot_warning(&hosts[0].id, 50));
    for pod in ["db", "job"] {
        let left = deadline - lab.happened("terminating", pod).await.at;
        assert!(
            (50_000..=64_000).contains(&left),
            "{pod} was told to leave with {left} ms left"
        );
    }
    lab.completed(&hosts[0]).await;
    assert_eq!(lab.blocked(&held).await["forced"], Value::Null);
    assert!(lab.is_untouched("ledger").await);
}

#[tokio::test]
async fn each_rebalance_policy_holds_and_only_our_cordon_expires() {
    let lab = Lab::start().await;
    let mut pools = Vec::new();
    for (pool, size, response) in [("cordon", 2, "Cordon"), ("replace", 1, "Replace")] {
        pools.push(lab.spot_pool(pool, size).await);
        let spec = json!({"selector": {"matchLabels": {"pool": pool}}, "causes": {"rebalance": response, "rebalanceExpiry": "8s"}, "disruption": {"maxNodes": size}});
        lab.kube.apply(json!({"kind": "PoolPolicy", "metadata": {"name": format!("a-{pool}")}, "spec": spec})).await;
    }
    let (_agent, reported) = lab.serving(1, json!({})).await;
    let (cordoned, by_hand, replaced) = (&pools[0][0], &pools[0][1], &pools[1][0]);
    lab.paired(&pools.concat()).await;
    lab.pod("stays", cordoned, json!({})).await;
    lab.kube
        .patch(
            &format!("nodes/{}", by_hand.node),
            json!({"spec": {"unschedulable": true}}),
        )
        .await;
    for host in [&reported[0], cordoned, by_hand, replaced] {
        lab.send(|world| world.rebalance_advice(&host.id));
    }

    lab.phase(&reported[0], "Reported").await;
    lab.happened("cordoned", &cordoned.node).await;
    lab.removed(replaced).await;
    lab.phase(cordoned, "Cancelled").await;
    lab.phase(by_hand, "Cancelled").await;
    assert!(
        !lab.is_cordoned(cordoned).await
            && lab.is_cordoned(by_hand).await
            && lab.is_untouched("stays").await
    );
    assert!(lab.moment("cordoned", &reported[0].node).is_none());
    assert_eq!(terminated(&lab), [json!(replaced.id)]);
}

#[tokio::test]
async fn maintenance_shows_at_once_for_every_entity_and_waits_for_its_lead_time_across_a_restart() {
    let lab = Lab::start().await;
    let (mut agent, hosts) = lab.serving(2, json!({})).await;
    let (closed, due) = (&hosts[0], &hosts[1]);
    lab.pod("app", due, json!({})).await;
    let arn = format!("arn:aws:ec2:us-east-1:111111111111:instance/{}", due.id);
    let begins = wall_clock() + 12_000;
    let announcement = lab
        .aws
        .read(|world| world.scheduled_change(&[&closed.id, "vol-1", &arn], 3600 + 12, "upcoming"));
    lab.send(|_| announcement.clone());
    for host in &hosts {
        assert!(lab.phase(host, "Scheduled").await["deadline"].is_string());
    }
    lab.send(|world| world.scheduled_change(&[&closed.id], 3600 + 12, "closed"));
    lab.phase(closed, "Cancelled").await;
    lab.queue_empties().await;
    agent.stop(Signal::KILL).await;

    let _agent = lab.agent().await;
    lab.send(|_| announcement.clone());
    lab.removed(due).await;
    assert!(lab.happened("cordoned", &due.node).await.at >= begins - 1000);
    assert!(lab.aws_calls(TERMINATE)[0].at >= lab.happened("exited", "app").await.at);
    assert_eq!(terminated(&lab), [json!(due.id)]);
    assert!(
        lab.moment("cordoned", &closed.node).is_none(),
        "a replay does not reopen a closed event"
    );
}

#[tokio::test]
async fn a_stopped_instance_is_cleared_and_tainted_and_all_is_undone_when_it_starts() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab
        .serving(2, json!({"causes": {"outOfServiceTaint": true}}))
        .await;
    let (stopped, rumoured) = (&hosts[0], &hosts[1]);
    lab.guarded_pod("db", stopped, json!({})).await;
    lab.pod("app", rumoured, json!({})).await;
    let taints = async |host| items(&lab.node(host).await["spec"]["taints"]).len();

    lab.send(|world| {
        world.ec2_event(
            &rumoured.id,
            "EC2 Instance State-change Notification",
            json!({"state": "stopped"}),
        )
    });
    lab.aws.change(|world| {
        world.group("web").suspended.insert("HealthCheck".into());
        world.set_power(&stopped.id, "stopping");
    });
    until("the pod is cleared", async || {
        lab.kube.get("pods/db").await.is_null()
    })
    .await;
    until("the Node is tainted", async || {
        lab.node(stopped).await["spec"]["taints"][0]["key"] == "node.kubernetes.io/out-of-service"
    })
    .await;
    until("the pair says so", async || {
        lab.aws_machine(stopped).await["status"]["instanceState"] == "stopped"
    })
    .await;
    lab.happened("cordoned", &rumoured.node).await;
    assert_eq!(taints(rumoured).await, 0);

    lab.aws
        .change(|world| world.set_power(&stopped.id, "pending"));
    for host in &hosts {
        lab.phase(host, "Cancelled").await;
        assert!(!lab.is_cordoned(host).await && taints(host).await == 0);
    }
    assert!(
        lab.is_untouched("app").await,
        "nothing costly happens on a message alone"
    );
}

#[tokio::test]
async fn deleting_either_half_of_a_pair_or_creating_a_retirement_replaces_that_one_instance() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(4, json!({})).await;
    for (index, host) in hosts.iter().enumerate() {
        lab.pod(
            &format!("app-{index}"),
            host,
            json!({"metadata": {"annotations": {EXIT_AFTER: "500"}}}),
        )
        .await;
    }
    lab.kube
        .delete(&format!("machines/{}", hosts[0].pair))
        .await;
    lab.kube
        .delete(&format!("awsmachines/{}", hosts[1].pair))
        .await;
    lab.order(&hosts[2]).await;

    for (index, cause) in ["MachineDeleted", "MachineDeleted", "Requested"]
        .into_iter()
        .enumerate()
    {
        lab.removed(&hosts[index]).await;
        let call = lab
            .aws_calls(TERMINATE)
            .into_iter()
            .find(|call| call.params["InstanceId"] == hosts[index].id)
            .unwrap();
        assert!(call.at >= lab.happened("exited", &format!("app-{index}")).await.at);
        assert_eq!(lab.phase(&hosts[index], "Completed").await["cause"], cause);
    }
    lab.paired(&lab.joined("web", 4).await).await;
    assert!(terminated(&lab).len() == 3 && lab.is_untouched("app-3").await);
}

#[tokio::test]
async fn a_retirement_is_no_order_for_a_stranger_or_when_it_is_a_copy_of_ours() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    let stranger = lab.host(
        &lab.aws
            .change(|world| world.run_instance(Default::default())),
    );
    lab.order(&stranger).await;
    let then = "2026-01-01T00:00:00Z";
    let causes = [
        "Termination",
        "MachineDeleted",
        "Requested",
        "SpotInterruption",
        "Remediation",
    ]
    .map(|kind| json!({"kind": kind, "time": then, "noticedAt": then}));
    lab.kube.apply(json!({"kind": "Retirement", "metadata": {"name": hosts[0].id}, "spec": {"origin": "Agent", "cluster": "demo", "pool": "web", "causes": causes}})).await;

    assert!(
        lab.phase(&stranger, "Rejected").await["message"]
            .as_str()
            .unwrap()
            .contains("not a member")
    );
    lab.phase(&hosts[0], "Cancelled").await;
    assert!(
        lab.moment("cordoned", &hosts[0].node).is_none()
            && lab.moment("cordoned", &stranger.node).is_none()
    );

    lab.guarded_pod("db", &hosts[1], json!({})).await;
    lab.order(&hosts[1]).await;
    lab.blocked(&hosts[1]).await;
    lab.kube
        .delete(&format!("retirements/{}", hosts[1].id))
        .await;
    until("withdrawing the order undoes the cordon", async || {
        !lab.is_cordoned(&hosts[1]).await
    })
    .await;
    assert!(terminated(&lab).is_empty());

    let path = format!("retirements/{}", stranger.id);
    lab.kube
        .set_status(&path, json!({"finishedAt": then}))
        .await;
    until(
        "a finished Retirement is removed after an hour",
        async || lab.kube.get(&path).await.is_null(),
    )
    .await;
}

#[tokio::test]
async fn unhealthy_machines_are_replaced_one_at_a_time_unless_skipped_or_paused() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(4, json!({})).await;
    lab.kube
        .annotate(
            &format!("machines/{}", hosts[2].pair),
            "cluster.x-k8s.io/skip-remediation",
            Some(""),
        )
        .await;
    lab.kube
        .annotate(
            &format!("machines/{}", hosts[3].pair),
            "cluster.x-k8s.io/paused",
            Some(""),
        )
        .await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    mark_unhealthy(&lab, &hosts[0]).await;
    lab.blocked(&hosts[0]).await;
    for host in &hosts[1..] {
        mark_unhealthy(&lab, host).await;
    }

    lab.phase(&hosts[1], "Queued").await;
    assert!(!lab.is_cordoned(&hosts[1]).await);
    lab.budget("db", 0).await;
    lab.removed(&hosts[1]).await;
    assert!(lab.happened("cordoned", &hosts[1].node).await.at >= lab.completed(&hosts[0]).await.at);
    assert_eq!(terminated(&lab), [json!(hosts[0].id), json!(hosts[1].id)]);
}

#[tokio::test]
async fn a_detached_instance_is_drained_and_unpaired_but_neither_it_nor_one_in_standby_is_terminated()
 {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    let (detached, standby) = (&hosts[0], &hosts[1]);
    lab.kube
        .patch(
            "clusters/demo",
            json!({"spec": {"controlPlaneRef": lab.hosted_control_plane(json!(true)).await}}),
        )
        .await;
    let listed: Vec<_> = hosts
        .iter()
        .map(|host| lab.aws.read(|world| world.instance(&host.id).provider_id()))
        .collect();
    lab.kube
        .patch(
            "awsmachinepools/web",
            json!({"spec": {"providerIDList": listed}}),
        )
        .await;
    lab.guarded_pod("db", detached, json!({})).await;
    lab.pod("app", standby, json!({})).await;
    let wake = async || {
        lab.kube.get("awsmachinepools/web").await["metadata"]["annotations"]["poolwarden.dev/wake"]
            .take()
    };
    let before = wake().await;

    lab.aws.change(|world| {
        (
            world.set_standby(&standby.id, true),
            world.detach(&detached.id),
        )
    });
    assert_eq!(lab.blocked(detached).await["cause"], "Detached");
    assert_eq!(
        wake().await,
        before,
        "CAPA is not woken while the node drains"
    );
    lab.kube.delete(&format!("machines/{}", standby.pair)).await;
    lab.retirement(standby, "explains the wait", |status| {
        status["message"]
            .as_str()
            .is_some_and(|text| text.contains("never terminated"))
    })
    .await;
    lab.budget("db", 0).await;
    lab.unpaired(detached).await;
    until("CAPA is woken", async || wake().await != before).await;

    assert!(
        !lab.node(detached).await.is_null()
            && lab.is_untouched("app").await
            && lab.aws_calls(TERMINATE).is_empty()
    );
}
