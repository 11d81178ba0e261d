//! Bounds how many calls are in flight at once. Whoever is most pressing goes first.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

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

/// Lets a fixed number of callers in at once: by priority, then in order of arrival.
pub struct Gate {
    state: Mutex<State>,
}

struct State {
    free: usize,
    arrivals: u64,
    waiting: BTreeMap<(Priority, u64), oneshot::Sender<()>>,
}

/// A place inside a `Gate`. Dropping it lets the next caller in.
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
