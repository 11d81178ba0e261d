//! Reads Namespaces, Nodes and Secrets.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;

use super::fields::{condition, instance};
use crate::k8s::raw::{Raw, field, items, text};
use crate::k8s::store::Object;
use crate::k8s::workload::{ANONYMOUS, MARKED, NO_AWS_ID, alias_term};
use crate::model::api::names;
use crate::model::api::names::node;
use crate::model::facts::cluster::{Namespace, Secret};
use crate::model::facts::workload::{Node, Readiness};
use crate::model::ids::InstanceId;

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
            kubelet_version: field(&raw.status["nodeInfo"]["kubeletVersion"]),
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
        if self.is_marked() {
            terms.push(MARKED.to_owned());
        }
        if self.is_anonymous {
            terms.push(ANONYMOUS.to_owned());
        }
        terms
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
