//! In the place of aws-node-termination-handler: its variables, its six IAM actions, and none of its weaknesses N1 to N14.

use lab::aws::{Effect, Fault, Hook, LAUNCHING, TERMINATING};
use lab::kube::{ControlPlane, EXIT_AFTER, Options, items};
use lab::process::{Signal, free_port};
use lab::proxy::Link;
use lab::{Host, Lab, QUEUE, until};
use serde_json::{Value, json};

async fn start() -> Lab {
    Lab::start().await.as_nth().await
}

async fn taints(lab: &Lab, host: &Host) -> Vec<Value> {
    items(&lab.node(host).await["spec"]["taints"]).to_vec()
}

#[tokio::test]
async fn n1_a_hook_drains_with_the_usual_marks_in_a_cluster_without_cluster_api() {
    let options = Options {
        without: &["cluster.x-k8s.io"],
        machine_controller: false,
        ..Options::default()
    };
    let lab = Lab::on(ControlPlane::start(options).await)
        .await
        .as_nth()
        .await;
    let hosts = lab.tagged_group(2).await;
    let (probes, metrics) = (free_port().to_string(), free_port().to_string());
    let agent = lab
        .nth(&[
            ("USE_APISERVER_CACHE", "1"),
            ("TAINT_NODE", "TRUE"),
            ("TAINT_EFFECT", "PreferNoSchedule"),
            ("EXCLUDE_FROM_LOAD_BALANCERS", "t"),
            ("POD_TERMINATION_GRACE_PERIOD", "7"),
            ("EMIT_KUBERNETES_EVENTS", "true"),
            ("KUBERNETES_EVENTS_EXTRA_ANNOTATIONS", "team=a"),
            ("JSON_LOGGING", "true"),
            ("LOG_LEVEL", "INFO"),
            ("WEBHOOK_URL", ""),
            ("ENABLE_PROBES_SERVER", "true"),
            ("PROBES_SERVER_PORT", &probes),
            ("ENABLE_PROMETHEUS_SERVER", "true"),
            ("PROMETHEUS_SERVER_PORT", &metrics),
        ])
        .await;
    lab.guarded_pod(
        "db",
        &hosts[0],
        json!({"metadata": {"annotations": {EXIT_AFTER: "2000"}}}),
    )
    .await;

    lab.scale_in(&hosts[0]);
    lab.blocked(&hosts[0]).await;
    let taint = taints(&lab, &hosts[0]).await.remove(0);
    assert_eq!(
        (&taint["key"], &taint["effect"]),
        (
            &json!("aws-node-termination-handler/asg-lifecycle-termination"),
            &json!("PreferNoSchedule")
        )
    );
    assert!(
        taint["value"]
            .as_str()
            .is_some_and(|value| value.starts_with("asg-lifecycle-term-") && value.len() == 63),
        "{taint}"
    );
    assert_eq!(
        lab.node(&hosts[0]).await["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"],
        "aws-node-termination-handler"
    );
    lab.budget("db", 0).await;
    until("it has the given grace period", async || {
        lab.kube.get("pods/db").await["metadata"]["deletionGracePeriodSeconds"] == 7
    })
    .await;
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "db").await.at);
    lab.phase(&hosts[0], "Completed").await;
    assert!(lab.node(&hosts[0]).await.is_null());

    for reason in ["ASGLifecycle", "PreDrain", "CordonAndDrain", "PostDrain"] {
        until(reason, async || {
            lab.node_events(&hosts[0])
                .await
                .contains(&reason.to_owned())
        })
        .await;
    }
    lab.event("PodEviction").await;
    let event = lab
        .kube
        .within("default")
        .list("events?fieldSelector=reason=PostDrain")
        .await
        .remove(0);
    let annotations = &event["metadata"]["annotations"];
    assert_eq!(
        json!([
            event["source"]["component"],
            annotations["team"],
            annotations["instance-id"]
        ]),
        json!(["aws-node-termination-handler", "a", hosts[0].id])
    );
    assert_eq!(
        lab::http_get(&format!("http://127.0.0.1:{probes}/healthz")).await,
        Some((200, r#"{"health":"OK"}"#.into()))
    );
    let (_, text) = lab::http_get(&format!("http://127.0.0.1:{metrics}/metrics"))
        .await
        .unwrap();
    for series in [
        r#"actions_total{node_action="cordon-and-drain",node_status="success"} 1"#,
        r#"events_error_total{event_error_where="SQS_MONITOR"} 0"#,
        "nth_tagged_nodes 1",
    ] {
        assert!(text.contains(series), "{series}");
    }
    let log = agent.process.log();
    assert!(log.lines().all(|line| line.starts_with('{')));
    let log = agent.process.log_without_cold_watches();
    let warnings = Vec::from_iter(log.lines().filter(|line| line.contains("\"WARN\"")));
    let denied = [
        "sqs:GetQueueAttributes",
        "ec2:DescribeInstanceStatus",
        "autoscaling:DescribeLifecycleHooks",
    ];
    let is_named = |action| {
        warnings
            .iter()
            .any(|line| line.contains(&format!("{action} is denied, so")))
    };
    assert!(
        warnings.len() == denied.len() && denied.into_iter().all(is_named),
        "{warnings:?}"
    );
}

#[tokio::test]
async fn n2_n12_every_kind_of_event_drains_and_a_node_whose_cause_has_gone_is_uncordoned() {
    let lab = start().await;
    let hosts = lab.tagged_group(5).await;
    lab.aws
        .change(|world| world.group("web").suspended.insert("HealthCheck".into()));
    let _agent = lab
        .nth(&[
            ("TAINT_NODE", "true"),
            ("ENABLE_REBALANCE_DRAINING", "false"),
        ])
        .await;
    for host in &hosts {
        lab.pod(
            &host.id,
            host,
            json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}),
        )
        .await;
    }
    let arn = format!(
        "arn:aws:ec2:us-east-1:111111111111:instance/{}",
        hosts[3].id
    );
    lab.warn(&hosts[0]);
    lab.send(|world| world.rebalance_advice(&hosts[1].id));
    lab.send(|world| world.scheduled_change(&[&hosts[2].id, &arn], 600, "upcoming"));
    for (host, key) in hosts.iter().zip([
        "spot-itn",
        "rebalance-recommendation",
        "scheduled-maintenance",
        "scheduled-maintenance",
    ]) {
        lab.phase(host, "Drained").await;
        assert_eq!(
            taints(&lab, host).await[0]["key"],
            format!("aws-node-termination-handler/{key}")
        );
        assert!(lab.moment("exited", &host.id).is_some());
    }
    lab.aws
        .change(|world| world.set_power(&hosts[4].id, "stopping"));
    lab.phase(&hosts[4], "Drained").await;

    lab.aws
        .change(|world| world.set_power(&hosts[4].id, "pending"));
    lab.send(|world| world.scheduled_change(&[&hosts[2].id, &arn], 600, "closed"));
    for host in &hosts[2..] {
        lab.phase(host, "Cancelled").await;
        assert!(!lab.is_cordoned(host).await && taints(&lab, host).await.is_empty());
    }
    assert_eq!(lab.aws_writes(), Vec::<String>::new());

    let mut release = lab.spawn(lab.nth_command(&["release", "--standalone", "--timeout=5s"], &[]));
    release.exit().await;
    assert!(!lab.is_cordoned(&hosts[1]).await && lab.is_cordoned(&hosts[0]).await);
}

