//! Standalone mode: the instances that carry the managed tag, whichever cluster's they are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::model::facts::instance::Instance;
use crate::model::ids::InstanceId;

/// The last listing by tag, and whether another is wanted.
#[derive(Default)]
pub struct Tagged {
    listing: Mutex<Arc<TagListing>>,
    is_wanted: AtomicBool,
}

/// One complete listing by tag.
#[derive(Default)]
pub struct TagListing {
    pub instances: BTreeMap<InstanceId, Instance>,
    /// The group of each that is in one.
    pub groups: BTreeMap<InstanceId, String>,
}

impl Tagged {
    pub fn listing(&self) -> Arc<TagListing> {
        self.listing.lock().clone()
    }

    pub fn store(&self, listing: TagListing) {
        *self.listing.lock() = Arc::new(listing);
    }

    /// The next read of the groups has to list the instances again, and not only ask where the known ones are.
    pub fn want_listing(&self) {
        self.is_wanted.store(true, Ordering::SeqCst);
    }

    pub fn take_wanted(&self) -> bool {
        self.is_wanted.swap(false, Ordering::SeqCst)
    }
}
