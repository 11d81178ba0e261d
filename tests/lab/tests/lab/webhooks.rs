//! Webhook notifications in Cluster API mode.

use lab::Lab;
use lab::receiver::Receiver;
use serde_json::{Value, json};

#[tokio::test]
async fn a_failing_receiver_delays_no_drain_and_gets_its_message_later_through_the_proxy() {
    let (lab, proxy) = (Lab::start().await, Receiver::start().await);
    let hosts = lab.pool("web", 2, json!({})).await;
    lab.policy(json!({})).await;
    let file = lab.folder.write(
        "template",
        r#"{"pods": {{ toJson .Pods }}, "lab": "{{ index .NodeLabels "lab" }}", "outcome": "{{ .Outcome | lower }}"}"#,
    );
    let (url, headers) = (
        format!("http://127.0.0.1:{}/s3cr3t", lab::process::free_port()),
        r#"{"Authorization": "Bearer s3cr3t"}"#,
    );
    let agent = lab
        .agent_with(&[
            "--webhook-url",
            &url,
            "--webhook-proxy",
            &proxy.url,
            "--webhook-headers",
            headers,
            "--webhook-template-file",
            file.to_str().unwrap(),
        ])
        .await;
    lab.settled(&hosts).await;
    lab.pod("app", &hosts[0], json!({})).await;

    *proxy.status.lock() = 503;
    lab.scale_in(&hosts[0]);
    lab.removed(&hosts[0]).await;
    *proxy.status.lock() = 200;
    let delivery = proxy.received(1).await.remove(0);
    assert_eq!(
        serde_json::from_str::<Value>(&delivery.body).unwrap(),
        json!({"pods": ["app"], "lab": lab.namespace(), "outcome": "drained"})
    );
    assert!(
        delivery.uri == url
            && delivery.headers["authorization"] == "Bearer s3cr3t"
            && delivery.headers["content-type"] == "application/json"
    );

    lab.folder.write("template", "{{ .Cause }}");
    lab.scale("web", 0).await;
    assert_eq!(proxy.received(2).await[1].body, "Termination");
    assert!(!agent.process.log().contains("s3cr3t"));
}
