//! Two replicas, as the chart runs them.

use lab::agent::Agent;
use lab::chart::Release;
use lab::process::Signal;
use lab::proxy::Link;
use lab::{Host, Lab, until};
use serde_json::json;

async fn leads(agent: &Agent) -> bool {
    agent.metric("leader", &[]).await == 1.0
}

/// The leader, the standby, and a drain that a budget blocks.
async fn mid_drain(lab: &Lab) -> (Release, Agent, Agent, Host) {
    let release = lab
        .install_chart(json!({"watchNamespace": lab.namespace()}))
        .await;
    let hosts = lab.pool("web", 2, json!({})).await;
    lab.policy(json!({})).await;
    let leader = lab
        .spawn(lab.container(&release, "Deployment", "first"))
        .ready()
        .await;
    lab.settled(&hosts).await;
    let standby = lab
        .spawn(lab.container(&release, "Deployment", "second"))
        .ready()
        .await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.scale_in(&hosts[0]);
    lab.blocked(&hosts[0]).await;
    assert!(leads(&leader).await && !leads(&standby).await);
    assert!(
        standby
            .metric("aws_calls_total", &["DescribeAutoScalingGroups"])
            .await
            > 0.0,
        "the standby keeps warm caches"
    );
    assert_eq!(
        standby.metric("aws_calls_total", &["ReceiveMessage"]).await,
        0.0
    );
    (release, leader, standby, hosts[0].clone())
}

async fn finishes(lab: &Lab, host: &Host) {
    lab.budget("db", 0).await;
    assert!(lab.completed(host).await.at >= lab.happened("exited", "db").await.at);
    lab.removed(host).await;
    assert_eq!(lab.aws_calls("CompleteLifecycleAction").len(), 1);
}

#[tokio::test]
async fn a_clean_stop_frees_the_lease_and_the_charts_job_releases_everything() {
    let lab = Lab::start().await;
    let (release, mut leader, standby, host) = mid_drain(&lab).await;
    assert!(leader.stop(Signal::TERM).await.success());
    let lease = lab
        .kube
        .within(&lab.accounts_namespace())
        .get("leases/poolwarden")
        .await;
    assert!(
        !lease["spec"]["holderIdentity"]
            .as_str()
            .unwrap_or_default()
            .starts_with("first"),
        "{lease}"
    );
    finishes(&lab, &host).await;
    assert!(leads(&standby).await);

    assert!(
        lab.spawn(lab.container(&release, "Job", "job"))
            .exit()
            .await
            .success()
    );
    assert!(lab.kube.list("machines").await.is_empty());
}

#[tokio::test]
async fn the_standby_takes_over_from_a_killed_leader() {
    let lab = Lab::start().await;
    let (_, mut leader, _standby, host) = mid_drain(&lab).await;
    leader.stop(Signal::KILL).await;
    finishes(&lab, &host).await;
}

#[tokio::test]
async fn a_frozen_leader_that_wakes_does_nothing_and_exits() {
    let lab = Lab::start().await;
    let (_, mut leader, standby, host) = mid_drain(&lab).await;
    leader.process.signal(Signal::STOP);
    until("the standby leads", async || leads(&standby).await).await;
    lab.budget("db", 0).await;
    let before = leader.process.log().len();
    assert!(!leader.stop(Signal::CONT).await.success());
    let log = leader.process.log().split_off(before);
    assert!(
        log.contains("has taken the Lease") && !log.contains("complete hook"),
        "{log}"
    );
    finishes(&lab, &host).await;
}

#[tokio::test]
async fn a_leader_that_cannot_renew_only_sends_heartbeats_until_it_can() {
    let lab = Lab::start().await;
    let link = lab.management_proxy().await;
    let hook = json!({"name": "poolwarden-short", "lifecycleTransition": lab::aws::TERMINATING, "heartbeatTimeout": "30s"});
    let hosts = lab.pool("web", 1, json!({"lifecycleHooks": [hook]})).await;
    lab.policy(json!({})).await;
    let agent = lab.agent_with(&["--leader-elect"]).await;
    lab.settled(&hosts).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.scale("web", 0).await;
    lab.blocked(&hosts[0]).await;

    link.set(Link::Down);
    until("its term ends", async || !leads(&agent).await).await;
    lab.budget("db", 0).await;
    let beats = lab.aws_calls("RecordLifecycleActionHeartbeat").len();
    until("two more heartbeats are sent", async || {
        lab.aws_calls("RecordLifecycleActionHeartbeat").len() > beats + 1
    })
    .await;
    assert!(lab.is_untouched("db").await && agent.get("/readyz").await.1.contains("lease"));
    link.set(Link::Up);
    finishes(&lab, &hosts[0]).await;
}

#[tokio::test]
async fn the_leader_completes_its_own_nodes_hook_and_then_hands_over() {
    let lab = Lab::start().await;
    let release = lab
        .install_chart(json!({"watchNamespace": lab.namespace()}))
        .await;
    let hosts = lab.pool("web", 2, json!({})).await;
    lab.policy(json!({})).await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.pod(
        "leader",
        &hosts[0],
        json!({"metadata": {"annotations": {lab::kube::EXIT_AFTER: "4000"}}}),
    )
    .await;
    let mut command = lab.container(&release, "Deployment", "leader");
    command.env(
        "POD_UID",
        lab.kube.get("pods/leader").await["metadata"]["uid"]
            .as_str()
            .unwrap(),
    );
    let mut leader = lab.spawn(command).ready().await;
    lab.settled(&hosts).await;
    let standby = lab
        .spawn(lab.container(&release, "Deployment", "standby"))
        .ready()
        .await;

    lab.aws.change(|world| {
        world.shutdown_time = Some(30_000);
        world.scale_in(&[&hosts[0].id])
    });
    let completed = lab.completed(&hosts[0]).await.at;
    assert!(completed >= lab.happened("exited", "app").await.at);
    assert!(lab.happened("terminating", "leader").await.at >= completed);
    assert!(leader.stop(Signal::TERM).await.success());
    until("the standby leads", async || {
        standby.process.log().contains("leading")
    })
    .await;
}
