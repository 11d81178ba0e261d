//! Reads that are stale, or that cannot tell: nothing is concluded from them.

use lab::aws::{Hook, LAUNCHING};
use lab::process::Signal;
use lab::{CLUSTER, Host, Lab, until};
use serde_json::{Value, json};

#[tokio::test]
async fn a_node_without_an_aws_id_is_found_by_its_name_or_its_address() {
    let lab = Lab::start().await.as_nth().await;
    let mut hosts = lab.tagged_group(2).await;
    let ip = lab
        .aws
        .read(|world| world.instance(&hosts[1].id).ip.clone());
    let renamed = format!("worker-{}", lab.namespace());
    lab.replace_node(
        &hosts[0],
        json!({"spec": {"providerID": format!("k3s://{}", hosts[0].node)}}),
    )
    .await;
    let metadata = json!({"name": renamed, "labels": {"kubernetes.io/hostname": renamed}});
    let status = json!({"addresses": [{"type": "InternalIP", "address": ip}]});
    lab.replace_node(&hosts[1], json!({"metadata": metadata, "spec": {"providerID": format!("k3s://{renamed}")}, "status": status})).await;
    hosts[1].node = renamed;
    lab.let_nodes_join(false);
    let _agent = lab.nth(&[("POOLWARDEN_CLUSTER_NAME", "here")]).await;

    for (host, pod) in hosts.iter().zip(["by-name", "by-address"]) {
        lab.pod(pod, host, json!({})).await;
        lab.scale_in(host);
        let completed = lab.completed(host).await.at;
        assert!(
            lab.moment("exited", pod)
                .is_some_and(|exit| exit.at <= completed)
        );
    }
}

#[tokio::test]
async fn a_drain_goes_on_when_its_node_is_deleted() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    lab.kube
        .patch(
            &format!("nodes/{}", hosts[0].node),
            json!({"metadata": {"finalizers": ["example.com/hold"]}}),
        )
        .await;
    for (host, pod) in hosts.iter().zip(["kept", "gone"]) {
        lab.guarded_pod(pod, host, json!({})).await;
        lab.scale_in(host);
        lab.blocked(host).await;
        lab.kube.delete(&format!("nodes/{}", host.node)).await;
        // Only a drain that goes on evicts a pod that comes now.
        let witness = format!("{pod}-witness");
        lab.kube
            .apply(Lab::pod_manifest(&witness, Some(&host.node), 100))
            .await;
        until("the new pod is evicted, or the hook ends", async || {
            lab.moment("terminating", &witness).is_some() || !lab.is_held(host)
        })
        .await;
        assert!(lab.is_held(host) && lab.is_untouched(pod).await);
        lab.budget(pod, 0).await;
        assert!(lab.completed(host).await.at >= lab.happened("exited", pod).await.at);
        lab.phase(host, "Completed").await;
    }
}

#[tokio::test]
async fn a_pair_that_is_newer_than_our_read_of_the_group_is_no_detachment() {
    let lab = Lab::start().await;
    let (agent, _) = lab.serving(1, json!({})).await;
    // The agent has known the group for long enough to believe in an absence.

    let first_read = lab.aws_calls("DescribeAutoScalingGroups")[0].at;
    until("a late read has been made", async || {
        lab.send(|world| {
            world.envelope(
                &Default::default(),
                "aws.autoscaling",
                "EC2 Instance Launch Successful",
                json!({"AutoScalingGroupName": "web"}),
            )
        });
        lab.aws_calls("DescribeAutoScalingGroups")
            .last()
            .unwrap()
            .at
            > first_read + 4000
    })
    .await;

    lab.queue_empties().await;

    let id = lab.aws.change(|world| {
        world.lose_events = 1.0;
        world.group("web").desired = 2;
        world.tick();
        world.members("web", "Pending").remove(0)
    });
    let new = lab.host(&id);
    lab.joined("web", 2).await;
    lab.pod("app", &new, json!({})).await;
    let labels =
        json!({"cluster.x-k8s.io/cluster-name": CLUSTER, "cluster.x-k8s.io/pool-name": "web"});
    let spec = json!({"instanceType": "m5.large", "providerID": format!("aws:///us-east-1a/{id}")});
    let metadata = json!({"generateName": "web-", "labels": labels});
    let capas = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "AWSMachine", "metadata": metadata, "spec": spec});
    lab.kube.post("awsmachines", &capas).await.unwrap();
    until("it is a member", async || {
        agent.metric("pool_members", &[]).await == 2.0
    })
    .await;
    assert!(lab.moment("cordoned", &new.node).is_none() && lab.is_untouched("app").await);
}

#[tokio::test]
async fn stale_reads_in_mid_drain_reverse_nothing_even_after_a_restart() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 1, json!({})).await;
    lab.policy(json!({})).await;
    let mut agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.settled(&hosts).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.scale_in(&hosts[0]);
    lab.blocked(&hosts[0]).await;
    lab.resyncs(14).await;

    for restarts in [false, true] {
        lab.aws.change(|world| {
            world.instance(&hosts[0].id).history = vec![("InService", world.now)];
            world.listing_lag = 60_000;
        });
        if restarts {
            agent.stop(Signal::KILL).await;
            agent = lab.agent_with(&["--resync-period=1s"]).await;
        }
        lab.resyncs(3).await;
        lab.aws.change(|world| world.listing_lag = 0);
        lab.resyncs(2).await;
        assert!(lab.is_cordoned(&hosts[0]).await && !agent.process.log().contains("uncordon"));
    }
    lab.budget("db", 0).await;
    lab.completed(&hosts[0]).await;
}

