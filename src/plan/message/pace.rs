//! How fast to read a queue, going by what a receive has brought.

use crate::model::time::{Span, millis, secs};
use crate::plan::burst::Haste;

/// The most that SQS takes or gives in one call.
pub const BATCH: usize = 10;

/// Each pause in a row is this much longer,
const PAUSE_STEP: Span = millis(500);
/// up to this, which is what a warning can lose by one.
const LONGEST_PAUSE: Span = secs(3);
/// Each new poller ends with a receive that brings little, so a short backlog gets few.
const BATCHES_FOR_A_POLLER: usize = 3;
/// SQS can give a short batch from a long queue. One with a message this young has caught up.
const FRESH: Span = secs(1);
const STALE: Span = secs(5);

/// One message of a receive.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// How long it was on the queue. Known only at its first receive.
    pub waited: Option<Span>,
    pub haste: Haste,
}

/// What a poller does next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Even,
    /// There is a backlog.
    Behind,
    /// It has lasted, so one more poller is needed.
    FarBehind,
    /// A burst's instances are ending one by one, and each message would cost a receive of its own.
    Pause(Span),
}

/// What one queue's last receives have been like.
#[derive(Default)]
pub struct Pacer {
    batches_behind: usize,
    last_pause: Span,
}

impl Pacer {
    pub fn after(&mut self, batch: &[Arrival]) -> Pace {
        let youngest = batch.iter().filter_map(|arrival| arrival.waited).min();
        let is_full = batch.len() >= BATCH;
        let can_wait = !batch.is_empty() && batch.iter().all(|one| one.haste == Haste::Unhurried);
        if !can_wait {
            self.last_pause = Span::ZERO;
        }
        if youngest > Some(STALE) || (is_full && !can_wait) {
            self.batches_behind += 1;
            return if self.batches_behind.is_multiple_of(BATCHES_FOR_A_POLLER) {
                Pace::FarBehind
            } else {
                Pace::Behind
            };
        }
        self.batches_behind = 0;
        if can_wait && !is_full && youngest.is_some_and(|waited| waited < FRESH) {
            self.last_pause = (self.last_pause + PAUSE_STEP).min(LONGEST_PAUSE);
            return Pace::Pause(self.last_pause);
        }
        Pace::Even
    }
}
