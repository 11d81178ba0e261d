//! Start-up, probes, credentials for workload clusters, and what the schemas refuse.

use lab::aws::{Effect, Fault};
use lab::kube::{ControlPlane, Options};
use lab::process::Signal;
use lab::{CLUSTER, Lab, until};
use serde_json::json;

async fn refusal(lab: &Lab, command: std::process::Command) -> String {
    let mut agent = lab.spawn(command);
    assert!(!agent.exit().await.success());
    agent.process.log()
}

#[tokio::test]
async fn each_start_up_mistake_gives_one_line_that_says_how_to_mend_it() {
    let lab = Lab::start().await;
    let changed = |variable: &str, value: Option<&str>| {
        let mut command = lab.command(&["run"]);
        match value {
            Some(value) => command.env(variable, value),
            None => command.env_remove(variable),
        };
        command
    };
    for (command, fix) in [
        (changed("POOLWARDEN_QUEUE_URL", None), "--queue-url"),
        (
            changed("POOLWARDEN_QUEUE_URL", Some(&lab.aws.queue_url("absent"))),
            "does not exist; check --queue-url",
        ),
        (changed("AWS_ACCESS_KEY_ID", None), "no AWS credentials"),
        (changed("AWS_REGION", None), "set AWS_REGION"),
        (changed("KUBECONFIG", Some("/absent")), "set KUBECONFIG"),
        (
            lab.command(&["run", "--resync-period=soon"]),
            "90s, 15m or 1h30m",
        ),
        (
            lab.command(&["run", "--queue-url=arn:aws:sqs:us-east-1:1:queue"]),
            "expected a queue URL",
        ),
        (
            lab.command(&["run", "--resync-perod=5s"]),
            "--resync-period",
        ),
    ] {
        let log = refusal(&lab, command).await;
        assert!(
            log.contains(fix) && log.lines().count() == 1,
            "{fix}: {log}"
        );
    }
}

#[tokio::test]
async fn a_missing_crd_is_named_with_the_command_that_installs_it() {
    let options = Options {
        without: &["retirements", "cluster.x-k8s.io"],
        machine_controller: false,
        ..Options::default()
    };
    let lab = Lab::on(ControlPlane::start(options).await).await;
    let log = refusal(&lab, lab.command(&["run"])).await;
    assert!(
        log.contains("retirements.poolwarden.dev")
            && log.contains("poolwarden crds")
            && log.lines().count() == 1,
        "{log}"
    );
}

#[tokio::test]
async fn readyz_names_a_queue_that_cannot_be_read_and_sigterm_exits_cleanly() {
    let lab = Lab::start().await;
    let mut agent = lab
        .agent_with(&["--log-format=text", "--log-format=json"])
        .await;
    lab.aws.change(|world| {
        world
            .faults
            .push(Fault::new("ReceiveMessage", Effect::InternalError))
    });
    lab.send(|_| json!({"Event": "autoscaling:TEST_NOTIFICATION"}));
    until(
        "readyz fails",
        async || matches!(agent.get("/readyz").await, (503, text) if text.contains("sqs:ReceiveMessage")),
    )
    .await;
    assert_eq!(agent.get("/healthz").await.0, 200);

    lab.aws.change(|world| world.faults.clear());
    until("readyz recovers", async || {
        lab.send(|_| json!({"Event": "autoscaling:TEST_NOTIFICATION"}));
        agent.get("/readyz").await.0 == 200
    })
    .await;
    assert!(agent.stop(Signal::TERM).await.success());
    assert!(agent.process.log().lines().all(|line| {
        serde_json::from_str::<serde_json::Value>(line)
            .is_ok_and(|entry| entry["level"].is_string())
    }));
}

#[tokio::test]
async fn a_kubeconfig_must_be_inline_and_is_read_again_when_it_changes() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 1, json!({})).await;
    let (marker, port) = (lab.folder.path.join("ran"), lab.plane.port);
    let exec = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/usr/bin/touch", "args": [marker]}});
    lab.set_kubeconfig(
        CLUSTER,
        &lab.plane.kubeconfig(port, exec, "default").to_string(),
    )
    .await;
    lab.policy(json!({})).await;
    let agent = lab.agent().await;
    let says = async |text: &str| {
        until(text, async || {
            lab.pool_condition("web", "WorkloadReachable", "Unreachable")
                .await
                .contains(text)
        })
        .await
    };

    says("uses exec").await;
    lab.set_kubeconfig(
        CLUSTER,
        &lab.plane
            .kubeconfig(
                port,
                json!({"tokenFile": lab.folder.write("token", "x")}),
                "default",
            )
            .to_string(),
    )
    .await;
    says("uses tokenFile").await;
    lab.set_kubeconfig(CLUSTER, "users: [s3cr3t").await;
    says("is not a kubeconfig").await;
    lab.set_kubeconfig(
        CLUSTER,
        &lab.plane
            .kubeconfig(port, json!({"token": "s3cr3t"}), "default")
            .to_string(),
    )
    .await;
    says("Unauthorized").await;
    lab.point_cluster_at(port).await;
    lab.settled(&hosts).await;
    assert!(!marker.exists() && !agent.process.log().contains("s3cr3t"));
}

#[tokio::test]
async fn the_schemas_refuse_what_the_agent_could_not_read() {
    let lab = Lab::start().await;
    let policy = |spec| json!({"kind": "PoolPolicy", "metadata": {"name": "bad"}, "spec": spec});
    for (object, cause) in [
        (
            policy(json!({"drain": {"timeout": "1 day"}})),
            "must be a duration such as",
        ),
        (
            policy(json!({"drain": {"maxConcurrent": 0}})),
            "maxConcurrent",
        ),
        (policy(json!({"ownership": "Mine"})), "supported values"),
        (
            policy(json!({"causes": {"detach": "Replace"}})),
            "supported values",
        ),
        (
            policy(json!({"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}})),
            "need values",
        ),
        (
            json!({"kind": "Retirement", "metadata": {"name": "my-node"}}),
            "named after its instance's id",
        ),
    ] {
        let error = lab
            .kube
            .try_apply(object)
            .await
            .expect_err(cause)
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
    let stored = lab
        .kube
        .apply(json!({"kind": "PoolPolicy", "metadata": {"name": "bare"}}))
        .await;
    assert_eq!(
        (
            &stored["spec"]["drain"]["timeout"],
            &stored["spec"]["ownership"]
        ),
        (&json!("1h"), &json!("Shared"))
    );
}
