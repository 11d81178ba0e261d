//! Holds routine writes back during a burst of urgent ones.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::time::Span;

/// What each piece of urgent work adds to the burst.
const EACH: Duration = Duration::from_millis(10);
const LONGEST_LEAD: Duration = Duration::from_millis(300);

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
        self.on_until().is_some()
    }

    fn on_until(&self) -> Option<Instant> {
        self.until.lock().filter(|until| *until > Instant::now())
    }

    /// `longest` is asked again and again, because somebody may come to need the write.
    pub async fn lull(&self, longest: impl Fn() -> Span) {
        let began = Instant::now();
        while let Some(until) = self.on_until() {
            let latest = began + longest().to_std();
            if latest <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(until.min(latest)).await;
        }
    }
}
