//! Holds the binary to every release in `tests/released`: no name is lost, and what a release stored carries on.

use std::collections::{BTreeMap, BTreeSet};

use lab::kube::name_of;
use lab::released::names::{self, assert_kept};
use lab::released::{self, Snapshot};
use lab::{Host, Lab, agent, until};
use serde_json::{Value, json};

const OPEN_PHASES: [&str; 11] = [
    "Pending",
    "Reported",
    "Scheduled",
    "Cordoned",
    "Queued",
    "WaitingForNode",
    "Draining",
    "WaitingForVolumes",
    "WaitingForHooks",
    "Drained",
    "Terminating",
];

#[test]
fn no_released_flag_field_or_value_is_lost() {
    for release in released::all() {
        let crds = std::fs::read_to_string(release.join("crds.yaml")).unwrap();
        assert_kept(
            &names::crd_fields(&crds),
            &names::crd_fields(&agent::output(&["crds"])),
        );
        assert_kept(&names::read(&release.join("flags.txt")), &names::flags());
        assert_kept(
            &names::read(&release.join("values.txt")),
            &names::deployment_values(),
        );
    }
}

/// All that is stored, apart from what moves on by itself: clocks, messages, wakes and the status of other kinds.
async fn stored(lab: &Lab) -> BTreeMap<String, Value> {
    let mut all = BTreeMap::new();
    for plural in [
        "poolpolicies",
        "retirements",
        "machinepools",
        "awsmachinepools",
        "machines",
        "awsmachines",
        "nodes",
        "configmaps",
    ] {
        for object in lab.kube.list(plural).await {
            let meta = &object["metadata"];
            let mut kept =
                json!({"spec": object["spec"], "data": object["data"], "annotations": {}});
            for field in ["uid", "labels", "finalizers", "deletionTimestamp"] {
                kept[field] = meta[field].clone();
            }
            for (key, value) in meta["annotations"].as_object().into_iter().flatten() {
                // Some hold JSON, in which the order of the keys means nothing.
                let mut parsed = value.as_str().unwrap().parse().unwrap_or(value.clone());
                // A refresh that is running comes under guard.
                if let Some(state) = parsed.as_object_mut() {
                    state.remove("attempt");
                }
                kept["annotations"][key] = if key == "poolwarden.dev/wake" {
                    Value::Null
                } else {
                    parsed
                };
            }
            // The Nodes that such a refresh has yet to replace gain our taint.
            if let Some(taints) = kept["spec"]["taints"].as_array()
                && taints
                    .iter()
                    .all(|taint| taint["key"] == "poolwarden.dev/outdated")
            {
                kept["spec"].as_object_mut().unwrap().remove("taints");
            }
            if plural == "retirements" {
                kept["status"] = lab::merged(
                    object["status"].clone(),
                    json!({"drainTime": null, "message": null, "request": null}),
                );
                // Like `request`, its labels are derived from what it had already.
                kept["labels"] = Value::Null;
            }
            all.insert(format!("{plural}/{}", name_of(&object)), kept);
        }
    }
    all
}

async fn assert_untouched(lab: &Lab, before: &BTreeMap<String, Value>) {
    let now = stored(lab).await;
    assert_eq!(Vec::from_iter(now.keys()), Vec::from_iter(before.keys()));
    for (path, object) in before {
        assert_eq!(now[path], *object, "{path}");
    }
    let mut writes = lab.aws_writes();
    writes.retain(|action| action != "RecordLifecycleActionHeartbeat");
    assert!(writes.is_empty(), "{writes:?}");
}

fn host_in(lab: &Lab, snapshot: &Snapshot, phase: &str) -> Host {
    let mut retirements = snapshot.objects("retirements").iter();
    lab.host(name_of(
        retirements
            .find(|retirement| retirement["status"]["phase"] == phase)
            .unwrap(),
    ))
}

