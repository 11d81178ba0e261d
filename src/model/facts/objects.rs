//! Our own two kinds, as they were read.

use std::sync::Arc;

use super::meta::Meta;
use crate::model::api::names;
use crate::model::api::policy::Settings;
use crate::model::api::policy_status::PolicyStatus;
use crate::model::api::retirement::Record;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub meta: Meta,
    pub settings: Result<Arc<Settings>, String>,
    pub status: PolicyStatus,
}

impl Policy {
    pub fn is_leaving(&self) -> bool {
        self.meta.is_deleting() || self.meta.has(names::RELEASED)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Retirement {
    pub meta: Meta,
    pub record: Record,
}
