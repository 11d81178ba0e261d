//! Lone terminations, and bursts of them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use futures::StreamExt;
use lab::aws::wall_clock;
use lab::kube::Options;
use lab::{Host, Lab, merged, until_within};
use serde_json::json;

use super::contender::{Contender, Handler, Mode, PODS_PER_NODE, pod_name};
use super::fleet::{Fleet, Link, PATIENCE};
use super::profile::{Profile, stages};

const BURST: usize = 100;
const LAUNCHES: usize = 10;

/// Every sample of one contender. Times are in seconds.
#[derive(Default)]
pub struct Figures {
    pub cordon: Vec<f64>,
    pub completed: Vec<f64>,
    pub bursts: Vec<Burst>,
    pub slow_bursts: Vec<Burst>,
    pub long_bursts: Vec<Burst>,
    /// For each node, until all of the long burst is cleared up.
    pub aws_calls_to_the_end: Vec<f64>,
    pub launch_to_machine: Vec<f64>,
    pub behind_flood: Vec<f64>,
}

pub struct Burst {
    pub cordoned: f64,
    pub completed: f64,
    pub began: i64,
    /// For each node until the last completion, heartbeats aside.
    pub aws_calls: Option<f64>,
    pub megabytes: Option<f64>,
}

pub fn seconds(millis: i64) -> f64 {
    millis as f64 / 1000.0
}

/// `exit_millis` says how long the pods of the node with that index take to exit.
async fn fleet(
    contender: Contender,
    size: usize,
    exit_millis: impl Fn(usize) -> u64,
) -> (Fleet, Vec<Host>) {
    let mode = contender.mode().unwrap_or(Mode::ClusterApi);
    let fleet = Fleet::new(mode, Options::default()).await;
    fleet.add_pool("web", size).await;
    let hosts = fleet.lab.joined("web", size).await;
    let mut pods = Vec::new();
    for (number, host) in hosts.iter().enumerate() {
        for index in 0..PODS_PER_NODE {
            let name = pod_name(host, index);
            let pod = Lab::pod_manifest(&name, Some(&host.node), exit_millis(number));
            let patient = json!({"spec": {"terminationGracePeriodSeconds": 600}});
            pods.push(merged(pod, patient));
        }
    }
    fleet.run_pods(pods.into_iter()).await;
    (fleet, hosts)
}

/// Seconds from the messages to the last cordon, and to the last completion.
async fn terminate(lab: &Lab, handler: &Handler, hosts: &[Host]) -> (f64, f64) {
    let sent = wall_clock();
    let ids = Vec::from_iter(hosts.iter().map(|host| &host.id));
    lab.aws.change(|world| world.scale_in(&ids));
    handler.drain_if_bare(lab, hosts).await;
    let (mut cordoned, mut completed) = (0, 0);
    for host in hosts {
        until_within(PATIENCE, "the hook ends", async || {
            lab.aws.read(|world| world.ending(&host.id)).is_some()
        })
        .await;
        let ending = lab.completed(host).await;
        for index in 0..PODS_PER_NODE {
            let exited = lab.moment("exited", &pod_name(host, index));
            let is_in_order = exited.is_some_and(|exited| exited.at <= ending.at);
            assert!(is_in_order, "completed early");
        }
        cordoned = cordoned.max(lab.happened("cordoned", &host.node).await.at - sent);
        completed = completed.max(ending.at - sent);
    }
    (seconds(cordoned), seconds(completed))
}

fn aws_calls(lab: &Lab, during: RangeInclusive<i64>) -> BTreeMap<String, usize> {
    let mut calls = BTreeMap::new();
    lab.aws.read(|world| {
        for call in world.calls.iter().filter(|call| during.contains(&call.at)) {
            *calls.entry(call.action.clone()).or_default() += 1;
        }
    });
    calls.remove("RecordLifecycleActionHeartbeat");
    calls
}

async fn burst(lab: &Lab, handler: &Handler, hosts: &[Host]) -> Burst {
    // It starts from rest.
    tokio::time::sleep(Duration::from_secs(5)).await;
    let agent = handler.process();
    let calls_before = Profile::of_api_calls(lab).await;
    let (cpu_before, began) = (Profile::of_processes(lab, agent), wall_clock());
    let (cordoned, completed) = terminate(lab, handler, hosts).await;
    let cpu = Profile::of_processes(lab, agent).since(&cpu_before, 0.05);
    let api_calls = Profile::of_api_calls(lab).await.since(&calls_before, 5.0);
    let calls = aws_calls(lab, began..=began + (completed * 1000.0) as i64 + 1);
    eprintln!(
        "  The burst took {completed} s: {}",
        stages(lab, hosts, began)
    );
    eprintln!("  CPU seconds: {cpu}");
    eprintln!("  API server calls: {api_calls}\n  AWS calls: {calls:?}");
    if let Some(agent) = agent {
        let [code, data] = ["RssFile", "RssAnon"].map(|field| agent.process.status_field(field));
        eprintln!("  Memory after it: {code} kB of code and {data} kB of data");
    }
    Burst {
        began,
        cordoned,
        completed,
        aws_calls: agent.map(|_| calls.values().sum::<usize>() as f64 / hosts.len() as f64),
        megabytes: agent.map(|agent| agent.process.status_field("VmHWM") as f64 / 1024.0),
    }
}