#[tokio::test]
async fn n3_n4_n5_n6_every_hook_is_completed_through_junk_failures_a_restart_and_lost_messages() {
    let lab = start().await;
    let hosts = lab.tagged_group(3).await;
    lab.aws.change(|world| {
        world
            .group("web")
            .hooks
            .insert("second".into(), Hook::new(TERMINATING, 300, "CONTINUE"));
        world.group("web").hooks.insert(
            "Terminate-LC-Hook".into(),
            Hook::new(TERMINATING, 300, "CONTINUE"),
        );
        world.faults.push(Fault {
            times: Some(7),
            ..Fault::new("CompleteLifecycleAction", Effect::InternalError)
        });
    });
    let mut agent = lab.nth(&[]).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.warn(&hosts[0]);
    lab.scale_in(&hosts[0]);
    lab.blocked(&hosts[0]).await;
    lab.queue_empties().await;
    lab.aws.change(|world| {
        for _ in 0..20 {
            world.send(QUEUE, "not JSON");
        }
    });
    until("the junk is counted", async || {
        agent.metric("events_error_total", &[]).await >= 20.0
    })
    .await;
    agent.stop(Signal::KILL).await;

    lab.aws.change(|world| {
        world.lose_events = 1.0;
        world.scale_in(&[&hosts[1].id]);
    });
    lab.budget("db", 0).await;
    let _agent = lab.nth(&[]).await;
    for host in &hosts[..2] {
        let waiting = || {
            lab.aws.read(|world| {
                Vec::from_iter(
                    world
                        .instance(&host.id)
                        .actions
                        .iter()
                        .map(|action| action.hook.clone()),
                )
            })
        };
        until("only EKS's hook is left", async || {
            waiting() == ["Terminate-LC-Hook"]
        })
        .await;
    }
    assert!(lab.moment("exited", "db").is_some());
}

