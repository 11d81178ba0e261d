//! Holds routine writes back during a burst of urgent ones.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// What each piece of urgent work adds to the burst.
const EACH: Duration = Duration::from_millis(10);
const LONGEST_LEAD: Duration = Duration::from_millis(300);
/// Within the time that a message is held for its Retirement.
const LONGEST_WAIT: Duration = Duration::from_secs(8);

/// In a burst the API servers are the bottleneck, so tidying waits for a lull in cordons and evictions.
#[derive(Debug, Default)]
pub struct BurstDamper {
    until: Mutex<Option<Instant>>,
}

impl BurstDamper {
    pub fn add(&self) {
        let now = Instant::now();
        let mut until = self.until.lock();
        *until = Some((until.map_or(now, |until| until.max(now)) + EACH).min(now + LONGEST_LEAD));
    }

    pub fn is_on(&self) -> bool {
        self.until
            .lock()
            .is_some_and(|until| until > Instant::now())
    }

    pub async fn lull(&self) {
        let latest = Instant::now() + LONGEST_WAIT;
        let end = || {
            self.until
                .lock()
                .map(|until| until.min(latest))
                .filter(|until| *until > Instant::now())
        };
        while let Some(until) = end() {
            tokio::time::sleep_until(until).await;
        }
    }
}
