//! `doctor`, `status`, `retire` and the dry run.

use lab::{Lab, QUEUE, until};
use serde_json::{Value, json};

#[tokio::test]
async fn doctor_passes_a_sound_install_and_changes_nothing() {
    let lab = Lab::start().await;
    lab.aws.change(|world| {
        world.add_queue("dead", lab::aws::Place::new("0", "none"));
        world.queue(QUEUE).redrive = Some(("dead".into(), 10));
    });
    let (mut agent, _) = lab.owned_pool(1, json!({})).await;
    agent.stop(lab::process::Signal::TERM).await;
    lab.send(|_| json!({"Event": "autoscaling:TEST_NOTIFICATION"}));
    let state = || {
        lab.aws.read(|world| {
            format!(
                "{:?}",
                (
                    &world.groups,
                    &world.instances,
                    &world.templates,
                    &world.queues
                )
            )
        })
    };
    let (before, writes) = (state(), lab.kubernetes_writes().len());

    let (_, output) = lab.run(&["doctor"]).await;
    // Other tests' Nodes and pods are in the same cluster, and the lab's agent holds no Lease.
    let problems = output
        .lines()
        .filter(|line| line.starts_with("FAIL") || line.starts_with("warn"));
    assert_eq!(
        problems
            .filter(|line| ![
                "nothing protects",
                "termination-handler",
                "without --leader-elect"
            ]
            .iter()
            .any(|known| line.contains(known)))
            .count(),
        0,
        "{output}"
    );
    assert!(
        output.contains("1 members are protected") && output.contains("rules send it every event"),
        "{output}"
    );
    assert_eq!(state(), before);
    assert!(
        lab.kubernetes_writes()[writes..]
            .iter()
            .all(|write| write == "create selfsubjectaccessreviews")
    );
}

#[tokio::test]
async fn doctor_names_each_problem_with_its_fix() {
    let lab = Lab::start().await;
    let foreign = json!([{"name": "theirs", "lifecycleTransition": lab::aws::TERMINATING}]);
    let hosts = lab.pool("web", 1, json!({"lifecycleHooks": foreign})).await;
    let unselected = lab.pool("batch", 1, json!({})).await;
    lab.policy(json!({"selector": {"matchLabels": {"pool": "web"}}}))
        .await;
    lab.kube
        .set_status(
            "awsmachinepools/web",
            json!({"infrastructureMachineKind": "AWSMachine"}),
        )
        .await;
    lab.pod(
        "nth",
        &hosts[0],
        json!({"metadata": {"labels": {"app.kubernetes.io/name": "aws-node-termination-handler"}}}),
    )
    .await;
    lab.aws.change(|world| {
        world
            .group("web")
            .tags
            .insert("k8s.io/cluster-autoscaler/enabled".into(), "true".into());
        world
            .allowed
            .get_mut(lab::agent::KEY)
            .unwrap()
            .remove("autoscaling:CompleteLifecycleAction");
        world.rules.remove("poolwarden-ec2");
    });
    let role = format!("clusterroles/{}", lab.accounts_namespace());
    let mut rules = lab.kube.get(&role).await["rules"].take();
    rules
        .as_array_mut()
        .unwrap()
        .retain(|rule| rule["resources"] != json!(["events"]));
    lab.kube.patch(&role, json!({"rules": rules})).await;

    let (passed, output) = lab.run(&["doctor"]).await;
    lab.kube.delete("pods/nth").await;
    assert!(!passed);
    for (finding, fix) in [
        ("RBAC denies create events", "grant that"),
        ("has no dead-letter queue", "poolwarden setup"),
        ("EC2 Spot Instance Interruption Warning", "poolwarden setup"),
        (
            "autoscaling:CompleteLifecycleAction is denied",
            "IAM policy",
        ),
        ("DrainHookMissing", "spec.lifecycleHooks"),
        ("CAPA makes this pool's pairs", "MachinePoolMachines"),
        ("cluster-autoscaler", "replicas-managed-by"),
        ("can complete the same hook", "scale it to zero"),
    ] {
        let next = output
            .lines()
            .skip_while(|line| !line.contains(finding))
            .nth(1)
            .unwrap_or_default();
        assert!(
            next.contains("fix:") && next.contains(fix),
            "{finding}: {output}"
        );
    }
    let lists = |node: &str| output.lines().any(|line| line.trim() == node);
    assert!(
        lists(&unselected[0].node) && !lists(&hosts[0].node),
        "{output}"
    );
}

