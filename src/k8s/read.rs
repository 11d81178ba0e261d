//! Turns API objects into the few fields that we keep. Both Cluster API versions read into the same types.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::kinds;
use super::raw::{Raw, field, items, text};
use super::store::{Object, in_namespace};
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

macro_rules! object {
    ($type:ty, $read:expr $(, $index:expr)?) => {
        impl Object for $type {
            fn meta(&self) -> &Meta {
                &self.meta
            }

            fn meta_mut(&mut self) -> &mut Meta {
                &mut self.meta
            }

            fn read(raw: &Raw) -> Self {
                ($read as fn(&Raw, Meta) -> Self)(raw, raw.meta())
            }

            $(fn index(&self) -> Vec<String> {
                ($index as fn(&Self) -> Vec<Option<String>>)(self).into_iter().flatten().collect()
            })?
        }
    };
}

fn instance(provider_id: &Value) -> Option<InstanceId> {
    InstanceId::from_provider_id(provider_id.as_str()?)
}

fn condition<'a>(conditions: &'a Value, kind: &str) -> Option<&'a str> {
    items(conditions)
        .iter()
        .find(|condition| condition["type"] == kind)?["status"]
        .as_str()
}

fn pool_term(meta: &Meta) -> Option<String> {
    meta.label(capi::POOL_NAME)
        .map(|label| in_namespace(&meta.key.namespace, "pool", label))
}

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

fn cloned(raw: &Raw, meta: &Meta) -> Option<Box<(String, Extras)>> {
    meta.annotation(capi::CLONED_FROM_KIND)
        .filter(|kind| kind.starts_with("AWSMachineTemplate."))?;
    Some(Box::new((
        meta.annotation(capi::CLONED_FROM_NAME)?.to_owned(),
        Extras::deserialize(&raw.spec).ok()?,
    )))
}

object!(MachineTemplate, |raw, meta| MachineTemplate {
    meta,
    extras: field(&raw.spec["template"]["spec"])
});

object!(Policy, |raw, meta| {
    let settings =
        Option::<Settings>::deserialize(&raw.spec).map_err(|error| line(&error.to_string(), 300));
    Policy {
        meta,
        settings: settings.map(|settings| Arc::new(settings.unwrap_or_default())),
        status: field(&raw.status),
    }
});

object!(
    Retirement,
    |raw, meta| {
        // What cannot be read must not pass for a person's order, which is what an empty spec is.
        let spec = Option::deserialize(&raw.spec)
            .map_or_else(|_| Record::by_agent().spec, Option::unwrap_or_default);
        Retirement {
            meta,
            record: Record {
                spec,
                status: field(&raw.status),
            },
        }
    },
    |this| vec![this.record.spec.pool.as_ref().map(|pool| in_namespace(
        &this.meta.key.namespace,
        "pool",
        &pool_label(pool)
    ))]
);

object!(Namespace, |_, meta| Namespace {
    meta: Meta {
        annotations: Default::default(),
        ..meta
    }
});

object!(Cluster, |raw, meta| Cluster {
    meta,
    paused: raw.spec["paused"] == true,
    infrastructure: field(&raw.spec["infrastructureRef"]),
    control_plane: field(&raw.spec["controlPlaneRef"]),
});

object!(AwsCluster, |raw, meta| AwsCluster {
    meta,
    region: text(&raw.spec["region"]),
    identity: field(&raw.spec["identityRef"]),
    eks_name: text(&raw.spec["eksClusterName"]),
    defaults: Arc::new(ClusterDefaults {
        is_eks: raw.kind == kinds::AWS_CONTROL_PLANE.kind,
        tags: field(&raw.spec["additionalTags"]),
        image_lookup_format: field(&raw.spec["imageLookupFormat"]),
        image_lookup_org: field(&raw.spec["imageLookupOrg"]),
        image_lookup_base_os: field(&raw.spec["imageLookupBaseOS"]),
        subnets: field(&raw.spec["network"]["subnets"]),
        security_groups: security_groups(&raw.status["networkStatus"]["securityGroups"]),
    }),
});

