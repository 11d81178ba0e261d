//! Decides whether this process may write.

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::failure::{Class, Failure, Fallible};

/// Checked just before every write leaves the process, so that a dry run or a lapsed leader changes nothing.
#[derive(Debug, Default)]
pub struct Fence {
    pub dry_run: bool,
    /// `None` without leader election.
    lease_ends: Mutex<Option<Instant>>,
}

impl Fence {
    pub fn new(dry_run: bool) -> Self {
        Self {
            dry_run,
            lease_ends: Mutex::default(),
        }
    }

    pub fn hold_until(&self, end: Instant) {
        *self.lease_ends.lock() = Some(end);
    }

    pub fn has_lapsed(&self) -> bool {
        self.lease_ends
            .lock()
            .is_some_and(|end| end <= Instant::now())
    }

    /// Whether to send the write. A dry run skips it and carries on.
    pub fn admit(&self) -> Fallible<bool> {
        if self.has_lapsed() {
            return Err(Failure::new(
                Class::Unavailable,
                "this replica is not the leader",
            ));
        }
        Ok(!self.dry_run)
    }
}
