//! A large fleet: making its pairs, starting on it, and what it costs at rest, without and with queued orders.

use std::time::Instant;

use futures::StreamExt;
use lab::agent::Agent;
use lab::kube::{Options, items};
use lab::process::Signal;
use lab::{Lab, until_within};
use serde_json::json;

use super::contender::Mode;
use super::fleet::{Fleet, PATIENCE};

const POOL: usize = 100;
/// The rate lets a standalone agent read 10,000 instances that often.
const FLAGS: [&str; 2] = ["--resync-period=10s", "--aws-rate=200"];
const RESYNCS: usize = 2;

pub const HEAD: &str = "| Mode | Instances | First settling | Start to ready | CPU per resync | AWS reads per resync | Orders | Time to queue them | CPU per resync with them | Peak memory | Writes at rest |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|";

/// What one resync costs, and all writes in the time measured.
struct Rest {
    cpu_seconds: f64,
    aws_reads: usize,
    writes: usize,
}

async fn writes(lab: &Lab, agent: &Agent) -> usize {
    let mut writes = lab.aws_writes().len();
    for verb in ["create", "patch", "delete"] {
        let label = format!("verb=\"{verb}\"");
        writes += agent.metric("kubernetes_calls_total", &[&label]).await as usize;
    }
    writes
}

/// Each resync reads every group's hooks once.
async fn resyncs(lab: &Lab, count: usize) {
    let polls = || {
        lab.aws
            .read(|world| world.calls_of("DescribeLifecycleHooks").count())
    };
    let groups = lab.aws.read(|world| world.groups.len());
    let target = polls() / groups + count;
    until_within(PATIENCE, "the agent has resynced", async || {
        polls() / groups >= target
    })
    .await;
}

async fn rest(lab: &Lab, agent: &Agent) -> Rest {
    let reads = || {
        lab.aws.read(|world| {
            let calls = world.calls.iter();
            calls.filter(|call| call.service != "sqs").count()
        })
    };
    resyncs(lab, 1).await;
    let written = writes(lab, agent).await;
    let (read, cpu_seconds) = (reads(), agent.process.cpu_seconds());
    resyncs(lab, RESYNCS).await;
    Rest {
        cpu_seconds: (agent.process.cpu_seconds() - cpu_seconds) / RESYNCS as f64,
        aws_reads: (reads() - read) / RESYNCS,
        writes: writes(lab, agent).await - written,
    }
}

async fn settle(fleet: &Fleet, size: usize) {
    until_within(PATIENCE, "every pool is settled", async || {
        let policy = fleet.lab.kube.get("poolpolicies/default").await;
        let mut settled = 0;
        for pool in items(&policy["status"]["pools"]) {
            let counted = match fleet.mode {
                Mode::ClusterApi if pool["rollout"]["phase"] != "Done" => continue,
                Mode::ClusterApi => &pool["pairs"],
                Mode::Standalone => &pool["members"],
            };
            settled += counted.as_u64().unwrap_or(0) as usize;
        }
        policy["status"]["conditions"][0]["status"] == "True" && settled == size
    })
    .await;
}

/// Orders a tenth of the instances to retire in a freeze, and waits until the policy counts them all.
async fn queue_orders(lab: &Lab, count: usize) {
    let ids = lab
        .aws
        .read(|world| Vec::from_iter(world.instances.keys().take(count).cloned()));
    futures::stream::iter(ids)
        .for_each_concurrent(8, async |id| lab.order(&lab.host(&id)).await)
        .await;
    until_within(PATIENCE, "every order is queued", async || {
        let policy = lab.kube.get("poolpolicies/default").await;
        let pools = items(&policy["status"]["pools"]).iter();
        let queued = pools.filter_map(|pool| pool["disruption"]["queued"].as_u64());
        queued.sum::<u64>() == count as u64
    })
    .await;
    until_within(PATIENCE, "every order says why", async || {
        let orders = lab.kube.list("retirements").await;
        let mut messages = orders.iter().map(|order| &order["status"]["message"]);
        messages.all(|message| message.as_str().is_some_and(|text| text.contains("frozen")))
    })
    .await;
}

pub async fn measure(mode: Mode, size: usize) -> String {
    // The stand-in for the Machine controller would be what is measured.
    let options = Options {
        machine_controller: false,
        ..Options::default()
    };
    let fleet = Fleet::new(mode, options).await;
    let lab = &fleet.lab;
    lab.aws.change(|world| world.lose_events = 1.0);
    for index in 0..size / POOL {
        fleet.add_pool(&format!("pool-{index}"), POOL).await;
    }
    until_within(PATIENCE, "every Node has joined", async || {
        lab.plane.kubelets.nodes.lock().len() == size
    })
    .await;
    let policy =
        json!({"disruption": {"maxNodes": "10%"}, "repair": {}, "causes": {"expireAfter": "720h"}});
    lab.policy(policy).await;

    let began = Instant::now();
    let mut first = fleet.spawn_agent(&FLAGS);
    settle(&fleet, size).await;
    let settling = began.elapsed().as_secs_f64();
    resyncs(lab, 1).await;
    let first_peak = first.process.status_field("VmHWM");
    first.stop(Signal::TERM).await;

    let (began, aws_writes) = (Instant::now(), lab.aws_writes().len());
    let agent = fleet.spawn_agent(&FLAGS).ready().await;
    let start = began.elapsed().as_secs_f64();
    resyncs(lab, 1).await;
    let idle = rest(lab, &agent).await;
    // A restart on a settled fleet writes nothing either.
    let idle_writes = writes(lab, &agent).await - aws_writes;

    let frozen = ("poolwarden.dev/frozen", Some("true"));
    lab.kube
        .annotate("poolpolicies/default", frozen.0, frozen.1)
        .await;
    until_within(PATIENCE, "the agent knows of the freeze", async || {
        let policy = lab.kube.get("poolpolicies/default").await;
        policy["status"]["pools"].to_string().contains("frozen")
    })
    .await;
    let (orders, began) = (size / 10, Instant::now());
    queue_orders(lab, orders).await;
    let queueing = began.elapsed().as_secs_f64();
    let queued = rest(lab, &agent).await;
    let peak = agent.process.status_field("VmHWM").max(first_peak) / 1024;
    format!(
        "| {} | {size} | {settling:.0} s | {start:.1} s | {:.2} s | {} | {orders} | {queueing:.1} s | {:.2} s | {peak} MB | {} |",
        mode.name(),
        idle.cpu_seconds,
        idle.aws_reads,
        queued.cpu_seconds,
        idle_writes + queued.writes,
    )
}