/// Waits until poolwarden has cleared up after the others.
async fn nodes_left(lab: &Lab, count: usize) {
    until_within(
        PATIENCE,
        "the Nodes of ended instances are gone",
        async || lab.kube.list("nodes").await.len() == count,
    )
    .await;
    lab.queue_empties().await;
}

fn end(lab: &Lab, hosts: &[Host]) {
    lab.aws.change(|world| {
        for host in hosts {
            world.set_power(&host.id, "terminated");
        }
    });
}

/// From the launch's event to the Machine.
async fn launches(lab: &Lab) -> Vec<f64> {
    until_within(PATIENCE, "only the last pair is left", async || {
        lab.kube.list("machines").await.len() == 1
    })
    .await;
    let (mut machines, mut samples) = (lab.kube.watch("machines"), Vec::new());
    for _ in 0..LAUNCHES {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(300..800))).await;
        let id = lab.aws.change(|world| {
            world.group("web").desired += 1;
            world.tick();
            world.members("web", "Pending").remove(0)
        });
        while machines
            .next()
            .await
            .is_some_and(|(machine, _)| !lab::kube::name_of(&machine).ends_with(&id))
        {}
        let launched = lab.aws.read(|world| world.instance(&id).power_since);
        samples.push(seconds(wall_clock() - launched));
    }
    samples
}

async fn behind_flood(lab: &Lab, host: &Host) -> f64 {
    nodes_left(lab, 1).await;
    let sent = lab.aws.change(|world| {
        lab::flood(world, 10_000);
        let warning = world.spot_warning(&host.id, 0);
        world.send(lab::QUEUE, warning);
        wall_clock()
    });
    seconds(lab.happened("cordoned", &host.node).await.at - sent)
}

/// One round. Lone events are timed on the direct link, and the flood on the slow one.
pub async fn measure(contender: Contender, link: Link, samples: usize, figures: &mut Figures) {
    let samples = if link == Link::Direct { samples } else { 0 };
    let (mut fleet, mut hosts) = fleet(contender, BURST + samples + 1, |_| 1000).await;
    if link == Link::Slow {
        fleet.slow_down().await;
    }
    let handler = contender.start(&fleet, &hosts).await;
    let (lab, last) = (&fleet.lab, hosts.pop().expect("a host"));
    let (together, lone) = hosts.split_at(BURST);
    if link == Link::Slow {
        figures
            .slow_bursts
            .push(burst(lab, &handler, together).await);
        if contender.mode().is_some() {
            end(lab, &hosts);
            figures.behind_flood.push(behind_flood(lab, &last).await);
        }
        return;
    }
    for host in lone.chunks(1) {
        // At random, so that no poll is met at one phase only.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(200..1200))).await;
        let (cordoned, completed) = terminate(lab, &handler, host).await;
        figures.cordon.push(cordoned);
        figures.completed.push(completed);
    }
    end(lab, lone);
    if contender.mode().is_some() {
        nodes_left(lab, BURST + 1).await;
    }
    figures.bursts.push(burst(lab, &handler, together).await);
    if contender == Contender::ClusterApi {
        end(lab, together);
        figures.launch_to_machine.extend(launches(lab).await);
    }
}

/// The nodes finish one after another, so that the first have shut down before the last is drained.
pub async fn measure_long(contender: Contender, length: u64, figures: &mut Figures) {
    let exit_millis = |number| (number as u64 + 1) * length * 1000 / BURST as u64;
    let (fleet, hosts) = fleet(contender, BURST, exit_millis).await;
    let handler = contender.start(&fleet, &hosts).await;
    let lab = &fleet.lab;
    let burst = burst(lab, &handler, &hosts).await;
    nodes_left(lab, 0).await;
    let calls = aws_calls(lab, burst.began..=wall_clock());
    eprintln!("  AWS calls until the Nodes were gone: {calls:?}");
    figures
        .aws_calls_to_the_end
        .push(calls.values().sum::<usize>() as f64 / BURST as f64);
    figures.long_bursts.push(burst);
}
