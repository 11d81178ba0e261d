//! The loops. Each observes caches, asks a planner, and applies the plan.
//!
//! `track`, `describe`, `survey`, `sweep` and `inspect` only read, and run on a standby too. The others act.

pub mod views;
pub mod config;
pub mod act;
pub mod doctor;
mod gauges;
pub mod read;
pub mod state;
pub mod wakes;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;

use self::act::{intake, pool};
use self::state::{clusters, inventory, retirements};
use crate::aws::{Cloud, Queue};
use crate::k8s::management::Management;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::queue_address::QueueAddress;
use crate::model::ids::{InstanceKey, Key};
use crate::model::time::Time;
use crate::notify::Listener;
use crate::plan;
use crate::runtime::{BurstDamper, Gate, PassResult, Task, WorkQueue};
use crate::telemetry::health::Readiness;

/// Fewer than the calls in flight to a cluster, which leaves room for everything else.
const PAIRS_AT_ONCE: usize = 16;

#[derive(Clone, Default)]
pub struct Config {
    pub resync: Duration,
    pub queues: Arc<[QueueAddress]>,
    /// Messages that are not ours are released for another consumer, not deleted.
    pub shared_queue: bool,
    pub dry_run: bool,
    pub own_pod: Option<Key>,
    pub own_pod_uid: Option<String>,
    pub standalone: Option<standalone::Standalone>,
    pub listeners: Vec<Arc<dyn Listener>>,
}

pub struct Agent {
    me: Weak<Self>,
    config: Config,
    pub management: Management,
    cloud: Arc<dyn Cloud>,
    pub readiness: Arc<Readiness>,
    fleet: inventory::Fleet,
    clusters: clusters::Clusters,
    cases: retirements::Retirements,
    waits: Mutex<BTreeMap<InstanceKey, plan::hooks::lifecycle::Memory>>,
    pools: Mutex<BTreeMap<Key, pool::Memory>>,
    /// The error last reported for each AWSMachineTemplate.
    bad_templates: Mutex<BTreeMap<Key, String>>,
    tagged: Mutex<standalone::Tagged>,
    damper: BurstDamper,
    /// Entered before a pair is planned, so that a new fleet's manifests do not all wait in memory.
    pairing: Gate,
    loops: Loops,
    intakes: Mutex<Vec<Arc<intake::Intake>>>,
    tasks: Mutex<Vec<Task>>,
}

struct Loops {
    track: Arc<WorkQueue<Key>>,
    describe: Arc<WorkQueue<Key>>,
    survey: Arc<WorkQueue<AwsIdentity>>,
    sweep: Arc<WorkQueue<AwsIdentity>>,
    inspect: Arc<WorkQueue<AwsIdentity>>,
    launch: Arc<WorkQueue<Key>>,
    template: Arc<WorkQueue<Key>>,
    policy: Arc<WorkQueue<String>>,
    pool: Arc<WorkQueue<Key>>,
    pair: Arc<WorkQueue<InstanceKey>>,
    retire: Arc<WorkQueue<InstanceKey>>,
    record: Arc<WorkQueue<InstanceKey>>,
    lifecycle: Arc<WorkQueue<InstanceKey>>,
}

impl Loops {
    fn new() -> Self {
        let (spaced, retry) = (
            |millis| Some(Duration::from_millis(millis)),
            Duration::from_secs,
        );
        Self {
            track: WorkQueue::new("track", None, retry(5)),
            describe: WorkQueue::new("describe", spaced(250), retry(15)),
            survey: WorkQueue::new("survey", spaced(50), retry(5)),
            sweep: WorkQueue::new("sweep", spaced(1000), retry(5)),
            inspect: WorkQueue::new("inspect", spaced(50), retry(10)),
            launch: WorkQueue::new("launch", spaced(200), retry(30)),
            template: WorkQueue::new("template", spaced(100), retry(30)),
            policy: WorkQueue::new("policy", spaced(250), retry(10)),
            pool: WorkQueue::new("pool", spaced(50), retry(10)),
            pair: WorkQueue::new("pair", None, retry(30)),
            retire: WorkQueue::new("retire", None, retry(5)),
            record: WorkQueue::new("record", spaced(200), retry(5)),
            lifecycle: WorkQueue::new("lifecycle", None, retry(2)),
        }
    }

    fn wedged(&self) -> Vec<String> {
        let by_name = [
            &self.track,
            &self.describe,
            &self.launch,
            &self.template,
            &self.pool,
        ]
        .map(|queue| queue.wedged());
        let by_account = [&self.survey, &self.sweep, &self.inspect].map(|queue| queue.wedged());
        let by_instance =
            [&self.pair, &self.retire, &self.record, &self.lifecycle].map(|queue| queue.wedged());
        by_name
            .into_iter()
            .chain(by_account)
            .chain(by_instance)
            .chain([self.policy.wedged()])
            .flatten()
            .collect()
    }
}

