//! How long to wait before trying again.

use std::time::Duration;
use tokio::time::Instant;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Jittered delays that double up to `longest`, without end.
pub fn backoff(longest: Duration) -> impl Iterator<Item = Duration> + Send + Sync {
    let delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(longest);
    delays
        .without_max_times()
        .build()
        .map(|delay| delay.mul_f64(0.5 + fastrand::f64() / 2.0))
}

/// The pauses between the tries of a watch.
pub struct WatchRetries {
    delays: Box<dyn Iterator<Item = Duration> + Send + Sync>,
    tried_at: Instant,
}

impl WatchRetries {
    const SLOWEST: Duration = Duration::from_secs(5);
    /// Longer than a list may take, so a watch that fails right after each list still backs off.
    const STEADY: Duration = Duration::from_secs(30);

    pub fn new() -> Self {
        Self {
            delays: Box::new(backoff(Self::SLOWEST)),
            tried_at: Instant::now(),
        }
    }

    /// Whether the try that has just failed had lasted.
    pub fn was_steady(&self) -> bool {
        self.tried_at.elapsed() > Self::STEADY
    }

    pub async fn pause(&mut self) {
        if self.was_steady() {
            *self = Self::new();
        }
        tokio::time::sleep(self.delays.next().unwrap_or_default()).await;
        self.tried_at = Instant::now();
    }
}
