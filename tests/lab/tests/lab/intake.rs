//! The queue: every shape of message, ours or not.

use lab::aws::{Effect, Fault, Place, TERMINATING};
use lab::{DRAIN_HOOK, Lab, QUEUE, until};
use serde_json::json;

#[tokio::test]
async fn every_form_of_a_hook_message_acts_alike() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.serving(4, json!({})).await;
    lab.aws.change(|world| world.lose_events = 1.0);
    for (form, host) in hosts.iter().enumerate() {
        lab.scale_in(host);
        lab.send(|world| {
            let (place, fields) = (
                Place::default(),
                world.hook_fields("web", DRAIN_HOOK, &host.id, TERMINATING),
            );
            let bare = match form % 2 {
                0 => world.envelope(
                    &place,
                    "aws.autoscaling",
                    "EC2 Instance-terminate Lifecycle Action",
                    fields,
                ),
                _ => world.direct_notification(&place, fields),
            };
            if form < 2 {
                bare
            } else {
                json!({"Type": "Notification", "Message": bare.to_string()})
            }
        });
        lab.completed(host).await;
    }
    lab.send(|world| {
        world.direct_notification(
            &Place::default(),
            json!({"Event": "autoscaling:TEST_NOTIFICATION"}),
        )
    });
    lab.queue_empties().await;
    assert_eq!(
        agent
            .metric(
                "messages_total",
                &[r#"kind="terminate_hook""#, r#"outcome="handled""#]
            )
            .await,
        4.0
    );
    assert_eq!(
        agent.metric("messages_total", &[r#"kind="test""#]).await,
        1.0
    );
    assert!(agent.metric("message_age_seconds_count", &[]).await >= 5.0);
}

#[tokio::test]
async fn foreign_messages_are_deleted_in_batches_without_a_call_each() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.serving(1, json!({})).await;
    let (writes, foreign) = (
        lab.kubernetes_writes().len(),
        agent
            .metric("messages_total", &[r#"outcome="foreign""#])
            .await,
    );
    lab.aws.change(|world| {
        world.calls.clear();
        world.fail_batch_entries = 0.1;
        world.queue(QUEUE).visibility_seconds = 15;
        for _ in 0..200 {
            let id = world.id("i");
            let warning = world.spot_warning(&id, 0);
            world.send(QUEUE, warning);
        }
    });
    lab.queue_empties().await;

    assert!(
        agent
            .metric("messages_total", &[r#"outcome="foreign""#])
            .await
            >= foreign + 200.0
    );
    assert!(
        lab.aws.read(|world| world
            .calls
            .iter()
            .filter(|call| call.service != "sqs")
            .count())
            < 10
    );
    assert!(
        lab.aws_calls("DeleteMessageBatch").len() < 70 && lab.aws_calls("DeleteMessage").is_empty()
    );
    assert!(lab.aws_writes().is_empty());
    assert!(
        !lab.kubernetes_writes()[writes..]
            .iter()
            .any(|write| write.contains("nodes") || write.contains("retirements"))
    );
    lab.scale("web", 0).await;
    lab.completed(&hosts[0]).await;
}

#[tokio::test]
async fn junk_is_reported_and_deleted_after_five_receives_while_work_goes_on() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.serving(1, json!({})).await;
    lab.aws.change(|world| {
        world.queue(QUEUE).visibility_seconds = 1;
        for junk in [
            "{\"password\": \"hunter2\u{1b}[2J".to_owned(),
            "[".repeat(1 << 20),
            "{}".to_owned(),
        ] {
            world.send(QUEUE, junk);
        }
        world.scale_in(&[&hosts[0].id]);
    });
    lab.completed(&hosts[0]).await;
    lab.queue_empties().await;

    assert_eq!(
        agent
            .metric(
                "messages_total",
                &[r#"kind="unreadable""#, r#"outcome="deferred""#]
            )
            .await,
        12.0
    );
    assert!(
        agent
            .metric(
                "messages_total",
                &[r#"kind="unreadable""#, r#"outcome="discarded""#]
            )
            .await
            >= 3.0
    );
    let log = agent.process.log();
    assert!(
        log.contains("cannot read a message")
            && !log.contains("hunter2")
            && !log.contains('\u{1b}')
    );
}

#[tokio::test]
async fn junk_is_left_for_the_dead_letter_queue_where_there_is_one() {
    let lab = Lab::start().await;
    lab.aws.change(|world| {
        world.add_queue("dead", Place::default()).sources.clear();
        (
            world.queue(QUEUE).redrive,
            world.queue(QUEUE).visibility_seconds,
        ) = (Some(("dead".into(), 7)), 1);
        world.send(QUEUE, "junk");
    });
    let _agent = lab.agent().await;
    until("the junk is dead-lettered", async || {
        lab.aws.read(|world| world.queue("dead").depth()) == 1
    })
    .await;
}

#[tokio::test]
async fn a_spot_warning_is_acted_on_from_cached_identity_while_aws_throttles() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(10, json!({})).await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.aws.change(|world| {
        world.calls.clear();
        world.faults = vec![
            Fault::new("ec2", Effect::Throttle),
            Fault::new("autoscaling", Effect::Throttle),
        ];
        for host in hosts.iter().cycle().take(500) {
            let event = world.ec2_event(
                &host.id,
                "EC2 Instance State-change Notification",
                json!({"state": "pending"}),
            );
            world.send(QUEUE, event);
        }
    });
    lab.warn(&hosts[0]);

    lab.happened("exited", "app").await;
    lab.queue_empties().await;
    assert!(
        lab.aws_calls("DescribeInstances").len() < 50,
        "lookups are batched and backed off"
    );
}

#[tokio::test]
async fn a_warning_stays_on_the_queue_until_it_is_recorded() {
    let lab = Lab::start().await;
    let proxy = lab.management_proxy().await;
    let (agent, hosts) = lab.serving(1, json!({})).await;
    lab.aws
        .change(|world| world.queue(QUEUE).visibility_seconds = 12);
    proxy.set(lab::proxy::Link::Down);
    lab.send(|world| world.scheduled_change(&[&hosts[0].id], 86_400, "upcoming"));
    until("the message is given up on", async || {
        agent
            .metric("messages_total", &[r#"outcome="deferred""#])
            .await
            >= 1.0
    })
    .await;
    assert_eq!(lab.aws.read(|world| world.queue(QUEUE).depth()), 1);

    drop(agent);
    proxy.set(lab::proxy::Link::Up);
    let _agent = lab.agent().await;
    lab.phase(&hosts[0], "Scheduled").await;
    lab.queue_empties().await;
}

#[tokio::test]
async fn on_a_shared_queue_each_consumer_leaves_the_others_messages() {
    let lab = Lab::start().await;
    let (ours, theirs) = (
        lab.spot_pool("web", 1).await,
        lab.spot_pool("batch", 1).await,
    );
    let share = async |pool: &str| {
        let labels = json!({"cluster.x-k8s.io/watch-filter": pool});
        lab.kube
            .patch(
                &format!("machinepools/{pool}"),
                json!({"metadata": {"labels": labels}}),
            )
            .await;
        lab.kube
            .apply(json!({"kind": "PoolPolicy", "metadata": {"name": pool, "labels": labels}}))
            .await;
        lab.agent_with(&["--shared-queue", "--watch-filter", pool])
            .await
    };
    lab.aws.change(|world| world.queue(QUEUE).visible.clear());
    let first = share("web").await;
    lab.paired(&ours).await;
    lab.send(|world| world.rebalance_advice(&theirs[0].id));
    until("it is released twice", async || {
        first
            .metric(
                "messages_total",
                &[r#"kind="rebalance""#, r#"outcome="foreign""#],
            )
            .await
            >= 2.0
    })
    .await;
    assert!(
        lab.machine(&theirs[0]).await.is_null(),
        "the watch filter keeps the other pool out"
    );

    let _second = share("batch").await;
    lab.phase(&theirs[0], "Reported").await;
    lab.paired(&theirs).await;
    assert_eq!(
        lab.aws_machine(&theirs[0]).await["metadata"]["labels"]["cluster.x-k8s.io/watch-filter"],
        "batch"
    );
    lab.queue_empties().await;
    assert!(!lab.machine(&ours[0]).await.is_null());
}
