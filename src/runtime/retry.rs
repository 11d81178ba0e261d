//! How long to wait before trying again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Jittered delays that double up to `longest`, without end.
pub fn backoff(longest: Duration) -> impl Iterator<Item = Duration> + Send {
    let delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(longest);
    delays
        .without_max_times()
        .build()
        .map(|delay| delay.mul_f64(0.5 + fastrand::f64() / 2.0))
}
