//! Finds the instance that a user means by a Node's name, an instance's id or a Machine's name.

use std::collections::BTreeMap;

use anyhow::bail;

use super::connect::Connection;
use crate::k8s::api::{Api, Filter};
use crate::k8s::kinds::{self, Kind};
use crate::k8s::store::Object;
use crate::model::api::names::capi;
use crate::model::facts::cluster::Cluster;
use crate::model::facts::machine::Machine;
use crate::model::facts::meta::Meta;
use crate::model::facts::pool::MachinePool;
use crate::model::facts::workload::Node;
use crate::model::failure::Fallible;
use crate::model::ids::{InstanceId, InstanceKey, Key};

/// What was typed, taken apart.
pub struct Subject<'a> {
    /// `node`, `machine`, `instance` or nothing.
    kind: &'a str,
    pub name: &'a str,
    pub id: Option<InstanceId>,
}

impl<'a> Subject<'a> {
    pub fn parse(target: &'a str) -> Self {
        let target = target.trim();
        let (kind, name) = match target.split_once('/') {
            Some((kind @ ("node" | "nodes" | "machine" | "machines" | "instance"), name)) => {
                (kind.trim_end_matches('s'), name)
            }
            _ => ("", target),
        };
        let id = InstanceId::from_provider_id(name).or_else(|| InstanceId::from_id_or_arn(name));
        Self { kind, name, id }
    }
}

/// Each match, with the watch filter label that its agent looks for.
pub type Matches = BTreeMap<InstanceKey, Option<String>>;

async fn instance_of_node(api: &Api, name: &str) -> Fallible<Option<InstanceId>> {
    Ok(api
        .get(kinds::NODE, &Key::global(name))
        .await?
        .and_then(|node| Node::read(&node).instance))
}

async fn in_workload(api: &Api, cluster: &Key, node: &str) -> Option<InstanceId> {
    let workload = api.open_workload(cluster).await.ok()?;
    instance_of_node(&workload, node).await.ok()?
}

pub async fn find(
    connection: &Connection,
    subject: &Subject<'_>,
    namespace: Option<&String>,
    standalone: bool,
) -> anyhow::Result<Matches> {
    let (api, kind, name, id) = (
        &connection.api,
        subject.kind,
        subject.name,
        subject.id.clone(),
    );
    let mut version = None;
    for served in ["v1beta1", "v1beta2"] {
        if !standalone
            && api
                .transport
                .serves(Kind {
                    version: served,
                    ..kinds::MACHINE
                })
                .await?
        {
            version = Some(served);
        }
    }
    let Some(version) = version else {
        let id = if id.is_some() {
            id
        } else {
            instance_of_node(api, name).await?
        };
        let namespace = namespace.unwrap_or(&connection.own_namespace);
        return Ok(id
            .map(|id| (InstanceKey::new(namespace, &id), None))
            .into_iter()
            .collect());
    };
    let list = async |kind: Kind| {
        api.list(
            Kind { version, ..kind },
            &Filter {
                namespace: namespace.cloned(),
                ..Filter::default()
            },
        )
        .await
    };
    let found = |meta: &Meta, id: &InstanceId| {
        (
            InstanceKey::new(&meta.key.namespace, id),
            meta.label(capi::WATCH_FILTER).map(str::to_owned),
        )
    };
    let mut matches = Matches::new();
    for machine in list(kinds::MACHINE).await?.iter().map(Machine::read) {
        let named = (kind != "node" && machine.meta.key.name == name)
            || (kind != "machine" && machine.node.as_deref() == Some(name));
        if named || (id.is_some() && machine.instance == id) {
            if machine.is_control_plane() {
                bail!(
                    "Machine {} belongs to a control plane, which poolwarden never touches",
                    machine.meta.key
                );
            }
            matches.extend(machine.instance.as_ref().map(|id| found(&machine.meta, id)));
        }
    }
    // Pools without pairs.
    if matches.is_empty() && kind != "machine" {
        match &id {
            Some(id) => matches.extend(
                list(kinds::MACHINE_POOL)
                    .await?
                    .iter()
                    .map(MachinePool::read)
                    .filter(|pool| pool.listed.contains(id))
                    .map(|pool| found(&pool.meta, id)),
            ),
            None => {
                let clusters: Vec<Cluster> = list(kinds::CLUSTER)
                    .await?
                    .iter()
                    .map(Cluster::read)
                    .collect();
                let ids = futures::future::join_all(
                    clusters
                        .iter()
                        .map(|cluster| in_workload(api, &cluster.meta.key, name)),
                )
                .await;
                matches.extend(
                    clusters
                        .iter()
                        .zip(ids)
                        .filter_map(|(cluster, id)| Some(found(&cluster.meta, &id?))),
                );
            }
        }
    }
    // The agent has the last word on whether it is a member.
    if matches.is_empty()
        && let (Some(id), Some(namespace)) = (id, namespace)
    {
        matches.insert(InstanceKey::new(namespace, &id), None);
    }
    Ok(matches)
}
