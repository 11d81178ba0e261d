//! The pollers of one queue: two at rest, and more for as long as it has a backlog.

use parking_lot::Mutex;

use crate::runtime::Task;

/// One reads on while the other's call hangs.
pub const AT_REST: usize = 2;
pub const MOST: usize = 48;

/// How long a poller lives.
#[derive(Clone, Copy, PartialEq)]
pub enum Shift {
    Always,
    WhileBehind,
}

/// The running pollers. Once stopped, it takes no more.
#[derive(Default)]
pub struct Pollers(Mutex<Crew>);

#[derive(Default)]
struct Crew {
    /// Each holds the intake, so only `stop` ends them all.
    tasks: Vec<Task>,
    is_stopped: bool,
}

impl Pollers {
    pub fn add(&self, start: impl FnOnce() -> Task) {
        let mut crew = self.0.lock();
        crew.tasks.retain(|task| !task.has_ended());
        if !crew.is_stopped && crew.tasks.len() < MOST {
            crew.tasks.push(start());
        }
    }

    pub fn stop(&self) {
        let mut crew = self.0.lock();
        crew.is_stopped = true;
        crew.tasks.clear();
    }
}
