//! Reads Cluster API's kinds. Both of its API versions read into the same types.

use crate::model::api::names::{self, capi};
use crate::model::time::secs;
use serde_json::Value;

use super::fields::{condition, instance, labelled_pool, listed};
use crate::k8s::raw::{Raw, field, items, text};
use crate::k8s::store::{Object, in_namespace, pool_term};
use crate::model::facts::cluster::Cluster;
use crate::model::facts::drain_rule::DrainRule;
use crate::model::facts::machine::{DeletionTimeouts, Machine, Remediation};
use crate::model::facts::pool::MachinePool;
use crate::model::time::{Span, Time};

impl Object for Cluster {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        Self {
            meta: raw.meta(),
            paused: raw.spec["paused"] == true,
            infrastructure: field(&raw.spec["infrastructureRef"]),
            control_plane: field(&raw.spec["controlPlaneRef"]),
        }
    }
}

impl Object for MachinePool {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let template = &raw.spec["template"];
        let is_v1beta2 = raw.status.get("initialization").is_some();
        Self {
            meta: raw.meta(),
            cluster: field(&raw.spec["clusterName"]),
            replicas: field(&raw.spec["replicas"]),
            infrastructure: field(&template["spec"]["infrastructureRef"]),
            template_labels: field(&template["metadata"]["labels"]),
            template_annotations: field(&template["metadata"]["annotations"]),
            bootstrap_secret: text(&template["spec"]["bootstrap"]["dataSecretName"]),
            version: text(&template["spec"]["version"]),
            ready_replicas: if is_v1beta2 {
                field(&raw.status["readyReplicas"])
            } else {
                None
            },
            failure_domains: field(&raw.spec["failureDomains"]),
            timeouts: timeouts(&template["spec"]),
            listed: listed(raw),
        }
    }

    fn index(&self) -> Vec<String> {
        let key = &self.meta.key;
        vec![
            pool_term(key),
            in_namespace(&key.namespace, "infra", &self.infrastructure.name),
        ]
    }
}

impl Object for Machine {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let conditions = &raw.status["conditions"];
        Self {
            meta: raw.meta(),
            cluster: field(&raw.spec["clusterName"]),
            instance: instance(&raw.spec["providerID"]),
            infrastructure: field(&raw.spec["infrastructureRef"]),
            node: text(&raw.status["nodeRef"]["name"]),
            provisioned: raw.status["initialization"]["infrastructureProvisioned"] == true
                || raw.status["infrastructureReady"] == true,
            ready: condition(conditions, "Ready") == Some("True"),
            remediation: remediation(items(conditions)),
            timeouts: timeouts(&raw.spec),
            copied_labels: copied(&raw.metadata.applied.0),
            copied_annotations: copied(&raw.metadata.applied.1),
        }
    }

    fn index(&self) -> Vec<String> {
        let mut terms = vec![in_namespace(
            &self.meta.key.namespace,
            "infra",
            &self.infrastructure.name,
        )];
        terms.extend(labelled_pool(&self.meta));
        if let Some(id) = self.instance.clone().or_else(|| self.instance_by_name()) {
            terms.push(id.to_string());
        }
        terms
    }
}

impl Object for DrainRule {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        Self {
            meta: raw.meta(),
            spec: field(&raw.spec),
        }
    }
}

/// What we applied, without what we put on every Machine.
fn copied(applied: &[String]) -> Vec<String> {
    let own = [
        capi::CLUSTER_NAME,
        capi::POOL_NAME,
        capi::WATCH_FILTER,
        names::POOL,
        names::WAKE,
        names::PRE_DRAIN_HOOK,
        names::PRE_TERMINATE_HOOK,
    ];
    applied
        .iter()
        .filter(|key| !own.contains(&key.as_str()))
        .cloned()
        .collect()
}

/// As in Cluster API, zero means no limit.
fn timeouts(machine_spec: &Value) -> DeletionTimeouts {
    let read = |name: &str| {
        let seconds = machine_spec["deletion"][format!("{name}Seconds")].as_i64();
        let span = seconds
            .map(secs)
            .or_else(|| machine_spec[name].as_str()?.parse().ok())?;
        Some(if span > Span::ZERO {
            span
        } else {
            Span::ENDLESS
        })
    };
    DeletionTimeouts {
        drain: read("nodeDrainTimeout"),
        volume_detach: read("nodeVolumeDetachTimeout"),
    }
}

/// A health check sets `OwnerRemediated` only while it allows remediation, and never takes it off or renews it.
/// So one that is older than the present illness says nothing about that.
fn remediation(conditions: &[Value]) -> Remediation {
    let find = |kind: &str| {
        conditions
            .iter()
            .find(|condition| condition["type"] == kind)
    };
    let changed_at = |condition: &Value| field::<Time>(&condition["lastTransitionTime"]);
    let Some(mark) = find("OwnerRemediated").filter(|mark| mark["status"] == "False") else {
        return Remediation::None;
    };
    if find("HealthCheckSucceeded")
        .is_some_and(|health| health["status"] == "True" || changed_at(health) > changed_at(mark))
    {
        return Remediation::Outdated(
            conditions
                .iter()
                .filter(|other| *other != mark)
                .cloned()
                .collect(),
        );
    }
    Remediation::Needed
}
