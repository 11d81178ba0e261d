//! Standalone mode: the hooks whose messages have reached the queue, and how much of that is stored.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::tagged::TagListing;
use crate::agent::wakes::{Change, Wakes};
use crate::model::facts::hook::Transition;
use crate::model::facts::notice::Path;
use crate::model::ids::Key;
use crate::plan::hooks::heard::{Heard, Hearing};

/// What has been heard, beside what the ConfigMap has.
pub struct HeardHooks {
    contents: Mutex<Contents>,
    stored_changed: Notify,
    wakes: Arc<Wakes>,
}

#[derive(Default)]
struct Contents {
    heard: Heard,
    /// `None` until the ConfigMap is read.
    stored: Option<Heard>,
    reading_is_denied: bool,
}

impl HeardHooks {
    pub fn new(wakes: Arc<Wakes>) -> Self {
        Self {
            contents: Mutex::default(),
            stored_changed: Notify::new(),
            wakes,
        }
    }

    pub fn hear(
        &self,
        pool: &Key,
        group: &str,
        name: &str,
        transition: Transition,
        path: Path,
    ) -> Hearing {
        let hearing = self
            .contents
            .lock()
            .heard
            .hear(group, name, transition, path);
        if hearing == Hearing::New {
            self.wakes.on(Change::HooksOutdated(pool));
            self.wakes.on(Change::PoolFacts(pool));
        }
        hearing
    }

    pub fn heard(&self) -> Heard {
        self.contents.lock().heard.clone()
    }

    /// What to write to the ConfigMap, if that is behind.
    pub fn unsaved(&self, listing: &TagListing) -> Option<Heard> {
        let mut contents = self.contents.lock();
        if *contents.stored.as_ref()? == contents.heard {
            return None;
        }
        contents
            .heard
            .keep_groups(&listing.groups.values().cloned().collect());
        Some(contents.heard.clone())
    }

    /// Takes in what the ConfigMap has, after a read or a write.
    pub fn set_stored(&self, stored: Heard) {
        let mut contents = self.contents.lock();
        contents.heard.add_stored(&stored);
        contents.stored = Some(stored);
        self.stored_changed.notify_waiters();
    }

    pub async fn until_stored(&self, group: &str, name: &str) {
        loop {
            let changed = self.stored_changed.notified();
            if self
                .contents
                .lock()
                .stored
                .as_ref()
                .is_some_and(|stored| stored.has(group, name))
            {
                return;
            }
            changed.await;
        }
    }

    /// Whether IAM keeps us from reading the hooks' definitions.
    pub fn reading_is_denied(&self) -> bool {
        self.contents.lock().reading_is_denied
    }

    pub fn set_reading_is_denied(&self, is_denied: bool) {
        self.contents.lock().reading_is_denied = is_denied;
    }
}
