//! Standalone mode: the instances that carry the managed tag, whichever cluster's they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::inventory::Trigger;
use crate::model::facts::instance::Instance;
use crate::model::ids::InstanceId;
use crate::model::time::Time;

/// The last listing by tag, and what has been found since.
#[derive(Default)]
pub struct Tagged(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    listing: Arc<TagListing>,
    find: Option<Find>,
    /// What made the next listing due, if it was not an event.
    trigger: Option<Trigger>,
    failure: Option<String>,
}

/// The tagged instances, once Auto Scaling has been asked where they are.
#[derive(Default)]
pub struct TagListing {
    pub instances: BTreeMap<InstanceId, Arc<Instance>>,
    /// The group of each that is in one.
    pub groups: BTreeMap<InstanceId, String>,
}

/// Tagged instances as EC2 has just described them.
#[derive(Clone)]
pub struct Find {
    pub instances: BTreeMap<InstanceId, Arc<Instance>>,
    pub read_at: Time,
    pub extent: Extent,
}

/// Whether an instance that a `Find` lacks is known not to have the tag.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Complete,
    Partial,
}

impl Tagged {
    pub fn listing(&self) -> Arc<TagListing> {
        self.0.lock().listing.clone()
    }

    pub fn store(&self, listing: TagListing) {
        self.0.lock().listing = Arc::new(listing);
    }

    /// Leaves it for the next read of the groups. A complete one replaces what is there, and a partial one adds to it.
    pub fn offer(&self, find: Find) {
        match &mut self.0.lock().find {
            Some(waiting) if find.extent == Extent::Partial || find.read_at < waiting.read_at => {
                waiting.instances.extend(find.instances)
            }
            place => *place = Some(find),
        }
    }

    pub fn take_find(&self) -> Option<Find> {
        self.0.lock().find.take()
    }

    pub fn set_trigger(&self, trigger: Trigger) {
        self.0.lock().trigger = Some(trigger);
    }

    pub fn take_trigger(&self) -> Trigger {
        self.0.lock().trigger.take().unwrap_or(Trigger::Event)
    }

    /// Why the last listing failed.
    pub fn failure(&self) -> Option<String> {
        self.0.lock().failure.clone()
    }

    pub fn set_failure(&self, failure: Option<String>) {
        self.0.lock().failure = failure;
    }
}
