//! Reads the kinds that Kubernetes itself has.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde_json::Value;

use super::fields::{condition, instance};
use crate::k8s::raw::{Raw, field, items, text};
use crate::k8s::store::Object;
use crate::k8s::workload::{ANONYMOUS, NO_AWS_ID, alias_term};
use crate::model::api::names;
use crate::model::api::names::node;
use crate::model::facts::cluster::{Namespace, Secret};
use crate::model::facts::meta::Meta;
use crate::model::facts::workload::{Node, Pod, Readiness};
use crate::model::ids::InstanceId;
use crate::model::time::{Time, secs};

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
        let instance = instance(&raw.spec["providerID"]);
        let mut aliases = Vec::new();
        let mut is_anonymous = false;
        if instance.is_none() {
            for address in items(&raw.status["addresses"]) {
                if address["type"] == "InternalIP" || address["type"] == "InternalDNS" {
                    aliases.extend(text(&address["address"]));
                }
            }
            let mut names = vec![meta.key.name.clone()];
            names.extend(meta.label("kubernetes.io/hostname").map(str::to_owned));
            is_anonymous = aliases.is_empty()
                && !names
                    .iter()
                    .any(|name| name.starts_with("ip-") || name.starts_with("i-"));
            aliases.extend(names);
        }
        let zone = raw.spec["providerID"]
            .as_str()
            .and_then(|id| id.rsplit('/').nth(1));
        let is_control_plane = meta
            .labels
            .contains_key("node-role.kubernetes.io/control-plane");
        meta.labels
            .retain(|key, _| key == node::EXCLUDE_FROM_LOAD_BALANCERS);
        meta.annotations
            .retain(|key, _| key == names::NODE_MARKS || key == node::SCALE_DOWN_DISABLED);
        Self {
            meta,
            aliases,
            is_anonymous: is_anonymous && !is_control_plane,
            is_control_plane,
            instance,
            zone: zone.unwrap_or_default().to_owned(),
            cordoned: raw.spec["unschedulable"] == true,
            taints: field(&raw.spec["taints"]),
            readiness: match condition(&raw.status["conditions"], "Ready") {
                Some("True") => Readiness::Ready,
                Some("Unknown") => Readiness::Unreachable,
                _ => Readiness::NotReady,
            },
            conditions: items(&raw.status["conditions"])
                .iter()
                .filter_map(|condition| text(&condition["type"]).zip(text(&condition["status"])))
                .collect(),
            attached_volumes: items(&raw.status["volumesAttached"])
                .iter()
                .filter_map(|volume| text(&volume["name"]))
                .collect(),
        }
    }

    fn index(&self) -> Vec<String> {
        let mut terms: Vec<String> = self.aliases.iter().map(|alias| alias_term(alias)).collect();
        terms.push(
            self.instance
                .as_ref()
                .map_or(NO_AWS_ID.to_owned(), InstanceId::to_string),
        );
        if self.is_anonymous {
            terms.push(ANONYMOUS.to_owned());
        }
        terms
    }
}

/// Karpenter's annotation may also be a duration, which counts from the pod's start.
fn protected_until(raw: &Raw, meta: &Meta) -> Option<Time> {
    let wish = meta.annotation("karpenter.sh/do-not-disrupt");
    if wish == Some("true")
        || meta.annotation("cluster-autoscaler.kubernetes.io/safe-to-evict") == Some("false")
    {
        return Some(Time::NEVER);
    }
    let started: Option<Time> = field(&raw.status["startTime"]);
    Some(started.unwrap_or(meta.created) + wish?.parse().ok()?)
}

fn is_idle(status: &Value) -> bool {
    let containers = items(&status["initContainerStatuses"])
        .iter()
        .chain(items(&status["containerStatuses"]));
    let states: Vec<&Value> = containers.map(|container| &container["state"]).collect();
    let is_stuck = |state: &&Value| {
        state["waiting"]["reason"]
            .as_str()
            .is_some_and(|reason| !["ContainerCreating", "PodInitializing"].contains(&reason))
    };
    let has_begun =
        status["phase"] != "Pending" || states.iter().any(|state| state["terminated"].is_object());
    let is_running = states.iter().any(|state| state["running"].is_object());
    if states.iter().any(is_stuck) {
        // A sidecar can run beside a container that has never started.
        return !is_running || status["phase"] == "Pending";
    }
    !is_running && !has_begun
}

impl Object for Pod {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let mut meta = raw.meta();
        let bound_to_node = meta.has("kubernetes.io/config.mirror")
            || meta.controller_kind.as_deref() == Some("DaemonSet");
        let protected_until = protected_until(raw, &meta);
        let controller = raw
            .metadata
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.controller == Some(true));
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
            protected_until,
            is_idle: is_idle(&raw.status),
            is_ready: condition(&raw.status["conditions"], "Ready") == Some("True"),
            is_unschedulable: items(&raw.status["conditions"]).iter().any(|condition| {
                condition["type"] == "PodScheduled" && condition["reason"] == "Unschedulable"
            }),
            maker: controller.map_or_else(
                || {
                    meta.key
                        .sibling(
                            raw.metadata
                                .generate_name
                                .as_ref()
                                .unwrap_or(&meta.key.name),
                        )
                        .to_string()
                },
                |owner| owner.uid.clone(),
            ),
            has_local_data: volumes
                .iter()
                .any(|volume| volume.get("emptyDir").is_some()),
            finished: raw.status["phase"] == "Succeeded" || raw.status["phase"] == "Failed",
            has_failed: raw.status["phase"] == "Failed",
            node: raw.spec["nodeName"].as_str().unwrap_or_default().to_owned(),
            grace: secs(grace.unwrap_or(30)),
            claims: volumes.iter().filter_map(claim).collect(),
            meta,
        }
    }

    fn index(&self) -> Vec<String> {
        vec![self.maker.clone()]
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