object!(Identity, |raw, meta| Identity {
    meta,
    allowed: field(&raw.spec["allowedNamespaces"]),
    role: raw.spec.get("roleARN").map(|_| field(&raw.spec)),
    source: field(&raw.spec["sourceIdentityRef"]),
    secret: raw.spec.get("secretRef").map(field),
});

object!(
    MachinePool,
    |raw, meta| MachinePool {
        meta,
        cluster: field(&raw.spec["clusterName"]),
        replicas: field(&raw.spec["replicas"]),
        infrastructure: field(&raw.spec["template"]["spec"]["infrastructureRef"]),
        template_labels: field(&raw.spec["template"]["metadata"]["labels"]),
        template_annotations: field(&raw.spec["template"]["metadata"]["annotations"]),
        bootstrap_secret: text(&raw.spec["template"]["spec"]["bootstrap"]["dataSecretName"]),
        version: text(&raw.spec["template"]["spec"]["version"]),
        ready_replicas: raw
            .status
            .get("initialization")
            .and_then(|_| field(&raw.status["readyReplicas"])),
        failure_domains: field(&raw.spec["failureDomains"]),
        listed: items(&raw.spec["providerIDList"])
            .iter()
            .filter_map(instance)
            .collect(),
    },
    |this| {
        let key = &this.meta.key;
        vec![
            Some(in_namespace(&key.namespace, "pool", &pool_label(&key.name))),
            Some(in_namespace(
                &key.namespace,
                "infra",
                &this.infrastructure.name,
            )),
        ]
    }
);

object!(InfraPool, |raw, meta| InfraPool {
    meta,
    managed: raw.kind == kinds::AWS_MANAGED_MACHINE_POOL.kind,
    node_group: text(&raw.spec["eksNodegroupName"]),
    listed: items(&raw.spec["providerIDList"])
        .iter()
        .filter_map(instance)
        .collect(),
    hooks: field(&raw.spec["lifecycleHooks"]),
    hooks_claimed: raw.metadata.hooks_claimed,
    tags: field(&raw.spec["additionalTags"]),
    has_machine_kind: text(&raw.status["infrastructureMachineKind"]).is_some(),
    machine_kind_claimed: raw.metadata.machine_kind_claimed,
    spec: pool_spec(&raw.spec),
    refresh: field(&raw.spec["refreshPreferences"]),
    provider_id: text(&raw.spec["providerID"]),
    provider_ids: field(&raw.spec["providerIDList"]),
    status: [
        "ready",
        "replicas",
        "conditions",
        "launchTemplateID",
        "launchTemplateVersion"
    ]
    .map(|name| (name, raw.status[name].clone()))
    .into_iter()
    .collect(),
});

object!(
    Machine,
    |raw, meta| {
        let conditions = &raw.status["conditions"];
        Machine {
            meta,
            cluster: field(&raw.spec["clusterName"]),
            instance: instance(&raw.spec["providerID"]),
            infrastructure: field(&raw.spec["infrastructureRef"]),
            node: text(&raw.status["nodeRef"]["name"]),
            provisioned: raw.status["initialization"]["infrastructureProvisioned"] == true
                || raw.status["infrastructureReady"] == true,
            ready: condition(conditions, "Ready") == Some("True"),
            needs_remediation: condition(conditions, "OwnerRemediated") == Some("False")
                && condition(conditions, "HealthCheckSucceeded") != Some("True"),
        }
    },
    |this| {
        // Until Cluster API copies the provider id, only the name tells which instance it is.
        let named = || {
            this.meta
                .label(capi::POOL_NAME)
                .and(InstanceId::from_pair_name(&this.meta.key.name))
        };
        let id = this
            .instance
            .clone()
            .or_else(named)
            .map(|id| id.to_string());
        vec![
            id,
            pool_term(&this.meta),
            Some(in_namespace(
                &this.meta.key.namespace,
                "infra",
                &this.infrastructure.name,
            )),
        ]
    }
);

