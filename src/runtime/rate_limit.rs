//! Bounds how often one account is called. Whoever is most pressing goes first.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::gate::{Gate, Priority};

/// A token bucket.
pub struct RateLimit {
    line: Gate,
    per_second: f64,
    burst: f64,
    bucket: Mutex<Bucket>,
}

struct Bucket {
    /// Negative while a caller waits for its token.
    tokens: f64,
    counted_at: Instant,
}

impl RateLimit {
    /// It holds ten seconds' worth of calls.
    pub fn new(per_second: u32) -> Self {
        let per_second = f64::from(per_second.max(1));
        Self::with_burst(per_second, per_second * 10.0)
    }

    pub fn with_burst(per_second: f64, burst: f64) -> Self {
        Self {
            line: Gate::new(1),
            per_second,
            burst,
            bucket: Mutex::new(Bucket {
                tokens: burst,
                counted_at: Instant::now(),
            }),
        }
    }

    pub async fn admit(&self, priority: Priority) {
        let _turn = self.line.enter(priority).await;
        let debt = {
            let mut bucket = self.bucket.lock();
            let earned = bucket.counted_at.elapsed().as_secs_f64() * self.per_second;
            bucket.tokens = (bucket.tokens + earned).min(self.burst) - 1.0;
            bucket.counted_at = Instant::now();
            -bucket.tokens
        };
        if debt > 0.0 {
            tokio::time::sleep(Duration::from_secs_f64(debt / self.per_second)).await;
        }
    }

    /// AWS throttled a call, so its own bucket is empty whatever ours says.
    pub fn empty(&self) {
        let mut bucket = self.bucket.lock();
        bucket.tokens = bucket.tokens.min(0.0);
        bucket.counted_at = Instant::now();
    }
}
