//! Any object, before it is read. No content can fail to parse as this, so one odd object never breaks a list.

use std::borrow::Cow;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::{ApiResource, DynamicResourceScope};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::metadata::Metadata;
use crate::model::facts::meta::{Meta, Version};
use crate::model::ids::Key;
use crate::model::time::Time;

/// An object of any kind, with its contents left as JSON. `Debug` shows only its key.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Raw {
    pub kind: String,
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Value,
    pub data: Value,
}

impl fmt::Debug for Raw {
    /// It may be a Secret.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.key().fmt(f)
    }
}

impl Raw {
    pub fn key(&self) -> Key {
        Key::new(
            self.metadata.namespace.as_deref().unwrap_or_default(),
            self.metadata.name.as_deref().unwrap_or_default(),
        )
    }

    pub fn version(&self) -> u64 {
        self.metadata
            .resource_version
            .as_deref()
            .and_then(|text| text.parse().ok())
            .unwrap_or(0)
    }

    pub fn meta(&self) -> Meta {
        let meta = &self.metadata;
        let annotations = meta
            .annotations
            .iter()
            .flatten()
            .filter(|(key, _)| *key != "kubectl.kubernetes.io/last-applied-configuration");
        let controller = meta
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.controller == Some(true));
        Meta {
            key: self.key(),
            uid: meta.uid.clone().unwrap_or_default(),
            version: Version(self.version()),
            generation: meta.generation.unwrap_or(0),
            created: meta
                .creation_timestamp
                .as_ref()
                .map(|time| Time(time.0.as_millisecond()))
                .unwrap_or_default(),
            deletion: meta
                .deletion_timestamp
                .as_ref()
                .map(|time| Time(time.0.as_millisecond())),
            labels: meta.labels.clone().unwrap_or_default(),
            annotations: annotations
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            finalizers: meta.finalizers.clone().unwrap_or_default(),
            controller_kind: controller.map(|owner| owner.kind.clone()),
        }
    }
}

/// A field of the wrong shape reads as unset.
pub fn field<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

pub fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl kube::Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata.object
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata.object
    }
}
