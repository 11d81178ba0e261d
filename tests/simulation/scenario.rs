//! One seed's story: a quiet start, a storm of changes and faults, its aftermath, then calm, and at last the policy's deletion.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lab::QUEUE;
use lab::aws::World;
use poolwarden::internals::Clock;
use tokio::sync::Notify;

use crate::bounds::{Choices, Terms};
use crate::cluster::ODD_APPS;
use crate::deletions::Deletion;
use crate::drains::Life;
use crate::faults::Faults;
use crate::fleet::Fleet;
use crate::load_balancers::Balancer;
use crate::past::Past;
use crate::promises::Tally;
use crate::replacements::Replacements;
use crate::revisions::Revisions;
use crate::rollouts::Try;
use crate::rudeness::Rudeness;
use crate::store::Store;
use crate::surges::Solo;
use crate::wear::Wear;

pub const STEP: i64 = 500;
pub const DRAIN_TIMEOUT: i64 = 90_000;
pub const OUR_HOOK: &str = "poolwarden-drain";
const START: i64 = 1_800_000_000_000;
const WARM_UP: i64 = 35_000;
pub const WARMED_UP: i64 = START + WARM_UP;
/// Most are short, because many beginnings find more than one long story.
const STORMS: [i64; 8] = [
    10_000, 10_000, 15_000, 15_000, 20_000, 30_000, 60_000, 140_000,
];
/// Long enough for a two-minute notice, and for a drain to run out of time.
const AFTERMATHS: [i64; 4] = [0, 0, 95_000, 200_000];
const MOST_TO_CONVERGE: i64 = 4_000_000;
/// Longer than a resync period.
const QUIET: i64 = 70_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Act {
    #[default]
    WarmUp,
    Storm,
    /// The links are steady again, and the world is still rude.
    Aftermath,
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
    pub rude: Rudeness,
    pub past: Past,
    pub life: Life,
    pub terms: Terms,
    pub choices: Choices,
    pub replacements: Replacements,
    pub revisions: Revisions,
    pub last_try: Try,
    /// The instances that the agent has ended for a rollout.
    pub rolled: BTreeSet<String>,
    /// When the agent stored the last restart.
    pub restart_noted_at: i64,

    pub wear: Wear,
    pub solo: Solo,
    pub balancer: Balancer,
    /// The storm's, by link.
    pub outages: [(i64, i64); 3],
    /// When each Node loses its start-up taint.
    pub start_ups: BTreeMap<String, i64>,
    /// A pod has had nowhere to go at some time.
    pub was_full: bool,
    /// How far AWS's clock is ahead of the agent's and the clusters'.
    pub aws_lead: i64,
    /// Nodes have k3s's provider ids.
    pub has_foreign_ids: bool,
    pub sticky_node: Option<String>,
    /// When somebody else deleted each.
    pub deleted_nodes: BTreeMap<String, i64>,
    /// AWS has kept the agent from sending heartbeats at some time.
    pub may_lapse: bool,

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
    pub deletion: Deletion,
    /// Instances with a true reason to be drained, since when; those that may also be terminated; and those with a Spot warning.
    pub leaving: BTreeMap<String, i64>,
    pub doomed: BTreeMap<String, i64>,
    pub reclaims: BTreeMap<String, i64>,
    /// Instances that have gone back to the warm pool at some time.
    pub returned: BTreeSet<String>,
    /// How many changes have called for a rollout.
    pub changes: usize,
    /// How many terminations the agent takes for a burst.
    pub burst: Option<usize>,
    pub image: String,
    pub broken: Option<String>,
    pub tally: Tally,
    act: Act,
    act_began: i64,
    storm: i64,
    pub aftermath: i64,
    calm_since: i64,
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
        sim.aws_lead = if sim.random.u8(..4) == 0 {
            sim.random.i64(-240..240) * 1000
        } else {
            0
        };
        sim.aftermath = AFTERMATHS[sim.random.usize(..AFTERMATHS.len())];
        sim.has_foreign_ids = sim.random.u8(..6) == 0;
        sim.rude.odd_apps = ODD_APPS
            .into_iter()
            .filter(|_| sim.random.u8(..3) == 0)
            .collect();
        // Longer than any read lags, as on AWS.
        sim.aws.restart_time = Some(20_000);
        sim.aws.shutdown_time = (seed % 5 < 2).then_some(25_000);
        sim.burst = seed.is_multiple_of(3).then_some(1);
        sim.aws.refresh_history = sim.random.bool().then_some(400_000);
        (sim.kube.now, sim.storm) = (
            START - sim.aws_lead,
            STORMS[sim.random.usize(..STORMS.len())],
        );
        sim.short_hooks = sim.random.u8(..5) == 0;
        sim.terms = Terms::random(&mut sim.random, sim.kube.now);
        sim.aws.launches_after_hooks = sim.random.u8(..3) == 0;
        sim.choose_story();
        sim.aws.refreshes_in_pairs = sim.revisions.is_the_story && seed.is_multiple_of(2);
        sim.solo.exists = !sim.revisions.is_the_story && sim.random.bool();
        sim.balancer.exists = sim.random.u8(..4) == 0;
        sim.balancer.delays = (sim.random.i64(0..40_000), sim.random.i64(0..40_000));
        sim.furnish();
        sim
    }

    fn choose_story(&mut self) {
        let is_the_story = self.random.u8(..4) == 0;
        self.revisions = Revisions {
            retires: self.random.u8(..3) < 1 + u8::from(is_the_story)
                || (is_the_story && self.fleet == Fleet::Standalone),
            history: vec![(self.image.clone(), 0)],
            is_the_story,
            ..Revisions::default()
        };
        if is_the_story {
            self.storm = self.random.i64(100..400) * 1000;
            self.terms.wait_for_replacement = 240_000;
            (self.short_hooks, self.holds) = (false, false);
        } else {
            (self.wear.repairs, self.wear.expires) =
                (self.random.u8(..4) == 0, self.random.u8(..8) == 0);
        }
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
            .map_or(self.aws.now + STEP, |clock| clock.now().0 + self.aws_lead);
        self.kube.now = self.aws.now - self.aws_lead;
    }

    pub fn lie_dead(&mut self) {
        if self.is_over() {
            return;
        }
        self.tell(format_args!("the agent is killed"));
        (self.clock, self.faults.crashed, self.faults.crashes) =
            (None, false, self.faults.crashes + 1);
        self.count("crashes");
        self.count_crash();
        self.life = Life::default();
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
        self.follow_launches();
        self.aws.tick();
        self.remember_aws();
        self.cut_watches();
        self.run_nodes();
        self.run_pods();
        self.run_solo(self.act == Act::Storm);
        self.run_balancer();
        self.run_machines();
        self.run_pool_deletion();
        self.check_world();
        self.count_places();
        self.follow_replacements();
        self.follow_health();
        self.note_stopped_departures();
        if self.act == Act::Aftermath {
            self.check_drains(self.calm_since);
        }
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
                self.turn_rude();
                self.aws.ec2_lag = self.aws.ec2_lag.min(15_000 - self.rude.lag);
                if self.short_hooks {
                    let Faults {
                        lagging, failing, ..
                    } = self.faults;
                    self.faults = Faults {
                        lagging,
                        failing: failing / 4.0,
                        ..Faults::default()
                    };
                }
                if self.revisions.is_the_story {
                    // Crashes come by chance instead, so that they are not all spent on the first steps.
                    self.faults.fatal /= 8.0;
                    self.rude.has_bad_image = false;
                    self.disturb();
                }
                self.outages = self.faults.outages;
                Act::Storm
            }
            Act::Storm if elapsed >= self.storm => {
                self.faults = Faults {
                    crashed: self.faults.crashed,
                    crashes: self.faults.crashes,
                    ..Faults::default()
                };
                (self.aws.lose_events, self.calm_since) = (0.0, now);
                self.pause(false);
                Act::Aftermath
            }
            Act::Aftermath if elapsed >= self.aftermath => {
                self.budgets_hold = false;
                self.turn_polite();
                self.freeze(false);
                self.hold(false);
                self.stop_wearing();
                Act::Calm
            }
            Act::Storm if self.revisions.is_the_story => {
                // Few storms last until a soak, so crashes come more often from then on.
                let odds = match self.canary_phase() {
                    Some("Soaking" | "Passed") => 60,
                    _ => 300,
                };
                self.faults.crashed |= self.random.u16(..odds) == 0;
                if self.random.u16(..200) == 0 {
                    self.disturb();
                }
                return self.note_leavers();
            }
            Act::Storm if self.random.u8(..20) == 0 => {
                self.disturb();
                return self.note_leavers();
            }
            Act::Storm | Act::Aftermath
                if !self.revisions.is_the_story && self.random.u8(..40) == 0 =>
            {
                return self.meddle();
            }
            Act::Calm | Act::Release if elapsed / STEP % 10 == 0 => {
                let unsettled = if self.act == Act::Calm {
                    self.retry_failed_rollout();
                    self.mend_rollout(self.act_began);
                    self.force_overdue_drains();
                    self.unconverged()
                } else {
                    self.unreleased().or(self.protection_left())
                };
                self.last_unsettled = if unsettled.is_some() {
                    now
                } else {
                    self.last_unsettled.max(self.act_began)
                };
                if elapsed > MOST_TO_CONVERGE {
                    for report in self.rollout_reports() {
                        self.tell(format_args!("{report}"));
                    }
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
                        self.maybe_delete_pool();
                        Act::Release
                    }
                    Act::Release if self.last_unsettled < now => Act::Over,
                    _ => return,
                }
            }
            _ => return,
        };
        self.tell(format_args!(
            "{next:?}, {:?}, {:?}, {:?}, {:?}, full: {}, launches after hooks: {}, {:?}, {:?}",
            self.faults,
            self.rude,
            self.terms,
            self.fleet,
            self.full,
            self.aws.launches_after_hooks,
            self.revisions,
            self.wear
        ));
        (self.act, self.act_began) = (next, now);
        self.follow_launches();
    }
}
