//! What becomes of a message once it has been looked at.

use crate::model::facts::notice::Event;

const MOST_RECEIVES: u32 = 5;

/// Whose a notice is. In rising order of caution: a message with several parts gets the last of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Routing {
    Foreign,
    /// Stored, or it can be read back from AWS.
    Handled,
    /// It may be ours, but some pool could not be read.
    Undecided,
    /// Ours, and not stored yet.
    Unsaved,
}

/// Who else reads the queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum QueueUse {
    #[default]
    Exclusive,
    /// Messages that are not ours are left for another consumer.
    Shared,
}

/// How a message ends, as `messages_total` counts it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Handled,
    Foreign,
    Deferred,
    /// Unreadable, and nobody else will ever take it.
    Discarded,
}

/// What the queue is told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disposal {
    Delete,
    Release,
}

pub fn of_notice(event: &Event, routing: Routing, receives: u32) -> Verdict {
    // Maintenance is announced weeks ahead. Any other notice is out of date after so many tries.
    let is_out_of_date =
        receives >= MOST_RECEIVES && !matches!(event, Event::ScheduledChange { .. });
    match routing {
        Routing::Handled => Verdict::Handled,
        Routing::Foreign => Verdict::Foreign,
        Routing::Undecided if is_out_of_date => Verdict::Foreign,
        Routing::Undecided | Routing::Unsaved => Verdict::Deferred,
    }
}

/// Whether an unreadable message is discarded, unless a dead-letter queue will take it.
pub fn may_discard(receives: u32, queue: QueueUse) -> bool {
    receives >= MOST_RECEIVES && queue == QueueUse::Exclusive
}

impl Verdict {
    /// `None` leaves the message to come back by itself.
    pub fn disposal(self, queue: QueueUse) -> Option<Disposal> {
        match (self, queue) {
            (Self::Deferred, _) => None,
            (Self::Foreign, QueueUse::Shared) => Some(Disposal::Release),
            (Self::Handled | Self::Foreign | Self::Discarded, _) => Some(Disposal::Delete),
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Handled => "handled",
            Self::Foreign => "foreign",
            Self::Deferred => "deferred",
            Self::Discarded => "discarded",
        }
    }
}
