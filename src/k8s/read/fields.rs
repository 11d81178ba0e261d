//! The fields that several kinds have.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::k8s::raw::{Raw, items};
use crate::k8s::store::in_namespace;
use crate::model::api::names::capi;
use crate::model::facts::meta::Meta;
use crate::model::ids::InstanceId;

pub fn instance(provider_id: &Value) -> Option<InstanceId> {
    InstanceId::from_provider_id(provider_id.as_str()?)
}

pub fn condition<'a>(conditions: &'a Value, kind: &str) -> Option<&'a str> {
    items(conditions)
        .iter()
        .find(|condition| condition["type"] == kind)?["status"]
        .as_str()
}

/// The instances in a pool's `providerIDList`.
pub fn listed(raw: &Raw) -> BTreeSet<InstanceId> {
    items(&raw.spec["providerIDList"])
        .iter()
        .filter_map(instance)
        .collect()
}

/// The index term of the pool that an object's label names.
pub fn labelled_pool(meta: &Meta) -> Option<String> {
    Some(in_namespace(
        &meta.key.namespace,
        "pool",
        meta.label(capi::POOL_NAME)?,
    ))
}
