//! Reads the kinds that Kubernetes itself has.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde_json::Value;

use super::fields::{condition, instance};
use crate::k8s::raw::{Raw, field, items, text};
use crate::k8s::store::Object;
use crate::model::api::names;
use crate::model::api::names::node;
use crate::model::facts::cluster::{Namespace, Secret};
use crate::model::facts::workload::{Node, Pod, Readiness};
use crate::model::ids::InstanceId;
use crate::model::time::secs;

impl Object for Namespace {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let mut meta = raw.meta();
        meta.annotations.clear();
        Self { meta }
    }
}

impl Object for Node {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let mut meta = raw.meta();
        let mut hostnames = Vec::new();
        if text(&raw.spec["providerID"]).is_none() {
            hostnames.push(meta.key.name.clone());
            hostnames.extend(meta.label("kubernetes.io/hostname").map(str::to_owned));
        }
        let is_control_plane = meta
            .labels
            .contains_key("node-role.kubernetes.io/control-plane");
        meta.labels
            .retain(|key, _| key == node::EXCLUDE_FROM_LOAD_BALANCERS);
        meta.annotations
            .retain(|key, _| key == names::NODE_MARKS || key == node::SCALE_DOWN_DISABLED);
        Self {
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
    }

    fn index(&self) -> Vec<String> {
        let mut terms: Vec<String> = self
            .hostnames
            .iter()
            .map(|name| format!("host/{name}"))
            .collect();
        terms.extend(self.instance.as_ref().map(InstanceId::to_string));
        terms
    }
}

impl Object for Pod {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let mut meta = raw.meta();
        let bound_to_node = meta.has("kubernetes.io/config.mirror")
            || meta.controller_kind.as_deref() == Some("DaemonSet");
        let do_not_disrupt = meta.annotation("karpenter.sh/do-not-disrupt") == Some("true")
            || meta.annotation("cluster-autoscaler.kubernetes.io/safe-to-evict") == Some("false");
        meta.annotations.clear();
        let volumes = items(&raw.spec["volumes"]);
        let claim = |volume: &Value| match volume.get("ephemeral") {
            Some(_) => Some(format!("{}-{}", meta.key.name, volume["name"].as_str()?)),
            None => text(&volume["persistentVolumeClaim"]["claimName"]),
        };
        let grace = raw
            .metadata
            .deletion_grace_period_seconds
            .or(raw.spec["terminationGracePeriodSeconds"].as_i64());
        Self {
            bound_to_node,
            do_not_disrupt,
            has_local_data: volumes
                .iter()
                .any(|volume| volume.get("emptyDir").is_some()),
            finished: raw.status["phase"] == "Succeeded" || raw.status["phase"] == "Failed",
            grace: secs(grace.unwrap_or(30)),
            claims: volumes.iter().filter_map(claim).collect(),
            meta,
        }
    }
}

impl Object for Secret {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let data: BTreeMap<String, ByteString> = field(&raw.data);
        Self {
            meta: raw.meta(),
            data: data
                .into_iter()
                .map(|(key, value)| (key, value.0))
                .collect(),
        }
    }
}
