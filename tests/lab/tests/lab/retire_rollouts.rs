//! The strategy Retire, in one pool.

use lab::aws::{Hook, TERMINATING};
use lab::process::Signal;
use lab::{BAD_IMAGE, Host, Lab, merged, until};
use serde_json::{Value, json};

pub fn retire(patch: Value) -> Value {
    merged(
        json!({"rollout": {"strategy": "Retire", "settle": "1s", "soak": "1s"}, "drain": {"joinWait": "0s"}}),
        patch,
    )
}

fn zones(lab: &Lab, ids: &[String]) -> Vec<String> {
    lab.aws.read(|world| {
        ids.iter()
            .map(|id| world.instance(id).zone.clone())
            .collect()
    })
}

fn ids(hosts: &[Host]) -> Vec<String> {
    hosts.iter().map(|host| host.id.clone()).collect()
}

#[tokio::test]
async fn twelve_nodes_roll_zone_by_zone_and_each_pod_moves_once_within_its_budget() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.owned_pool(12, json!({})).await;
    lab.change_policy(retire(json!({}))).await;
    lab.deployment("shop", 24, 100).await;
    lab.budget("shop", 22).await;
    let (fewest, evictions) = (lab.watch_availability("shop").await, lab.watch_evictions());
    // The next does not wait for a shutdown.
    lab.aws
        .change(|world| world.shutdown_time = Some(3_600_000));
    lab.set_image("web", "ami-2").await;
    let mut follower = lab.spawn(lab.command(&["rollout", "status", "web", "--wait"]));
    for count in 1..=12 {
        until("the next instance leaves", async || {
            lab.terminated().len() >= count
        })
        .await;
    }
    for host in &hosts {
        lab.completed(host).await;
        lab.aws
            .change(|world| world.set_power(&host.id, "terminated"));
    }
    assert!(follower.exit().await.success());
    let progress = follower.process.log();
    assert!(
        progress.contains("soaking the canary")
            && progress.ends_with("web Done, 12 of 12 up to date\n"),
        "{progress}"
    );
    assert_eq!(evictions(), 24);
    assert!(fewest() >= 22, "{}", fewest());
    let order = zones(&lab, &lab.terminated());
    assert!(
        order.len() == 12 && order.is_sorted() && order[0] != order[11],
        "{order:?}"
    );
    assert_eq!(lab.refreshes(), [""; 0]);
    for host in &hosts {
        assert_eq!(lab.phase(host, "Completed").await["cause"], "Outdated");
    }
    lab.event("RolloutCompleted").await;
    assert_eq!(
        lab.rollout_events().await,
        ["Started", "CanaryPassed", "Completed"]
    );
}

