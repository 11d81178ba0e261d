//! One AWSMachine and one Machine per instance, from launch to the end.

use lab::aws::{Effect, Fault, Place};
use lab::kube::items;
use lab::process::Signal;
use lab::{Lab, until};
use serde_json::json;

#[tokio::test]
async fn a_launch_makes_a_pair_that_cluster_api_accepts() {
    let lab = Lab::start().await;
    let (agent, _) = lab.serving(0, json!({})).await;
    lab.kube
        .patch(
            "machinepools/web",
            json!({"spec": {"template": {"metadata": {"labels": {"team": "shop"}}}}}),
        )
        .await;
    assert!(
        lab.kube.get("awsmachinepools/web").await["status"]["infrastructureMachineKind"].is_null()
    );
    lab.aws.change(|world| world.ec2_lag = 1000);

    lab.scale("web", 2).await;
    let hosts = lab.joined("web", 2).await;
    lab.paired(&hosts).await;

    let (aws, machine) = (
        lab.aws_machine(&hosts[0]).await,
        lab.machine(&hosts[0]).await,
    );
    let instance = lab.aws.read(|world| world.instance(&hosts[0].id).clone());
    assert_eq!(
        (&aws["spec"]["providerID"], &aws["spec"]["instanceType"]),
        (&json!(instance.provider_id()), &json!("m5.large"))
    );
    assert_eq!(
        aws["metadata"]["annotations"]["cluster.x-k8s.io/paused"],
        "poolwarden"
    );
    assert_eq!(
        (
            &aws["status"]["ready"],
            &aws["status"]["interruptible"],
            &aws["status"]["instanceState"]
        ),
        (&json!(true), &json!(true), &json!("running"))
    );
    assert!(
        items(&aws["status"]["addresses"])
            .contains(&json!({"type": "InternalIP", "address": instance.ip}))
    );
    assert!(
        items(&aws["metadata"]["ownerReferences"])
            .iter()
            .any(|owner| owner["kind"] == "AWSMachinePool" && owner["controller"].is_null())
    );
    assert_eq!(
        (
            &machine["metadata"]["ownerReferences"][0]["kind"],
            &machine["metadata"]["labels"]["team"]
        ),
        (&json!("MachinePool"), &json!("shop"))
    );
    assert_eq!(
        machine["metadata"]["annotations"]["pre-drain.delete.hook.machine.cluster.x-k8s.io/poolwarden"],
        "poolwarden"
    );
    until("the kind is set", async || {
        lab.kube.get("awsmachinepools/web").await["status"]["infrastructureMachineKind"]
            == "AWSMachine"
    })
    .await;
    until("the pairs are reported", async || {
        lab.pool_status("web").await["pairs"] == 2
    })
    .await;
    assert_eq!(
        (
            agent.metric("pool_members", &[r#"pool="web""#]).await,
            agent.metric("pool_pairs", &[]).await
        ),
        (2.0, 2.0)
    );
    assert_eq!(lab.kube.list("machines").await.len(), 2);
}

#[tokio::test]
async fn a_running_event_alone_makes_the_pair() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.serving(0, json!({})).await;
    lab.aws
        .change(|world| (world.lose_events, world.group("web").desired) = (1.0, 1));
    let hosts = lab.joined("web", 1).await;
    lab.aws.advance(std::time::Duration::from_secs(1));
    lab.send(|world| {
        world.ec2_event(
            &hosts[0].id,
            "EC2 Instance State-change Notification",
            json!({"state": "running"}),
        )
    });
    lab.paired(&hosts).await;
}

#[tokio::test]
async fn a_console_termination_ends_the_pair_cleanly_and_a_replay_brings_none_back() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    let gone = &hosts[0];
    lab.guarded_pod("db", gone, json!({})).await;

    lab.aws
        .change(|world| world.set_power(&gone.id, "shutting-down"));
    lab.removed(gone).await;
    until("its pod is cleared without the kubelet", async || {
        lab.kube.get("pods/db").await.is_null()
    })
    .await;
    lab.completed(gone).await;
    assert_eq!(lab.phase(gone, "Completed").await["outcome"], "Interrupted");

    let detail = json!({"AutoScalingGroupName": "web", "EC2InstanceId": gone.id});
    lab.send(|world| {
        world.envelope(
            &Place::default(),
            "aws.autoscaling",
            "EC2 Instance Launch Successful",
            detail,
        )
    });
    lab.send(|world| {
        world.ec2_event(
            &gone.id,
            "EC2 Instance State-change Notification",
            json!({"state": "running"}),
        )
    });
    lab.settled(&lab.joined("web", 2).await).await;
    assert_eq!(lab.kube.list("awsmachines").await.len(), 2);
    assert!(
        lab.aws_calls("TerminateInstanceInAutoScalingGroup")
            .is_empty()
    );
}

