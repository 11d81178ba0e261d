//! What other people's instances, missing CRDs and large messages cost.

use lab::aws::Place;
use lab::{Lab, QUEUE, until};
use serde_json::json;

#[tokio::test]
async fn other_teams_launches_and_warnings_cost_a_handful_of_reads() {
    // Its own cluster, because each Node that joins is looked for.
    let lab = Lab::alone().await.as_nth().await;
    let hosts = lab.tagged_group(1).await;
    let agent = lab.nth(&[("CHECK_TAG_BEFORE_DRAINING", "false")]).await;
    lab.let_nodes_join(false);
    lab.queue_empties().await;

    let before = lab.aws_calls("DescribeInstances").len();
    let foreign = async || {
        agent
            .metric("messages_total", &[r#"kind="interruption""#])
            .await
    };
    for round in 1..=12 {
        let id = lab.aws.change(|world| world.run_instance(Place::default()));
        lab.send(|world| world.spot_warning(&id, 0));
        until("the warning is dealt with", async || {
            foreign().await >= f64::from(round)
        })
        .await;
    }
    let listings = lab.aws_calls("DescribeInstances").len() - before;
    assert!(listings <= 9, "{listings} listings");
    lab.warn(&hosts[0]);
    lab.happened("cordoned", &hosts[0].node).await;
}

#[tokio::test]
async fn a_crd_that_goes_is_waited_for_quietly_and_one_that_comes_is_noticed() {
    let lab = Lab::alone().await;
    let path = "customresourcedefinitions/machinedrainrules.cluster.x-k8s.io";
    let crd = lab.kube.get(path).await;
    let (agent, hosts) = lab.serving(1, json!({})).await;

    lab.kube.delete(path).await;
    until("the agent says so", async || {
        agent.process.log().contains("no longer served")
    })
    .await;
    let failed = agent
        .metric(
            "kubernetes_calls_total",
            &[r#"resource="machinedrainrules""#, r#"outcome="gone""#],
        )
        .await;
    assert!((1.0..5.0).contains(&failed), "{failed} failed watches");
    assert_eq!(agent.get("/readyz").await.0, 200);
    lab.paired(&hosts).await;

    drop(agent);
    let _agent = lab.agent().await;
    lab.pool_condition("web", "PairsManaged", "ClusterAPITooOld")
        .await;
    let metadata = json!({"name": crd["metadata"]["name"]});
    lab.kube
        .apply(
            json!({"kind": "CustomResourceDefinition", "metadata": metadata, "spec": crd["spec"]}),
        )
        .await;
    lab.pool_condition("web", "PairsManaged", "Created").await;
}

#[tokio::test]
async fn health_events_near_the_size_limit_cost_memory_in_proportion() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.serving(1, json!({})).await;
    let before = agent.process.status_field("VmHWM");
    lab.aws.change(|world| {
        for _ in 0..7 {
            let mut ids = Vec::from_iter((0..26_000).map(|_| world.id("i")));
            ids.push(hosts[0].id.clone());
            let event = world.scheduled_change(
                &Vec::from_iter(ids.iter().map(String::as_str)),
                86_400,
                "upcoming",
            );
            world.send(QUEUE, event);
        }
    });
    lab.phase(&hosts[0], "Scheduled").await;
    lab.queue_empties().await;
    let grown = (agent.process.status_field("VmHWM") - before) / 1024;
    assert!(grown < 70, "7 MiB of messages took {grown} MiB");
}
