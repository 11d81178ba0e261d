//! Reads the kinds of Cluster API's AWS provider.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::fields::{instance, labelled_pool, listed};
use crate::k8s::kinds;
use crate::k8s::raw::{Raw, field, text};
use crate::k8s::store::{Object, in_namespace};
use crate::model::api::names::capi;
use crate::model::api::selector::Labels;
use crate::model::facts::cluster::{AllowedNamespaces, AwsCluster, Identity};
use crate::model::facts::machine::{AwsMachine, Extras, MachineTemplate};
use crate::model::facts::meta::Meta;
use crate::model::facts::pool::{InfraKind, InfraPool};
use crate::model::facts::pool_spec::{ClusterDefaults, PoolSpec};
use crate::model::ids::InstanceId;
use crate::model::text::line;

fn security_groups(by_role: &Value) -> Labels {
    by_role
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(role, group)| Some((role.clone(), text(&group["id"])?)))
        .collect()
}

fn pool_spec(spec: &Value) -> Result<Arc<PoolSpec>, String> {
    let read_elsewhere = [
        "providerID",
        "providerIDList",
        "additionalTags",
        "lifecycleHooks",
    ];
    let rest = spec
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !read_elsewhere.contains(&name.as_str()));
    let parsed = serde_json::from_value(
        rest.map(|(name, value)| (name.clone(), value.clone()))
            .collect(),
    );
    parsed.map(Arc::new).map_err(|error| {
        let error = error.to_string();
        format!(
            "the spec is not supported: {}",
            line(error.split(", expected").next().unwrap_or_default(), 200)
        )
    })
}

fn pins_image(template: &Value) -> bool {
    text(&template["ami"]["id"]).is_some()
        || text(&template["imageLookupFormat"]).is_some_and(|format| !format.contains("K8sVersion"))
}

fn cloned(raw: &Raw, meta: &Meta) -> Option<Box<(String, Extras)>> {
    meta.annotation(capi::CLONED_FROM_KIND)
        .filter(|kind| kind.starts_with("AWSMachineTemplate."))?;
    Some(Box::new((
        meta.annotation(capi::CLONED_FROM_NAME)?.to_owned(),
        Extras::deserialize(&raw.spec).ok()?,
    )))
}

impl Object for MachineTemplate {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        Self {
            meta: raw.meta(),
            extras: field(&raw.spec["template"]["spec"]),
        }
    }
}

impl Object for AwsCluster {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let defaults = ClusterDefaults {
            is_eks: raw.kind == kinds::AWS_CONTROL_PLANE.kind,
            bucket: field(&raw.spec["s3Bucket"]),
            tags: field(&raw.spec["additionalTags"]),
            image_lookup_format: field(&raw.spec["imageLookupFormat"]),
            image_lookup_org: field(&raw.spec["imageLookupOrg"]),
            image_lookup_base_os: field(&raw.spec["imageLookupBaseOS"]),
            subnets: field(&raw.spec["network"]["subnets"]),
            security_groups: security_groups(&raw.status["networkStatus"]["securityGroups"]),
        };
        Self {
            meta: raw.meta(),
            region: text(&raw.spec["region"]),
            identity: field(&raw.spec["identityRef"]),
            eks_name: text(&raw.spec["eksClusterName"]),
            defaults: Arc::new(defaults),
        }
    }
}

impl Object for Identity {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let given = &raw.spec["allowedNamespaces"];
        let parts = [
            &given["list"],
            &given["selector"]["matchLabels"],
            &given["selector"]["matchExpressions"],
        ];
        Self {
            meta: raw.meta(),
            allowed: field::<Option<AllowedNamespaces>>(given).map(|allowed| AllowedNamespaces {
                is_restricted: parts.iter().any(|part| !part.is_null()),
                ..allowed
            }),
            role: raw.spec.get("roleARN").map(|_| field(&raw.spec)),
            source: field(&raw.spec["sourceIdentityRef"]),
            secret: raw.spec.get("secretRef").map(field),
        }
    }
}

impl Object for InfraPool {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let kind = if raw.kind == kinds::AWS_MANAGED_MACHINE_POOL.kind {
            InfraKind::NodeGroup
        } else {
            InfraKind::Group
        };
        let ours_under_full = [
            "ready",
            "replicas",
            "conditions",
            "launchTemplateID",
            "launchTemplateVersion",
        ];
        Self {
            meta: raw.meta(),
            kind,
            node_group: text(&raw.spec["eksNodegroupName"]),
            listed: listed(raw),
            hooks: field(&raw.spec["lifecycleHooks"]),
            hooks_claimed: raw.metadata.hooks_claimed,
            tags: field(&raw.spec["additionalTags"]),
            has_machine_kind: text(&raw.status["infrastructureMachineKind"]).is_some(),
            machine_kind_claimed: raw.metadata.machine_kind_claimed,
            spec: pool_spec(&raw.spec),
            refresh: field(&raw.spec["refreshPreferences"]),
            pins_image: pins_image(&raw.spec["awsLaunchTemplate"]),
            provider_id: text(&raw.spec["providerID"]),
            provider_ids: field(&raw.spec["providerIDList"]),
            status: Value::from_iter(ours_under_full.map(|name| (name, raw.status[name].clone()))),
        }
    }
}

impl Object for AwsMachine {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let meta = raw.meta();
        Self {
            cloned: cloned(raw, &meta),
            meta,
            instance: instance(&raw.spec["providerID"]),
            generated_name: raw.metadata.generate_name.is_some(),
            status: field(&raw.status),
        }
    }

    fn index(&self) -> Vec<String> {
        let mut terms = Vec::from_iter(self.instance.as_ref().map(InstanceId::to_string));
        if let Some(pool) = labelled_pool(&self.meta) {
            // Only CAPA generates the names of a pool's AWSMachines.
            if self.generated_name {
                terms.push(format!("{pool}/capa"));
            }
            terms.push(pool);
        }
        if let Some((template, _)) = self.cloned.as_deref() {
            terms.push(in_namespace(&self.meta.key.namespace, "template", template));
        }
        terms
    }
}
