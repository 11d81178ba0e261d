//! What happened to a node, who asked for it, and for how long that is kept.

use lab::kube::name_of;
use lab::{Lab, until};
use serde_json::{Value, json};

async fn labelled(lab: &Lab, selector: &str) -> Vec<String> {
    let found = lab
        .kube
        .list(&format!(
            "retirements?labelSelector=poolwarden.dev/{selector}"
        ))
        .await;
    found
        .iter()
        .map(|stored| name_of(stored).to_owned())
        .collect()
}

#[tokio::test]
async fn status_tells_one_nodes_story_and_the_node_has_its_events() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    assert!(
        lab.run(&["retire", &hosts[0].node, "--reason", "bad disk"])
            .await
            .0
    );
    lab.blocked(&hosts[0]).await;
    for reason in ["Cordoned", "DrainBlocked"] {
        until(reason, async || {
            lab.node_events(&hosts[0]).await.contains(&reason.into())
        })
        .await;
    }
    lab.budget("db", 0).await;
    let status = lab.phase(&hosts[0], "Completed").await;
    assert!(lab.node_events(&hosts[0]).await.contains(&"Drained".into()));

    for name in [&hosts[0].node, &hosts[0].id, &hosts[0].pair] {
        let (found, story) = lab.run(&["status", name]).await;
        let mut rest = story.as_str();
        let finished = &status["finishedAt"].as_str().unwrap()[..19];
        for part in [
            ":poolwarden",
            "bad disk",
            "Requested",
            "cordoned",
            "drain ended",
            finished,
        ] {
            rest = rest
                .split_once(part)
                .unwrap_or_else(|| panic!("{part}: {story}"))
                .1;
        }
        assert!(found);
    }
    let story: Value = lab
        .run(&["status", &hosts[0].id, "-o", "json"])
        .await
        .1
        .parse()
        .unwrap();
    assert_eq!(
        story["retirements"][0]["timeline"][0]["what"],
        "noticed Requested"
    );
    let (found, story) = lab.run(&["status", &hosts[1].node]).await;
    assert!(found && story.contains("no Retirement"), "{story}");
    assert!(!lab.run(&["status", "nobody"]).await.0);

    lab.warn(&hosts[1]);
    let status = lab
        .retirement(&hosts[1], "has a cause", |status| {
            status["cause"].is_string()
        })
        .await;
    assert_eq!(status["request"]["by"], "EC2");
}

#[tokio::test]
async fn withdrawing_every_order_keeps_awss_notices() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(3, json!({"disruption": {"maxNodes": 0}})).await;
    lab.send(|world| world.scheduled_change(&[&hosts[0].id, &hosts[1].id], 86_400, "upcoming"));
    for host in &hosts[..2] {
        lab.phase(host, "Scheduled").await;
    }
    assert!(lab.run(&["retire", &hosts[1].id]).await.0);
    lab.order(&hosts[2]).await;
    until("the labels tell them apart", async || {
        labelled(&lab, "origin=User").await.len() == 2
            && labelled(&lab, "pool=web").await.len() == 3
    })
    .await;
    assert!(
        labelled(&lab, "cause=Requested")
            .await
            .contains(&hosts[2].id)
    );

    for name in labelled(&lab, "origin=User").await {
        lab.kube.delete(&format!("retirements/{name}")).await;
    }
    assert_eq!(
        lab.phase(&hosts[1], "Scheduled").await["cause"],
        "ScheduledChange"
    );
    assert_eq!(labelled(&lab, "origin=Agent").await.len(), 2);
    assert_eq!(lab.kube.list("retirements").await.len(), 2);
}

#[tokio::test]
async fn a_finished_retirement_is_kept_as_long_as_asked_and_does_not_stand_in_the_way() {
    let lab = Lab::start().await;
    let hosts = lab.spot_pool("web", 3).await;
    lab.policy(json!({})).await;
    for (host, hours) in [(&hosts[0], 2), (&hosts[1], 25)] {
        let spec = json!({"origin": "Agent", "pool": "web", "cluster": "demo"});
        lab.kube
            .apply(json!({"kind": "Retirement", "metadata": {"name": host.id}, "spec": spec}))
            .await;
        let finished = lab::aws::iso(lab::aws::wall_clock() - hours * 3_600_000);
        let status = json!({"phase": "Cancelled", "node": host.node, "finishedAt": finished});
        lab.kube
            .set_status(&format!("retirements/{}", host.id), status)
            .await;
    }
    let mut agent = lab.agent().await;
    until("only the younger is left", async || {
        lab.kube.list("retirements").await.len() == 1
            && labelled(&lab, "archived").await == [hosts[0].id.clone()]
    })
    .await;
    assert!(
        lab.run(&["status", &hosts[0].node])
            .await
            .1
            .contains("Cancelled")
    );
    lab.warn(&hosts[0]);
    assert_eq!(
        lab.phase(&hosts[0], "Completed").await["cause"],
        "SpotInterruption"
    );

    agent.stop(lab::process::Signal::TERM).await;
    let _agent = lab
        .agent_with(&["--keep-retirements=2s", "--resync-period=1s"])
        .await;
    until("it is removed", async || {
        lab.kube.list("retirements").await.is_empty()
    })
    .await;
}
