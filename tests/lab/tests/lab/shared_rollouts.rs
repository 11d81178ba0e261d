//! Rollouts under `ownership: Shared`. The tests play CAPA.

use lab::agent::Agent;
use lab::aws::{Effect, Fault};
use lab::process::Signal;
use lab::{CLUSTER, Lab, until};
use serde_json::{Value, json};

const START: &str = "StartInstanceRefresh";
const FIRST: Option<&str> = Some("web-bootstrap");

async fn shared(lab: &Lab, size: usize, data: Value) -> Agent {
    lab.allow(&["shared", "rollouts", "optional"]);
    let hosts = lab.capa_pool(size, data).await;
    lab.policy(json!({"rollout": {"settle": "1s"}})).await;
    let agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.settled(&hosts).await;
    lab.rollout("Done").await;
    agent
}

#[tokio::test]
async fn a_restart_keeps_a_rollout_done_unless_its_instances_cannot_be_read() {
    let lab = Lab::start().await;
    let agent = shared(&lab, 2, lab.capa_data(FIRST, json!({}))).await;
    lab.restart_in_silence(agent).await.stop(Signal::TERM).await;

    lab.aws.change(|world| {
        world
            .faults
            .push(Fault::new("DescribeInstances", Effect::InternalError))
    });
    let _agent = lab.agent().await;
    assert_eq!(
        lab.rollout("Pending").await["message"],
        "reading the instances"
    );
}

#[tokio::test]
async fn capas_refresh_is_reported_and_one_that_fails_is_not_restarted() {
    let lab = Lab::start().await;
    let agent = shared(&lab, 2, lab.capa_data(FIRST, json!({}))).await;
    lab.change_template(json!({"ami": {"id": "ami-2"}})).await;
    assert!(
        lab.rollout("Pending").await["message"]
            .as_str()
            .unwrap()
            .contains("waiting for CAPA")
    );
    lab.aws.change(|world| {
        world
            .group("web")
            .suspended
            .insert("InstanceRefresh".into())
    });
    lab.capa_version(lab.capa_data(FIRST, json!({"ImageId": "ami-2"})), true)
        .await;
    until("no instance is up to date", async || {
        lab.rollout("Rolling").await["upToDate"] == 0
    })
    .await;
    assert_eq!(agent.metric("rollout_in_progress", &[]).await, 1.0);

    lab.aws
        .change(|world| world.fail_refresh("web", "instances did not warm up"));
    assert!(
        lab.rollout("Failed").await["message"]
            .as_str()
            .unwrap()
            .contains("did not warm up")
    );
    lab.capa_version(
        lab.capa_data(FIRST, json!({"ImageId": "ami-2", "UserData": "dHdv"})),
        false,
    )
    .await;
    lab.resyncs(4).await;
    assert_eq!(
        (
            agent.metric("rollout_failed", &[]).await,
            lab.aws_calls(START).len()
        ),
        (1.0, 0)
    );

    lab.policy(json!({"drain": {"joinWait": "0s", "waitForReplacement": "0s"}}))
        .await;
    lab.let_nodes_join(false);
    lab.aws.change(|world| world.group("web").suspended.clear());
    lab.aws
        .change(|world| world.call("autoscaling", START, json!({"AutoScalingGroupName": "web"})));
    let waiting = lab.rollout("WaitingForNodes").await;
    assert_eq!(
        (&waiting["upToDate"], &waiting["percent"]),
        (&json!(2), &json!(0))
    );
    for instance in lab.instances() {
        lab.register_node(&instance.id).await;
    }
    assert_eq!(lab.rollout("Done").await["percent"], 100);
    assert_eq!(agent.metric("rollout_up_to_date_instances", &[]).await, 2.0);
}

#[tokio::test]
async fn the_refresh_that_capa_lost_is_started_once_for_each_field_that_rolls() {
    let lab = Lab::start().await;
    let _agent = shared(&lab, 1, lab.capa_data(FIRST, json!({}))).await;
    lab.bootstrap_secret("second", "#cloud-config\n# token one")
        .await;
    lab.use_bootstrap("second").await;
    let mut data = lab.capa_data(Some("second"), json!({}));
    let changes = [
        (json!({}), json!({})),
        (json!({"ImageId": "ami-2"}), json!({"ami": {"id": "ami-2"}})),
        (
            json!({"InstanceType": "m5.xlarge"}),
            json!({"instanceType": "m5.xlarge"}),
        ),
        (
            json!({"MetadataOptions": {"HttpTokens": "required"}}),
            json!({}),
        ),
        (json!({"IamInstanceProfile": {"Name": "nodes"}}), json!({})),
        (json!({"SecurityGroupId": ["sg-node"]}), json!({})),
    ];
    for (index, (in_template, in_spec)) in changes.into_iter().enumerate() {
        data = lab::merged(data, in_template);
        lab.change_template(in_spec).await;
        lab.capa_version(data.clone(), false).await;
        lab.rolled(index + 1).await;
    }
}

