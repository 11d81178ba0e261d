//! Conditions, `status`, `doctor` and metrics say no more than is true.

use lab::aws::{Effect, Fault, NO_CAPACITY, refuse};
use lab::kube::items;
use lab::process::Signal;
use lab::proxy::Link;
use lab::{Lab, QUEUE, until};
use serde_json::{Value, json};

async fn status(lab: &Lab) -> Value {
    lab.run(&["status", "-o", "json"]).await.1.parse().unwrap()
}

/// Both commands say so, and give this cause.
async fn assert_unprotected(lab: &Lab, cause: &str) {
    let (_, text) = lab.run(&["status"]).await;
    assert!(text.contains(" NO ") && text.contains(cause), "{text}");
    assert_eq!(status(lab).await["pools"][0]["protected"], false);
    let (passed, findings) = lab.run(&["doctor"]).await;
    let mut failures = findings.lines().filter(|line| line.starts_with("FAIL"));
    assert!(
        !passed && failures.any(|line| line.contains(cause)) && !findings.contains("are protected"),
        "{findings}"
    );
}

#[tokio::test]
async fn a_pool_is_protected_only_while_an_agent_runs() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 1, json!({})).await;
    lab.policy(json!({})).await;
    assert_unprotected(&lab, "no agent has been seen").await;

    let mut agent = lab.agent_with(&["--leader-elect"]).await;
    lab.settled(&hosts).await;
    let report = status(&lab).await;
    assert_eq!(report["pools"][0]["protected"], true);
    assert_eq!(report["agents"][0]["state"], "Alive");
    assert!(lab.run(&["doctor"]).await.1.contains("are protected"));

    agent.stop(Signal::KILL).await;
    until("its Lease has run out", async || {
        status(&lab).await["agents"][0]["state"] == "Silent"
    })
    .await;
    assert_unprotected(&lab, "was last seen").await;
}

#[tokio::test]
async fn a_policy_that_has_no_pool_is_not_ready_and_priority_beats_age() {
    let lab = Lab::start().await;
    let agent = lab.agent().await;
    let careful = async |spec: Value| {
        let policy = json!({"kind": "PoolPolicy", "metadata": {"name": "later"}, "spec": spec});
        lab.kube.apply(policy).await;
    };
    lab.policy(json!({"selector": {"matchLabels": {"pool": "wbe"}}}))
        .await;
    lab.policy_says("default", "Protected").await;
    lab.pool("web", 1, json!({})).await;
    lab.policy_says("default", "NoPoolSelected").await;
    let report = status(&lab).await;
    assert_eq!(report["unselectedPools"][0]["name"], "web");
    let (passed, findings) = lab.run(&["doctor"]).await;
    assert!(!passed && findings.contains("NoPoolSelected"), "{findings}");

    lab.policy(json!({})).await;
    careful(json!({"drain": {"atDeadline": "Hold"}})).await;
    assert!(
        lab.policy_says("later", "Superseded")
            .await
            .contains("default")
    );
    assert!(lab.run(&["status"]).await.1.contains("Superseded"));
    assert!(
        agent
            .get("/metrics")
            .await
            .1
            .contains("policy=\"later\",reason=\"Superseded\"} 0")
    );

    careful(json!({"priority": 1, "drain": {"atDeadline": "Hold"}})).await;
    lab.policy_says("default", "Superseded").await;
    lab.policy_says("later", "Protected").await;
    assert_eq!(status(&lab).await["pools"][0]["policy"], "later");
}

#[tokio::test]
async fn a_refused_takeover_shows_as_capas_and_unprotected() {
    let lab = Lab::start().await;
    let spec = json!({"awsLaunchTemplate": {"imageLookupFormat": "{{.Other}}"}});
    lab.pool("web", 1, spec).await;
    lab.policy(json!({"ownership": "Full"})).await;
    let agent = lab.agent().await;
    lab.pool_condition("web", "LifecycleHookReady", "InPlace")
        .await;
    assert!(
        lab.policy_says("default", "PoolsNotProtected")
            .await
            .contains("UnsupportedSpec")
    );
    assert_eq!(status(&lab).await["pools"][0]["operator"], "CAPA");
    assert_eq!(agent.metric("pool_faults", &["UnsupportedSpec"]).await, 1.0);
    assert_unprotected(&lab, "imageLookupFormat").await;
}