#[tokio::test]
async fn a_bad_image_stops_at_its_canary_and_the_revert_replaces_only_that_instance() {
    let lab = Lab::start().await;
    let hosts = lab
        .capa_pool(3, lab.capa_data(Some("web-bootstrap"), json!({})))
        .await;
    let policy = json!({"disruption": {"maxNodes": 3}, "hooks": {"launchTimeout": "2s"}});
    lab.policy(retire(policy)).await;
    let mut agent = lab.agent().await;
    let why = lab
        .pool_condition("web", "RolloutConfigured", "RefreshNotDisabled")
        .await;
    assert!(why.contains("refreshPreferences.disable"));
    lab.kube
        .patch(
            "awsmachinepools/web",
            json!({"spec": {"refreshPreferences": {"disable": true}}}),
        )
        .await;
    lab.settled(&hosts).await;
    for host in &hosts {
        lab.pod(&host.id, host, json!({})).await;
    }
    // CAPA prunes the version that the instances come from.
    lab.aws.change(|world| {
        for host in &hosts {
            world.instance(&host.id).template.as_mut().unwrap().1 = 2;
        }
    });
    let set_image = async |image: &str| {
        lab.set_image("web", image).await;
        lab.capa_version(
            lab.capa_data(Some("web-bootstrap"), json!({"ImageId": image})),
            false,
        )
        .await;
    };
    set_image("ami-1").await;
    set_image(BAD_IMAGE).await;

    let mut follower =
        lab.spawn(lab.command(&["rollout", "status", "web", "--wait", "-o", "json"]));
    assert_eq!(follower.exit().await.code(), Some(1));
    let bad = lab.in_state("web", "InService", 3).await.remove(2);
    assert!(
        follower
            .process
            .log()
            .contains(&format!("the new instance {} has no Node", bad.id))
    );
    let canary = lab.host(&lab.terminated()[0]);
    let others = Vec::from_iter(hosts.iter().filter(|host| **host != canary));
    agent.stop(Signal::KILL).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.resyncs(4).await;
    for host in &others {
        lab.queued(host, "has no Node").await;
        lab.tainted_outdated(host, true).await;
    }
    for host in &hosts {
        assert!(lab.is_untouched(&host.id).await);
    }

    set_image("ami-1").await;
    lab.removed(&canary).await;
    lab.rollout("Done").await;
    assert_eq!(lab.terminated(), [canary.id, bad.id]);
    for host in others {
        lab.phase(host, "Cancelled").await;
        lab.tainted_outdated(host, false).await;
    }
    let events = lab.rollout_events().await;
    assert_eq!(events.iter().filter(|event| *event == "Failed").count(), 1);
}

#[tokio::test]
async fn pods_that_do_not_start_on_the_new_node_hold_its_place_and_then_fail_the_rollout() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.owned_pool(2, json!({})).await;
    lab.change_policy(retire(json!({}))).await;
    lab.filling_deployment("shop", 2).await;
    lab.let_nodes_join(false);
    lab.set_image("web", "ami-2").await;
    let canary = lab.in_state("web", "Terminating:Wait", 1).await.remove(0);
    let new = lab.start_node("web", 2).await;
    lab.plane.kubelets.dead.lock().insert(new.node.clone());
    lab.untaint(&new).await;
    let waiting = lab
        .retirement(&canary, "names a pod", |status| {
            status["phase"] == "WaitingForWorkloads" && status["unreadyPods"].is_array()
        })
        .await;
    assert_eq!(lab.pool_status("web").await["disruption"]["freePlaces"], 0);

    lab.change_policy(json!({"hooks": {"launchTimeout": "1s"}}))
        .await;
    lab.rollout_says("web", "Failed", waiting["unreadyPods"][0].as_str().unwrap())
        .await;
    lab.phase(&canary, "Completed").await;
    lab.queued(
        hosts.iter().find(|host| **host != canary).unwrap(),
        "were not Ready",
    )
    .await;
    assert_eq!(lab.terminated(), [canary.id]);
}

#[tokio::test]
async fn a_hold_and_a_crash_lose_nothing_and_the_unusable_go_first_and_the_blocked_last() {
    let lab = Lab::start().await;
    let (mut agent, mut hosts) = lab.owned_pool(4, json!({})).await;
    hosts.sort_by_key(|host| zones(&lab, std::slice::from_ref(&host.id)));
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.set_condition(&hosts[3], "Ready", "False").await;
    lab.change_policy(retire(json!({"rollout": {"soak": "1h"}})))
        .await;
    assert!(lab.run(&["rollout", "restart", "web"]).await.0);
    lab.rollout_says("web", "Rolling", "soaking").await;
    assert_eq!(lab.terminated(), [&*hosts[3].id, &hosts[1].id]);

    lab.change_policy(json!({"rollout": {"hold": true, "soak": "1s"}}))
        .await;
    lab.queued(&hosts[2], "rollout.hold").await;
    let mut follower =
        lab.spawn(lab.command(&["rollout", "status", "web", "--wait", "--timeout=3s"]));
    assert_eq!(follower.exit().await.code(), Some(3));
    agent.stop(Signal::KILL).await;
    let _agent = lab.agent().await;
    lab.change_policy(json!({"rollout": {"hold": false, "soak": "1h"}}))
        .await;
    lab.blocked(&hosts[0]).await;
    lab.budget("db", 0).await;
    lab.rollout("Done").await;
    assert_eq!(
        lab.terminated(),
        [3, 1, 2, 0].map(|index| hosts[index].id.clone())
    );
    lab.event("RolloutHeld").await;
}

