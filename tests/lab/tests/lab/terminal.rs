//! The commands among a user's other tools: kubectl, its flags, and pipes.

use std::path::Path;
use std::process::{Command, Output};

use lab::{Lab, agent, until};
use serde_json::{Value, json};

fn finish(mut command: Command) -> (Option<i32>, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let text = String::from_utf8([stdout, stderr].concat()).unwrap();
    (status.code(), text)
}

/// The simulator runs on the test's own thread.
async fn run(command: Command) -> (Option<i32>, String) {
    let running = tokio::task::spawn_blocking(|| finish(command));
    running.await.unwrap()
}

fn admin_kubeconfig(lab: &Lab) -> Value {
    let mut config = lab.plane.admin_kubeconfig();
    config["contexts"][0]["context"]["namespace"] = lab.namespace().into();
    config
}

#[tokio::test]
async fn it_is_a_kubectl_plugin_and_takes_kubectls_flags_before_or_after_the_command() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    let plugin = lab.folder.path.join("kubectl-poolwarden");
    std::os::unix::fs::symlink(agent::binary(), plugin).unwrap();
    // The current context leads to no cluster, so only the flag can find the lab.
    let mut config = admin_kubeconfig(&lab);
    let broken = json!({"name": "broken", "context": {"cluster": "absent", "user": "lab"}});
    config["contexts"].as_array_mut().unwrap().push(broken);
    config["current-context"] = "broken".into();
    let file = lab.folder.write("two contexts", config.to_string());
    let junk = lab.folder.write("junk", "users: s3cret");
    let (file, junk) = (file.to_str().unwrap(), junk.to_str().unwrap());
    let kubectl = async |arguments: &[&str], variables: &[(&str, &str)]| {
        let assets = lab::variable("KUBEBUILDER_ASSETS").unwrap();
        let mut command = Command::new(Path::new(&assets).join("kubectl"));
        command.arg("poolwarden").args(arguments).env_clear();
        command
            .env("PATH", &lab.folder.path)
            .envs(variables.iter().copied());
        run(command).await
    };

    let (ours, other) = (
        lab.namespace(),
        [("KUBECONFIG", file), ("POOLWARDEN_NAMESPACE", "other")],
    );
    let pool = format!("{ours}/web");
    for (arguments, variables, is_shown) in [
        (
            &[
                "status",
                "--kubeconfig",
                file,
                "--context",
                "lab",
                "-n",
                ours,
            ][..],
            &[("KUBECONFIG", junk)][..],
            true,
        ),
        (&["--context=lab", "-n", ours, "status"], &other, true),
        (&["--context=lab", "status"], &other, false),
        (
            &["status", "--context=lab", "--kubeconfig=", "-A"],
            &other,
            true,
        ),
        (
            &["-A", "status", "--context=lab", "-n", "other"],
            &other,
            true,
        ),
        (
            &["-n", ours, "rollout", "--context=lab", "status", "web"],
            &other,
            true,
        ),
    ] {
        let (_, text) = kubectl(arguments, variables).await;
        let is_listed = text.contains(&pool)
            || text
                .lines()
                .any(|line| line.contains(ours) && line.contains("web"));
        assert!(
            is_listed == is_shown && !text.contains("error:"),
            "{arguments:?}: {text}"
        );
    }

    // KUBECONFIG would work, and must not stand in for what was asked for.
    let working = lab
        .folder
        .write("admin", admin_kubeconfig(&lab).to_string());
    let working = [("KUBECONFIG", working.to_str().unwrap())];
    for (flags, complaint) in [
        (["--context", "prod"], "has no context \"prod\""),
        (
            ["--kubeconfig", "absent"],
            "cannot read the kubeconfig absent",
        ),
        (["--kubeconfig", junk], "the kubeconfig is"),
    ] {
        let (code, text) = kubectl(&[&["freeze", "-n", ours][..], &flags].concat(), &working).await;
        assert!(code == Some(1) && text.contains(complaint), "{text}");
        assert!(!text.contains("s3cret"), "{text}");
    }

    let (code, text) = kubectl(&["thaw"], &[("KUBECONFIG", junk)]).await;
    assert!(code == Some(1) && !text.contains("s3cret"), "{text}");

    let (code, text) = kubectl(
        &["retire", &hosts[0].node, "--context=lab", "-n", ours],
        &other,
    )
    .await;
    assert!(
        code == Some(0) && text.contains("--context \"lab\""),
        "{text}"
    );
    lab.completed(&hosts[0]).await;
    let (_, help) = kubectl(&["status", "--help"], &[]).await;
    assert!(help.contains("Usage: kubectl poolwarden status"), "{help}");
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly_with_its_work_done_and_its_verdict_true() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.guarded_pod("guarded", &hosts[0], json!({})).await;
    let kubeconfig = lab
        .folder
        .write("admin", admin_kubeconfig(&lab).to_string());
    let unread = |arguments: &[&str]| {
        let mut command = lab.command(arguments);
        let (_, closed) = std::io::pipe().unwrap();
        command.env("KUBECONFIG", &kubeconfig).stdout(closed);
        command
    };
    let node = hosts[0].node.as_str();
    for (arguments, code) in [
        (&["crds"][..], 0),
        (&["--help"], 0),
        (&["completions", "bash"], 0),
        (&["status", "--watch"], 0),
        (&["plan", node], 3),
        (&["thaw"], 0),
        (&["freeze"], 0),
        (&["retire", node, "--wait"], 141),
        (&["rollout", "restart", "web"], 0),
        (&["rollout", "status", "web", "--wait"], 141),
    ] {
        assert_eq!(
            run(unread(arguments)).await,
            (Some(code), String::new()),
            "{arguments:?}"
        );
    }
    lab.queued(&hosts[0], "frozen").await;

    // As with `2>&1 | head`.
    lab.allow(&[]);
    for (arguments, code) in [(&["doctor"][..], 1), (&["setup"], 1), (&["junk"], 2)] {
        let (mut command, (_, closed)) = (unread(arguments), std::io::pipe().unwrap());
        command.stderr(closed);
        assert_eq!(run(command).await.0, Some(code), "{arguments:?}");
    }

    let mut full = unread(&["crds"]);
    full.stdout(std::fs::File::create("/dev/full").unwrap());
    let (code, text) = run(full).await;
    assert!(code == Some(1) && text.contains("No space left"), "{text}");
}

#[tokio::test]
async fn setup_makes_a_queue_in_the_lab_that_an_agent_can_drain_from() {
    let lab = Lab::start().await;
    let setup = async || {
        let mut command = lab.command(&["setup", "--name=made"]);
        command.env("AWS_ACCESS_KEY_ID", "USER");
        let (code, text) = run(command).await;
        assert_eq!(code, Some(0), "{text}");
        text
    };
    let first = setup().await;
    assert_eq!(first.matches("created").count(), 5, "{first}");
    assert_eq!(setup().await.matches("as it should be").count(), 5);

    let hosts = lab.pool("web", 1, json!({})).await;
    lab.policy(json!({})).await;
    let url = first.lines().next().unwrap();
    let _agent = lab
        .agent_with(&["--resync-period=1h", "--queue-url", url])
        .await;
    until("the drain hook is in place", async || {
        lab.kube.get("poolpolicies/default").await["status"]["conditions"][0]["status"] == "True"
    })
    .await;
    lab.scale_in(&hosts[0]);
    lab.completed(&hosts[0]).await;
}
