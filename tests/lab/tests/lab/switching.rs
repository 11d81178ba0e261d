//! What works with aws-node-termination-handler goes on working.

use lab::aws::{Hook, LAUNCHING, Place};
use lab::receiver::Receiver;
use lab::{Host, Lab, QUEUE, until};
use serde_json::{Value, json};

async fn start(size: usize) -> (Lab, Vec<Host>) {
    let lab = Lab::start().await.as_nth().await;
    let hosts = lab.tagged_group(size).await;
    (lab, hosts)
}

#[tokio::test]
async fn each_cause_has_its_webhook() {
    let ((lab, hosts), receiver) = (start(1).await, Receiver::start().await);
    let _agent = lab
        .nth(&[
            ("WEBHOOK_URL", &receiver.url),
            ("WEBHOOK_TEMPLATE", "{{ .Kind }}"),
        ])
        .await;
    lab.send(|world| world.rebalance_advice(&hosts[0].id));
    receiver.received(1).await;
    lab.warn(&hosts[0]);
    receiver.received(2).await;
    lab.scale_in(&hosts[0]);
    lab.phase(&hosts[0], "Completed").await;
    let kinds = Vec::from_iter(
        receiver
            .received(3)
            .await
            .into_iter()
            .map(|delivery| delivery.body),
    );
    assert_eq!(
        kinds,
        ["REBALANCE_RECOMMENDATION", "SPOT_ITN", "ASG_LIFECYCLE"]
    );
}

#[tokio::test]
async fn a_proxy_of_any_scheme_is_used() {
    let ((lab, hosts), proxy) = (start(1).await, Receiver::start().await);
    let url = format!("http://127.0.0.1:{}/hook", lab::process::free_port());
    let _agent = lab
        .nth(&[
            ("WEBHOOK_URL", &url),
            ("WEBHOOK_PROXY", &proxy.url.replace("http", "tcp")),
        ])
        .await;
    lab.warn(&hosts[0]);
    assert_eq!(proxy.received(1).await[0].uri, url);
}

#[tokio::test]
async fn pods_are_joined_as_written_and_are_named_also_when_only_cordoning() {
    for cordon_only in ["false", "true"] {
        let ((lab, hosts), receiver) = (start(1).await, Receiver::start().await);
        let template = r#"{"text": "{{ join "\\n" .Pods }}"}"#;
        let _agent = lab
            .nth(&[
                ("WEBHOOK_URL", &receiver.url),
                ("WEBHOOK_TEMPLATE", template),
                ("CORDON_ONLY", cordon_only),
            ])
            .await;
        lab.pod("a", &hosts[0], json!({})).await;
        lab.pod("b", &hosts[0], json!({})).await;
        lab.warn(&hosts[0]);
        assert_eq!(receiver.received(1).await[0].body, r#"{"text": "a\nb"}"#);
    }
}

#[tokio::test]
async fn a_template_may_use_go_and_sprig() {
    let ((lab, hosts), receiver) = (start(1).await, Receiver::start().await);
    let template = r#"{{ $id := .InstanceID | trunc 2 }}{"id": "{{ printf "%s%s" $id (env "TEAM") }}", "many": {{ gt (len .Pods) 1 | ternary 1 0 }},
        "years": [{{ now | date "2006" }}, {{ .StartTime.Format "2006" }}]}"#;
    let _agent = lab
        .nth(&[
            ("WEBHOOK_URL", &receiver.url),
            ("WEBHOOK_TEMPLATE", template),
            ("TEAM", "a"),
        ])
        .await;
    lab.warn(&hosts[0]);
    let body: Value = receiver.received(1).await[0].body.parse().unwrap();
    assert_eq!((&body["id"], &body["many"]), (&json!("i-a"), &json!(0)));
    assert!(body["years"][0].as_i64() > Some(2025) && body["years"][1].as_i64() > Some(2025));
}

#[tokio::test]
async fn a_node_that_is_emptied_and_left_running_may_be_removed_by_the_autoscaler() {
    let (lab, hosts) = start(1).await;
    let _agent = lab.nth(&[]).await;
    let is_kept = async || {
        let node = lab.node(&hosts[0]).await;
        node["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/scale-down-disabled"]
            == "true"
    };
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.send(|world| world.rebalance_advice(&hosts[0].id));
    lab.blocked(&hosts[0]).await;
    assert!(is_kept().await);
    lab.budget("db", 0).await;
    lab.phase(&hosts[0], "Drained").await;
    assert!(!is_kept().await && lab.is_cordoned(&hosts[0]).await);
}

#[tokio::test]
async fn a_hook_with_ekss_name_is_served_if_it_notifies_our_queue() {
    let (lab, _) = start(1).await;
    let _agent = lab.nth(&[]).await;
    lab.aws.change(|world| {
        let hook = Hook {
            target: Some(Place::default().arn("sqs", QUEUE)),
            ..Hook::new(LAUNCHING, 300, "ABANDON")
        };
        world
            .group("web")
            .hooks
            .insert("Launch-LC-Hook".into(), hook);
        world.group("web").desired = 2;
    });
    lab.completed(&lab.joined("web", 2).await[1]).await;
}

#[tokio::test]
async fn a_drain_without_a_hook_has_its_post_drain() {
    let (lab, hosts) = start(2).await;
    lab.aws.change(|world| world.group("web").hooks.clear());
    let agent = lab.nth(&[("EMIT_KUBERNETES_EVENTS", "true")]).await;
    let post_drains_after = async |host| {
        until("the Event is there", async || {
            lab.node_events(host).await.contains(&"PostDrain".into())
        })
        .await;
        agent
            .metric("actions_total", &["post-drain", "success"])
            .await
    };
    lab.warn(&hosts[0]);
    assert_eq!(post_drains_after(&hosts[0]).await, 1.0);

    // Each cause has its own. The instance may be seen down before its termination is heard of, which makes two.
    lab.scale_in(&hosts[1]);
    let count = post_drains_after(&hosts[1]).await;
    assert!([2.0, 3.0].contains(&count), "{count}");
}

#[tokio::test]
async fn every_number_that_it_starts_with_will_do() {
    let (lab, _) = start(1).await;
    for variable in [
        ("NODE_TERMINATION_GRACE_PERIOD", "-1"),
        ("NODE_TERMINATION_GRACE_PERIOD", "259200"),
        ("LOG_FORMAT_VERSION", "3"),
        ("POD_TERMINATION_GRACE_PERIOD", "9223372036854775807"),
        ("PROMETHEUS_SERVER_PORT", "0"),
        ("WORKERS", "0"),
    ] {
        lab.nth(&[variable]).await;
    }
}

#[tokio::test]
async fn metadata_mode_and_a_shared_queue_are_shown_the_way() {
    let (lab, _) = start(1).await;
    let mut command = lab.nth_command(
        &["run", "--standalone"],
        &[("ENABLE_SQS_TERMINATION_DRAINING", "false")],
    );
    command.env_remove("QUEUE_URL");
    let mut refused = lab.spawn(command);
    assert!(!refused.exit().await.success());
    let error = refused.process.log();
    assert!(
        error.contains("metadata") && error.contains("poolwarden setup"),
        "{error}"
    );

    lab.let_nodes_join(false);
    lab.add_tagged_group("theirs", "elsewhere", 1);
    let theirs = lab.in_state("theirs", "InService", 1).await.remove(0);
    let agent = lab.nth(&[]).await;
    lab.warn(&theirs);
    agent.logs("--shared-queue").await;
}
