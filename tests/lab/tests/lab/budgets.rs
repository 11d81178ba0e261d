//! Admission: how many nodes leave by our choice at once.

use lab::process::Signal;
use lab::{Host, Lab, until};
use serde_json::{Value, json};

const NO_PLACE: &str = "waiting for a place";

/// Those that have a mark, once all the others are Queued for this reason.
async fn begun(lab: &Lab, hosts: &[Host], count: usize, reason: &str) -> Vec<Host> {
    let mut begun = Vec::new();
    until("the others are queued", async || {
        begun.clear();
        let mut queued = 0;
        for host in hosts {
            let status = lab.kube.get(&format!("retirements/{}", host.id)).await["status"].take();
            if !lab.is_unmarked(host).await {
                begun.push(host.clone());
            } else if status["message"]
                .as_str()
                .is_some_and(|text| text.contains(reason))
            {
                queued += 1;
            }
        }
        assert!(begun.len() <= count, "{begun:?} have begun");
        (begun.len(), queued) == (count, hosts.len() - count)
    })
    .await;
    begun
}

/// Each has a pod of its own name, whose budget keeps the drain from ending.
async fn guard(lab: &Lab, hosts: &[Host]) {
    for host in hosts {
        lab.guarded_pod(&host.id, host, json!({})).await;
    }
}

async fn let_go(lab: &Lab, host: &Host) {
    lab.kube
        .delete(&format!("poddisruptionbudgets/{}", host.id))
        .await;
}

fn without(hosts: &[Host], gone: &Host) -> Vec<Host> {
    hosts.iter().filter(|host| *host != gone).cloned().collect()
}

#[tokio::test]
async fn a_place_comes_back_when_the_replacement_is_usable_also_across_a_crash() {
    let lab = Lab::start().await;
    let (mut agent, hosts) = lab.serving(4, json!({})).await;
    lab.let_nodes_join(false);
    guard(&lab, &hosts).await;
    for host in &hosts {
        lab.order(host).await;
    }
    let first = begun(&lab, &hosts, 1, NO_PLACE).await.remove(0);
    agent.stop(Signal::KILL).await;
    let agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.resyncs(2).await;
    assert_eq!(begun(&lab, &hosts, 1, NO_PLACE).await[0], first);

    let_go(&lab, &first).await;
    lab.phase(&first, "Completed").await;
    let replacement = lab.start_node("web", 4).await;
    lab.resyncs(2).await;
    let rest = without(&hosts, &first);
    begun(&lab, &rest, 0, NO_PLACE).await;
    let (_, status) = lab.run(&["status"]).await;
    assert!(
        status.contains("0 of 1") && status.contains(NO_PLACE),
        "{status}"
    );
    assert_eq!(agent.metric("departures_queued", &[]).await, 3.0);

    lab.untaint(&replacement).await;
    begun(&lab, &rest, 1, NO_PLACE).await;
}

#[tokio::test]
async fn under_max_concurrent_an_order_waits_unmarked_and_a_termination_in_its_load_balancers() {
    let lab = Lab::start().await;
    let policy = json!({"disruption": {"maxNodes": "100%"}, "drain": {"maxConcurrent": 1}});
    let (_agent, hosts) = lab.serving(6, policy).await;
    guard(&lab, &hosts).await;
    for host in &hosts[1..] {
        lab.order(host).await;
    }
    let first = begun(&lab, &hosts[1..], 1, "maxConcurrent").await.remove(0);
    lab.blocked(&first).await;
    lab.scale_in(&hosts[0]);
    lab.queued(&hosts[0], "concurrent").await;
    assert!(lab.is_cordoned(&hosts[0]).await && lab.moment("excluded", &hosts[0].node).is_none());

    let_go(&lab, &first).await;
    lab.blocked(&hosts[0]).await;
    lab.happened("excluded", &hosts[0].node).await;
    begun(&lab, &without(&hosts[1..], &first), 0, "maxConcurrent").await;
}

