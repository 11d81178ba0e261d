//! Our own two kinds, as they were read.

use std::cmp::Reverse;
use std::sync::Arc;

use super::meta::Meta;
use crate::model::api::names;
use crate::model::api::policy::Settings;
use crate::model::api::policy_status::PolicyStatus;
use crate::model::api::retirement::Record;
use crate::model::ids::{InstanceKey, Key};
use crate::model::time::Time;

/// A PoolPolicy.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub meta: Meta,
    /// If the spec is unreadable, its readable fields alone.
    pub settings: Arc<Settings>,
    /// Why the spec cannot be read whole, as when a later version has written it.
    pub unreadable: Option<String>,
    pub status: PolicyStatus,
}

impl Policy {
    /// Sorts first the one that wins a pool.
    pub fn rank(&self) -> (Reverse<i32>, Time, &Key) {
        (
            Reverse(self.settings.priority),
            self.meta.created,
            &self.meta.key,
        )
    }

    pub fn is_leaving(&self) -> bool {
        self.meta.is_deleting() || self.meta.has(names::RELEASED)
    }
}

/// A stored Retirement.
#[derive(Clone, Debug, PartialEq)]
pub struct Retirement {
    pub meta: Meta,
    pub record: Result<Record, UnreadableRecord>,
}

/// A Retirement with a value that this version does not know. It is shown, and never written or deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct UnreadableRecord {
    pub error: String,
    pub spec: serde_json::Value,
    pub status: serde_json::Value,
}

impl Retirement {
    /// `None` if it is finished or unreadable.
    pub fn open_record(&self) -> Option<&Record> {
        self.record
            .as_ref()
            .ok()
            .filter(|record| !record.is_finished())
    }

    pub fn instance_key(&self) -> Option<InstanceKey> {
        InstanceKey::of_retirement(&self.meta.key)
    }
}
