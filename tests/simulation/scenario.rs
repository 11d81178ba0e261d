//! One seed's story: a quiet start, a storm of changes and faults, then calm, and at last the policy's deletion.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lab::QUEUE;
use lab::aws::World;
use poolwarden::internals::Clock;
use tokio::sync::Notify;

use crate::faults::Faults;
use crate::fleet::Fleet;
use crate::promises::Tally;
use crate::store::Store;

pub const STEP: i64 = 500;
pub const DRAIN_TIMEOUT: i64 = 90_000;
pub const OUR_HOOK: &str = "poolwarden-drain";
const START: i64 = 1_800_000_000_000;
const WARM_UP: i64 = 30_000;
/// Most are short, because many beginnings find more than one long story.
const STORMS: [i64; 8] = [
    10_000, 10_000, 15_000, 15_000, 20_000, 30_000, 60_000, 140_000,
];
const MOST_TO_CONVERGE: i64 = 1_200_000;
/// Longer than a resync period.
const QUIET: i64 = 70_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Act {
    #[default]
    WarmUp,
    Storm,
    Calm,
    Release,
    Over,
}

#[derive(Default)]
pub struct Sim {
    pub aws: World,
    pub kube: Store,
    pub random: fastrand::Rng,
    pub faults: Faults,
    pub clock: Option<Clock>,
    pub arrivals: Arc<Notify>,
    /// When each instance registers its Node.
    pub joins: BTreeMap<String, i64>,
    pub budgets_hold: bool,
    pub paused: bool,
    pub fleet: Fleet,
    /// The pool `web` is under `ownership: Full`.
    pub full: bool,
    pub holds: bool,
    /// Instances with a true reason to be drained, since when; those that may also be terminated; and those with a Spot warning.
    pub leaving: BTreeMap<String, i64>,
    pub doomed: BTreeMap<String, i64>,
    pub reclaims: BTreeMap<String, i64>,
    /// Instances that have gone back to the warm pool at some time.
    pub returned: BTreeSet<String>,
    /// How many changes have called for a rollout.
    pub changes: usize,
    pub image: String,
    pub broken: Option<String>,
    pub tally: Tally,
    act: Act,
    act_began: i64,
    storm: i64,
    /// Hooks that need their heartbeats. No outage or crash could then be outlasted, so there is none.
    pub short_hooks: bool,
    last_write: i64,
    last_unsettled: i64,
    verbose: bool,
}

impl Sim {
    pub fn new(seed: u64, verbose: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let aws = World {
            now: START,
            random: random.fork(),
            ..World::default()
        };
        let fleet = Fleet::random(&mut random);
        let full = random.bool() && fleet != Fleet::Standalone;
        let holds = random.u8(..4) == 0;
        let mut sim = Self {
            aws,
            random,
            fleet,
            full,
            holds,
            verbose,
            budgets_hold: true,
            image: "ami-0".into(),
            act_began: START,
            ..Self::default()
        };
        (sim.kube.now, sim.storm) = (START, STORMS[sim.random.usize(..STORMS.len())]);
        sim.short_hooks = sim.random.u8(..5) == 0;
        sim.furnish();
        sim
    }

    pub fn tell(&self, what: std::fmt::Arguments) {
        if self.verbose {
            eprintln!("{:>9.3} {what}", (self.aws.now - START) as f64 / 1000.0);
        }
    }

    pub fn wrote(&mut self, what: std::fmt::Arguments) {
        self.last_write = self.aws.now;
        self.tell(format_args!("  agent: {what}"));
    }

    pub fn is_over(&self) -> bool {
        self.act == Act::Over || self.broken.is_some()
    }

    pub fn is_releasing(&self) -> bool {
        self.act == Act::Release
    }

    pub fn read_clock(&mut self) {
        self.aws.now = self
            .clock
            .map_or(self.aws.now + STEP, |clock| clock.now().0);
        self.kube.now = self.aws.now;
    }

    pub fn lie_dead(&mut self) {
        if self.is_over() {
            return;
        }
        self.tell(format_args!("the agent is killed"));
        (self.clock, self.faults.crashed, self.faults.crashes) =
            (None, false, self.faults.crashes + 1);
        self.count("crashes");
        for _ in 0..self.random.u8(1..16) {
            self.step();
        }
    }

    pub fn step(&mut self) {
        self.read_clock();
        let now = self.aws.now;
        for (id, warned) in self.reclaims.clone() {
            if now >= warned + 120_000 && self.is_running(&id) {
                self.aws.set_power(&id, "shutting-down");
            }
        }
        self.aws.tick();
        self.cut_watches();
        self.run_nodes();
        self.run_pods();
        self.run_machines();
        self.check_world();
        self.advance();
        if !self.aws.queue(QUEUE).visible.is_empty() {
            self.arrivals.notify_one();
        }
    }

    fn advance(&mut self) {
        let (now, elapsed) = (self.aws.now, self.aws.now - self.act_began);
        let next = match self.act {
            Act::WarmUp if elapsed >= WARM_UP => {
                self.faults = Faults::random(&mut self.random, now, self.storm);
                let mut share = || {
                    if self.random.bool() {
                        self.random.f64()
                    } else {
                        0.0
                    }
                };
                (
                    self.aws.lose_events,
                    self.aws.repeat_events,
                    self.aws.delay_events,
                ) = (share(), share(), share());
                self.aws.ec2_lag = self.random.i64(0..3000);
                if self.short_hooks {
                    let Faults {
                        lagging,
                        stale,
                        failing,
                        ..
                    } = self.faults;
                    self.faults = Faults {
                        lagging,
                        stale,
                        failing: failing / 4.0,
                        ..Faults::default()
                    };
                }
                Act::Storm
            }
            Act::Storm if elapsed >= self.storm => {
                (self.faults, self.aws.lose_events, self.budgets_hold) = (
                    Faults {
                        crashed: self.faults.crashed,
                        ..Faults::default()
                    },
                    0.0,
                    false,
                );
                self.pause(false);
                Act::Calm
            }
            Act::Storm if self.random.u8(..24) == 0 => return self.disturb(),
            Act::Calm | Act::Release if elapsed / STEP % 10 == 0 => {
                let unsettled = if self.act == Act::Calm {
                    self.unconverged()
                } else {
                    self.unreleased()
                };
                self.last_unsettled = if unsettled.is_some() {
                    now
                } else {
                    self.last_unsettled.max(self.act_began)
                };
                if elapsed > MOST_TO_CONVERGE {
                    self.broken = Some(format!(
                        "{:?} does not end: {}",
                        self.act,
                        unsettled.unwrap_or("the agent keeps writing".into())
                    ));
                    return;
                }
                match self.act {
                    Act::Calm if now - self.last_unsettled.max(self.last_write) > QUIET => {
                        self.delete_policies();
                        Act::Release
                    }
                    Act::Release if self.last_unsettled < now => Act::Over,
                    _ => return,
                }
            }
            _ => return,
        };
        self.tell(format_args!("{next:?}, {:?}", self.faults));
        (self.act, self.act_began) = (next, now);
    }
}
