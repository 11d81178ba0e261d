//! The pollers of one queue: two at rest, and more for as long as it has a backlog.

use parking_lot::Mutex;

use crate::plan::message::pace::Pace;
use crate::runtime::Task;

/// One reads on while the other's call hangs.
pub const AT_REST: usize = 2;
const MOST: usize = 48;
/// Each new one ends with a receive that brings little, so a short backlog gets few.
const BATCHES_FOR_ANOTHER: usize = 3;

/// How long a poller lives.
#[derive(Clone, Copy, PartialEq)]
pub enum Shift {
    Always,
    WhileBehind,
}

#[derive(Default)]
pub struct Pollers(Mutex<Crew>);

#[derive(Default)]
struct Crew {
    /// Each holds the intake, so only `stop` ends them all.
    tasks: Vec<Task>,
    is_stopped: bool,
    batches_behind: usize,
}

impl Pollers {
    pub fn add(&self, start: impl FnOnce() -> Task) {
        let mut crew = self.0.lock();
        crew.tasks.retain(|task| !task.has_ended());
        if !crew.is_stopped && crew.tasks.len() < MOST {
            crew.tasks.push(start());
        }
    }

    /// Says whether to add one.
    pub fn note(&self, pace: Pace) -> bool {
        let mut crew = self.0.lock();
        if pace != Pace::Behind {
            crew.batches_behind = 0;
            return false;
        }
        crew.batches_behind += 1;
        crew.batches_behind.is_multiple_of(BATCHES_FOR_ANOTHER)
    }

    pub fn stop(&self) {
        let mut crew = self.0.lock();
        crew.is_stopped = true;
        crew.tasks.clear();
    }
}
