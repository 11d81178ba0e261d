//! Bounds on calls to one cluster or account. Whoever is most pressing goes first.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::model::time::Time;

/// Most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Cordons, heartbeats and completions.
    First,
    /// Work towards a deadline.
    By(Time),
    /// Status, Events and routine reads.
    Tidying,
}

pub struct Gate {
    state: Mutex<State>,
}

struct State {
    free: usize,
    arrivals: u64,
    waiting: BTreeMap<(Priority, u64), oneshot::Sender<()>>,
}

pub struct Turn<'a> {
    gate: &'a Gate,
    ticket: (Priority, u64),
}

impl Gate {
    pub fn new(width: usize) -> Self {
        Self {
            state: Mutex::new(State {
                free: width,
                arrivals: 0,
                waiting: BTreeMap::new(),
            }),
        }
    }

    pub async fn enter(&self, priority: Priority) -> Turn<'_> {
        let (sender, called) = oneshot::channel();
        let turn = {
            let mut state = self.state.lock();
            state.arrivals += 1;
            let turn = Turn {
                gate: self,
                ticket: (priority, state.arrivals),
            };
            if state.free > 0 {
                state.free -= 1;
                return turn;
            }
            state.waiting.insert(turn.ticket, sender);
            turn
        };
        let _ = called.await;
        turn
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = self.gate.state.lock();
        // Still in the line means cancelled before its turn, with no place to hand on.
        if state.waiting.remove(&self.ticket).is_none() {
            match state.waiting.pop_first() {
                Some((_, next)) => {
                    let _ = next.send(());
                }
                None => state.free += 1,
            }
        }
    }
}

/// A token bucket that holds ten seconds' worth of calls.
pub struct RateLimit {
    line: Gate,
    per_second: f64,
    bucket: Mutex<(f64, Instant)>,
}

impl RateLimit {
    pub fn new(per_second: u32) -> Self {
        let per_second = f64::from(per_second.max(1));
        Self {
            line: Gate::new(1),
            per_second,
            bucket: Mutex::new((per_second * 10.0, Instant::now())),
        }
    }

    pub async fn admit(&self, priority: Priority) {
        let _turn = self.line.enter(priority).await;
        let debt = {
            let mut bucket = self.bucket.lock();
            let tokens = (bucket.0 + bucket.1.elapsed().as_secs_f64() * self.per_second)
                .min(self.per_second * 10.0)
                - 1.0;
            *bucket = (tokens, Instant::now());
            -tokens
        };
        if debt > 0.0 {
            tokio::time::sleep(Duration::from_secs_f64(debt / self.per_second)).await;
        }
    }

    /// AWS throttled a call, so its own bucket is empty whatever ours says.
    pub fn empty(&self) {
        let mut bucket = self.bucket.lock();
        *bucket = (bucket.0.min(0.0), Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_most_pressing_waiter_goes_next_and_a_cancelled_one_keeps_no_place() {
        let gate = Gate::new(1);
        let holder = gate.enter(Priority::Tidying).await;
        let [mut late, mut soon, mut cancelled] = [
            Priority::By(Time(9)),
            Priority::By(Time(1)),
            Priority::First,
        ]
        .map(|priority| Box::pin(gate.enter(priority)));
        for waiter in [&mut late, &mut soon, &mut cancelled] {
            assert!(waiter.now_or_never().is_none());
        }
        drop((cancelled, holder));
        assert!((&mut late).now_or_never().is_none());
        drop(soon.await);
        assert!(late.now_or_never().is_some());
    }
}