#[tokio::test]
async fn n8_n9_heartbeats_go_on_while_drains_wait_and_a_spot_warning_goes_first() {
    let lab = start().await;
    let hosts = lab.tagged_group(3).await;
    lab.aws.change(|world| {
        world
            .allowed
            .get_mut(lab::agent::KEY)
            .unwrap()
            .insert("autoscaling:RecordLifecycleActionHeartbeat".into())
    });
    let _agent = lab
        .nth(&[("WORKERS", "1"), ("HEARTBEAT_INTERVAL", "-1")])
        .await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.pod("waits", &hosts[1], json!({})).await;
    lab.pod("urgent", &hosts[2], json!({})).await;
    lab.scale_in(&hosts[0]);
    lab.blocked(&hosts[0]).await;
    lab.scale_in(&hosts[1]);
    lab.phase(&hosts[1], "Queued").await;
    lab.warn(&hosts[2]);
    lab.happened("exited", "urgent").await;
    for host in &hosts[..2] {
        until("it gets a heartbeat", async || {
            lab.aws_calls("RecordLifecycleActionHeartbeat")
                .iter()
                .any(|call| call.params["InstanceId"] == host.id)
        })
        .await;
    }
    assert!(lab.is_untouched("waits").await);
}

#[tokio::test]
async fn n10_n11_no_node_is_released_only_in_our_own_group_and_never_during_an_outage() {
    let lab = Lab::start().await;
    let link = lab.management_proxy().await;
    let lab = lab.as_nth().await;
    let hosts = lab.tagged_group(2).await;
    lab.let_nodes_join(false);
    lab.add_tagged_group("theirs", "elsewhere", 1);
    lab.add_tagged_group("named", "ours", 1);
    lab.aws.change(|world| world.group("web").desired = 3);
    let [theirs, named] = [
        lab.in_state("theirs", "InService", 1).await.remove(0),
        lab.in_state("named", "InService", 1).await.remove(0),
    ];
    let nodeless = lab.in_state("web", "InService", 3).await.remove(2);
    let agent = lab
        .nth(&[
            ("DELETE_SQS_MSG_IF_NODE_NOT_FOUND", "true"),
            ("USE_PROVIDER_ID", "true"),
            ("POOLWARDEN_CLUSTER_NAME", "ours"),
        ])
        .await;
    lab.aws
        .change(|world| world.scale_in(&[&theirs.id, &named.id, &nodeless.id]));
    lab.completed(&nodeless).await;
    lab.completed(&named).await;
    lab.queue_empties().await;
    assert!(lab.is_held(&theirs));

    lab.pod("app", &hosts[0], json!({})).await;
    link.set(Link::Down);
    lab.scale_in(&hosts[0]);
    until("the outage is noticed", async || {
        agent
            .process
            .log()
            .contains("cannot see the workload cluster")
    })
    .await;
    assert!(lab.is_held(&hosts[0]));
    link.set(Link::Up);
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "app").await.at);
}

