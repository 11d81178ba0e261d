//! What goes wrong between the agent and the world.

use crate::rudeness::Effect;
use std::time::Duration;

use poolwarden::internals::{Class, Failure, Fallible};

use crate::Shared;
use crate::scenario::Sim;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Management,
    Workload,
    Aws,
}

/// The longest that the agent's pings take to find a connection dead.
const PING: i64 = 10_000;

#[derive(Debug, Default)]
pub struct Faults {
    /// The shares of calls that fail, of writes that land and still fail, and of writes that the agent dies after.
    pub failing: f64,
    pub unanswered: f64,
    pub fatal: f64,
    /// The share of watch events that are late.
    pub lagging: f64,
    /// By link: when its open connections go silent. They carry nothing until a ping has found that out.
    pub silences: [i64; 3],
    /// By link: when its outage begins and ends.
    pub outages: [(i64, i64); 3],
    pub crashed: bool,
    pub crashes: u32,
}

impl Faults {
    pub fn random(random: &mut fastrand::Rng, start: i64, length: i64) -> Self {
        let mut share = |most: f64| {
            if random.bool() {
                random.f64() * most
            } else {
                0.0
            }
        };
        let (failing, unanswered, fatal, lagging) =
            (share(0.4), share(0.2), share(0.05), share(0.3));
        let silences = [0, 1].map(|_| {
            if random.u8(..4) == 0 {
                start + random.i64(0..length)
            } else {
                0
            }
        });
        let outages = [(); 3].map(|()| {
            let from = start + random.i64(0..length);
            (
                from,
                from + if random.u8(..3) == 0 {
                    random.i64(1000..40_000)
                } else {
                    0
                },
            )
        });
        Self {
            failing,
            unanswered,
            fatal,
            lagging,
            silences: [silences[0], silences[1], 0],
            outages,
            crashed: false,
            crashes: 0,
        }
    }

    /// For how much longer the link's connections stay silent.
    pub fn silence(&self, link: Link, now: i64) -> Option<Duration> {
        let from = self.silences[link as usize];
        (from..from + PING)
            .contains(&now)
            .then(|| Duration::from_millis((from + PING - now) as u64))
    }

    pub fn is_out(&self, link: Link, now: i64) -> bool {
        let (from, to) = self.outages[link as usize];
        (from..to).contains(&now)
    }
}

impl Sim {
    pub fn watch_lag(&mut self) -> u64 {
        if self.random.f64() < self.faults.lagging {
            self.random.u64(..1500)
        } else {
            self.random.u64(..5)
        }
    }

    /// An outage closes the link's watches. A silence stops their events, and closes them when it ends.
    pub fn cut_watches(&mut self) {
        let (faults, now) = (&self.faults, self.aws.now);
        self.kube.watchers.retain_mut(|watcher| {
            let link = if matches!(watcher.plural, "nodes" | "pods") {
                Link::Workload
            } else {
                Link::Management
            };
            let was_silent =
                std::mem::replace(&mut watcher.is_silent, faults.silence(link, now).is_some());
            (watcher.is_silent || !was_silent)
                && !faults.is_out(link, now)
                && !watcher.events.is_closed()
        });
    }
}

/// One round trip. It takes effect somewhere in the middle, if at all.
pub async fn call<T>(
    sim: &Shared,
    link: Link,
    is_write: bool,
    effect: impl FnOnce(&mut Sim) -> Fallible<T>,
) -> Fallible<T> {
    let [there, back] = [(); 2].map(|()| Duration::from_millis(sim.lock().random.u64(1..30)));
    tokio::time::sleep(there).await;
    let silence = {
        let sim = sim.lock();
        sim.faults.silence(link, sim.aws.now)
    };
    if let Some(silence) = silence {
        tokio::time::sleep(silence).await;
        return Err(Failure::new(Class::Unavailable, "the ping got no answer"));
    }
    let result = {
        let sim = &mut *sim.lock();
        sim.read_clock();
        let refusal = Failure::new(
            if link == Link::Aws {
                Class::Throttled
            } else {
                Class::Unavailable
            },
            "injected",
        );
        if sim.faults.crashed
            || sim.faults.is_out(link, sim.aws.now)
            || sim.random.f64() < sim.faults.failing
        {
            Err(refusal)
        } else {
            let result = effect(sim);
            sim.faults.crashed =
                is_write && sim.faults.crashes < 6 && sim.random.f64() < sim.faults.fatal;
            if is_write && sim.random.f64() < sim.faults.unanswered {
                Err(Failure::new(Class::Unavailable, "no answer"))
            } else {
                result
            }
        }
    };
    if sim.lock().faults.crashed {
        std::future::pending::<()>().await;
    }
    tokio::time::sleep(back).await;
    result
}

/// What a call goes through before it takes effect.
pub async fn endure(effect: Option<Effect>) -> Fallible {
    match effect {
        Some(Effect::Refuse(class)) => return Err(Failure::new(class, "refused")),
        Some(Effect::Delay(millis)) => tokio::time::sleep(Duration::from_millis(millis)).await,
        Some(Effect::Hang) => std::future::pending().await,
        Some(Effect::Swallow) | None => {}
    }
    Ok(())
}
