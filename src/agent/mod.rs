//! The loops, and starting them. Each builds a view from the owners of state, asks a planner, and carries out the plan.

pub mod act;
pub mod config;
pub mod doctor;
pub mod fan_out;
pub mod gauges;
pub mod leftovers;
pub mod read;
pub mod resync;
pub mod state;
pub mod views;
pub mod wakes;
pub mod watches;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join, join_all};
use parking_lot::Mutex;

use crate::agent::act::intake::Intake;
use crate::agent::config::Config;
use crate::agent::state::State;
use crate::agent::state::inventory::Trigger;
use crate::agent::wakes::Change;
use crate::aws::{Cloud, Queue};
use crate::k8s::management::Management;
use crate::model::facts::mode::Mode;
use crate::plan::retire::record::SaveClock;
use crate::runtime::{Gate, PassResult, Task, WorkQueue};
use crate::telemetry::health::Readiness;

/// A receive, its retries included, is over by then.
const SILENT_AFTER: Duration = Duration::from_secs(180);

/// A handle on the running loops.
pub struct Agent {
    pub state: Arc<State>,
    readiness: Arc<Readiness>,
    intakes: Mutex<Vec<Arc<Intake>>>,
    timers: [Task; 4],
}

impl Agent {
    /// Starts reading. `management` must have listed every kind, or what it lacks would pass for deleted.
    pub fn start(
        config: Config,
        management: Management,
        cloud: Arc<dyn Cloud>,
        readiness: Arc<Readiness>,
    ) -> Self {
        let state = Arc::new(State::new(config, management, cloud));
        let wakes = &state.wakes;
        run(&state, &wakes.fan_out, fan_out::pass);
        run(&state, &wakes.track, read::track::pass);
        run(&state, &wakes.pace_strangers, read::groups::stranger_pass);
        run(&state, &wakes.read_instances, read::instances::pass);
        match state.config.mode {
            Mode::ClusterApi => {
                run(&state, &wakes.read_groups, read::groups::pass);
                run(
                    &state,
                    &wakes.read_all_groups,
                    read::groups::all_groups_pass,
                );
                run(&state, &wakes.read_hooks, read::hooks::pass);
            }
            Mode::Standalone(_) => {
                run(&state, &wakes.read_groups, read::tagged::pass);
                run(&state, &wakes.read_all_groups, read::tag_listing::pass);
                run(&state, &wakes.read_hooks, read::heard_hooks::pass);
            }
        }
        watches::connect(&state);
        // At once, so that no message is called foreign because its pool is not tracked yet.
        for pool in state.scopes.pools() {
            read::track::track(&state, &pool);
        }
        let timers = [
            Task::spawn(resync::resync_periodically(state.clone())),
            Task::spawn(resync::look_for_waiting_hooks(state.clone())),
            Task::spawn(resync::make_unhurried_reads(state.clone())),
            Task::spawn(resync::rest_watches(state.clone())),
        ];
        Self {
            state,
            readiness,
            intakes: Mutex::default(),
            timers,
        }
    }

    /// Starts acting, and reading the queues.
    pub fn lead(&self, queues: Vec<Arc<dyn Queue>>) {
        let (state, wakes) = (&self.state, &self.state.wakes);
        run(state, &wakes.policy, act::policy::pass);
        run(state, &wakes.admission, act::admission::pass);
        run(state, &wakes.read_activities, read::activities::pass);
        run(state, &wakes.read_blocked, read::blocked::pass);
        run(state, &wakes.read_status, read::statuses::pass);
        run(state, &wakes.read_targets, read::targets::pass);
        run(state, &wakes.retire, act::retire::pass);
        run(state, &wakes.pace_pods, act::retire::pods_pass);
        run(state, &wakes.record, act::record::pass);
        run(state, &wakes.archive, act::archive::pass);
        wakes.on(Change::Leading);
        let waits = Arc::new(act::lifecycle::Waits::default());
        run(state, &wakes.lifecycle, move |state, key| {
            act::lifecycle::pass(state, waits.clone(), key)
        });
        match state.config.mode {
            Mode::ClusterApi => {
                run(state, &wakes.read_launch, read::launch_templates::pass);
                run(state, &wakes.pool, act::pool::pass);
                run(state, &wakes.stray, act::stray::pass);
                let gate = Arc::new(Gate::new(act::pair::PAIRS_AT_ONCE));
                run(state, &wakes.pair, move |state, key| {
                    act::pair::pass(state, gate.clone(), key)
                });
                let errors = Arc::new(act::propagate::ReportedErrors::default());
                run(state, &wakes.propagate, move |state, key| {
                    act::propagate::pass(state, errors.clone(), key)
                });
            }
            Mode::Standalone(_) => {
                run(state, &wakes.read_launch, read::group_templates::pass);
                run(state, &wakes.pool, act::standalone::pass);
            }
        }
        tokio::spawn(resync::wake_in_turn(
            wakes.clone(),
            resync::resync(state, Trigger::Event),
        ));
        for queue in queues {
            self.intakes
                .lock()
                .push(Intake::start(state.clone(), self.readiness.clone(), queue));
        }
    }

    /// Stops reading the queues and saves what it can. Nothing depends on it: the next agent finds the rest.
    pub async fn wind_up(&self) {
        let intakes = std::mem::take(&mut *self.intakes.lock());
        let keys = self.state.retirements.keys();
        let stops = join_all(intakes.iter().map(|intake| intake.stop()));
        let saves = join_all(
            keys.iter()
                .map(|key| act::record::save(&self.state, key, SaveClock::Exactly)),
        );
        let _ = tokio::time::timeout(Duration::from_millis(700), join(stops, saves)).await;
    }

    /// The loops that only a restart will mend.
    pub fn wedged(&self) -> Vec<String> {
        let mut problems = self.state.wakes.wedged();
        for intake in self.intakes.lock().iter() {
            if intake.silent_for() > SILENT_AFTER {
                problems.push(format!(
                    "intake: queue {} is no longer polled",
                    intake.name()
                ));
            }
        }
        if self.timers.iter().any(Task::has_ended) {
            problems.push("resync: the loop has ended".to_owned());
        }
        problems
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        for intake in self.intakes.get_mut() {
            intake.stop_polling();
        }
    }
}

/// The queue is part of the state, so it must not keep the state alive.
fn run<K, F>(
    state: &Arc<State>,
    queue: &WorkQueue<K>,
    pass: impl Fn(Arc<State>, K) -> F + Send + Sync + 'static,
) where
    K: Clone + Ord + Display + Send + Sync + 'static,
    F: Future<Output = PassResult> + Send + 'static,
{
    let state = Arc::downgrade(state);
    queue.start(move |key| match state.upgrade() {
        Some(state) => pass(state, key).boxed(),
        None => std::future::ready(Ok(None)).boxed(),
    });
}
