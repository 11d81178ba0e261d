//! Instance refreshes under `ownership: Full`.

use lab::aws::{Effect, Fault};
use lab::process::Signal;
use lab::{Lab, until};
use serde_json::json;

fn stall(lab: &Lab, stalled: bool) {
    lab.aws.change(|world| world.refreshes_stall = stalled);
}

#[tokio::test]
async fn each_real_change_rolls_exactly_once() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.owned_pool(1, json!({"refreshPreferences": {"minHealthyPercentage": 100, "maxHealthyPercentage": 150, "instanceWarmup": 7}})).await;
    let changes = [
        json!({"ami": {"id": "ami-2"}}),
        json!({"instanceType": "m5.xlarge"}),
        json!({"spotMarketOptions": {"maxPrice": "0.1"}}),
        json!({"rootVolume": {"size": 50}}),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        lab.change_template(change).await;
        lab.rolled(index + 1).await;
    }
    lab.kube
        .annotate(
            "machinepools/web",
            "poolwarden.dev/restarted-at",
            Some("now"),
        )
        .await;
    lab.rolled(5).await;
    let preferences = lab
        .aws
        .read(|world| world.group("web").refreshes[0].preferences.clone());
    assert_eq!(
        preferences,
        json!({"MinHealthyPercentage": "100", "MaxHealthyPercentage": "150", "InstanceWarmup": "7"})
    );
}

#[tokio::test]
async fn a_gap_without_a_secret_keeps_the_template_and_the_drains_and_then_rolls_once() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.owned_pool(2, json!({})).await;
    lab.kube.delete("secrets/web-bootstrap").await;
    lab.use_bootstrap("config-2").await;
    assert!(
        lab.pool_condition("web", "Provisioned", "WaitingForBootstrapData")
            .await
            .contains("Secret")
    );
    lab.pod("app", &hosts[0], json!({})).await;
    lab.scale_objects("web", 1).await;
    let left = lab.joined("web", 1).await;
    lab.completed(hosts.iter().find(|host| !left.contains(host)).unwrap())
        .await;
    assert!(lab.aws_calls("CreateLaunchTemplateVersion").is_empty());

    lab.bootstrap_secret("config-2", "second").await;
    lab.rolled(1).await;
    assert!(lab.instances()[0].tags[lab::SECRET_TAG].ends_with("/config-2"));
}

#[tokio::test]
async fn a_token_rotates_idle_and_mid_refresh_and_a_newer_change_supersedes() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.owned_pool(1, json!({})).await;
    lab.bootstrap_secret("web-bootstrap", "idle").await;
    lab.launches_with("idle").await;
    stall(&lab, true);
    lab.change_template(json!({"ami": {"id": "ami-2"}})).await;
    lab.rollout("Rolling").await;
    lab.bootstrap_secret("web-bootstrap", "mid-refresh").await;
    lab.launches_with("mid-refresh").await;
    assert_eq!(lab.refreshes(), ["InProgress"]);

    lab.change_template(json!({"ami": {"id": "ami-3"}})).await;
    until("a second refresh runs", async || {
        lab.refreshes() == ["Cancelled", "InProgress"]
    })
    .await;
    stall(&lab, false);
    lab.rolled(2).await;
    assert_eq!(
        lab.instances()[0].template.as_ref().unwrap().2["ImageId"],
        "ami-3"
    );
}

#[tokio::test]
async fn changes_within_the_settling_time_make_one_refresh_and_a_hold_shows_the_drift() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.owned_pool(1, json!({})).await;
    let policy = async |rollout| {
        lab.policy(json!({"ownership": "Full", "rollout": rollout}))
            .await
    };
    policy(json!({"settle": "1h"})).await;
    lab.settled(&[]).await;
    lab.change_template(json!({"ami": {"id": "ami-2"}})).await;
    until("it settles", async || {
        lab.rollout("Pending").await["message"] == "waiting for the change to settle"
    })
    .await;
    lab.bootstrap_secret("second", "two").await;
    lab.use_bootstrap("second").await;
    lab.launches_with("two").await;
    policy(json!({"settle": "0s", "hold": true})).await;
    assert_eq!(lab.rollout("Held").await["upToDate"], 0);
    assert!(lab.refreshes().is_empty());
    policy(json!({"settle": "0s"})).await;
    lab.rolled(1).await;
}

#[tokio::test]
async fn a_crash_at_any_step_still_gives_one_refresh() {
    let lab = Lab::start().await;
    let (mut agent, _) = lab.owned_pool(1, json!({})).await;
    let steps = [
        "add a version",
        "recording its rollout",
        "StartInstanceRefresh",
        "start an instance refresh",
    ];
    for (index, step) in steps.into_iter().enumerate() {
        let seen = agent.process.log().matches(step).count();
        if step == "StartInstanceRefresh" {
            lab.aws
                .change(|world| world.faults.push(Fault::new(step, Effect::InternalError)));
        }
        lab.change_template(json!({"sshKeyName": format!("key-{index}")}))
            .await;
        until(step, async || {
            agent.process.log().matches(step).count() > seen
        })
        .await;
        agent.stop(Signal::KILL).await;
        lab.aws.change(|world| world.faults.clear());
        agent = lab.agent_with(&["--resync-period=2s"]).await;
        lab.rolled(index + 1).await;
    }
}

#[tokio::test]
async fn a_refresh_that_fails_or_is_cancelled_is_reported_and_waits_for_the_next_change() {
    let lab = Lab::start().await;
    let (mut agent, _) = lab.owned_pool(1, json!({})).await;
    stall(&lab, true);
    lab.change_template(json!({"ami": {"id": "ami-2"}})).await;
    lab.rollout("Rolling").await;
    lab.aws
        .change(|world| world.fail_refresh("web", "no capacity"));
    assert!(
        lab.rollout("Failed").await["message"]
            .as_str()
            .unwrap()
            .contains("no capacity")
    );

    lab.kube
        .annotate(
            "machinepools/web",
            "poolwarden.dev/restarted-at",
            Some("again"),
        )
        .await;
    until("it is tried again", async || {
        lab.refreshes() == ["Failed", "InProgress"]
    })
    .await;
    lab.aws.change(|world| {
        world.call(
            "autoscaling",
            "CancelInstanceRefresh",
            json!({"AutoScalingGroupName": "web"}),
        )
    });
    until("it shows", async || {
        lab.rollout("Failed").await["message"]
            .as_str()
            .unwrap()
            .contains("was cancelled")
    })
    .await;
    agent.stop(Signal::KILL).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.resyncs(5).await;
    assert_eq!(lab.refreshes(), ["Failed", "Cancelled"]);

    stall(&lab, false);
    lab.change_template(json!({"ami": {"id": "ami-3"}})).await;
    lab.rolled(3).await;
}