#[tokio::test]
async fn a_completion_that_comes_before_its_action_is_tried_again() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.aws.change(|world| {
        world.action_lag = 4000;
        let group = world.group("web");
        group.hooks.insert(
            "poolwarden-join".into(),
            Hook::new(LAUNCHING, 3600, "ABANDON"),
        );
        group.desired = 2;
    });
    lab.joined("web", 2).await;
    lab.scale_in(&hosts[0]);
    until("its terminate hook is completed", async || {
        lab.aws.read(|world| world.ending(&hosts[0].id)).is_some()
    })
    .await;
    let refused = lab
        .aws_calls("CompleteLifecycleAction")
        .into_iter()
        .filter(|call| call.error.is_some());
    let hooks: std::collections::BTreeSet<_> = refused
        .map(|call| call.params["LifecycleHookName"].to_string())
        .collect();
    assert_eq!(hooks.len(), 2, "both came too early at first");
}

fn health(mark_minute: Option<u32>, healthy: &str, health_minute: u32) -> Value {
    let condition = |kind, status, minute: u32| json!({"type": kind, "status": status, "reason": "Checked", "message": "", "lastTransitionTime": format!("2026-01-01T00:{minute:02}:00Z")});
    let mut conditions = vec![condition("HealthCheckSucceeded", healthy, health_minute)];
    conditions.extend(mark_minute.map(|minute| condition("OwnerRemediated", "False", minute)));
    json!({"conditions": conditions})
}

async fn is_marked(lab: &Lab, host: &Host) -> bool {
    lab.machine(host).await["status"]["conditions"]
        .to_string()
        .contains("OwnerRemediated")
}

#[tokio::test]
async fn a_mark_from_an_earlier_illness_remediates_nothing_and_is_taken_off() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    let path = format!("machines/{}", hosts[0].pair);
    // Recovered; and then ill again, while the health check allows no remediation.
    for status in [health(Some(1), "True", 2), health(Some(1), "False", 3)] {
        lab.kube.set_status(&path, status).await;
        until("the old mark is off", async || {
            !is_marked(&lab, &hosts[0]).await
        })
        .await;
    }
    assert!(lab.moment("cordoned", &hosts[0].node).is_none());
    lab.kube
        .set_status(&path, health(Some(4), "False", 3))
        .await;
    lab.completed(&hosts[0]).await;
}

#[tokio::test]
async fn a_cancelled_refresh_stays_cancelled_when_aws_forgets_it() {
    let lab = Lab::start().await;
    let (mut agent, _) = lab.owned_pool(1, json!({})).await;
    lab.aws.change(|world| world.refreshes_stall = true);
    lab.change_template(json!({"ami": {"id": "ami-2"}})).await;
    lab.rollout("Rolling").await;
    lab.aws.change(|world| {
        world.call(
            "autoscaling",
            "CancelInstanceRefresh",
            json!({"AutoScalingGroupName": "web"}),
        )
    });
    lab.rollout("Failed").await;
    agent = lab.restart_in_silence(agent).await;
    agent.stop(Signal::TERM).await;

    lab.aws.change(|world| world.refresh_history = Some(0));
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.resyncs(22).await;
    assert_eq!(lab.aws_calls("StartInstanceRefresh").len(), 1);
    assert!(
        lab.rollout("Failed").await["message"]
            .to_string()
            .contains("cancelled")
    );
}

#[tokio::test]
async fn a_held_change_is_still_owed_under_a_new_policy() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.owned_pool(1, json!({})).await;
    let holding = |ownership| json!({"ownership": ownership, "rollout": {"hold": true}});
    lab.policy(holding("Full")).await;
    lab.change_template(json!({"ami": {"id": "ami-2"}})).await;
    lab.rollout("Held").await;

    lab.kube.delete("poolpolicies/default").await;
    until("the policy is gone", async || {
        lab.kube.get("poolpolicies/default").await.is_null()
    })
    .await;
    lab.policy(holding("Full")).await;
    lab.rollout("Held").await;

    lab.policy(holding("Shared")).await;
    lab.pool_condition("web", "DrainsOnDeletion", "SharedOwnership")
        .await;
    lab.rollout("Held").await;
}

#[tokio::test]
async fn a_member_that_loses_its_tag_is_let_go_and_not_taken_for_detached() {
    let lab = Lab::start().await.as_nth().await;
    let hosts = lab.tagged_group(2).await;
    let agent = lab.nth(&[("POOLWARDEN_RESYNC_PERIOD", "1s")]).await;
    lab.aws.change(|world| {
        world
            .instance(&hosts[0].id)
            .tags
            .remove(lab::standalone::MANAGED_TAG)
    });
    until("it is no member", async || {
        agent.metric("pool_members", &[]).await == 1.0
    })
    .await;
    // By the time that a later detachment is recorded, this would have been too.
    lab.aws.change(|world| world.detach(&hosts[1].id));
    lab.phase(&hosts[1], "Completed").await;
    assert_eq!(lab.kube.list("retirements").await.len(), 1);
}
