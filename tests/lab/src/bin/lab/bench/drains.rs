//! Lone terminations, then a burst of them.

use std::time::Duration;

use futures::StreamExt;
use lab::aws::{Hook, Place, TERMINATING, wall_clock};
use lab::kube::{ControlPlane, Kube, Options};
use lab::standalone::MANAGED_TAG;
use lab::{CLUSTER, DRAIN_HOOK, Host, Lab, until_within};
use serde_json::json;

use super::contender::{Contender, PODS_PER_NODE, bare_client, bare_drain, pod_name};
use super::profile::Profile;

const BURST: usize = 100;
const LAUNCHES: usize = 10;
const PATIENCE: Duration = Duration::from_secs(1200);
/// An instance takes about this long to shut down.
const SHUTDOWN_MILLIS: i64 = 30_000;

/// Every sample of one contender. Times are in seconds.
#[derive(Default)]
pub struct Figures {
    pub cordon: Vec<f64>,
    pub completed: Vec<f64>,
    pub burst_cordoned: Vec<f64>,
    pub burst_completed: Vec<f64>,
    pub aws_calls: Vec<f64>,
    pub megabytes: Vec<f64>,
    pub launch_to_machine: Vec<f64>,
    pub behind_flood: Vec<f64>,
}

fn seconds(millis: i64) -> f64 {
    millis as f64 / 1000.0
}

async fn fleet(size: usize) -> (Lab, Vec<Host>) {
    let lab = Lab::on(
        ControlPlane::start(Options {
            audit: false,
            ..Options::default()
        })
        .await,
    )
    .await;
    lab.aws.change(|world| {
        world.shutdown_time = Some(SHUTDOWN_MILLIS);
        let group = world.add_group(Place::default(), "web", CLUSTER, size);
        group.tags.insert(MANAGED_TAG.into(), "true".into());
        group.spot = true;
        group.propagated_tags.insert(MANAGED_TAG.into());
        group
            .hooks
            .insert(DRAIN_HOOK.into(), Hook::new(TERMINATING, 900, "CONTINUE"));
    });
    lab.pool_objects(CLUSTER, "AWSMachinePool", "web", size, json!({}))
        .await;
    let hosts = lab.joined("web", size).await;
    let pods = hosts.iter().flat_map(|host| {
        (0..PODS_PER_NODE)
            .map(|index| Lab::pod_manifest(&pod_name(host, index), Some(&host.node), 1000))
    });
    futures::stream::iter(pods)
        .for_each_concurrent(8, async |pod| drop(lab.kube.apply(pod).await))
        .await;
    until_within(PATIENCE, "every pod runs", async || {
        lab.kube
            .list("pods?fieldSelector=status.phase=Pending")
            .await
            .is_empty()
    })
    .await;
    (lab, hosts)
}

/// Milliseconds from the messages to the last cordon, and to the last completion.
async fn terminate(lab: &Lab, bare: Option<&Kube>, hosts: &[Host]) -> (i64, i64) {
    let sent = wall_clock();
    lab.aws
        .change(|world| world.scale_in(&hosts.iter().map(|host| &host.id).collect::<Vec<_>>()));
    if let Some(client) = bare {
        bare_drain(lab, client, hosts).await;
    }
    let (mut cordoned, mut completed) = (0, 0);
    for host in hosts {
        until_within(PATIENCE, "the hook ends", async || {
            lab.aws.read(|world| world.ending(&host.id)).is_some()
        })
        .await;
        let ending = lab.completed(host).await;
        assert!(
            (0..PODS_PER_NODE).all(|index| lab
                .moment("exited", &pod_name(host, index))
                .is_some_and(|exited| exited.at <= ending.at)),
            "completed early"
        );
        (cordoned, completed) = (
            cordoned.max(lab.happened("cordoned", &host.node).await.at - sent),
            completed.max(ending.at - sent),
        );
    }
    (cordoned, completed)
}

/// From the launch's event to the Machine.
async fn launches(lab: &Lab) -> Vec<f64> {
    let (mut machines, mut samples) = (lab.kube.watch("machines"), Vec::new());
    for _ in 0..LAUNCHES {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(500..1500))).await;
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
        samples.push(seconds(
            wall_clock() - lab.aws.read(|world| world.instance(&id).power_since),
        ));
    }
    samples
}

async fn behind_flood(lab: &Lab) -> f64 {
    let host = lab.joined("web", LAUNCHES).await.remove(0);
    let sent = lab.aws.change(|world| {
        lab::flood(world, 10_000);
        let warning = world.spot_warning(&host.id, 0);
        world.send(lab::QUEUE, warning);
        wall_clock()
    });
    seconds(lab.happened("cordoned", &host.node).await.at - sent)
}

/// One round, on a control plane of its own.
pub async fn measure(contender: Contender, samples: usize, figures: &mut Figures) {
    let (lab, hosts) = fleet(samples + BURST).await;
    let process = contender.start(&lab, &hosts).await;
    let bare = if contender == Contender::Floor {
        Some(bare_client(&lab).await)
    } else {
        None
    };
    for host in hosts[BURST..].chunks(1) {
        // At random, so that no poll is met at one phase only.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(200..1200))).await;
        let (cordoned, completed) = terminate(&lab, bare.as_ref(), host).await;
        figures.cordon.push(seconds(cordoned));
        figures.completed.push(seconds(completed));
    }
    // The burst starts from rest.
    lab.aws.change(|world| {
        for host in &hosts[BURST..] {
            world.set_power(&host.id, "terminated");
        }
    });
    tokio::time::sleep(Duration::from_secs(5)).await;
    let calls_before = Profile::of_api_calls(&lab).await;
    let (cpu_before, began) = (Profile::of_processes(&lab, process.as_ref()), wall_clock());
    let (burst_cordoned, burst_completed) = terminate(&lab, bare.as_ref(), &hosts[..BURST]).await;
    let ended = wall_clock();
    eprintln!("  The burst took {} s", seconds(burst_completed));
    eprintln!(
        "  CPU seconds: {}",
        Profile::of_processes(&lab, process.as_ref()).since(&cpu_before, 0.05)
    );
    eprintln!(
        "  API server calls: {}",
        Profile::of_api_calls(&lab).await.since(&calls_before, 5.0)
    );
    let calls = lab.aws.read(|world| {
        let mut calls = std::collections::BTreeMap::<String, usize>::new();
        for call in &world.calls {
            if (began..=ended).contains(&call.at) {
                *calls.entry(call.action.clone()).or_default() += 1;
            }
        }
        calls
    });
    eprintln!("  AWS calls: {calls:?}");
    figures.burst_cordoned.push(seconds(burst_cordoned));
    figures.burst_completed.push(seconds(burst_completed));
    if let Some(handler) = &process {
        figures
            .aws_calls
            .push(calls.values().sum::<usize>() as f64 / BURST as f64);
        figures
            .megabytes
            .push(handler.process.status_field("VmHWM") as f64 / 1024.0);
    }
    if let Some(agent) = process
        && contender == Contender::Poolwarden
    {
        eprintln!(
            "  Memory after it: {} kB of code and {} kB of data",
            agent.process.status_field("RssFile"),
            agent.process.status_field("RssAnon")
        );
        lab.aws.change(|world| {
            for host in &hosts {
                world.set_power(&host.id, "terminated");
            }
        });
        until_within(PATIENCE, "the pairs are gone", async || {
            lab.kube.list("machines").await.is_empty()
        })
        .await;
        figures.launch_to_machine.extend(launches(&lab).await);
        figures.behind_flood.push(behind_flood(&lab).await);
    }
}
