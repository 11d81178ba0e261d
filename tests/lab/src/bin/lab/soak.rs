//! Launches and terminates instances over and over, and watches the agent for growth.

use std::time::Duration;

use futures::StreamExt;
use lab::kube::{ControlPlane, Options, name_of};
use lab::{Lab, until, until_within};
use serde_json::json;

const POOL: usize = 50;

pub async fn run(cycles: usize) {
    let lab = Lab::on(
        ControlPlane::start(Options {
            audit: false,
            ..Options::default()
        })
        .await,
    )
    .await;
    let hosts = lab.pool("web", POOL, json!({})).await;
    lab.policy(json!({})).await;
    let agent = lab
        .agent_with(&["--log-level=warn", "--resync-period=10s", "--aws-rate=200"])
        .await;
    lab.settled(&hosts).await;
    println!("| Cycles | Memory (MB) | Tasks | Sockets | Series |\n|--:|--:|--:|--:|--:|");
    let (rounds, mut samples) = (cycles.div_ceil(POOL), Vec::new());
    for round in 1..=rounds {
        let old = lab.aws.change(|world| {
            let old = world.members("web", "InService");
            for id in &old {
                world.set_lifecycle(id, "Terminating");
            }
            old
        });
        until_within(
            Duration::from_secs(300),
            "the pool is new and paired",
            async || {
                let pool = lab.pool_status("web").await;
                lab.aws
                    .read(|world| old.iter().all(|id| world.instances[id].group.is_none()))
                    && pool["pairs"] == POOL
                    && pool["members"] == POOL
                    && agent.metric("retirements_total", &[]).await >= (round * POOL) as f64
            },
        )
        .await;
        // Finished Retirements are kept for a day, which a soak cannot wait for. The agent removes these itself.
        let kept = lab.kube.list("retirements").await;
        let age = async |name: &str| {
            drop(
                lab.kube
                    .try_patch(
                        &format!("retirements/{name}/status"),
                        json!({"status": {"finishedAt": "2020-01-01T00:00:00Z"}}),
                    )
                    .await,
            )
        };
        futures::stream::iter(
            kept.iter()
                .filter(|stored| stored["status"]["phase"] == "Completed"),
        )
        .for_each_concurrent(8, |stored| age(name_of(stored)))
        .await;
        lab.aws.change(|world| {
            (world.calls, world.endings) = Default::default();
            world
                .instances
                .retain(|id, instance| instance.group.is_some() || old.contains(id));
        });
        if round % rounds.div_ceil(5) == 0 {
            until("the old pairs are gone", async || {
                lab.kube.list("machines").await.len() == POOL
            })
            .await;
            let series = agent
                .get("/metrics")
                .await
                .1
                .lines()
                .filter(|line| !line.starts_with('#'))
                .count();
            let sample = [
                agent.process.status_field("VmRSS") as f64 / 1024.0,
                agent.metric("tasks", &[]).await,
                agent.process.sockets() as f64,
                series as f64,
            ];
            println!(
                "| {} | {:.1} | {} | {} | {} |",
                round * POOL,
                sample[0],
                sample[1],
                sample[2],
                sample[3]
            );
            samples.push(sample);
        }
    }
    // The first sample is still warming up.
    let (early, last) = (
        samples[1.min(samples.len() - 1)],
        samples[samples.len() - 1],
    );
    let slack = [early[0] * 0.15, 4.0 * POOL as f64, POOL as f64, 10.0];
    assert!(
        (0..4).all(|index| last[index] <= early[index] + slack[index]),
        "something grows: {early:?} to {last:?}"
    );
}
