//! `poolwarden plan`.

use std::collections::BTreeSet;

use lab::kube::{ControlPlane, Options, items, name_of};
use lab::{Lab, until};
use serde_json::{Value, json};

/// The exit code, and all that it printed. It gets nothing but a kubeconfig.
async fn plan(lab: &Lab, kubeconfig: &str, arguments: &[&str]) -> (i32, String) {
    let mut command = lab.command(&[&["plan"], arguments].concat());
    command
        .env_clear()
        .env("KUBECONFIG", lab.folder.write("reader", kubeconfig));
    let mut running = lab.spawn(command);
    (running.exit().await.code().unwrap(), running.process.log())
}

/// Each finding's kind, with its workload's name.
fn kinds(cluster: &Value) -> Vec<String> {
    let of_workload = |workload: &Value| {
        let kinds = items(&workload["findings"])
            .iter()
            .map(|finding| finding["kind"].as_str().unwrap());
        format!(
            "{}: {}",
            workload["name"].as_str().unwrap(),
            Vec::from_iter(kinds).join(" ")
        )
    };
    items(&cluster["workloads"])
        .iter()
        .map(of_workload)
        .collect()
}

#[tokio::test]
async fn plan_names_exactly_the_pods_that_a_drain_then_finds_blocked() {
    let lab = Lab::start().await;
    let hosts = lab.spot_pool("web", 1).await;
    let (host, admin) = (&hosts[0], lab.plane.admin_kubeconfig().to_string());
    let template = |annotations: Value, spec: Value| json!({"metadata": {"annotations": annotations}, "spec": spec});
    lab.pod(
        "zombie",
        host,
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    )
    .await;
    lab.kube
        .try_delete("pods/zombie", json!({"gracePeriodSeconds": 0}))
        .await
        .unwrap();
    for name in ["tight", "twice", "single"] {
        lab.single(name, 0, None).await;
    }
    lab.single("surging", 0, Some("true")).await;
    lab.deployment("roomy", 2, 100).await;
    // Its successors would be no better.
    lab.deployment_with(
        "sick",
        2,
        100,
        json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": host.node}}}),
    )
    .await;
    let sick = lab.pods_of("sick").await.remove(0);
    lab.kube
        .set_status(
            &format!("pods/{}", name_of(&sick)),
            json!({"conditions": [{"type": "Ready", "status": "False"}]}),
        )
        .await;
    lab.deployment_with(
        "patient",
        1,
        100,
        template(json!({"karpenter.sh/do-not-disrupt": "true"}), json!({})),
    )
    .await;
    lab.deployment_with(
        "cache",
        1,
        100,
        template(
            json!({}),
            json!({"volumes": [{"name": "data", "emptyDir": {}}]}),
        ),
    )
    .await;
    for (app, needed) in [
        ("tight", 1),
        ("twice", 0),
        ("surging", 1),
        ("roomy", 1),
        ("sick", 1),
    ] {
        lab.budget(app, needed).await;
    }
    let by_expression =
        json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["twice"]}]});
    lab.kube.apply(json!({"kind": "PodDisruptionBudget", "metadata": {"name": "again"}, "spec": {"minAvailable": 0, "selector": by_expression}})).await;
    lab.pod("bare", host, json!({})).await;
    lab.pod(
        "kept",
        host,
        json!({"metadata": {"labels": {"cluster.x-k8s.io/drain": "skip"}}}),
    )
    .await;
    lab.pod("ruled", host, json!({})).await;
    let rule = json!({"drain": {"behavior": "WaitCompleted"}, "pods": [{"selector": {"matchLabels": {"app": "ruled"}}}]});
    lab.kube
        .apply(json!({"kind": "MachineDrainRule", "metadata": {"name": "wait"}, "spec": rule}))
        .await;
    let spare = lab.spot_pool("spare", 1).await;
    let opens = lab::aws::iso(lab::aws::wall_clock() + 7_200_000);
    lab.policy(json!({"disruption": {"windows": [{"start": opens[11..16], "duration": "1h"}]}}))
        .await;
    let _agent = lab.agent().await;
    lab.settled(&[host.clone(), spare[0].clone()]).await;

    until("the zombie is overdue", async || {
        plan(&lab, &admin, &["web", "-n", lab.namespace()])
            .await
            .1
            .contains("zombie")
    })
    .await;
    let (code, printed) = plan(&lab, &admin, &["web", "-n", lab.namespace(), "-o", "json"]).await;
    let cluster = serde_json::from_str::<Value>(&printed).unwrap()["clusters"][0].take();
    let expected = [
        "twice: SeveralBudgets",
        "tight: BudgetAllowsNone",
        "sick: BudgetSpent",
        "patient: Awaited",
        "ruled: Awaited BarePod",
        "zombie: StuckTerminating",
        "cache: NoReadyPod LocalData",
        "single: NoReadyPod",
        "bare: BarePod",
    ];
    assert_eq!(
        (code, kinds(&cluster)),
        (3, expected.map(str::to_owned).to_vec())
    );
    assert_eq!(
        cluster["windows"][0]["nextWindow"].as_str().unwrap()[..16],
        opens[..16]
    );
    let (code, text) = plan(&lab, &admin, &[&format!("{}/{}", lab.namespace(), host.id)]).await;
    assert!(
        code == 3
            && text.contains(&host.node)
            && text.ends_with("6 workloads would block a drain, 3 workloads would go down.\n"),
        "{text}"
    );

    let findings = items(&cluster["workloads"])
        .iter()
        .flat_map(|workload| items(&workload["findings"]));
    let blocking = findings.filter(|finding| finding["severity"] == "Blocks");
    let named = BTreeSet::from_iter(
        blocking
            .flat_map(|finding| items(&finding["pods"]))
            .map(Value::to_string),
    );
    lab.scale_in(host);
    let status = lab
        .retirement(host, "has only blocked pods left", |status| {
            let budgets = items(&status["blockers"])
                .iter()
                .filter(|blocker| !blocker["reason"].to_string().contains("successor"));
            status["podsRemaining"] == budgets.count() && status["receipt"]["moved"] == 7
        })
        .await;
    assert_eq!(
        BTreeSet::from_iter(
            items(&status["blockers"])
                .iter()
                .map(|blocker| blocker["pod"].to_string())
        ),
        named
    );
}

