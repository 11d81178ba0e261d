//! A large fleet: making its pairs, starting on it, and what it costs at rest.

use std::time::{Duration, Instant};

use lab::agent::Agent;
use lab::aws::Place;
use lab::kube::{ControlPlane, Options, items};
use lab::process::Signal;
use lab::{CLUSTER, Lab, until_within};
use serde_json::json;

const POOL: usize = 100;
const PATIENCE: Duration = Duration::from_secs(3600);
const RESYNC: &str = "--resync-period=20s";
const RESYNCS: usize = 2;

pub const HEAD: &str = "| Instances | First pairing | Its peak memory | Start to ready | Peak memory after it | CPU per resync | AWS reads per resync | Writes at rest |\n|--:|--:|--:|--:|--:|--:|--:|--:|";

async fn writes(agent: &Agent) -> f64 {
    let calls = async |verb: &str| {
        agent
            .metric("kubernetes_calls_total", &[&format!("verb=\"{verb}\"")])
            .await
    };
    calls("create").await + calls("patch").await + calls("delete").await
}

pub async fn measure(size: usize) -> String {
    // The stand-in for the Machine controller would be what is measured.
    let lab = Lab::on(
        ControlPlane::start(Options {
            audit: false,
            machine_controller: false,
            ..Options::default()
        })
        .await,
    )
    .await;
    let pools = size / POOL;
    for name in (0..pools).map(|index| format!("pool-{index}")) {
        let data = lab.capa_data(Some(&format!("{name}-bootstrap")), json!({}));
        lab.aws.change(|world| {
            let made = world.call(
                "ec2",
                "CreateLaunchTemplate",
                json!({"LaunchTemplateName": name, "LaunchTemplateData": data}),
            );
            let template =
                json!({"LaunchTemplateId": made["launchTemplate"]["launchTemplateId"], "Version": "$Latest"});
            world.lose_events = 1.0;
            world.add_group(Place::default(), &name, CLUSTER, POOL).settings.insert("LaunchTemplate".into(), template);
        });
        lab.pool_objects(CLUSTER, "AWSMachinePool", &name, POOL, json!({}))
            .await;
    }
    until_within(PATIENCE, "every Node has joined", async || {
        lab.plane.kubelets.nodes.lock().len() == size
    })
    .await;
    lab.policy(json!({})).await;

    let began = Instant::now();
    let mut first = lab.spawn(lab.command(&["run", RESYNC]));
    until_within(PATIENCE, "every pool is settled", async || {
        let policy = lab.kube.get("poolpolicies/default").await;
        let done = items(&policy["status"]["pools"])
            .iter()
            .filter(|pool| pool["pairs"] == POOL && pool["rollout"]["phase"] == "Done");
        policy["status"]["conditions"][0]["status"] == "True" && done.count() == pools
    })
    .await;
    let pairing = began.elapsed();
    lab.resyncs(2).await;
    let pairing_peak = first.process.status_field("VmHWM");
    first.stop(Signal::TERM).await;

    let began = Instant::now();
    let agent = lab
        .spawn(lab.command(&["run", RESYNC, "--log-level=debug"]))
        .ready()
        .await;
    let start = began.elapsed();
    lab.resyncs(2).await;
    let reads = || {
        lab.aws.read(|world| {
            world
                .calls
                .iter()
                .filter(|call| call.service != "sqs")
                .count()
        })
    };
    let before = (reads(), agent.process.cpu_seconds(), lab.aws_writes().len());
    lab.resyncs(RESYNCS).await;
    if writes(&agent).await > 0.0 {
        eprintln!("It wrote at rest:\n{}", agent.process.log_tail(10));
    }
    format!(
        "| {size} | {:.0} s | {} MB | {:.1} s | {} MB | {:.2} s | {} | {} |",
        pairing.as_secs_f64(),
        pairing_peak / 1024,
        start.as_secs_f64(),
        agent.process.status_field("VmHWM") / 1024,
        (agent.process.cpu_seconds() - before.1) / RESYNCS as f64,
        (reads() - before.0) / RESYNCS,
        writes(&agent).await as usize + lab.aws_writes().len() - before.2,
    )
}
