//! Reads pods, and the Deployments and DaemonSets that make them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::fields::condition;
use crate::k8s::raw::{Raw, field, items, text};
use crate::k8s::store::{Object, node_term};
use crate::model::api::names;
use crate::model::facts::deployment::{Deployment, DeploymentStrategy, Lineage, Surged};
use crate::model::facts::meta::Meta;
use crate::model::facts::workload::DaemonSet;
use crate::model::facts::workload::{Criticality, Pod, SurgeWish};
use crate::model::time::{Time, secs};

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

fn surge_wish(meta: &Meta) -> SurgeWish {
    let wish = meta.annotation(names::SURGE).unwrap_or_default();
    match wish.trim().to_ascii_lowercase().as_str() {
        "true" => SurgeWish::Wanted,
        "false" => SurgeWish::Forbidden,
        _ => SurgeWish::None,
    }
}

/// From our annotations if the pod is surged, and else from its controller. Argo Rollouts has a hash label of its own.
fn lineage(meta: &Meta, controller: Option<&OwnerReference>) -> Option<Lineage> {
    if meta.label(names::SURGED).is_some() {
        let stored = serde_json::from_str(meta.annotation(names::SURGED_FROM)?).ok()?;
        let hash = meta.annotation(names::KEPT_HASH)?;
        // Anyone may write these, and a label that the API server refuses could never be put back.
        let is_label = hash.len() < 64 && hash.bytes().all(|b| b.is_ascii_alphanumeric());
        let lineage = Lineage {
            hash: hash.to_owned(),
            ..stored
        };
        return (is_label && !lineage.uid.is_empty() && lineage.deployment().is_some())
            .then_some(lineage);
    }
    let owner = controller.filter(|owner| owner.kind == "ReplicaSet")?;
    let lineage = Lineage {
        replica_set: owner.name.clone(),
        uid: owner.uid.clone(),
        hash: meta.label(names::TEMPLATE_HASH)?.to_owned(),
        ready: 0,
    };
    lineage.deployment().is_some().then_some(lineage)
}

fn has_host_port(spec: &Value) -> bool {
    let containers = items(&spec["initContainers"])
        .iter()
        .chain(items(&spec["containers"]));
    let mut ports = containers.flat_map(|container| items(&container["ports"]));
    spec["hostNetwork"] == true || ports.any(|port| port["hostPort"].as_i64() > Some(0))
}

fn ready_since(status: &Value) -> Option<Time> {
    let mut conditions = items(&status["conditions"]).iter();
    let ready = conditions.find(|condition| condition["type"] == "Ready")?;
    field(&ready["lastTransitionTime"])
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
        let (surge_wish, lineage) = (surge_wish(&meta), lineage(&meta, controller));
        let name = raw
            .metadata
            .generate_name
            .as_ref()
            .unwrap_or(&meta.key.name);
        let maker = match (&lineage, controller) {
            (Some(lineage), _) => lineage.uid.clone(),
            (None, Some(owner)) => owner.uid.clone(),
            (None, None) => meta.key.sibling(name).to_string(),
        };
        let workload = match lineage.as_ref().and_then(Lineage::deployment) {
            Some(name) => Some(format!("Deployment/{name}")),
            None => controller.map(|owner| format!("{}/{}", owner.kind, owner.name)),
        };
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
            daemon_set: controller
                .filter(|owner| owner.kind == "DaemonSet" && owner.api_version.starts_with("apps/"))
                .map(|owner| owner.name.clone()),
            protected_until,
            is_idle: is_idle(&raw.status),
            is_ready: condition(&raw.status["conditions"], "Ready") == Some("True"),
            is_unschedulable: items(&raw.status["conditions"]).iter().any(|condition| {
                condition["type"] == "PodScheduled" && condition["reason"] == "Unschedulable"
            }),
            maker,
            workload,
            surge_wish,
            lineage: lineage.map(Box::new),
            surged: meta.label(names::SURGED).map(|_| Surged {
                owners: items(&json!(raw.metadata.owner_references)).to_vec(),
            }),
            criticality: match raw.spec["priorityClassName"].as_str() {
                Some("system-cluster-critical") => Criticality::Cluster,
                Some("system-node-critical") => Criticality::Node,
                _ => Criticality::None,
            },
            has_host_port: has_host_port(&raw.spec),
            has_host_path: volumes
                .iter()
                .any(|volume| volume.get("hostPath").is_some()),
            is_pending: raw.status["phase"] == "Pending",
            ready_since: ready_since(&raw.status),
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
        let mut terms = vec![self.maker.clone(), node_term(&self.node)];
        terms.extend(self.workload.clone());
        terms.extend(self.meta.label(names::SURGED).map(str::to_owned));
        terms
    }
}

impl Object for DaemonSet {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let Meta {
            key, uid, version, ..
        } = raw.meta();
        Self {
            meta: Meta {
                key,
                uid,
                version,
                ..Meta::default()
            },
        }
    }
}

impl Object for Deployment {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let mut meta = raw.meta();
        meta.annotations.clear();
        meta.labels.clear();
        let strategy = &raw.spec["strategy"];
        let max_surge = &strategy["rollingUpdate"]["maxSurge"];
        Self {
            meta,
            replicas: field(&raw.spec["replicas"]),
            selector: field(&raw.spec["selector"]),
            strategy: if strategy["type"] == "Recreate" {
                DeploymentStrategy::Recreate
            } else if *max_surge == 0 || max_surge == "0%" {
                DeploymentStrategy::MaxSurgeZero
            } else {
                DeploymentStrategy::Surges
            },
        }
    }
}