#[tokio::test]
async fn status_shows_a_pause_a_freeze_and_a_release() {
    let lab = Lab::start().await;
    let (agent, _) = lab.serving(1, json!({})).await;
    let says = async |word: &str| {
        until(word, async || lab.run(&["status"]).await.1.contains(word)).await;
    };
    assert!(lab.run(&["release"]).await.0);
    assert_unprotected(&lab, "released").await;
    assert_eq!(agent.metric("pool_protected", &[]).await, 0.0);

    lab.kube
        .annotate("poolpolicies/default", "poolwarden.dev/released", None)
        .await;
    assert!(lab.run(&["freeze"]).await.0);
    says("Frozen").await;
    lab.kube
        .patch("clusters/demo", json!({"spec": {"paused": true}}))
        .await;
    says("Paused").await;
}

#[tokio::test]
async fn a_standalone_agent_that_finds_none_of_its_nodes_says_what_it_looked_for() {
    for (name, value, hint) in [
        (
            "MANAGED_TAG",
            "\"aws-node-termination-handler/managed\"",
            "\\\"aws-node",
        ),
        ("AWS_REGION", "eu-west-1", "eu-west-1"),
    ] {
        let lab = Lab::start().await.as_nth().await;
        let hosts = lab.tagged_group(1).await;
        let agent = lab.nth(&[(name, value)]).await;
        agent.logs("no Node here is a member").await;
        assert!(agent.process.log().contains(hint));
        assert_eq!(agent.metric("pool_protected", &[]).await, 0.0);
        lab.warn(&hosts[0]);
        agent.logs(&hosts[0].node).await;
        let mut doctor = lab.spawn(lab.nth_command(&["doctor", "--standalone"], &[(name, value)]));
        assert!(!doctor.exit().await.success() && doctor.process.log().contains(hint));
    }
}

#[tokio::test]
async fn launches_that_fail_show_with_awss_reason_also_without_a_message() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 1, json!({})).await;
    lab.policy(json!({})).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.settled(&hosts).await;
    lab.aws
        .change(|world| (world.launches_fail, world.lose_events) = (true, 1.0));
    lab.scale("web", 2).await;
    lab.policy_says("default", "PoolsNotProtected").await;
    assert_unprotected(&lab, NO_CAPACITY).await;
    lab.aws.change(|world| world.launches_fail = false);
    lab.policy_says("default", "Protected").await;
}

#[tokio::test]
async fn doctor_knows_a_queue_that_its_rules_cannot_send_to() {
    let lab = Lab::start().await;
    let sound = lab.aws.read(|world| world.queue(QUEUE).policy.clone());
    for (policy, key, cause) in [
        (None, None, "its policy does not let"),
        (sound, Some("alias/aws/sqs".to_owned()), "alias/aws/sqs"),
    ] {
        lab.aws.change(|world| {
            let queue = world.queue(QUEUE);
            (queue.policy, queue.kms_key) = (policy, key);
        });
        let (passed, findings) = lab.run(&["doctor"]).await;
        assert!(
            !passed && findings.contains(cause) && !findings.contains("every event"),
            "{findings}"
        );
    }
}

#[tokio::test]
async fn a_version_that_a_pinned_image_does_not_have_is_not_done() {
    let lab = Lab::start().await;
    let (agent, _) = lab.serving(1, json!({})).await;
    let raise = json!({"spec": {"template": {"spec": {"version": "v1.35.0"}}}});
    lab.kube.patch("machinepools/web", raise).await;
    lab.rollout_says("web", "Held", "v1.34.0").await;
    assert_eq!(
        agent.metric("pool_faults", &["VersionNotInImage"]).await,
        1.0
    );
    assert!(lab.run(&["doctor"]).await.1.contains("v1.35.0"));
}

#[tokio::test]
async fn a_completion_that_meets_contention_is_no_success() {
    let lab = Lab::start().await.as_nth().await;
    let hosts = lab.tagged_group(1).await;
    let agent = lab.nth(&[]).await;
    let contention = Effect::Refuse(refuse("ResourceContention", "busy"));
    lab.aws.change(|world| {
        world
            .faults
            .push(Fault::new("CompleteLifecycleAction", contention))
    });
    lab.scale_in(&hosts[0]);
    until("it is tried again", async || {
        lab.aws_calls("CompleteLifecycleAction").len() > 2
    })
    .await;
    let successes = async || {
        agent
            .metric("actions_total", &["post-drain", "success"])
            .await
    };
    assert_eq!(successes().await, 0.0);
    assert!(
        agent
            .metric("actions_total", &["post-drain", "error"])
            .await
            > 0.0
    );
    assert!(items(&lab.phase(&hosts[0], "Drained").await["completedHooks"]).is_empty());
    lab.aws.change(|world| world.faults.clear());
    until("it has succeeded", async || successes().await == 1.0).await;
}

