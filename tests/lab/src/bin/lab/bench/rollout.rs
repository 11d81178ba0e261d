//! A Retire rollout, beside the time that its waits alone take.

use std::collections::BTreeMap;

use lab::aws::wall_clock;
use lab::kube::Options;
use lab::until_within;
use serde_json::json;

use super::contender::Mode;
use super::drains::seconds;
use super::fleet::{Fleet, PATIENCE};

const NODES: usize = 50;
/// The default budget, a tenth.
const PLACES: usize = 5;
const PODS_PER_NODE: usize = 4;
const BOOT_MILLIS: i64 = 10_000;
const SOAK_MILLIS: i64 = 5_000;
const EXIT_MILLIS: i64 = 1_000;

pub const HEAD: &str = "| Mode | Boots, soak and pod exits | Rollout | Ratio |\n|---|--:|--:|--:|";

/// The canary and its soak, then each zone at the budget's pace.
fn least_millis(zones: &BTreeMap<String, usize>) -> i64 {
    let mut waves = 1;
    for (index, members) in zones.values().enumerate() {
        waves += (members - usize::from(index == 0)).div_ceil(PLACES);
    }
    waves as i64 * (BOOT_MILLIS + EXIT_MILLIS) + SOAK_MILLIS
}

pub async fn measure(mode: Mode) -> String {
    let fleet = Fleet::new(mode, Options::default()).await;
    let lab = &fleet.lab;
    fleet.add_pool("web", NODES).await;
    let hosts = lab.joined("web", NODES).await;
    let anywhere = json!({"spec": {"nodeSelector": null}});
    lab.deployment_with("shop", NODES * PODS_PER_NODE, EXIT_MILLIS as u64, anywhere)
        .await;
    let soak = format!("{}s", SOAK_MILLIS / 1000);
    lab.policy(json!({"rollout": {"strategy": "Retire", "soak": soak, "settle": "0s"}}))
        .await;
    let _agent = fleet.spawn_agent(&[]).ready().await;
    let pool = match mode {
        Mode::ClusterApi => "web",
        Mode::Standalone => "nodes",
    };
    lab.rollout_says(pool, "Done", "").await;
    if mode == Mode::ClusterApi {
        lab.settled(&hosts).await;
    }
    let mut zones = BTreeMap::new();
    lab.aws.change(|world| {
        world.boot_time = Some(BOOT_MILLIS);
        for host in &hosts {
            *zones
                .entry(world.instance(&host.id).zone.clone())
                .or_default() += 1;
        }
    });

    let began = wall_clock();
    let restart = ["rollout", "restart", "web", "-n", lab.namespace()];
    let (has_begun, output) = lab.run(&restart).await;
    assert!(has_begun, "{output}");
    let mut ends = Vec::new();
    for host in &hosts {
        until_within(PATIENCE, "the hook ends", async || {
            lab.aws.read(|world| world.ending(&host.id)).is_some()
        })
        .await;
        ends.push(seconds(lab.completed(host).await.at - began));
    }
    ends.sort_by(f64::total_cmp);
    eprintln!("  The hooks were completed after {ends:.1?} s");
    let (took, least) = (ends[NODES - 1], seconds(least_millis(&zones)));
    let (name, ratio) = (mode.name(), took / least);
    format!("| {name} | {least:.0} s | {took:.1} s | {ratio:.2} |")
}
