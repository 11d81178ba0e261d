//! An object's metadata without its managed fields, which take longer to parse than all the rest.

use std::collections::BTreeMap;
use std::ops::Deref;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::api::names;

/// `ObjectMeta`, with its managed fields reduced to the claims that we check.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Wire")]
pub struct Metadata {
    pub object: ObjectMeta,
    /// A field manager other than ours has `spec.lifecycleHooks`.
    pub hooks_claimed: bool,
    /// Or `status.infrastructureMachineKind`.
    pub machine_kind_claimed: bool,
    /// The first field manager other than ours that has any of `spec`.
    pub spec_manager: Option<String>,
    /// The keys of the labels and the annotations that we have applied.
    pub applied: (Vec<String>, Vec<String>),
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
    operation: Option<String>,
    #[serde(rename = "fieldsV1")]
    fields: Option<Parts>,
}

#[derive(Deserialize)]
struct Parts {
    #[serde(rename = "f:metadata")]
    metadata: Option<Keys>,
    #[serde(rename = "f:spec")]
    spec: Option<Fields>,
    #[serde(rename = "f:status")]
    status: Option<Fields>,
}

#[derive(Deserialize)]
struct Keys {
    #[serde(default, rename = "f:labels")]
    labels: BTreeMap<String, IgnoredAny>,
    #[serde(default, rename = "f:annotations")]
    annotations: BTreeMap<String, IgnoredAny>,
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
        let (ours, theirs): (Vec<_>, Vec<_>) =
            claims.partition(|claim| claim.manager.as_deref() == Some(names::AGENT));
        let others = theirs.iter().flat_map(|claim| &claim.fields);
        let applied = ours
            .iter()
            .find(|claim| claim.operation.as_deref() == Some("Apply"));
        let applied = applied.and_then(|claim| claim.fields.as_ref()?.metadata.as_ref());
        let keys = |fields: &BTreeMap<String, IgnoredAny>| {
            fields
                .keys()
                .filter_map(|key| Some(key.strip_prefix("f:")?.to_owned()))
                .collect()
        };
        let has_spec = |claim: &&&Claim| {
            claim
                .fields
                .as_ref()
                .is_some_and(|parts| parts.spec.is_some())
        };
        Self {
            spec_manager: theirs
                .iter()
                .find(has_spec)
                .and_then(|claim| claim.manager.clone()),
            applied: applied
                .map(|held| (keys(&held.labels), keys(&held.annotations)))
                .unwrap_or_default(),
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
