//! What to believe of reads that lag. Each read of AWS shows some moment of the last seconds, in no order.

use crate::model::time::{Span, Time, secs};

/// A read that begins this long after something happened shows it. AWS documents no bound; this one is ours.
pub const LAG: Span = secs(16);

/// Whether a read that began at `read_at` shows all that had happened by `time`.
pub fn shows(read_at: Option<Time>, time: Time) -> bool {
    read_at > Some(time + LAG)
}

/// A state as successive reads have shown it.
pub struct Sighting<S> {
    pub state: S,
    /// The first read that showed it.
    pub since: Time,
    /// The state before, if this process saw one.
    pub left: Option<S>,
}

impl<S: Copy + PartialEq> Sighting<S> {
    /// Whether a read that shows `other` may be older than what is known, and so has to be disregarded.
    pub fn doubts(&self, other: S, read_at: Time, leads_to: fn(S, S) -> bool) -> bool {
        let is_ahead = leads_to(self.state, other) && self.left != Some(other);
        other != self.state && !is_ahead && !shows(Some(read_at), self.since)
    }

    /// From when a read that still shows this state is more than one stale answer.
    pub fn firm_from(&self) -> Time {
        if self.left.is_some() {
            self.since
        } else {
            self.since + LAG
        }
    }
}
