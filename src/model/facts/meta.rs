//! An object's metadata, and edits to it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::model::api::names::{self, capi};
use crate::model::api::selector::Labels;
use crate::model::ids::Key;
use crate::model::time::Time;

/// The part of an object's metadata that we read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    pub key: Key,
    pub uid: String,
    pub version: Version,
    pub generation: i64,
    pub created: Time,
    /// For a pod, the end of its grace period.
    pub deletion: Option<Time>,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    pub controller_kind: Option<String>,
}

impl Meta {
    pub fn is_deleting(&self) -> bool {
        self.deletion.is_some()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// The names that `Edit::list` has put into an annotation.
    pub fn list(&self, key: &str) -> BTreeSet<String> {
        let names = self.annotation(key).unwrap_or_default();
        names.split_terminator(',').map(str::to_owned).collect()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn has(&self, annotation: &str) -> bool {
        self.annotations.contains_key(annotation)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    pub fn is_paused_by_user(&self) -> bool {
        self.annotation(capi::PAUSED)
            .is_some_and(|value| value != names::AGENT)
            || self.has(capi::DELETE_FOR_MOVE)
    }

    pub fn edit(&self) -> Edit {
        Edit {
            of: self.clone(),
            annotations: BTreeMap::new(),
            finalizers: None,
        }
    }
}

/// A resourceVersion. All compare equal, so that a change to a field that we do not read wakes nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Version(pub u64);

impl PartialEq for Version {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A change to an object's metadata. It holds only what differs, so an empty one needs no write.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub of: Meta,
    pub annotations: BTreeMap<String, Option<String>>,
    pub finalizers: Option<Vec<String>>,
}

impl Edit {
    pub fn annotate(mut self, key: &str, value: Option<&str>) -> Self {
        if self.of.annotation(key) != value {
            self.annotations
                .insert(key.to_owned(), value.map(str::to_owned));
        }
        self
    }

    pub fn set(self, key: &str, value: &str) -> Self {
        self.annotate(key, Some(value))
    }

    pub fn unset(self, key: &str) -> Self {
        self.annotate(key, None)
    }

    /// A set of names in one annotation, which an empty set removes.
    pub fn list(self, key: &str, names: BTreeSet<String>) -> Self {
        if names.is_empty() {
            self.unset(key)
        } else {
            self.set(key, &Vec::from_iter(names).join(","))
        }
    }

    pub fn add_finalizer(mut self, name: &str) -> Self {
        // The API server refuses new finalizers on a deleted object.
        if !self.of.has_finalizer(name) && !self.of.is_deleting() {
            self.finalizers
                .get_or_insert_with(|| self.of.finalizers.clone())
                .push(name.to_owned());
        }
        self
    }

    pub fn remove_finalizer(mut self, name: &str) -> Self {
        if self.of.has_finalizer(name) {
            self.finalizers
                .get_or_insert_with(|| self.of.finalizers.clone())
                .retain(|finalizer| finalizer != name);
        }
        self
    }

    pub fn apply(&self, meta: &mut Meta) {
        for (key, value) in &self.annotations {
            match value {
                Some(value) => meta.annotations.insert(key.clone(), value.clone()),
                None => meta.annotations.remove(key),
            };
        }
        if let Some(finalizers) = &self.finalizers {
            meta.finalizers.clone_from(finalizers);
        }
    }

    pub fn needed(self) -> Option<Self> {
        (!self.annotations.is_empty() || self.finalizers.is_some()).then_some(self)
    }
}

/// Another object, by kind and name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
}
