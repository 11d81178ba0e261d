//! An object's metadata without its managed fields, which take longer to parse than all the rest.

use std::collections::BTreeMap;
use std::ops::Deref;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::api::names;

/// `ObjectMeta`, with its managed fields reduced to the two claims that we check.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Wire")]
pub struct Metadata {
    pub object: ObjectMeta,
    /// A field manager other than ours has `spec.lifecycleHooks`.
    pub hooks_claimed: bool,
    /// Or `status.infrastructureMachineKind`.
    pub machine_kind_claimed: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire {
    name: Option<String>,
    generate_name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
    managed_fields: Option<Vec<Claim>>,
}

#[derive(Deserialize)]
struct Claim {
    manager: Option<String>,
    #[serde(rename = "fieldsV1")]
    fields: Option<Parts>,
}

#[derive(Deserialize)]
struct Parts {
    #[serde(rename = "f:spec")]
    spec: Option<Fields>,
    #[serde(rename = "f:status")]
    status: Option<Fields>,
}

#[derive(Deserialize)]
struct Fields {
    #[serde(rename = "f:lifecycleHooks")]
    hooks: Option<IgnoredAny>,
    #[serde(rename = "f:infrastructureMachineKind")]
    machine_kind: Option<IgnoredAny>,
}

impl From<Wire> for Metadata {
    fn from(wire: Wire) -> Self {
        let claims = wire.managed_fields.iter().flatten();
        let others = claims
            .filter(|claim| claim.manager.as_deref() != Some(names::AGENT))
            .flat_map(|claim| &claim.fields);
        Self {
            hooks_claimed: others
                .clone()
                .flat_map(|parts| &parts.spec)
                .any(|spec| spec.hooks.is_some()),
            machine_kind_claimed: others
                .flat_map(|parts| &parts.status)
                .any(|status| status.machine_kind.is_some()),
            object: ObjectMeta {
                name: wire.name,
                generate_name: wire.generate_name,
                namespace: wire.namespace,
                uid: wire.uid,
                resource_version: wire.resource_version,
                generation: wire.generation,
                creation_timestamp: wire.creation_timestamp,
                deletion_timestamp: wire.deletion_timestamp,
                deletion_grace_period_seconds: wire.deletion_grace_period_seconds,
                labels: wire.labels,
                annotations: wire.annotations,
                finalizers: wire.finalizers,
                owner_references: wire.owner_references,
                ..ObjectMeta::default()
            },
        }
    }
}

impl Deref for Metadata {
    type Target = ObjectMeta;

    fn deref(&self) -> &ObjectMeta {
        &self.object
    }
}
