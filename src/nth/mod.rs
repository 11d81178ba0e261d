//! aws-node-termination-handler's settings and reports, translated at the edge. The engine knows nothing of them.

mod reports;
mod settings;
mod variables;

pub use reports::Reports;
pub use settings::{NO_QUEUE, Nth, WEBHOOK_TEMPLATE};
pub use variables::{Variables, flags, normalise};

const NAME: &str = "aws-node-termination-handler";
