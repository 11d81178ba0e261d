//! The real loops and planners on a virtual clock, under seeded faults. See docs/guarantees.md.
//!
//! `SEEDS=first..end` chooses the seeds. With a single one, `SEEDS=17`, the story and the agent's log are printed.

mod bounds;
mod cloud;
mod cluster;
mod convergence;
mod deletions;
mod disturbances;
mod drains;
mod faults;
mod fleet;
mod load_balancers;
mod past;
mod promises;
mod queue;
mod replacements;
mod revisions;
mod rollouts;
mod rudeness;
mod scenario;
mod store;
mod surges;
mod transport;
mod wear;
mod writes;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use poolwarden::internals::{
    Agent, Api, Clock, Config, Management, Mode, Share, Standalone, Time, secs,
};
use scenario::{STEP, Sim};

type Shared = Arc<Mutex<Sim>>;

/// A seed takes well under a second. Passes that wake each other without end would never let the virtual clock move.
const SPINNING: Duration = Duration::from_secs(120);

async fn start_agent(sim: Shared, clock: Clock) {
    let api = Api::management(
        Arc::new(transport::Fake {
            sim: sim.clone(),
            is_workload: false,
        }),
        Arc::default(),
        clock,
    );
    let standalone = (sim.lock().fleet == fleet::Fleet::Standalone).then(|| Standalone {
        namespace: store::NAMESPACE.into(),
        tag: Some(lab::standalone::MANAGED_TAG.into()),
        cluster_name: Some("demo".into()),
        settings: Arc::default(),
    });
    let share = Share {
        standalone: standalone.is_some(),
        ..Share::default()
    };
    let management = Management::open(api, share)
        .await
        .expect("discovery never fails here");
    management.listed().await.expect("nothing is denied here");
    let burst = sim.lock().burst;
    let cloud = Arc::new(cloud::Fake::new(sim));
    let agent = Agent::start(
        Config {
            resync: Duration::from_secs(60),
            keep_retirements: secs(24 * 3600),
            burst,
            mode: standalone.map_or(Mode::ClusterApi, Mode::Standalone),
            ..Config::default()
        },
        management,
        cloud.clone(),
        Arc::default(),
    );
    agent.lead(vec![cloud]);
    std::future::pending().await
}

/// Each life of the agent has a runtime of its own, and dropping that is `kill -9`.
fn run(seed: u64, verbose: bool) -> Sim {
    fastrand::seed(seed);
    let sim: Shared = Arc::new(Mutex::new(Sim::new(seed, verbose)));
    while !sim.lock().is_over() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        runtime.block_on(async {
            let clock = Clock::Runtime {
                origin: Time(sim.lock().kube.now),
                started: tokio::time::Instant::now(),
            };
            sim.lock().clock = Some(clock);
            tokio::spawn(start_agent(sim.clone(), clock));
            while !sim.lock().is_over() && !sim.lock().faults.crashed {
                tokio::time::sleep(Duration::from_millis(STEP as u64)).await;
                sim.lock().step();
            }
        });
        drop(runtime);
        sim.lock().lie_dead();
    }
    std::mem::take(&mut *sim.lock())
}

#[test]
fn every_promise_holds() {
    let seeds = lab::variable("SEEDS").unwrap_or_else(|| "0..300".into());
    let number = |text: &str| {
        text.parse::<u64>()
            .expect("SEEDS is a number, or first..end")
    };
    let (first, end) = seeds.split_once("..").map_or_else(
        || (number(&seeds), number(&seeds) + 1),
        |(first, end)| (number(first), number(end)),
    );
    if end == first + 1 {
        poolwarden::internals::logs::init(
            tracing::Level::DEBUG,
            poolwarden::internals::logs::Format::Text,
        );
    }
    let (next, failures, totals) = (
        AtomicU64::new(first),
        Mutex::new(Vec::new()),
        Mutex::new(promises::Tally::new()),
    );
    let running = Mutex::new(std::collections::BTreeMap::new());
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|seed| *seed < end)
        {
            running.lock().insert(seed, std::time::Instant::now());
            let outcome = catch_unwind(AssertUnwindSafe(|| run(seed, end == first + 1)));
            running.lock().remove(&seed);
            for (what, count) in outcome.iter().flat_map(|sim| &sim.tally) {
                *totals.lock().entry(what).or_default() += count;
            }
            let broken = outcome.map_or(Some("the simulation panicked".into()), |sim| sim.broken);
            if let Some(promise) = broken {
                let failure = format!("SEEDS={seed}: {promise}");
                eprintln!("{failure}");
                failures.lock().push(failure);
            }
        }
    };
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
        while !workers.iter().all(|worker| worker.is_finished()) {
            std::thread::sleep(Duration::from_millis(100));
            if let Some((seed, _)) = running
                .lock()
                .iter()
                .find(|(_, began)| began.elapsed() > SPINNING)
            {
                eprintln!("SEEDS={seed}: the agent's loops spin, so the clock stands");
                std::process::exit(1);
            }
        }
    });
    let (failures, totals) = (failures.into_inner(), totals.into_inner());
    println!("{} seeds: {totals:?}", end - first);
    assert!(
        failures.is_empty(),
        "{} seeds broke a promise, such as {}",
        failures.len(),
        failures[0]
    );
    let idle = promises::EXERCISED
        .iter()
        .find(|what| end - first >= 100 && !totals.contains_key(*what));
    assert_eq!(idle, None, "no seed exercised it");
    let panics = poolwarden::internals::metrics()
        .errors
        .with_label_values(&["any", "panic"])
        .get();
    assert_eq!(panics, 0, "a pass panicked");
}
