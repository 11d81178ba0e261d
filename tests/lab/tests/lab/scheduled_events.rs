//! Polling `DescribeInstanceStatus`.

use lab::aws::ScheduledEvent;
use lab::{Host, Lab, agent};
use serde_json::json;

const POLL: &str = "DescribeInstanceStatus";
const DAY: i64 = 86_400;

fn schedule(lab: &Lab, host: &Host, in_seconds: i64, ending: Option<&str>) {
    lab.aws.change(|world| {
        let event = ScheduledEvent {
            not_before: world.now + in_seconds * 1000,
            ending: ending.map(str::to_owned),
        };
        world.instance(&host.id).events = vec![event];
    });
}

#[tokio::test]
async fn an_event_is_found_moved_and_closed_without_any_message() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 3, json!({})).await;
    lab.aws.change(|world| world.page_limit = Some(1));
    schedule(&lab, &hosts[0], 5 * DAY, None);
    schedule(&lab, &hosts[1], 5 * DAY, None);
    schedule(&lab, &hosts[2], 600, Some("Completed"));
    lab.policy(json!({})).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.phase(&hosts[0], "Scheduled").await;
    lab.phase(&hosts[1], "Scheduled").await;

    // Its message comes late, and is the same change.
    lab.send(|world| world.scheduled_change(&[&hosts[1].id], 5 * DAY, "upcoming"));
    lab::until("the message has taken the place of the poll", async || {
        let causes =
            lab.kube.get(&format!("retirements/{}", hosts[1].id)).await["spec"]["causes"].take();
        causes[0]["id"].to_string().contains("arn:aws:health") && causes[1].is_null()
    })
    .await;
    schedule(&lab, &hosts[1], 5 * DAY, Some("Canceled"));
    lab.phase(&hosts[1], "Cancelled").await;
    schedule(&lab, &hosts[0], 1200, None);
    assert_eq!(
        lab.phase(&hosts[0], "Completed").await["cause"],
        "ScheduledChange"
    );
    assert_eq!(lab.terminated(), [&*hosts[0].id]);
    assert!(
        lab.aws_calls(POLL)
            .iter()
            .all(|call| call.params["InstanceId"].is_null())
    );
}

#[tokio::test]
async fn without_the_right_there_is_one_warning_and_all_else_works() {
    let lab = Lab::start().await;
    lab.aws.change(|world| {
        world
            .allowed
            .get_mut(agent::KEY)
            .unwrap()
            .remove("ec2:DescribeInstanceStatus")
    });
    let hosts = lab.pool("web", 1, json!({})).await;
    lab.policy(json!({"repair": {}})).await;
    let agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.settled(&hosts).await;
    lab.resyncs(4).await;
    let log = agent.process.log();
    let warnings = log
        .lines()
        .filter(|line| line.contains("WARN") && line.contains(POLL));
    assert_eq!((warnings.count(), lab.aws_calls(POLL).len()), (1, 1));
    assert_eq!(
        agent.metric("errors_total", &[r#"loop="status""#]).await,
        0.0
    );
    let (passes, findings) = lab.run(&["doctor"]).await;
    assert!(
        passes && findings.contains("ec2:DescribeInstanceStatus is denied"),
        "{findings}"
    );
    lab.send(|world| world.scheduled_change(&[&hosts[0].id], 1200, "upcoming"));
    lab.phase(&hosts[0], "Completed").await;
}
