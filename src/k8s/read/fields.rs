//! The fields that several kinds have.

use std::sync::Arc;
use serde::Deserialize;
use serde_json::Value;
use crate::model::api::names::{self, capi, node};
use crate::model::api::policy::Settings;
use crate::model::api::retirement::Record;
use crate::model::api::selector::Labels;
use crate::model::facts::cluster::{AwsCluster, Cluster, Identity, Namespace, Secret};
use crate::model::facts::drain_rule::DrainRule;
use crate::model::facts::machine::{AwsMachine, Extras, Machine, MachineTemplate};
use crate::model::facts::meta::Meta;
use crate::model::facts::objects::*;
use crate::model::facts::pool::{InfraPool, MachinePool};
use crate::model::facts::pool_spec::{ClusterDefaults, PoolSpec};
use crate::model::facts::workload::{Node, Pod, Readiness};
use crate::model::ids::{InstanceId, pool_label};
use crate::model::text::line;
use crate::model::time::secs;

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
pub fn listed(raw: &Raw) -> BTreeSet<InstanceId> { items(&raw.spec["providerIDList"]).iter().filter_map(instance).collect() }

/// The index term of the pool that an object's label names.
pub fn labelled_pool(meta: &Meta) -> Option<String> { Some(in_namespace(&meta.key.namespace, "pool", meta.label(capi::POOL_NAME)?)) }
