//! A short chaos run, and a flood. `make chaos` is the long run.

use lab::chaos::{Chaos, Damage, Trouble};
use lab::{Lab, QUEUE};
use serde_json::json;

async fn survives(troubles: &[Trouble]) {
    let mut chaos = Chaos::start(Lab::start().await, 4).await;
    for trouble in troubles {
        chaos.wave(*trouble).await;
    }
    assert_eq!(
        (chaos.retired.len(), chaos.damage().await),
        (4 * troubles.len(), Damage::default())
    );
}

#[tokio::test]
async fn nothing_is_lost_to_dead_leaders_and_outages() {
    survives(&[
        Trouble::Kill,
        Trouble::WorkloadHung,
        Trouble::ManagementDown,
    ])
    .await;
}

#[tokio::test]
async fn nothing_is_lost_to_aws_faults_and_expired_tokens() {
    survives(&[
        Trouble::PartialBatches,
        Trouble::CredentialsExpired,
        Trouble::TokenExpired,
    ])
    .await;
}

#[tokio::test]
async fn a_spot_warning_behind_a_flood_and_beside_bad_objects_is_acted_on() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.serving(1, json!({})).await;
    lab.pool_objects("no-such-cluster", "AWSMachinePool", "odd", 1, json!({}))
        .await;
    lab.kube
        .annotate(
            "awsmachinepools/web",
            "poolwarden.dev/rollout",
            Some(&"[".repeat(200_000)),
        )
        .await;
    lab.kube
        .annotate(
            &format!("machines/{}", hosts[0].pair),
            "poolwarden.dev/wake",
            Some(&"/".repeat(200_000)),
        )
        .await;
    let odd = json!({"origin": "Agent", "pool": "../x", "cluster": "\u{1b}[2J", "causes": [{"kind": "Termination", "time": "9999-12-31T23:59:59Z", "noticedAt": "0001-01-01T00:00:00Z"}]});
    lab.kube
        .apply(json!({"kind": "Retirement", "metadata": {"name": "i-0"}, "spec": odd}))
        .await;
    lab.aws.change(|world| lab::flood(world, 2000));
    for huge in [" ".repeat(1 << 20), "[".repeat(1 << 20)] {
        lab.aws.change(|world| world.send(QUEUE, huge));
    }
    lab.warn(&hosts[0]);
    lab.completed(&hosts[0]).await;
    assert!(agent.metric("messages_total", &["unreadable"]).await >= 1002.0);
    let log = agent.process.log();
    assert!(
        log.len() < 100_000 && !log.contains('\u{1b}') && !log.contains("panicked"),
        "{} bytes",
        log.len()
    );
}
