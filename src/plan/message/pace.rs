//! How fast to read a queue, going by what a receive has brought.

use crate::model::time::{Span, secs};
use crate::plan::burst::Haste;

/// The most that SQS takes or gives in one call.
pub const BATCH: usize = 10;

/// The longest that a queue goes unread, so the most that a warning can lose by it.
pub const GATHER: Span = secs(2);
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// There is a backlog, so more pollers are needed.
    Behind,
    Even,
    /// A burst's instances are ending one by one, and each message would cost a receive of its own.
    Gather,
}

pub fn after(batch: &[Arrival]) -> Pace {
    let youngest = batch.iter().filter_map(|arrival| arrival.waited).min();
    let is_full = batch.len() >= BATCH;
    let can_wait = batch
        .iter()
        .all(|arrival| arrival.haste == Haste::Unhurried);
    if youngest > Some(STALE) || (is_full && !can_wait) {
        Pace::Behind
    } else if can_wait && !is_full && youngest.is_some_and(|waited| waited < FRESH) {
        Pace::Gather
    } else {
        Pace::Even
    }
}
