//! Watches that several retirements share, and that end with the last of them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::store::Store;
use crate::runtime::Task;

/// A store that is kept current for as long as this exists.
pub struct Followed<T> {
    pub store: Arc<Store<T>>,
    pub(super) _task: Task,
}

/// One watch for each namespace that somebody needs.
pub struct ByNamespace<T>(Mutex<BTreeMap<String, Weak<Followed<T>>>>);

impl<T> ByNamespace<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn share(&self, namespace: &str, start: impl FnOnce() -> Followed<T>) -> Arc<Followed<T>> {
        let mut shared = self.0.lock();
        shared.retain(|_, followed| followed.strong_count() > 0);
        if let Some(followed) = shared.get(namespace).and_then(Weak::upgrade) {
            return followed;
        }
        let followed = Arc::new(start());
        shared.insert(namespace.to_owned(), Arc::downgrade(&followed));
        followed
    }
}
