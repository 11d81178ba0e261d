//! What stops an instance refresh whose new instances do not work, and the launch hook.

use lab::aws::NO_CAPACITY;
use lab::process::Signal;
use lab::receiver::Receiver;
use lab::{BAD_IMAGE, Lab, until};
use serde_json::json;

#[tokio::test]
async fn capas_refresh_of_a_bad_image_evicts_nothing_and_is_cancelled_and_reported_once() {
    let (lab, receiver) = (Lab::start().await, Receiver::start().await);
    let data = |image: &str| lab.capa_data(Some("web-bootstrap"), json!({"ImageId": image}));
    let hosts = lab.capa_pool(3, data("ami-1")).await;
    lab.policy(json!({"hooks": {"launchTimeout": "2s"}, "rollout": {"settle": "1s"}, "drain": {"joinWait": "0s"}})).await;
    let mut agent = lab
        .agent_with(&["--resync-period=1s", "--webhook-url", &receiver.url])
        .await;
    lab.settled(&hosts).await;
    for host in &hosts {
        lab.pod(&host.id, host, json!({})).await;
    }
    lab.set_image("web", BAD_IMAGE).await;
    lab.capa_version(data(BAD_IMAGE), true).await;
    let message = lab.rollout_says("web", "Failed", "has no Node").await;
    let bad = lab.in_state("web", "InService", 3).await.remove(2);
    assert!(message.contains(&bad.id), "{message}");
    until("it is cancelled", async || lab.refreshes() == ["Cancelled"]).await;
    assert!(lab.event("RolloutFailed").await.contains(&bad.id));
    let posts = receiver.received(2).await;
    assert!(
        posts[0]
            .body
            .contains("The rollout of pool web has started")
            && !posts[0].body.contains("Node")
    );
    assert!(posts[1].body.contains("has failed") && posts[1].body.contains(&bad.id));
    assert_eq!(agent.metric("rollout_failed", &[]).await, 1.0);
    let (passes, findings) = lab.run(&["doctor"]).await;
    assert!(!passes && findings.contains("rollout Failed"), "{findings}");

    assert!(agent.stop(Signal::TERM).await.success());
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.capa_version(
        lab::merged(data(BAD_IMAGE), json!({"UserData": "dHdv"})),
        false,
    )
    .await;
    lab.resyncs(4).await;
    assert_eq!(lab.refreshes(), ["Cancelled"]);
    for host in &hosts {
        assert!(lab.is_untouched(&host.id).await);
    }
    for host in &lab.in_state("web", "InService", 3).await[..2] {
        lab.tainted_outdated(host, true).await;
    }

    lab.set_image("web", "ami-1").await;
    lab.capa_version(data("ami-1"), true).await;
    lab.rolled(2).await;
    assert_eq!(lab.terminated(), [bad.id]);
}

#[tokio::test]
async fn a_refresh_whose_launches_fail_is_reported_in_awss_words() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.owned_pool(1, json!({})).await;
    lab.change_policy(json!({"hooks": {"launchTimeout": "2s"}}))
        .await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.aws.change(|world| world.launches_fail = true);
    lab.set_image("web", "ami-2").await;
    lab.rollout_says("web", "Failed", NO_CAPACITY).await;
    until("it is cancelled", async || lab.refreshes() == ["Cancelled"]).await;
    assert!(lab.is_untouched("app").await);
    lab.aws.change(|world| world.launches_fail = false);
    lab.completed(&hosts[0]).await;
    lab.rollout("Done").await;
}

#[tokio::test]
async fn the_launch_hook_is_added_and_abandons_nothing_until_the_pool_has_had_a_usable_node() {
    let lab = Lab::start().await;
    lab.pool("web", 0, json!({})).await;
    lab.policy(json!({})).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.settled(&[]).await;
    lab.change_policy(json!({"hooks": {"addLaunchHook": true, "launchTimeout": "1s"}}))
        .await;
    lab.pool_condition("web", "LaunchHookReady", "InPlace")
        .await;
    let hook = lab
        .aws
        .read(|world| world.group("web").hooks["poolwarden-join"].clone());
    assert_eq!(
        (&*hook.transition, &*hook.default_result),
        (lab::aws::LAUNCHING, "CONTINUE")
    );
    lab.let_nodes_join(false);
    lab.scale("web", 2).await;
    let hosts = lab.in_state("web", "Pending:Wait", 2).await;
    lab.resyncs(6).await;
    assert!(hosts.iter().all(|host| lab.is_held(host)));

    lab.register_node(&hosts[0].id).await;
    lab.completed(&hosts[0]).await;
    assert!(lab.event("LaunchAbandoned").await.contains(&hosts[1].id));
    lab.scale("web", 1).await;
    lab.let_nodes_join(true);
    lab.change_policy(json!({"hooks": {"addLaunchHook": false}}))
        .await;
    until("only the drain hook is declared", async || {
        let hooks = lab.kube.get("awsmachinepools/web").await["spec"]["lifecycleHooks"].take();
        hooks[0]["name"] == lab::DRAIN_HOOK && hooks[1].is_null()
    })
    .await;
}