/// The agent has taken up the blocked drain, and has had every other instance before it at least once.
async fn has_tried_evictions(lab: &Lab, count: usize) {
    let tries = || {
        lab.plane
            .writes_from(&lab.accounts_namespace())
            .iter()
            .filter(|write| write.ends_with("/eviction"))
            .count()
    };
    until("the agent has tried the blocked pod", async || {
        tries() >= count
    })
    .await;
}

#[tokio::test]
async fn an_upgrade_rolls_recreates_and_drops_nothing_and_then_finishes_the_work() {
    for release in released::all() {
        let snapshot = Snapshot::read(&release.join("cluster-api.json"));
        let phases = snapshot
            .objects("retirements")
            .iter()
            .map(|retirement| retirement["status"]["phase"].as_str().unwrap());
        assert!(BTreeSet::from_iter(phases).is_superset(&OPEN_PHASES.into()));
        let lab = snapshot.lab().await;
        snapshot.restore(&lab).await;
        let mut before = stored(&lab).await;

        let _agent = lab.agent_with(&["--resync-period=1s"]).await;
        has_tried_evictions(&lab, 3).await;
        lab.resyncs(4).await;
        lab.rollout("Rolling").await;
        // The one migration: orders that had not begun to drain now pass admission, and wait for it unmarked.
        let queued = host_in(&lab, &snapshot, "Queued");
        lab.queued(&queued, "waiting for a place").await;
        assert!(lab.is_unmarked(&queued).await);
        let paused = host_in(&lab, &snapshot, "Pending");
        lab.queued(&paused, "paused").await;
        let nodeless = host_in(&lab, &snapshot, "WaitingForNode");
        lab.phase(&nodeless, "WaitingForNode").await;
        let mut now = stored(&lab).await;
        before.extend(now.remove_entry(&format!("nodes/{}", queued.node)));
        for host in [&queued, &paused, &nodeless] {
            let path = format!("retirements/{}", host.id);
            before.get_mut(&path).unwrap()["status"] = now[&path]["status"].clone();
        }
        assert_untouched(&lab, &before).await;
        assert_kept(
            &names::read(&release.join("status.txt")),
            &lab.status_fields().await,
        );

        lab.kube.delete("poddisruptionbudgets/db").await;
        lab.completed(&host_in(&lab, &snapshot, "Draining")).await;
        let old_pace =
            json!({"disruption": {"maxNodes": "100%"}, "drain": {"waitForReplacement": "0s"}});
        for policy in lab.kube.list("poolpolicies").await {
            let path = format!("poolpolicies/{}", name_of(&policy));
            lab.kube.patch(&path, json!({"spec": old_pace})).await;
        }
        lab.phase(&queued, "Drained").await;
        let ordered = host_in(&lab, &snapshot, "Drained");
        lab.kube
            .delete(&format!("retirements/{}", ordered.id))
            .await;
        until("the released version's marks are undone", async || {
            !lab.is_cordoned(&ordered).await
        })
        .await;
        lab.aws.change(|world| world.refreshes_stall = false);
        lab.rolled(1).await;
    }
}

#[tokio::test]
async fn a_standalone_upgrade_completes_the_hook_that_only_the_stored_names_tell_of() {
    for release in released::all() {
        let snapshot = Snapshot::read(&release.join("standalone.json"));
        let lab = snapshot.lab().await.as_nth().await;
        snapshot.restore(&lab).await;
        let before = stored(&lab).await;
        assert!(before.contains_key("configmaps/poolwarden-hooks"));

        let agent = lab.nth(&[("TAINT_NODE", "true")]).await;
        has_tried_evictions(&lab, 3).await;
        assert_untouched(&lab, &before).await;

        lab.kube.delete("poddisruptionbudgets/db").await;
        lab.completed(&host_in(&lab, &snapshot, "Draining")).await;
        let scrape = agent.get("/metrics").await.1;
        assert_kept(
            &names::read(&release.join("nth-metrics.txt")),
            &names::metrics(&scrape),
        );
    }
}
