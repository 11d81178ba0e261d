//! What many departures at once, and a long queue, cost in calls.

use std::time::Duration;

use lab::{Lab, QUEUE};
use serde_json::json;

const NODES: usize = 30;

#[tokio::test]
async fn a_burst_shares_its_lists_of_pods_and_its_calls_to_aws() {
    // Its own cluster, because every list of pods counts.
    let lab = Lab::alone().await;
    let (_agent, hosts) = lab.serving(NODES + 2, json!({})).await;
    let (leaving, [late, staying]) = (&hosts[..NODES], &hosts[NODES..]) else {
        unreachable!()
    };
    for (index, host) in hosts.iter().enumerate() {
        // They finish one by one, so that each event could cost calls of its own.
        let pod = Lab::pod_manifest(&host.id, Some(&host.node), 200 * index as u64);
        lab.pod(&host.id, host, pod).await;
    }
    lab.guarded_pod("guarded", &leaving[0], json!({})).await;
    let calls = || lab.aws.read(|world| world.calls.len());
    let (lists_before, calls_before) = (lab.kube.lists("pods").await, calls());

    let ids = Vec::from_iter(leaving.iter().map(|host| &host.id));
    lab.aws.change(|world| {
        world.shutdown_time = Some(3_600_000);
        world.scale_in(&ids);
    });
    for host in &leaving[1..] {
        let completed = lab.completed(host).await;
        assert!(lab.happened("exited", &host.id).await.at <= completed.at);
    }
    let lists = lab.kube.lists("pods").await - lists_before;
    assert!(lists <= NODES / 3, "{lists} lists of pods");
    let receives = lab.aws.read(|world| {
        let made = world.calls[calls_before..].iter();
        made.filter(|call| call.action == "ReceiveMessage").count()
    });
    assert!(receives <= NODES * 2 / 3, "{receives} receives");

    // The shared watch shows a pod that lands later, and a later node gets a list of its own.
    lab.pod("latecomer", &leaving[0], json!({})).await;
    lab.happened("gone", "latecomer").await;
    lab.warn(late);
    lab.happened("gone", &late.id).await;
    assert!(lab.is_held(&leaving[0]) && lab.is_untouched(&staying.id).await);
    lab.kube.delete("poddisruptionbudgets/guarded").await;
    lab.completed(&leaving[0]).await;
    lab.aws.change(|world| {
        for id in ids {
            world.set_power(id, "terminated");
        }
    });
    for host in leaving {
        lab.removed(host).await;
    }
}

#[tokio::test]
async fn a_backlog_gets_more_pollers() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    let round_trip = 1000;
    lab.aws.change(|world| {
        world.round_trip = Duration::from_millis(round_trip as u64);
        for _ in 0..1500 {
            world.send(QUEUE, json!({"Event": "autoscaling:TEST_NOTIFICATION"}));
        }
    });
    lab.warn(&hosts[0]);
    lab.happened("cordoned", &hosts[0].node).await;
    // One poller makes one call in a round trip at most.
    let receives = lab.aws_calls("ReceiveMessage");
    let overlapping = |first: i64| {
        let soon = first..first + round_trip;
        receives
            .iter()
            .filter(|call| soon.contains(&call.at))
            .count()
    };
    let most = receives.iter().map(|call| overlapping(call.at)).max();
    assert!(most > Some(12), "{most:?} pollers");

    lab.aws.change(|world| world.round_trip = Duration::ZERO);
    lab.queue_empties().await;
}
