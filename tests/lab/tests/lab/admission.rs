//! Admission webhooks that refuse or hang the writes of a drain.

use lab::admission::Verdict;
use lab::{Lab, until};
use serde_json::json;

fn brief_grace() -> serde_json::Value {
    json!({"spec": {"terminationGracePeriodSeconds": 1}})
}

#[tokio::test]
async fn an_eviction_that_is_refused_with_any_status_ends_in_a_deletion_at_the_timeout() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({"drain": {"timeout": "8s"}})).await;
    let codes = [401, 404, 409, 429, 500, 503];
    for code in codes {
        lab.pod(&format!("guest-{code}"), &hosts[0], json!({}))
            .await;
    }
    let _webhook = lab
        .admission(&["pods/eviction"], |request| {
            let code = request["name"]
                .as_str()
                .unwrap()
                .trim_start_matches("guest-")
                .parse()
                .unwrap();
            Verdict::Refuse(code, "this guest cannot be moved")
        })
        .await;
    lab.scale_in(&hosts[0]);
    lab.retirement(&hosts[0], "names the refusal", |status| {
        status["blockers"].to_string().contains("cannot be moved")
    })
    .await;
    let completed = lab.completed(&hosts[0]).await.at;
    for code in codes {
        assert!(lab.happened("exited", &format!("guest-{code}")).await.at <= completed);
    }
}

#[tokio::test]
async fn a_pod_that_cannot_even_be_deleted_is_named_and_left_behind() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({"drain": {"timeout": "2s"}})).await;
    lab.pod("rock", &hosts[0], brief_grace()).await;
    let _webhook = lab
        .admission(&["pods", "pods/eviction"], |_| {
            Verdict::Refuse(403, "never")
        })
        .await;
    lab.scale_in(&hosts[0]);
    lab.completed(&hosts[0]).await;
    assert!(lab.event("PodsLeftBehind").await.contains("rock"));
}

#[tokio::test]
async fn an_eviction_lands_once_a_hanging_webhook_fails_open_and_holds_up_no_other() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.pod("slow", &hosts[0], json!({})).await;
    let _webhook = lab
        .admission(&["pods/eviction"], |request| {
            if request["name"] == "slow" {
                Verdict::Hang
            } else {
                Verdict::Allow
            }
        })
        .await;
    lab.scale_in(&hosts[0]);
    lab.phase(&hosts[0], "Draining").await;
    lab.kube
        .apply(Lab::pod_manifest("late", Some(&hosts[0].node), 100))
        .await;
    lab.completed(&hosts[0]).await;
    assert!(
        lab.happened("terminating", "late").await.version
            < lab.happened("terminating", "slow").await.version
    );
}

#[tokio::test]
async fn a_spot_warning_is_drained_whichever_mark_is_refused() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(3, json!({})).await;
    let parts = ["/metadata/labels", "/metadata/annotations", "/spec"];
    let refused: Vec<_> = hosts
        .iter()
        .map(|host| host.node.clone())
        .zip(parts)
        .collect();
    let _webhook = lab
        .admission(&["nodes"], move |request| {
            let part = refused
                .iter()
                .find(|(node, _)| request["name"] == *node)
                .map_or("/kind", |(_, part)| part);
            if request["operation"] == "UPDATE"
                && request["object"].pointer(part) != request["oldObject"].pointer(part)
            {
                return Verdict::Refuse(403, "hands off");
            }
            Verdict::Allow
        })
        .await;
    for (index, host) in hosts.iter().enumerate() {
        lab.pod(
            &format!("app-{index}"),
            host,
            json!({"metadata": {"annotations": {lab::kube::EXIT_AFTER: "3000"}}}),
        )
        .await;
    }
    for (index, host) in hosts.iter().enumerate() {
        lab.warn(host);
        lab.retirement(host, "shows the refusal", |status| {
            status["message"].to_string().contains("hands off")
        })
        .await;
        assert!(
            lab.completed(host).await.at
                >= lab.happened("exited", &format!("app-{index}")).await.at
        );
    }
    let cordoned = Vec::from_iter(
        hosts
            .iter()
            .map(|host| lab.moment("cordoned", &host.node).is_some()),
    );
    assert_eq!(cordoned, [true, true, false]);
    assert!(lab.event("MarksRefused").await.contains("hands off"));
}

#[tokio::test]
async fn a_label_that_cannot_be_taken_off_does_not_keep_the_cordon_on() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.order(&hosts[0]).await;
    lab.blocked(&hosts[0]).await;
    let _webhook = lab
        .admission(&["nodes"], |request| {
            if request["object"]["metadata"]["labels"] == request["oldObject"]["metadata"]["labels"]
            {
                Verdict::Allow
            } else {
                Verdict::Refuse(403, "hands off")
            }
        })
        .await;
    lab.kube
        .delete(&format!("retirements/{}", hosts[0].id))
        .await;
    until("the cordon is undone", async || {
        !lab.is_cordoned(&hosts[0]).await
    })
    .await;
}
