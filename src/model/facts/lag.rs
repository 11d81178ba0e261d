//! What to believe of reads that lag. Each read of AWS shows some moment of the last seconds, in no order.

use crate::model::time::{Span, Time, secs};

/// A read that begins this long after something happened shows it. AWS documents no bound; this one is ours.
pub const LAG: Span = secs(16);

/// Whether a read that began at `read_at` shows all that had happened by `time`.
pub fn shows(read_at: Option<Time>, time: Time) -> bool {
    read_at > Some(time + LAG)
}

/// The states that this process has seen something leave: the last, and all recent ones. Each with the first read of the next.
#[derive(Clone, Debug, PartialEq)]
pub struct Trail<S>(Vec<(S, Time)>);

impl<S> Default for Trail<S> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<S: Copy> Trail<S> {
    pub fn and(&self, state: S, left_at: Time) -> Self {
        let recent = self.0.iter().filter(|(_, at)| !shows(Some(left_at), *at));
        Self(recent.copied().chain([(state, left_at)]).collect())
    }

    pub fn last(&self) -> Option<S> {
        self.0.last().map(|(state, _)| *state)
    }
}

/// A state as successive reads have shown it.
pub struct Sighting<'a, S> {
    pub state: S,
    /// The first read that showed it.
    pub since: Time,
    pub left: &'a Trail<S>,
}

impl<S: Copy + PartialEq> Sighting<'_, S> {
    /// Whether a read that shows `other` may be older than what is known, and so has to be disregarded.
    pub fn doubts(&self, other: S, read_at: Time, leads_to: fn(S, S) -> bool) -> bool {
        let was_just_left = self
            .left
            .0
            .iter()
            .any(|(state, at)| *state == other && !shows(Some(read_at), *at));
        let is_ahead = leads_to(self.state, other) && !was_just_left;
        other != self.state && !is_ahead && !shows(Some(read_at), self.since)
    }

    /// From when a read that still shows this state is more than one stale answer.
    pub fn firm_from(&self) -> Time {
        if self.left.last().is_some() {
            self.since
        } else {
            self.since + LAG
        }
    }
}
