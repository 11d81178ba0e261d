//! Dependent permissions, and the lifecycle states and limits that a tidy account never shows.

use lab::{DRAIN_HOOK, Lab, until};
use serde_json::json;

#[tokio::test]
async fn a_refresh_that_lacks_the_right_to_launch_names_that_right() {
    let lab = Lab::start().await;
    lab.allow(&["shared"]);
    let profile = json!({"IamInstanceProfile": {"Name": "nodes"}});
    let hosts = lab
        .capa_pool(1, lab.capa_data(Some("web-bootstrap"), profile))
        .await;
    lab.policy(json!({"rollout": {"settle": "0s"}})).await;
    let _agent = lab.agent().await;
    lab.settled(&hosts).await;
    lab.rollout("Done").await;
    lab.kube
        .annotate(
            "machinepools/web",
            "poolwarden.dev/restarted-at",
            Some("now"),
        )
        .await;
    until("the status names the rights", async || {
        let message = lab.pool_status("web").await["rollout"]["message"].to_string();
        message.contains("allow ec2:RunInstances") && message.contains("iam:PassRole")
    })
    .await;

    for (parts, missing) in [
        (&["shared"][..], "ec2:RunInstances"),
        (&["shared", "rollouts"], "iam:PassRole"),
    ] {
        lab.allow(parts);
        let (_, output) = lab.run(&["doctor"]).await;
        assert!(
            output.contains(&format!(
                "{missing} is denied, so poolwarden can start no rollout"
            )),
            "{output}"
        );
    }
    lab.allow(&["shared", "rollouts", "optional"]);
    lab.rolled(1).await;
    assert!(
        lab.run(&["doctor"])
            .await
            .1
            .contains("IAM allows its rollouts")
    );
}

#[tokio::test]
async fn a_deleted_pool_drains_and_ends_its_protected_and_standby_instances() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.owned_pool(2, json!({})).await;
    lab.pod("protected", &hosts[0], json!({})).await;
    lab.pod("standby", &hosts[1], json!({})).await;
    lab.aws.change(|world| {
        world.instance(&hosts[0].id).protected = true;
        world.group("web").suspended.insert("Launch".into());
        world.set_standby(&hosts[1].id, true);
    });
    lab.kube.delete("awsmachinepools/web").await;
    for (host, pod) in hosts.iter().zip(["protected", "standby"]) {
        assert!(lab.completed(host).await.at >= lab.happened("exited", pod).await.at);
    }
    until("the pool is gone", async || {
        lab.kube.get("awsmachinepools/web").await.is_null()
    })
    .await;
    assert!(lab.aws.read(|world| world.groups.is_empty()));
}

#[tokio::test]
async fn a_root_volume_replacement_is_drained_and_uncordoned_when_back() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.aws
        .change(|world| world.replace_root_volume(&hosts[0].id));
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "app").await.at);
    assert_eq!(
        lab.phase(&hosts[0], "Completed").await["cause"],
        "RootVolumeReplacement"
    );
    assert!(!lab.is_cordoned(&hosts[0]).await);
    lab.paired(&hosts).await;
}

#[tokio::test]
async fn a_hook_that_fires_late_and_shows_later_is_completed_without_a_resync() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.aws
        .change(|world| (world.deregistration_time, world.listing_lag) = (8000, 2000));
    lab.order(&hosts[0]).await;
    lab.completed(&hosts[0]).await;
}

#[tokio::test]
async fn a_retirement_ends_when_the_group_retains_its_instance() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.scale_in(&hosts[0]);
    lab.blocked(&hosts[0]).await;
    lab.aws.change(|world| {
        world.group("web").retains = true;
        world.end_action(&hosts[0].id, DRAIN_HOOK, "ABANDON", false);
        world.emit(
            &Default::default(),
            "aws.autoscaling",
            "EC2 Instance Terminate Unsuccessful",
            json!({"AutoScalingGroupName": "web"}),
        );
    });
    assert!(
        lab.phase(&hosts[0], "Completed").await["message"]
            .to_string()
            .contains("retains")
    );
    assert!(lab.is_cordoned(&hosts[0]).await && lab.is_untouched("db").await);

    lab.aws.change(|world| {
        world.call(
            "autoscaling",
            "TerminateInstanceInAutoScalingGroup",
            json!({"InstanceId": hosts[0].id}),
        )
    });
    lab.removed(&hosts[0]).await;
}

#[tokio::test]
async fn a_root_volume_that_is_smaller_than_the_image_is_refused() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.owned_pool(1, json!({})).await;
    lab.aws.change(|world| world.catalogue.get_mut("DescribeImages").unwrap()[0]["blockDeviceMapping"][0]["ebs"]["volumeSize"] = 20.into());
    lab.change_template(json!({"rootVolume": {"size": 10}}))
        .await;
    assert!(
        lab.pool_condition("web", "Provisioned", "InvalidSpec")
            .await
            .contains("needs 20")
    );
    assert!(lab.launch_data()["BlockDeviceMapping"].is_null() && lab.refreshes().is_empty());
}