#[tokio::test]
async fn n13_a_launch_waits_for_a_ready_node_and_warming_for_none() {
    let lab = start().await;
    lab.tagged_group(1).await;
    let _agent = lab.nth(&[]).await;
    lab.let_nodes_join(false);
    lab.aws.change(|world| {
        let group = world.group("web");
        group
            .hooks
            .insert("launch".into(), Hook::new(LAUNCHING, 300, "ABANDON"));
        group.desired = 2;
    });
    let new = lab.in_state("web", "Pending:Wait", 1).await.remove(0);
    let provider_id = lab.aws.read(|world| world.instance(&new.id).provider_id());
    lab.kube.apply(json!({"kind": "Node", "metadata": {"name": new.node}, "spec": {"providerID": provider_id}})).await;
    lab.aws
        .change(|world| world.group("web").warm_pool = Some(1));
    lab.in_state("web", "Warmed:Stopped", 1).await;
    assert!(
        lab.is_held(&new),
        "a Node without a Ready condition is not ready"
    );
    lab.register_node(&new.id).await;
    lab.completed(&new).await;
}

#[tokio::test]
async fn untagged_instances_are_left_alone_and_nodes_are_also_found_by_name_or_outside_groups() {
    let lab = start().await;
    lab.let_nodes_join(false);
    let [tagged, untagged] = [true, false].map(|tagged| {
        lab.host(&lab.aws.change(|world| {
            let id = world.run_instance(Default::default());
            world.instance(&id).spot = true;
            if tagged {
                world
                    .instance(&id)
                    .tags
                    .insert("ours".to_owned(), String::new());
            }
            id
        }))
    });
    let short = json!({"kubernetes.io/hostname": tagged.node.split('.').next()});
    lab.kube
        .apply(json!({"kind": "Node", "metadata": {"name": "custom-name", "labels": short}}))
        .await;
    lab.register_node(&untagged.id).await;
    let mut agent = lab.nth(&[("MANAGED_ASG_TAG", "ours")]).await;
    for host in [&tagged, &untagged] {
        lab.warn(host);
    }
    assert_eq!(lab.phase(&tagged, "Drained").await["node"], "custom-name");
    lab.queue_empties().await;
    assert!(!lab.is_cordoned(&untagged).await);

    agent.stop(Signal::TERM).await;
    let _agent = lab.nth(&[("CHECK_TAG_BEFORE_DRAINING", "false")]).await;
    lab.warn(&untagged);
    lab.phase(&untagged, "Drained").await;
}

