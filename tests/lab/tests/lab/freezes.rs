//! The stop button, and the one way past it.

use lab::aws::{Effect, Fault, refuse};
use lab::{Lab, until};
use serde_json::json;

#[tokio::test]
async fn a_freeze_stops_what_we_choose_and_neither_a_spot_warning_nor_a_forced_order() {
    let lab = Lab::start().await;
    let (succeeded, output) = lab.run(&["freeze"]).await;
    assert!(!succeeded && output.contains("no PoolPolicy"), "{output}");
    let (agent, hosts) = lab.serving(3, json!({})).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.guarded_pod("stuck", &hosts[2], json!({})).await;
    assert!(
        lab.run(&["retire", &hosts[0].node, "--reason", "bad \"disk\"\n"])
            .await
            .0
    );
    lab.blocked(&hosts[0]).await;

    assert!(
        lab.run(&["freeze", "--for", "72h", "--reason", "Störung \u{1b}[2J"])
            .await
            .0
    );
    let queued = lab.queued(&hosts[0], "frozen until 20").await;
    until("its marks are undone", async || {
        lab.is_unmarked(&hosts[0]).await
    })
    .await;
    until("status shows the freeze", async || {
        let status = lab.run(&["status"]).await.1;
        assert!(!status.contains('\u{1b}'));
        status
            .matches(queued["waitingUntil"].as_str().unwrap())
            .count()
            == 2
            && status.contains("Störung")
            && status.contains("reason: bad \"disk\"")
    })
    .await;
    assert_eq!(agent.metric("pool_frozen", &[]).await, 1.0);

    lab.pod("app", &hosts[1], json!({})).await;
    lab.warn(&hosts[1]);
    lab.completed(&hosts[1]).await;
    let (succeeded, output) = lab
        .run(&["retire", &hosts[2].node, "--force", "--replace-first"])
        .await;
    assert!(!succeeded && output.contains("cannot go with"), "{output}");
    assert!(
        lab.run(&["retire", &hosts[2].node, "--force", "--wait"])
            .await
            .0
    );
    assert_eq!(lab.phase(&hosts[2], "Completed").await["outcome"], "Forced");
    assert!(lab.completed(&hosts[2]).await.at >= lab.happened("exited", "stuck").await.at);
    assert!(lab.is_unmarked(&hosts[0]).await && lab.is_untouched("db").await);

    assert!(lab.run(&["thaw"]).await.0);
    lab.blocked(&hosts[0]).await;
    assert!(lab.run(&["freeze", "--for", "3s"]).await.0);
    lab.queued(&hosts[0], "frozen").await;
    lab.blocked(&hosts[0]).await;
}

#[tokio::test]
async fn a_hold_and_a_freeze_cancel_capas_refresh_which_resumes_and_a_missing_right_is_named() {
    let lab = Lab::start().await;
    let data = |image: &str| lab.capa_data(Some("web-bootstrap"), json!({"ImageId": image}));
    let hosts = lab.capa_pool(2, data("ami-1")).await;
    lab.policy(json!({"rollout": {"settle": "1s"}})).await;
    let _agent = lab.agent().await;
    lab.settled(&hosts).await;
    let denied = refuse("AccessDenied", "not authorized");
    lab.aws.change(|world| {
        world.refreshes_stall = true;
        world
            .faults
            .push(Fault::new("CancelInstanceRefresh", Effect::Refuse(denied)));
    });
    lab.change_template(json!({"ami": {"id": "ami-2"}})).await;
    lab.capa_version(data("ami-2"), true).await;
    lab.rollout("Rolling").await;

    lab.policy(json!({"rollout": {"settle": "1s", "hold": true}}))
        .await;
    until("the right is named", async || {
        let message = lab.rollout("Held").await["message"].to_string();
        message.contains("allow autoscaling:CancelInstanceRefresh")
    })
    .await;
    lab.aws.change(|world| world.faults.clear());
    until("it is cancelled", async || lab.refreshes() == ["Cancelled"]).await;
    lab.policy(json!({"rollout": {"settle": "1s"}})).await;
    until("it resumes", async || {
        lab.refreshes() == ["Cancelled", "InProgress"]
    })
    .await;

    assert!(lab.run(&["freeze"]).await.0);
    until("ours is cancelled", async || {
        lab.refreshes() == ["Cancelled"; 2]
    })
    .await;
    assert!(
        lab.rollout("Held").await["message"]
            .to_string()
            .contains("frozen")
    );
    lab.aws.change(|world| world.refreshes_stall = false);
    assert!(lab.run(&["thaw"]).await.0);
    lab.rolled(3).await;
}