#[tokio::test]
async fn with_nothing_installed_and_only_list_rights_it_reads_a_cluster_in_a_few_calls() {
    let plane = ControlPlane::start(Options {
        without: &["cluster.x-k8s.io", "poolwarden.dev"],
        machine_controller: false,
        ..Options::default()
    })
    .await;
    let lab = Lab::on(plane).await;
    lab.add_tagged_group("web", "here", 2);
    let hosts = lab.joined("web", 2).await;
    let rules = |resources: &[&str]| json!([{"apiGroups": ["", "apps", "policy"], "resources": resources, "verbs": ["list"]}]);
    let all = [
        "nodes",
        "pods",
        "poddisruptionbudgets",
        "deployments",
        "persistentvolumeclaims",
        "persistentvolumes",
    ];
    let reader = lab.kubeconfig_with("reader", rules(&all)).await;
    lab.deployment("shop", 4, 100).await;
    lab.budget("shop", 3).await;
    assert_eq!(
        plan(&lab, &reader, &[]).await,
        (
            0,
            "All clear: 2 nodes with 4 pods to move. Nothing would block a drain or go down.\n"
                .into()
        )
    );

    lab.single("careful", 0, Some("true")).await;
    let (code, text) = plan(&lab, &reader, &[]).await;
    assert!(
        code == 0 && text.contains("counts on a surge for 1 workload"),
        "{text}"
    );

    let zone =
        lab.node(&hosts[0]).await["metadata"]["labels"]["topology.kubernetes.io/zone"].take();
    let term = json!({"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]}]});
    let (modes, room) = (["ReadWriteOnce"], json!({"storage": "1Gi"}));
    let volume = json!({"accessModes": modes, "capacity": room, "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
    lab.kube
        .apply(json!({"kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": volume}))
        .await;
    let claim =
        json!({"accessModes": modes, "resources": {"requests": room}, "volumeName": "data"});
    lab.kube
        .apply(
            json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim}),
        )
        .await;
    let pinned = json!({"nodeName": hosts[0].node, "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    lab.deployment_with("db", 1, 100, json!({"spec": pinned}))
        .await;
    // More than a page.
    let unscheduled = json!({"apiVersion": "v1", "spec": {"schedulerName": "none"}});
    for batch in 0..21 {
        let pods = (0..50).map(|index| {
            lab::merged(
                Lab::pod_manifest(&format!("a-{batch}-{index}"), None, 0),
                unscheduled.clone(),
            )
        });
        futures::future::join_all(pods.map(|pod| lab.kube.apply(pod))).await;
    }
    let before = lab.kube.lists("pods").await;
    let (code, text) = plan(&lab, &reader, &[]).await;
    assert_eq!(
        (code, lab.kube.lists("pods").await - before),
        (3, 2),
        "{text}"
    );
    assert!(
        text.contains(&format!(
            "its volume is in {}, which has no other node",
            zone.as_str().unwrap()
        )),
        "{text}"
    );
    assert!(
        text.contains("a surge is not advised, because it has a claim"),
        "{text}"
    );

    let mut on_terminal = std::process::Command::new("python3");
    on_terminal
        .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
        .arg(lab::agent::binary())
        .arg("plan");
    let shown = on_terminal
        .env("KUBECONFIG", lab.folder.write("reader", &reader))
        .output()
        .unwrap()
        .stdout;
    let shown = String::from_utf8(shown).unwrap();
    assert!(
        shown.contains("Reading: 1000 objects") && shown.contains("\r\x1b[KDeployment "),
        "{shown:?}"
    );

    let elsewhere = format!(
        "topology.kubernetes.io/zone notin ({})",
        zone.as_str().unwrap()
    );
    assert_eq!(plan(&lab, &reader, &["-l", &elsewhere]).await.0, 0);
    assert_eq!(
        plan(&lab, &reader, &[&format!("node/{}", hosts[1].node)])
            .await
            .0,
        0
    );
    for (arguments, complaint) in [
        (["-l", "zone in"], "unable to parse"),
        (["-l", "no=such"], "no Node matches"),
        (["--", "nobody"], "no Node matches"),
    ] {
        let (code, text) = plan(&lab, &reader, &arguments).await;
        assert!(code == 1 && text.contains(complaint), "{text}");
    }
    let (code, text) = plan(
        &lab,
        &lab.kubeconfig_with("less", rules(&all[..4])).await,
        &[&hosts[1].node],
    )
    .await;
    assert!(
        code == 1
            && text.contains("Not checked: list persistentvolumeclaims")
            && !text.contains("All clear"),
        "{text}"
    );
    assert_eq!(lab.kubernetes_writes(), [""; 0]);
}

#[tokio::test]
async fn a_cluster_that_cannot_be_reached_is_named_and_stops_no_other() {
    let lab = Lab::start().await;
    let hosts = lab.spot_pool("web", 1).await;
    let admin = lab.plane.admin_kubeconfig().to_string();
    for name in ["away", "new"] {
        lab.named_cluster(name, json!({})).await;
    }
    let closed = lab.plane.kubeconfig(
        lab::process::free_port(),
        json!({"token": "none"}),
        "default",
    );
    lab.set_kubeconfig("away", &closed.to_string()).await;
    let own = format!("lab={}", lab.namespace());
    let arguments = ["-n", lab.namespace(), "-l", &own];

    let (code, text) = plan(&lab, &admin, &arguments).await;
    for expected in [
        "away cannot be read",
        "new-kubeconfig: does not exist",
        "demo: 1 node",
        "2 clusters could not be read",
    ] {
        assert!(code == 1 && text.contains(expected), "{text}");
    }
    lab.pod("bare", &hosts[0], json!({})).await;
    assert_eq!(plan(&lab, &admin, &arguments).await.0, 3);
}
