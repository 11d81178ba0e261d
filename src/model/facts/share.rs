//! What one of several agents looks after.

use super::meta::Meta;
use crate::model::api::names::capi;

/// The part of the cluster that this agent looks after.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    pub namespace: Option<String>,
    pub watch_filter: Option<String>,
    /// There is no Cluster API, or it is none of our business.
    pub standalone: bool,
}

impl Share {
    pub fn includes(&self, meta: &Meta) -> bool {
        self.watch_filter.is_none()
            || meta.label(capi::WATCH_FILTER) == self.watch_filter.as_deref()
    }
}