#[tokio::test]
async fn a_crash_between_the_two_creates_is_mended_whether_the_instance_lives_or_not() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 2, json!({})).await;
    for host in &hosts {
        let metadata = json!({
            "name": host.pair, "finalizers": ["poolwarden.dev/finalizer"],
            "labels": {"cluster.x-k8s.io/cluster-name": "demo", "cluster.x-k8s.io/pool-name": "web"},
            "annotations": {"cluster.x-k8s.io/paused": "poolwarden", "poolwarden.dev/pool": "web"},
        });
        let spec = json!({"instanceType": "m5.large", "providerID": lab.aws.read(|world| world.instance(&host.id).provider_id())});
        lab.kube
            .apply(json!({"kind": "AWSMachine", "metadata": metadata, "spec": spec}))
            .await;
    }
    lab.aws
        .change(|world| (world.lose_events = 1.0, world.scale_in(&[&hosts[0].id])));
    until("the instance is gone", async || {
        lab.aws
            .read(|world| world.instance(&hosts[0].id).group.is_none())
    })
    .await;

    lab.policy(json!({})).await;
    let _agent = lab.agent().await;
    lab.removed(&hosts[0]).await;
    lab.paired(&hosts[1..]).await;
}

#[tokio::test]
async fn a_node_name_with_a_new_owner_outlives_the_old_pair() {
    let lab = Lab::start().await;
    let (mut agent, hosts) = lab.serving(1, json!({})).await;
    agent.stop(Signal::KILL).await;
    lab.aws.change(|world| {
        world.group("web").hooks.clear();
        world.scale_in(&[&hosts[0].id]);
    });
    lab.kube.delete(&format!("nodes/{}", hosts[0].node)).await;
    let successor = lab.kube.apply(json!({"kind": "Node", "metadata": {"name": hosts[0].node}, "spec": {"providerID": "aws:///us-east-1a/i-0fedcba9876543210"}})).await;
    lab.kube
        .patch(
            "clusters/demo",
            json!({"spec": {"controlPlaneRef": lab.hosted_control_plane(json!(true)).await}}),
        )
        .await;

    let _agent = lab.agent().await;
    lab.unpaired(&hosts[0]).await;
    let node = lab.node(&hosts[0]).await;
    assert!(
        node["metadata"]["uid"] == successor["metadata"]["uid"]
            && node["spec"]["unschedulable"].is_null()
    );
}

#[tokio::test]
async fn capa_is_woken_once_for_a_burst_of_launches() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.serving(0, json!({})).await;
    let wake = async || {
        lab.kube.get("awsmachinepools/web").await["metadata"]["annotations"]["poolwarden.dev/wake"]
            .take()
    };
    let (before, writes) = (wake().await, lab.kubernetes_writes().len());

    lab.aws.change(|world| world.group("web").desired = 6);
    lab.paired(&lab.joined("web", 6).await).await;
    until("the annotation changes", async || wake().await != before).await;
    assert!(
        lab.kubernetes_writes()[writes..]
            .iter()
            .filter(|write| *write == "patch awsmachinepools/web")
            .count()
            <= 2
    );
}