#[tokio::test]
async fn each_machine_deployment_has_a_budget() {
    let lab = Lab::start().await;
    let mut hosts = Vec::new();
    for (name, deployment) in [("a1", "a"), ("a2", "a"), ("b1", "b")] {
        let labels = json!({"cluster.x-k8s.io/deployment-name": deployment});
        hosts.push(lab.lone_machine(name, labels).await);
    }
    lab.policy(json!({"machines": {}})).await;
    let _agent = lab.agent().await;
    guard(&lab, &hosts).await;
    for host in &hosts {
        until("it has our hooks", async || {
            lab.machine(host).await["metadata"]["annotations"]
                .to_string()
                .contains("pre-drain")
        })
        .await;
        lab.kube.delete(&format!("machines/{}", host.pair)).await;
        lab.retirement(host, "exists", Value::is_object).await;
    }
    assert_eq!(
        begun(&lab, &hosts, 2, NO_PLACE).await,
        [hosts[0].clone(), hosts[2].clone()]
    );

    let_go(&lab, &hosts[0]).await;
    lab.terminate_once_deleted(&hosts[0]).await;
    lab.blocked(&hosts[1]).await;
}

#[tokio::test]
async fn each_standalone_group_has_a_budget_and_one_whose_capacity_may_not_be_read_says_so() {
    let lab = Lab::start().await.as_nth().await;
    lab.add_tagged_group("batch", "here", 2);
    let hosts = [lab.tagged_group(2).await, lab.joined("batch", 2).await].concat();
    lab.policy(json!({})).await;
    let _agent = lab.nth(&[]).await;
    guard(&lab, &hosts).await;
    for host in &hosts {
        lab.order(host).await;
    }
    let first = begun(&lab, &hosts[..2], 1, NO_PLACE).await.remove(0);
    begun(&lab, &hosts[2..], 1, NO_PLACE).await;
    until("the report names the right", async || {
        let message = lab.pool_status("nodes").await["disruption"]["message"].to_string();
        message.contains("allow autoscaling:DescribeAutoScalingGroups")
    })
    .await;

    lab.aws.change(|world| world.launches_fail = true);
    lab.allow(&["shared"]);
    let_go(&lab, &first).await;
    lab.phase(&first, "Completed").await;
    let rest = without(&hosts[..2], &first);
    begun(&lab, &rest, 0, NO_PLACE).await;
    lab.aws.change(|world| world.launches_fail = false);
    lab.blocked(&rest[0]).await;
}

#[tokio::test]
async fn the_schema_or_a_condition_refuses_what_is_wrong_and_it_then_permits_nothing() {
    let lab = Lab::start().await;
    let date = |day: u8| format!("2027-11-{day}T00:00:00Z");
    for (disruption, expected) in [
        (json!({"maxNodes": "110%"}), "a share from 0% to 100%"),
        (json!({"maxNodes": -1}), "a share from 0% to 100%"),
        (json!({"windows": [{"start": "22:00"}]}), "duration"),
        (
            json!({"freezes": [{"from": date(30), "until": date(25)}]}),
            "later than from",
        ),
        (
            json!({"freezes": [{"from": "Friday", "until": date(25)}]}),
            "date-time",
        ),
    ] {
        let policy = json!({"kind": "PoolPolicy", "metadata": {"name": "wrong"}, "spec": {"disruption": disruption}});
        let error = lab.kube.try_apply(policy).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }

    let (agent, _) = lab.owned_pool(1, json!({})).await;
    let within = async |zone: &str, start: &str, duration: &str| {
        let windows =
            json!([{"days": ["Mon-Fri", "weekends"], "start": start, "duration": duration}]);
        let patch = json!({"spec": {"disruption": {"timeZone": zone, "windows": windows}}});
        lab.kube.patch("poolpolicies/default", patch).await;
    };
    within("Europe/Berln", "midnight", "48h").await;
    lab.change_template(json!({"ami": {"id": "ami-2"}})).await;
    assert!(
        lab.rollout("Held").await["message"]
            .to_string()
            .contains("Europe/Berln")
    );
    let ready = &lab.kube.get("poolpolicies/default").await["status"]["conditions"][0];
    assert_eq!(ready["reason"], "InvalidSpec");
    assert_eq!(agent.metric("work_without_window", &[]).await, 1.0);
    assert!(lab.run(&["doctor"]).await.1.contains("FAIL  pool"));

    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(15);
    let local = soon.in_tz("Asia/Kathmandu").unwrap();
    within(
        "Asia/Kathmandu",
        &local.strftime("%-I:%M:%S %p").to_string(),
        "1h",
    )
    .await;
    let opens = soon.strftime("the next window opens at %FT%TZ").to_string();
    until("status shows it", async || {
        lab.run(&["status"]).await.1.contains(&opens)
    })
    .await;
    lab.rolled(1).await;
    let started = lab
        .aws
        .read(|world| world.group("web").refreshes[0].started);
    assert!(started / 1000 >= soon.as_second() - 1);
}