#[tokio::test]
async fn retire_takes_any_name_and_status_shows_what_blocks_it() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(3, json!({})).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    let watching = lab.spawn(lab.command(&["status", "--watch"]));
    until("the watch has begun", async || {
        watching.process.log().contains("No instance is leaving")
    })
    .await;
    let mut waiting = lab.spawn(lab.command(&["retire", &hosts[0].node, "--wait"]));
    lab.blocked(&hosts[0]).await;

    until("the watch shows the blocker", async || {
        watching.process.log().contains("/db: the budget db")
    })
    .await;
    let report: Value = serde_json::from_str(&lab.run(&["status", "-o", "json"]).await.1).unwrap();
    assert_eq!(
        (
            &report["pools"][0]["members"],
            &report["pools"][0]["rollout"]["phase"]
        ),
        (&json!(3), &json!("Done"))
    );
    assert_eq!(
        (
            &report["retirements"][0]["instance"],
            &report["retirements"][0]["blockers"][0]["budget"]
        ),
        (&json!(hosts[0].id), &json!("db"))
    );
    lab.budget("db", 0).await;
    assert!(
        waiting.exit().await.success() && waiting.process.log().contains("blocked by budget db")
    );

    for target in [hosts[1].id.clone(), format!("machine/{}", hosts[2].pair)] {
        assert!(lab.run(&["retire", &target, "--wait"]).await.0);
    }
    assert_eq!(
        lab.aws_calls("TerminateInstanceInAutoScalingGroup").len(),
        3
    );
    for (target, why) in [
        ("nobody", "no Node, Machine or pool has"),
        ("i-0123456789abcdef0", "not a member"),
    ] {
        let (succeeded, output) = lab.run(&["retire", target, "--wait"]).await;
        assert!(!succeeded && output.contains(why), "{output}");
    }
}

#[tokio::test]
async fn a_dry_run_says_what_it_would_do_and_changes_nothing() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 2, json!({})).await;
    lab.pool_objects(lab::CLUSTER, "AWSMachinePool", "new", 1, json!({}))
        .await;
    lab.policy(json!({"ownership": "Full"})).await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.aws.change(|world| {
        world.group("web").hooks.insert(
            lab::DRAIN_HOOK.into(),
            lab::aws::Hook::new(lab::aws::TERMINATING, 900, "CONTINUE"),
        );
        world.scale_in(&[&hosts[0].id]);
    });
    let agent = lab
        .agent_with(&["--dry-run", "--leader-elect", "--resync-period=1s"])
        .await;
    for step in [
        "create AwsMachine",
        "cordon Node",
        "evict Pod",
        "complete hook",
        "create launch template new",
    ] {
        until(step, async || {
            agent
                .process
                .log()
                .contains(&format!("dry run: would {step}"))
        })
        .await;
    }
    lab.resyncs(2).await;
    assert_eq!(
        (
            lab.kubernetes_writes(),
            lab.aws_writes(),
            lab.aws_calls("ReceiveMessage").len()
        ),
        (vec![], vec![], 0)
    );
    assert!(lab.is_held(&hosts[0]) && agent.process.log().matches("would cordon").count() == 1);
}

#[test]
fn every_command_has_help_and_completions() {
    let (help, completions) = (
        lab::agent::output(&["--help"]),
        lab::agent::output(&["completions", "bash"]),
    );
    for command in [
        "run", "crds", "setup", "doctor", "status", "retire", "release",
    ] {
        assert!(help.contains(&format!("  {command} ")) && completions.contains(command));
        assert!(lab::agent::output(&[command, "--help"]).contains("Usage:"));
    }
}
