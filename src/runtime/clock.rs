//! The time of day, real or simulated.

use std::time::{SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use crate::model::time::Time;

/// Where wall time comes from, so that a simulation can supply its own.
#[derive(Clone, Copy, Debug)]
pub enum Clock {
    /// Deadlines come from AWS as wall time.
    System,
    /// Follows the runtime's timer, which a simulation can pause and advance.
    Runtime { origin: Time, started: Instant },
}

impl Clock {
    pub fn now(self) -> Time {
        match self {
            Self::System => Time(
                SystemTime::now()
                    .duration_since(UNIX_EPOCH)
                    .map_or(0, |since| since.as_millis() as i64),
            ),
            Self::Runtime { origin, started } => {
                Time(origin.0 + started.elapsed().as_millis() as i64)
            }
        }
    }
}
