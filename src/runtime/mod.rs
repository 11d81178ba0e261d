//! Small concurrency tools that the loops and both edges share.

mod clock;
mod damper;
mod fence;
mod gate;
mod queue;
mod task;

pub use clock::Clock;
pub use damper::BurstDamper;
pub use fence::Fence;
pub use gate::{Gate, Priority, RateLimit, Turn};
pub use queue::{PassResult, WorkQueue, backoff};
pub use task::Task;