object!(
    AwsMachine,
    |raw, meta| AwsMachine {
        cloned: cloned(raw, &meta),
        meta,
        instance: instance(&raw.spec["providerID"]),
        generated_name: raw.metadata.generate_name.is_some(),
        status: field(&raw.status)
    },
    |this| {
        let made_by_capa = pool_term(&this.meta)
            .filter(|_| this.generated_name)
            .map(|pool| format!("{pool}/capa"));
        let template = this
            .cloned
            .as_ref()
            .map(|cloned| in_namespace(&this.meta.key.namespace, "template", &cloned.0));
        vec![
            this.instance.as_ref().map(InstanceId::to_string),
            pool_term(&this.meta),
            made_by_capa,
            template,
        ]
    }
);

object!(DrainRule, |raw, meta| DrainRule {
    meta,
    spec: field(&raw.spec)
});

object!(
    Node,
    |raw, mut meta| {
        let names = [
            Some(meta.key.name.as_str()),
            meta.label("kubernetes.io/hostname"),
        ]
        .into_iter()
        .flatten();
        let hostnames = names
            .filter(|_| text(&raw.spec["providerID"]).is_none())
            .map(str::to_owned)
            .collect();
        let is_control_plane = meta
            .labels
            .contains_key("node-role.kubernetes.io/control-plane");
        meta.labels
            .retain(|key, _| key == node::EXCLUDE_FROM_LOAD_BALANCERS);
        meta.annotations
            .retain(|key, _| key == names::NODE_MARKS || key == node::SCALE_DOWN_DISABLED);
        Node {
            meta,
            hostnames,
            is_control_plane,
            instance: instance(&raw.spec["providerID"]),
            cordoned: raw.spec["unschedulable"] == true,
            taints: field(&raw.spec["taints"]),
            readiness: match condition(&raw.status["conditions"], "Ready") {
                Some("True") => Readiness::Ready,
                Some("Unknown") => Readiness::Unreachable,
                _ => Readiness::NotReady,
            },
            attached_volumes: items(&raw.status["volumesAttached"])
                .iter()
                .filter_map(|volume| text(&volume["name"]))
                .collect(),
        }
    },
    |this| this
        .hostnames
        .iter()
        .map(|name| Some(format!("host/{name}")))
        .chain([this.instance.as_ref().map(InstanceId::to_string)])
        .collect()
);

object!(Pod, |raw, mut meta| {
    let bound_to_node = meta.has("kubernetes.io/config.mirror")
        || meta.controller_kind.as_deref() == Some("DaemonSet");
    let do_not_disrupt = meta.annotation("karpenter.sh/do-not-disrupt") == Some("true")
        || meta.annotation("cluster-autoscaler.kubernetes.io/safe-to-evict") == Some("false");
    meta.annotations.clear();
    let claim = |volume: &Value| match volume.get("ephemeral") {
        Some(_) => Some(format!("{}-{}", meta.key.name, volume["name"].as_str()?)),
        None => text(&volume["persistentVolumeClaim"]["claimName"]),
    };
    Pod {
        bound_to_node,
        do_not_disrupt,
        has_local_data: items(&raw.spec["volumes"])
            .iter()
            .any(|volume| volume.get("emptyDir").is_some()),
        finished: raw.status["phase"] == "Succeeded" || raw.status["phase"] == "Failed",
        grace: secs(
            raw.metadata
                .deletion_grace_period_seconds
                .or(raw.spec["terminationGracePeriodSeconds"].as_i64())
                .unwrap_or(30),
        ),
        claims: items(&raw.spec["volumes"])
            .iter()
            .filter_map(claim)
            .collect(),
        meta,
    }
});

object!(Secret, |raw, meta| Secret {
    meta,
    data: field::<std::collections::BTreeMap<String, k8s_openapi::ByteString>>(&raw.data)
        .into_iter()
        .map(|(key, value)| (key, value.0))
        .collect()
});