#[tokio::test]
async fn a_right_that_the_agent_has_lost_shows_until_it_is_back() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    for (action, host) in [
        ("sqs:ReceiveMessage", &hosts[0]),
        ("autoscaling:CompleteLifecycleAction", &hosts[1]),
    ] {
        lab.aws.change(|world| {
            world
                .allowed
                .get_mut(lab::agent::KEY)
                .unwrap()
                .remove(action)
        });
        lab.scale_in(host);
        lab.policy_says("default", "PoolsNotProtected").await;
        assert_unprotected(&lab, action).await;
        lab.allow(&["shared"]);
        lab.completed(host).await;
        lab.policy_says("default", "Protected").await;
    }
}

#[tokio::test]
async fn a_long_poll_from_before_a_denial_does_not_show_that_the_right_is_back() {
    let lab = Lab::start().await;
    let (agent, _) = lab.serving(1, json!({})).await;
    let denials = || {
        let calls = lab.aws_calls("ReceiveMessage");
        calls.iter().filter(|call| call.error.is_some()).count()
    };
    lab.aws.change(|world| {
        let allowed = world.allowed.get_mut(lab::agent::KEY).unwrap();
        allowed.remove("sqs:ReceiveMessage")
    });
    // Each message ends one of the polls that were let in before.
    for _ in 0..3 {
        let before = denials();
        lab.send(|world| world.spot_warning("i-0123456789abcdef0", 0));
        until("it is denied again", async || denials() >= before + 2).await;
        lab.policy_says("default", "PoolsNotProtected").await;
    }
    let log = agent.process.log();
    assert_eq!(log.matches("cannot read the queue; retrying").count(), 1);
}

#[tokio::test]
async fn a_policy_is_not_ready_while_its_machines_outside_pools_are_unprotected() {
    let lab = Lab::start().await;
    let proxy = lab.workload_proxy().await;
    lab.policy(json!({"machines": {}})).await;
    let agent = lab.agent().await;
    lab.policy_says("default", "Protected").await;
    lab.lone_machine("worker", json!({})).await;
    let shows = async |cause: &str| {
        let message = lab.policy_says("default", "MachinesNotProtected").await;
        assert!(message.contains(cause), "{message}");
        let (_, text) = lab.run(&["status"]).await;
        assert!(text.contains(cause), "{text}");
        let (passed, findings) = lab.run(&["doctor"]).await;
        assert!(
            !passed && findings.contains("MachinesNotProtected"),
            "{findings}"
        );
    };

    proxy.set(Link::Down);
    shows("Unreachable").await;
    proxy.set(Link::Up);
    lab.policy_says("default", "Protected").await;

    lab.aws.change(|world| {
        let allowed = world.allowed.get_mut(lab::agent::KEY).unwrap();
        allowed.remove("sqs:ReceiveMessage")
    });
    // It ends a poll that was let in before.
    lab.send(|world| world.spot_warning("i-0123456789abcdef0", 0));
    shows("sqs:ReceiveMessage").await;
    lab.allow(&["shared"]);
    lab.policy_says("default", "Protected").await;

    // The Machine lacks the label, and so is another agent's worry.
    proxy.set(Link::Down);
    lab.policy_says("default", "MachinesNotProtected").await;
    drop(agent);
    let labels = json!({"cluster.x-k8s.io/watch-filter": "ours"});
    lab.kube
        .patch(
            "poolpolicies/default",
            json!({"metadata": {"labels": labels}}),
        )
        .await;
    let _agent = lab.agent_with(&["--watch-filter", "ours"]).await;
    lab.policy_says("default", "Protected").await;
}

#[tokio::test]
async fn a_policy_without_pools_needs_an_agent_too() {
    let lab = Lab::start().await;
    lab.policy(json!({"machines": {}})).await;
    let (is_well, said) = lab.run(&["doctor"]).await;
    assert!(!is_well && said.contains("default: NoAgent"), "{said}");
}

#[tokio::test]
async fn an_agent_that_has_turned_to_other_objects_protects_nothing_here() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 1, json!({})).await;
    lab.policy(json!({})).await;
    let mut first = lab.agent_with(&["--leader-elect"]).await;
    lab.settled(&hosts).await;
    first.stop(lab::process::Signal::TERM).await;
    let _second = lab
        .agent_with(&["--leader-elect", "--watch-filter=other"])
        .await;
    until("it leads", async || {
        status(&lab).await["agents"][0]["state"] == "Elsewhere"
    })
    .await;
    assert_unprotected(&lab, "NoAgent").await;
    assert_eq!(status(&lab).await["policies"][0]["ready"], false);
}
