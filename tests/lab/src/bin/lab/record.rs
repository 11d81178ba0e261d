//! Records what the binary offers and stores, for the upgrade tests of later versions.

use std::path::Path;

use lab::aws::{Hook, TERMINATING};
use lab::process::Signal;
use lab::released::Snapshot;
use lab::released::names::{self, Names};
use lab::{Host, Lab, agent, until};
use serde_json::json;

pub async fn run(folder: &Path) {
    std::fs::create_dir(folder).expect("a new folder: a recorded release never changes");
    let write =
        |name: &str, text: String| std::fs::write(folder.join(name), text).expect("a new file");
    let lines = |names: Names| {
        names
            .into_iter()
            .map(|name| name + "\n")
            .collect::<String>()
    };
    let json = |snapshot: Snapshot| serde_json::to_string(&snapshot).expect("JSON") + "\n";
    write("crds.yaml", agent::output(&["crds"]));
    write("flags.txt", lines(names::flags()));
    write("values.txt", lines(names::deployment_values()));
    write(
        "metrics.txt",
        lines(names::metrics(
            &Lab::alone().await.scrape_every_metric().await.0,
        )),
    );

    let lab = Lab::alone().await;
    reach_every_open_phase(&lab).await;
    write("status.txt", lines(lab.status_fields().await));
    write("cluster-api.json", json(Snapshot::take(&lab).await));

    let lab = Lab::alone().await.as_nth().await;
    write(
        "nth-metrics.txt",
        lines(hold_a_standalone_drain(&lab).await),
    );
    write("standalone.json", json(Snapshot::take(&lab).await));
}

/// The `Full` pool `web` in mid-rollout, and the `Shared` pool `workers` with a Retirement in each open phase.
async fn reach_every_open_phase(lab: &Lab) {
    let selecting = |pool| json!({"matchLabels": {"pool": pool}});
    let drain = json!({"maxConcurrent": 2, "joinWait": "1h", "volumeDetachTimeout": "1h"});
    let spec = json!({"selector": selecting("workers"), "drain": drain, "causes": {"request": "Drain", "standby": "Cordon"}});
    lab.kube
        .apply(json!({"kind": "PoolPolicy", "metadata": {"name": "workers"}, "spec": spec}))
        .await;
    lab.policy(
        json!({"selector": selecting("web"), "ownership": "Full", "rollout": {"settle": "1s"}}),
    )
    .await;
    let hosts = lab.spot_pool("workers", 12).await;

    let mut agent = lab.agent_with(&["--resync-period=2s"]).await;
    lab.pool_objects(
        lab::CLUSTER,
        "AWSMachinePool",
        "web",
        2,
        json!({"additionalTags": {"team": "a"}}),
    )
    .await;
    lab.settled(&[lab.joined("web", 2).await, hosts.clone()].concat())
        .await;
    lab.pool_condition("workers", "LifecycleHookReady", "InPlace")
        .await;
    lab.rollout("Done").await;
    lab.aws.change(|world| world.refreshes_stall = true);
    lab.change_template(json!({"ami": {"id": "ami-2"}})).await;
    lab.rollout("Rolling").await;

    let order = async |host: &Host, phase: &str| {
        lab.order(host).await;
        lab.phase(host, phase).await;
    };
    let machine = |host: &Host| format!("machines/{}", host.pair);
    lab.let_nodes_join(false);
    lab.scale("workers", 13).await;
    let unjoined = lab.in_state("workers", "InService", 13).await.remove(12);
    until("it has a pair", async || {
        !lab.machine(&unjoined).await.is_null()
    })
    .await;
    order(&unjoined, "WaitingForNode").await;

    lab.send(|world| world.rebalance_advice(&hosts[0].id));
    lab.phase(&hosts[0], "Reported").await;
    lab.send(|world| world.scheduled_change(&[&hosts[1].id], 86_400, "upcoming"));
    lab.phase(&hosts[1], "Scheduled").await;
    lab.aws
        .change(|world| world.set_standby(&hosts[2].id, true));
    lab.phase(&hosts[2], "Cordoned").await;
    lab.kube
        .annotate(&machine(&hosts[3]), "cluster.x-k8s.io/paused", Some("true"))
        .await;
    order(&hosts[3], "Pending").await;
    order(&hosts[4], "Drained").await;
    let volumes = json!([{"name": "kubernetes.io/csi/ebs.csi.aws.com^vol-1", "devicePath": ""}]);
    lab.kube
        .set_status(
            &format!("nodes/{}", hosts[5].node),
            json!({"volumesAttached": volumes}),
        )
        .await;
    order(&hosts[5], "WaitingForVolumes").await;

    lab.aws
        .change(|world| world.shutdown_time = Some(3_600_000));
    lab.scale_in(&hosts[6]);
    lab.phase(&hosts[6], "Terminating").await;
    lab.guarded_pod("db", &hosts[7], json!({})).await;
    lab.scale_in(&hosts[7]);
    lab.blocked(&hosts[7]).await;
    let backup = "pre-drain.delete.hook.machine.cluster.x-k8s.io/backup";
    lab.kube
        .annotate(&machine(&hosts[8]), backup, Some("backup"))
        .await;
    lab.scale_in(&hosts[8]);
    lab.phase(&hosts[8], "WaitingForHooks").await;
    order(&hosts[9], "Queued").await;
    lab.resyncs(3).await;
    assert!(agent.stop(Signal::TERM).await.success());
}

/// A blocked drain, whose hook is known only from its message. Gives the metrics that have NTH's names.
async fn hold_a_standalone_drain(lab: &Lab) -> Names {
    let hosts = lab.tagged_group(2).await;
    let hook = Hook::new(TERMINATING, 3600, "CONTINUE");
    lab.aws.change(|world| {
        world
            .group("web")
            .hooks
            .insert("my-k8s-term-hook".into(), hook)
    });
    let mut agent = lab.nth(&[("TAINT_NODE", "true")]).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.scale_in(&hosts[0]);
    lab.blocked(&hosts[0]).await;
    lab.queue_empties().await;
    let mut metrics = names::metrics(&agent.get("/metrics").await.1);
    metrics.retain(|name| !name.starts_with("poolwarden_"));
    assert!(agent.stop(Signal::TERM).await.success());
    metrics
}