#[tokio::test]
async fn outside_its_window_a_rollout_only_taints_and_release_takes_that_off() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.owned_pool(1, json!({})).await;
    let opens = lab::aws::iso(lab::aws::wall_clock() + 7_200_000);
    let windows = json!([{"start": opens[11..16], "duration": "1h"}]);
    lab.change_policy(retire(json!({"disruption": {"windows": windows}})))
        .await;
    lab.set_image("web", "ami-2").await;
    assert!(lab.queued(&hosts[0], "window").await["waitingUntil"].is_string());
    lab.tainted_outdated(&hosts[0], true).await;
    assert!(lab.run(&["release"]).await.0);
    assert_eq!(lab.node(&hosts[0]).await["spec"]["taints"], Value::Null);
    assert_eq!(lab.terminated(), [""; 0]);
}

#[tokio::test]
async fn a_standalone_agent_rolls_a_group_to_its_launch_template() {
    // Its own cluster, because `release` waits for every marked Node.
    let lab = Lab::alone().await.as_nth().await;
    lab.allow(&["shared"]);
    let version = |action: &str, data: Value| {
        let params = json!({"LaunchTemplateName": "web", "LaunchTemplateData": merged(json!({"ImageId": "ami-1", "UserData": "b25l"}), data)});
        lab.aws.change(|world| world.call("ec2", action, params))
    };
    let made = version("CreateLaunchTemplate", json!({}));
    lab.add_tagged_group("web", "here", 0);
    lab.aws.change(|world| {
        let group = world.group("web");
        let template = json!({"LaunchTemplateId": made["launchTemplate"]["launchTemplateId"], "Version": "$Latest"});
        group.settings.insert("LaunchTemplate".into(), template);
        group.hooks = [("poolwarden-drain".into(), Hook::new(TERMINATING, 300, "CONTINUE"))].into();
        group.desired = 2;
    });
    let hosts = lab.joined("web", 2).await;
    lab.policy(retire(json!({}))).await;
    let _agent = lab.nth(&[("POOLWARDEN_RESYNC_PERIOD", "1s")]).await;
    lab.rollout_says("nodes", "Done", "").await;
    version("CreateLaunchTemplateVersion", json!({}));
    lab.resyncs(4).await;
    assert!(lab.kube.list("retirements").await.is_empty());

    version("CreateLaunchTemplateVersion", json!({"UserData": "dHdv"}));
    lab.rollout_says("nodes", "Rolling", "group web").await;
    let run = async |arguments: &[&str]| {
        let mut command = lab.spawn(lab.nth_command(arguments, &[]));
        assert!(command.exit().await.success(), "{arguments:?}");
    };
    let pool = format!("{}/web", lab.accounts_namespace());
    let namespace = format!("--namespace={}", lab.accounts_namespace());
    run(&["rollout", "status", &pool, "--wait"]).await;
    assert!(
        ids(&hosts).iter().all(|id| lab.terminated().contains(id)) && lab.terminated().len() == 2
    );

    lab.change_policy(json!({"rollout": {"hold": true}})).await;
    run(&["rollout", "restart", "web", &namespace]).await;
    let hosts = lab.joined("web", 2).await;
    lab.tainted_outdated(&hosts[0], true).await;
    run(&["release", "--standalone", "--timeout=20s"]).await;
    assert_eq!(lab.node(&hosts[0]).await["spec"]["taints"], Value::Null);
}