#[tokio::test]
async fn the_resync_repairs_everything_when_every_message_is_lost() {
    let lab = Lab::start().await;
    lab.aws
        .change(|world| (world.lose_events, world.page_limit) = (1.0, Some(1)));
    let (hosts, others) = (
        lab.pool("web", 3, json!({})).await,
        lab.pool("batch", 1, json!({})).await,
    );
    lab.policy(json!({})).await;
    let agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.settled(&[hosts.clone(), others].concat()).await;
    lab.pod("app", &hosts[0], json!({})).await;

    lab.scale_in(&hosts[0]);
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "app").await.at);
    lab.removed(&hosts[0]).await;
    lab.aws
        .change(|world| world.set_power(&hosts[1].id, "shutting-down"));
    lab.removed(&hosts[1]).await;
    lab.paired(&lab.joined("web", 2).await).await;

    assert!(
        agent
            .metric("resync_repairs_total", &[r#"kind="waiting_hook""#])
            .await
            >= 1.0
    );
    assert!(
        lab.aws_calls("DescribeAutoScalingGroups")
            .iter()
            .any(
                |call| items(&call.params["AutoScalingGroupNames"]).len() == 2
                    && call.params["NextToken"].is_string()
            )
    );
}

#[tokio::test]
async fn a_settled_fleet_writes_nothing_even_after_a_restart_or_while_aws_fails() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.serving(3, json!({})).await;
    until("the pairs are reported", async || {
        lab.pool_status("web").await["pairs"] == 3
    })
    .await;
    let _agent = lab.restart_in_silence(agent).await;
    let before = (
        lab.kubernetes_writes(),
        lab.aws_writes(),
        lab.aws_calls("DescribeInstances").len(),
    );

    lab.resyncs(5).await;
    assert_eq!(
        (
            lab.kubernetes_writes(),
            lab.aws_writes(),
            lab.aws_calls("DescribeInstances").len()
        ),
        before
    );

    lab.aws.change(|world| {
        world.faults.push(Fault::new(
            "DescribeAutoScalingGroups",
            Effect::InternalError,
        ))
    });
    lab.pool_condition("web", "GroupReady", "Unreadable").await;
    assert!(
        lab.kubernetes_writes()[before.0.len()..]
            .iter()
            .all(|write| write.contains("poolpolicies"))
    );
    lab.paired(&hosts).await;
}

#[tokio::test]
async fn the_oldest_policy_wins_and_an_unselected_pool_is_never_touched() {
    let lab = Lab::start().await;
    let (web, batch) = (
        lab.pool("web", 1, json!({})).await,
        lab.pool("batch", 1, json!({})).await,
    );
    let selector =
        json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["web"]}]});
    lab.policy(json!({"selector": selector})).await;
    lab.kube.apply(json!({"kind": "PoolPolicy", "metadata": {"name": "later"}, "spec": {"selector": selector, "pairs": "Off"}})).await;
    let _agent = lab.agent().await;
    lab.settled(&web).await;

    until("the later policy says so", async || {
        lab.kube.get("poolpolicies/later").await["status"]["conditions"][1]["reason"]
            == "OlderPolicyWins"
    })
    .await;
    lab.scale_in(&batch[0]);
    until("the instance is gone", async || {
        lab.aws
            .read(|world| world.instance(&batch[0].id).group.is_none())
    })
    .await;
    lab.queue_empties().await;
    assert!(
        !lab.kubernetes_writes()
            .iter()
            .any(|write| write.contains("batch")
                || write.contains(&batch[0].node)
                || write.contains(&batch[0].id))
    );
}

#[tokio::test]
async fn cluster_api_is_woken_when_its_ready_count_lags_behind_the_machines() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.kube
        .set_status(
            "machinepools/web",
            json!({"initialization": {"infrastructureProvisioned": true}, "readyReplicas": 0}),
        )
        .await;
    let wake = async || {
        lab.kube.get("machinepools/web").await["metadata"]["annotations"]["poolwarden.dev/wake"]
            .take()
    };
    assert!(wake().await.is_null());
    let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    lab.kube
        .set_status(
            &format!("machines/{}", hosts[0].pair),
            json!({"conditions": [ready]}),
        )
        .await;
    until("the MachinePool is woken", async || {
        wake().await.is_string()
    })
    .await;
}
