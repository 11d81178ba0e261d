//! Deletes and releases messages in batches.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;

use crate::aws::Queue;
use crate::plan::message::disposal::Disposal;
use crate::plan::message::pace::BATCH;
use crate::runtime::backoff;
use crate::telemetry::metrics;

/// With fewer, a backlog's messages would come back before they are deleted.
const CALLS_AT_ONCE: usize = super::pollers::MOST;

/// How long a batch of deletes waits to fill up.
pub const LINGER: Duration = Duration::from_millis(500);
/// The same for messages that can wait. It is well within SQS's default visibility timeout.
pub const LONG_LINGER: Duration = Duration::from_secs(5);

/// A message that is done with.
pub struct Receipt {
    pub handle: String,
    pub send_by: Instant,
}

pub async fn dispose(
    queue: Arc<dyn Queue>,
    disposal: Disposal,
    mut receipts: mpsc::UnboundedReceiver<Receipt>,
) {
    let in_flight = Arc::new(Semaphore::new(CALLS_AT_ONCE));
    while let Some(first) = receipts.recv().await {
        let (mut batch, mut until) = (vec![first.handle], first.send_by);
        while batch.len() < BATCH {
            let Ok(Some(receipt)) = tokio::time::timeout_at(until, receipts.recv()).await else {
                break;
            };
            batch.push(receipt.handle);
            until = until.min(receipt.send_by);
        }
        let (queue, permit) = (queue.clone(), in_flight.clone().acquire_owned().await);
        tokio::spawn(async move {
            // What still fails comes back as a duplicate, which is normal.
            for delay in backoff(Duration::from_secs(1)).take(3) {
                let sent = if disposal == Disposal::Delete {
                    queue.delete(&batch).await
                } else {
                    queue.release(&batch).await
                };
                batch = sent.unwrap_or_else(|failure| {
                    metrics().errors.with_label_values(&["intake", failure.class.label()]).inc();
                    if !failure.is_iam_denial() {
                        tracing::warn!(queue = queue.address().name, error = %failure, "messages stay on the queue");
                    }
                    Vec::new()
                });
                if batch.is_empty() {
                    break;
                }
                tokio::time::sleep(delay).await;
            }
            drop(permit);
        });
    }
}
