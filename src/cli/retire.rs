//! `poolwarden retire`: finds the instance, and writes the Retirement that orders its drain.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, bail};
use serde_json::json;
use tokio::sync::Notify;

use super::connect;
use super::connect::Connection;
use super::flags::RetireArgs;
use super::status::follow;
use crate::k8s::api::{Api, Filter, Request, Verb};
use crate::k8s::kinds;
use crate::k8s::kinds::Kind;
use crate::k8s::store::Object;
use crate::model::api::names::capi;
use crate::model::api::retirement::{Phase, Spec};
use crate::model::facts::cluster::Cluster;
use crate::model::facts::machine::Machine;
use crate::model::facts::meta::Meta;
use crate::model::facts::objects::{Retirement, UnreadableRecord};
use crate::model::facts::pool::MachinePool;
use crate::model::facts::workload::Node;
use crate::model::failure::{Class, Failure, Fallible, unless_gone};
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::text::{brief, line};
use crate::runtime::Priority;

/// Each match, with the watch filter label that its agent looks for.
type Matches = BTreeMap<InstanceKey, Option<String>>;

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

async fn find(connection: &Connection, args: &RetireArgs) -> anyhow::Result<Matches> {
    let (api, target) = (&connection.api, args.target.trim());
    let (kind, name) = match target.split_once('/') {
        Some((kind @ ("node" | "nodes" | "machine" | "machines" | "instance"), name)) => {
            (kind.trim_end_matches('s'), name)
        }
        _ => ("", target),
    };
    let id = InstanceId::from_provider_id(name).or_else(|| InstanceId::from_id_or_arn(name));
    let mut version = None;
    for served in ["v1beta1", "v1beta2"] {
        if !args.standalone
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
        let namespace = args.namespace.as_ref().unwrap_or(&connection.own_namespace);
        return Ok(id
            .map(|id| (InstanceKey::new(namespace, &id), None))
            .into_iter()
            .collect());
    };
    let list = async |kind: Kind| {
        api.list(
            Kind { version, ..kind },
            &Filter {
                namespace: args.namespace.clone(),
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
        && let (Some(id), Some(namespace)) = (id, &args.namespace)
    {
        matches.insert(InstanceKey::new(namespace, &id), None);
    }
    Ok(matches)
}

/// A flag that is not given leaves an earlier order as it is.
async fn order(api: &Api, key: &Key, watch_filter: Option<String>, args: &RetireArgs) -> Fallible {
    let spec = Spec {
        reason: args.reason.clone(),
        force: args.force,
        replace_first: args.replace_first,
        ..Spec::default()
    };
    let existing = api
        .get(kinds::RETIREMENT, key)
        .await?
        .map(|raw| Retirement::read(&raw));
    let request = match existing {
        Some(Retirement {
            record: Err(unreadable),
            ..
        }) => return Err(cannot_read(key, &unreadable)),
        Some(open) if open.open_record().is_some() => {
            Request::merge(kinds::RETIREMENT, &open.meta, json!({"spec": spec}))
        }
        finished => {
            if let Some(finished) = finished {
                unless_gone(
                    api.send(
                        &Request::delete(kinds::RETIREMENT, &finished.meta),
                        Priority::First,
                    )
                    .await,
                )?;
            }
            let labels = BTreeMap::from_iter(watch_filter.map(|value| (capi::WATCH_FILTER, value)));
            Request::new(
                Verb::Create,
                kinds::RETIREMENT,
                key,
                json!({"metadata": {"name": key.name, "labels": labels}, "spec": spec}),
            )
        }
    };
    api.send(&request, Priority::First).await.map(drop)
}

fn cannot_read(key: &Key, unreadable: &UnreadableRecord) -> Failure {
    let problem = format!(
        "this version cannot read the Retirement {key} ({})",
        unreadable.error
    );
    Failure::new(Class::Invalid, problem).with_fix("use the version that wrote it, or delete it")
}

pub async fn retire(args: RetireArgs) -> anyhow::Result<()> {
    let connection = connect::kubernetes(&Default::default(), false).await?;
    // Older CRDs would drop these fields, and the order would be carried out as a plain one.
    if args.force || args.replace_first {
        connection.check_crds().await?;
    }
    let mut matches = find(&connection, &args).await?;
    if matches.len() > 1 {
        let all: Vec<String> = matches.keys().map(ToString::to_string).collect();
        bail!(
            "{} matches {}; give the instance's id and --namespace",
            brief(&args.target),
            all.join(", ")
        );
    }
    let (instance, watch_filter) = matches.pop_first().with_context(|| {
        format!(
            "no Node, Machine or pool has {}; check the name, or give the instance's id and --namespace",
            brief(&args.target)
        )
    })?;
    order(&connection.api, &instance.retirement(), watch_filter, &args).await?;
    let condition = if args.replace_first {
        " while it is Queued"
    } else {
        ""
    };
    println!(
        "Retiring {instance}. To call it off{condition}: kubectl -n {} delete retirement {}",
        instance.namespace, instance.id
    );
    if args.wait {
        tokio::time::timeout(args.timeout, wait(&connection.api, &instance.retirement()))
            .await
            .context("it has not ended yet, and goes on")??;
    }
    Ok(())
}

async fn wait(api: &Api, key: &Key) -> anyhow::Result<()> {
    let changed = Arc::new(Notify::new());
    let (store, _watch) =
        follow::<Retirement>(api, kinds::RETIREMENT, Filter::only(key), &changed).await?;
    let mut shown = String::new();
    loop {
        let stored = store.get(key).context("the Retirement was deleted")?;
        let status = &stored
            .record
            .as_ref()
            .map_err(|unreadable| cannot_read(key, unreadable))?
            .status;
        let message = if status.message.is_empty() {
            "waiting for the agent"
        } else {
            &status.message
        };
        let progress = line(&format!("{:?}: {message}", status.phase), 400);
        if matches!(status.phase, Phase::Cancelled | Phase::Rejected) {
            bail!(progress);
        }
        if let (Phase::Completed, Some(receipt)) = (status.phase, status.receipt) {
            println!("{receipt}");
        }
        if progress != shown {
            println!("{progress}");
            shown = progress;
        }
        if status.phase == Phase::Completed {
            return Ok(());
        }
        changed.notified().await;
    }
}