#[tokio::test]
async fn the_switches_that_change_a_drain_are_honoured() {
    let lab = start().await;
    let hosts = lab.tagged_group(4).await;
    lab.pod("stays", &hosts[0], json!({})).await;
    let flags = [
        "run",
        "--standalone",
        "-cordon-only",
        "--complete-lifecycle-action-delay-seconds",
        "2",
        "--dry-run=false",
    ];
    let mut agent = lab
        .spawn(lab.nth_command(&flags, &[("CORDON_ONLY", "false"), ("DRY_RUN", "true")]))
        .ready()
        .await;
    lab.scale_in(&hosts[0]);
    let completed = lab.completed(&hosts[0]).await.at;
    assert!(
        completed >= lab.happened("cordoned", &hosts[0].node).await.at + 1500
            && lab
                .moment("terminating", "stays")
                .is_none_or(|moment| moment.at > completed)
    );
    agent.stop(Signal::TERM).await;

    let variables = [
        ("DELETE_LOCAL_DATA", "false"),
        ("NODE_TERMINATION_GRACE_PERIOD", "1"),
        ("EMIT_KUBERNETES_EVENTS", "true"),
        ("ENABLE_OUT_OF_SERVICE_TAINT", "true"),
        ("WORKERS", "1"),
    ];
    let _agent = lab.nth(&variables).await;
    lab.pod(
        "cache",
        &hosts[1],
        json!({"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}}),
    )
    .await;
    lab.scale_in(&hosts[1]);
    until("the attempt fails", async || {
        lab.node_events(&hosts[1])
            .await
            .contains(&"CordonAndDrainError".to_owned())
    })
    .await;
    lab.send(|world| world.rebalance_advice(&hosts[2].id));
    lab.phase(&hosts[2], "Drained").await;
    assert_eq!(
        taints(&lab, &hosts[2]).await[0]["key"],
        "node.kubernetes.io/out-of-service"
    );
    assert!(
        lab.is_held(&hosts[1])
            && lab.is_untouched("cache").await
            && taints(&lab, &hosts[1]).await.is_empty()
    );

    lab.policy(json!({})).await;
    until("the policy reports", async || {
        lab.pool_status("nodes").await["members"] == 3
    })
    .await;
    lab.send(|world| world.rebalance_advice(&hosts[3].id));
    lab.phase(&hosts[3], "Reported").await;
}

#[tokio::test]
async fn a_malformed_setting_stops_the_start_and_doctor_lists_what_iam_denies() {
    let lab = start().await;
    for (name, value, cause) in [
        ("TAINT_NODE", "yes", "TAINT_NODE"),
        ("WORKERS", "many", "WORKERS"),
        ("HEARTBEAT_INTERVAL", "5", "30 to 3600"),
        ("WEBHOOK_HEADERS", "[s3cr3t", "JSON object"),
        ("WEBHOOK_TEMPLATE", "{{ .Nope }}", ".Nope"),
        ("WEBHOOK_TEMPLATE", "{{ now | date }}", "1 arguments"),
    ] {
        let mut agent = lab.spawn(lab.nth_command(
            &["run", "--standalone"],
            &[("WEBHOOK_URL", "http://127.0.0.1:1/s3cr3t"), (name, value)],
        ));
        assert!(!agent.exit().await.success());
        let log = agent.process.log();
        assert!(
            log.contains(cause) && log.lines().count() == 1 && !log.contains("s3cr3t"),
            "{log}"
        );
    }
    lab.tagged_group(1).await;
    let mut doctor = lab.spawn(lab.nth_command(&["doctor", "--standalone"], &[]));
    doctor.exit().await;
    let output = doctor.process.log();
    for action in [
        "RecordLifecycleActionHeartbeat",
        "DescribeLifecycleHooks",
        "GetQueueAttributes",
        "ChangeMessageVisibility",
        "TerminateInstanceInAutoScalingGroup",
    ] {
        assert!(
            output.lines().any(|line| line.starts_with("warn")
                && line.contains(&format!("{action} is denied, so"))),
            "{action}: {output}"
        );
    }
    assert!(
        output.lines().all(|line| !line.starts_with("FAIL")
            || line.contains("termination-handler")
            || line.contains("NoAgent")),
        "{output}"
    );
}

#[tokio::test]
async fn n7_the_charts_two_replicas_drain_and_notify_once_and_a_dry_run_on_a_second_queue_only_watches()
 {
    let lab = start().await;
    let (hosts, receiver) = (
        lab.tagged_group(1).await,
        lab::receiver::Receiver::start().await,
    );
    let release = lab
        .install_chart(
            json!({"standalone": {"enabled": true, "env": {"TAINT_NODE": true}}, "webhook": {"url": receiver.url}}),
        )
        .await;
    lab.aws
        .change(|world| world.add_queue("second", Default::default()).depth());
    let flags = ["run", "--standalone", "--consume-queue"];
    let shadow = lab
        .spawn(lab.nth_command(
            &flags,
            &[
                ("DRY_RUN", "true"),
                ("QUEUE_URL", &lab.aws.queue_url("second")),
                ("WEBHOOK_URL", &receiver.url),
            ],
        ))
        .ready()
        .await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.scale_in(&hosts[0]);
    until("the dry run is through", async || {
        shadow
            .process
            .log()
            .contains("would complete hook my-k8s-term-hook")
    })
    .await;
    assert_eq!(
        (lab.kubernetes_writes(), lab.aws_writes()),
        (vec![], vec![])
    );

    let _replicas =
        ["first", "second"].map(|pod| lab.spawn(lab.container(&release, "Deployment", pod)));
    lab.phase(&hosts[0], "Completed").await;
    let deliveries = receiver.received(1).await;
    let text = serde_json::from_str::<Value>(&deliveries[0].body).unwrap()["text"].take();
    assert!(
        text.as_str().unwrap().contains(&format!(
            "Kind: ASG_LIFECYCLE - Instance: {} - Node: {}",
            hosts[0].id, hosts[0].node
        )),
        "{text}"
    );
    assert_eq!(
        (
            deliveries.len(),
            lab.aws_calls("CompleteLifecycleAction").len()
        ),
        (1, 1)
    );
}
