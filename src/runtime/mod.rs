//! Small concurrency tools that the loops and both edges share.

mod clock;
mod damper;
mod failures;
mod fence;
mod gate;
mod lanes;
mod queue;
mod rate_limit;
mod retry;
mod task;

pub use clock::Clock;
pub use damper::BurstDamper;
pub use fence::Fence;
pub use gate::{Gate, Priority, Turn};
pub use lanes::Lanes;
pub use queue::{PassResult, WorkQueue};
pub use rate_limit::RateLimit;
pub use retry::{WatchRetries, backoff};
pub use task::Task;