#[tokio::test]
async fn a_change_that_was_lost_and_pruned_while_no_agent_ran_is_still_found() {
    let lab = Lab::start().await;
    let mut agent = shared(&lab, 1, lab.capa_data(FIRST, json!({}))).await;
    agent.stop(Signal::KILL).await;
    lab.change_template(json!({"ami": {"id": "ami-2"}})).await;
    for token in ["b25l", "dHdv", "c2l4"] {
        lab.capa_version(
            lab.capa_data(FIRST, json!({"ImageId": "ami-2", "UserData": token})),
            false,
        )
        .await;
    }
    let _agent = lab.agent().await;
    lab.rolled(1).await;
}

#[tokio::test]
async fn a_rotated_token_wakes_capa_and_neither_it_nor_a_gained_tag_rolls() {
    let lab = Lab::start().await;
    let _agent = shared(&lab, 1, lab.capa_data(None, json!({}))).await;
    let wake = async || {
        lab.kube.get("awsmachinepools/web").await["metadata"]["annotations"]["poolwarden.dev/wake"]
            .take()
    };
    let before = wake().await;
    lab.bootstrap_secret("web-bootstrap", "two").await;
    until("CAPA is woken", async || wake().await != before).await;
    for _ in 0..3 {
        lab.capa_version(lab.capa_data(FIRST, json!({"UserData": "dHdv"})), false)
            .await;
    }
    lab.resyncs(4).await;
    assert_eq!(lab.rollout("Done").await["upToDate"], 1);
    assert!(lab.refreshes().is_empty());
}

#[tokio::test]
async fn restarted_at_rolls_once_unless_refreshes_are_disabled() {
    let lab = Lab::start().await;
    let mut agent = shared(&lab, 1, lab.capa_data(FIRST, json!({}))).await;
    lab.kube
        .patch(
            "awsmachinepools/web",
            json!({"spec": {"refreshPreferences": {"disable": true, "minHealthyPercentage": 50}}}),
        )
        .await;
    lab.kube
        .annotate(
            "machinepools/web",
            "poolwarden.dev/restarted-at",
            Some("monday"),
        )
        .await;
    assert!(
        lab.rollout("Held").await["message"]
            .as_str()
            .unwrap()
            .contains("refreshPreferences.disable")
    );
    lab.resyncs(3).await;
    assert!(lab.refreshes().is_empty());

    lab.kube
        .patch(
            "awsmachinepools/web",
            json!({"spec": {"refreshPreferences": {"disable": false}}}),
        )
        .await;
    lab.rolled(1).await;
    assert_eq!(
        lab.aws_calls(START)[0].params["Preferences"]["MinHealthyPercentage"],
        "50"
    );
    agent.stop(Signal::KILL).await;
    lab.kube
        .annotate("machinepools/web", "poolwarden.dev/restarted-at", None)
        .await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.resyncs(4).await;
    lab.rolled(1).await;
}

#[tokio::test]
async fn a_managed_pools_progress_comes_from_eks_and_it_is_never_refreshed() {
    let lab = Lab::start().await;
    lab.aws
        .change(|world| world.add_node_group(CLUSTER, "web", 0).hooks.clear());
    lab.pool_objects(CLUSTER, "AWSManagedMachinePool", "web", 0, json!({}))
        .await;
    lab.policy(json!({"ownership": "Full"})).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.pool_condition("web", "Owned", "ManagedPool").await;
    lab.rollout("Done").await;
    let update = |status: &str| {
        let errors =
            json!([{"errorCode": "PodEvictionFailure", "errorMessage": "Reached max retries"}]);
        let version = json!({"id": "u-1", "type": "VersionUpdate", "status": status, "createdAt": 100, "errors": errors});
        let config =
            json!({"id": "u-2", "type": "ConfigUpdate", "status": "Successful", "createdAt": 200});
        lab.aws
            .change(|world| world.node_groups[0].updates = vec![version, config]);
    };
    update("InProgress");
    lab.rollout("Rolling").await;
    update("Failed");
    assert!(
        lab.rollout("Failed").await["message"]
            .as_str()
            .unwrap()
            .contains("PodEvictionFailure")
    );
    assert_eq!(lab.aws_writes(), ["PutLifecycleHook"]);
}