impl Agent {
    /// Starts reading. `management` must have listed every kind, or what it lacks would pass for deleted.
    pub fn start(
        config: Config,
        management: Management,
        cloud: Arc<dyn Cloud>,
        readiness: Arc<Readiness>,
    ) -> Arc<Self> {
        let agent = Arc::new_cyclic(|me| Self {
            me: me.clone(),
            config,
            management,
            cloud,
            readiness,
            fleet: Default::default(),
            clusters: Default::default(),
            cases: Default::default(),
            waits: Default::default(),
            pools: Default::default(),
            bad_templates: Default::default(),
            tagged: Default::default(),
            damper: BurstDamper::default(),
            pairing: Gate::new(PAIRS_AT_ONCE),
            loops: Loops::new(),
            intakes: Default::default(),
            tasks: Default::default(),
        });
        let loops = &agent.loops;
        agent.run(&loops.track, |agent, key| async move { agent.track(&key) });
        agent.run(&loops.describe, |agent, key| async move {
            agent.describe(&key).await
        });
        agent.run(&loops.survey, |agent, aws_identity| async move {
            agent.survey(&aws_identity).await
        });
        agent.run(&loops.sweep, |agent, aws_identity| async move {
            agent.sweep(&aws_identity).await
        });
        agent.run(&loops.inspect, |agent, aws_identity| async move {
            agent.inspect(&aws_identity).await
        });
        agent
            .config
            .standalone
            .iter()
            .for_each(|standalone| standalone.furnish(&agent.management));
        agent.connect_triggers();
        for pool in agent.management.machine_pools.all() {
            let _ = agent.track(&pool.meta.key);
        }
        let resync = Task::spawn(wakes::resync(agent.me.clone(), agent.config.resync));
        agent
            .tasks
            .lock()
            .extend([resync, Task::spawn(wakes::patrol(agent.me.clone()))]);
        agent
    }

    /// Starts acting, and reading the queues.
    pub fn lead(&self, queues: Vec<Arc<dyn Queue>>) {
        let loops = &self.loops;
        self.run(&loops.policy, |agent, namespace| async move {
            agent.policy_pass(&namespace).await
        });
        if self.config.standalone.is_some() {
            self.run(&loops.pool, |agent, key| async move {
                agent.standalone_pass(&key).await
            });
        } else {
            self.run(&loops.launch, |agent, key| async move {
                agent.launch_pass(&key).await
            });
            self.run(&loops.template, |agent, key| async move {
                agent.template_pass(&key).await
            });
            self.run(&loops.pool, |agent, key| async move {
                agent.pool_pass(&key).await
            });
            self.run(&loops.pair, |agent, key| async move {
                agent.pair_pass(&key).await
            });
        }
        self.run(&loops.retire, |agent, key| async move {
            agent.retire_pass(&key).await
        });
        self.run(&loops.record, |agent, key| async move {
            agent.record_pass(&key).await
        });
        self.run(&loops.lifecycle, |agent, key| async move {
            agent.lifecycle_pass(&key).await
        });
        tokio::spawn(wakes::wake_in_turn(self.me.clone(), self.resync(false)));
        *self.intakes.lock() = queues
            .into_iter()
            .map(|queue| intake::Intake::start(self.me.clone(), queue, self.now()))
            .collect();
    }

    /// Stops reading the queues and saves what it can. Nothing depends on it: the next agent finds the rest.
    pub async fn wind_up(&self) {
        let intakes = std::mem::take(&mut *self.intakes.lock());
        let intakes = futures::future::join_all(intakes.iter().map(|intake| intake.stop()));
        let records = futures::future::join_all(
            self.cases
                .keys()
                .into_iter()
                .map(|key| async move { self.save(&key, true).await }),
        );
        let _ = tokio::time::timeout(
            Duration::from_millis(700),
            futures::future::join(intakes, records),
        )
        .await;
    }

    fn run<K, F>(
        &self,
        queue: &WorkQueue<K>,
        pass: impl Fn(Arc<Self>, K) -> F + Send + Sync + 'static,
    ) where
        K: Clone + Ord + Display + Send + Sync + 'static,
        F: Future<Output = PassResult> + Send + 'static,
    {
        let me = self.me.clone();
        queue.start(move |key| {
            me.upgrade().map_or_else(
                || std::future::ready(Ok(None)).boxed(),
                |agent| pass(agent, key).boxed(),
            )
        });
    }

    /// A callback that does not keep the agent alive.
    fn callback<F: Fn(&Self) + Clone + Send + Sync + 'static>(
        &self,
        call: F,
    ) -> impl Fn() + Clone + Send + Sync + use<F> {
        let me = self.me.clone();
        move || me.upgrade().iter().for_each(|agent| call(agent))
    }

    fn now(&self) -> Time {
        self.management.api.clock.now()
    }
}
