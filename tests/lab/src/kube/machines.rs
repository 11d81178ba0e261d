//! A stand-in for Cluster API's Machine controller. Like the real one, it does not see events on paused objects.
//! It never drains: where the real one would, it waits for ever, which a test notices.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::client::{Kube, items, name_of};

const FINALIZER: &str = "machine.cluster.x-k8s.io";

type Key = (String, String);

#[derive(Default)]
struct State {
    /// By plural, then key.
    objects: BTreeMap<&'static str, BTreeMap<Key, Value>>,
    due: BTreeSet<Key>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn has_annotation(object: &Value, prefix: &str) -> bool {
    object["metadata"]["annotations"]
        .as_object()
        .is_some_and(|annotations| annotations.keys().any(|key| key.starts_with(prefix)))
}

fn is_paused(object: &Value) -> bool {
    has_annotation(object, "cluster.x-k8s.io/paused") || object["spec"]["paused"] == true
}

impl State {
    fn all(&self, plural: &str) -> impl Iterator<Item = (&Key, &Value)> {
        self.objects.get(plural).into_iter().flatten()
    }

    fn get(&self, plural: &str, namespace: &str, name: &Value) -> Value {
        self.objects
            .get(plural)
            .and_then(|objects| objects.get(&(namespace.to_owned(), text(name))))
            .cloned()
            .unwrap_or_default()
    }

    fn observe(&mut self, plural: &'static str, object: Value, gone: bool) {
        let key = (
            text(&object["metadata"]["namespace"]),
            name_of(&object).to_owned(),
        );
        let concerned = |(own, machine): &(&Key, &Value)| match plural {
            "nodes" => {
                machine["spec"]["providerID"] == object["spec"]["providerID"]
                    && machine["status"]["nodeRef"].is_null()
            }
            "awsmachines" => {
                own.0 == key.0 && machine["spec"]["infrastructureRef"]["name"] == key.1
            }
            _ => own.0 == key.0,
        };
        let woken: Vec<Key> = if plural == "machines" {
            vec![key.clone()]
        } else {
            self.all("machines")
                .filter(concerned)
                .map(|(key, _)| key.clone())
                .collect()
        };
        if !is_paused(&object) {
            self.due.extend(woken);
        }
        let objects = self.objects.entry(plural).or_default();
        if gone {
            objects.remove(&key);
        } else {
            objects.insert(key, object);
        }
    }
}

pub async fn run(kube: Kube) {
    let (state, work) = (
        Arc::new(Mutex::new(State::default())),
        Arc::new(Notify::new()),
    );
    for plural in ["machines", "awsmachines", "clusters", "nodes"] {
        let (mut events, state, work) = (kube.watch(plural), state.clone(), work.clone());
        tokio::spawn(async move {
            while let Some((object, gone)) = events.next().await {
                state.lock().observe(plural, object, gone);
                work.notify_one();
            }
        });
    }
    loop {
        work.notified().await;
        let due = std::mem::take(&mut state.lock().due);
        let pass = async |key: Key| {
            reconcile(&kube.within(&key.0), &state, &key)
                .await
                .is_err()
                .then_some(key)
        };
        let failed: Vec<_> = futures::stream::iter(due)
            .map(pass)
            .buffer_unordered(8)
            .collect()
            .await;
        if failed.iter().any(Option::is_some) {
            state.lock().due.extend(failed.into_iter().flatten());
            work.notify_one();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

async fn reconcile(kube: &Kube, state: &Mutex<State>, (namespace, name): &Key) -> kube::Result<()> {
    let (machine, cluster, infra, node, has_control_plane_machine) = {
        let state = state.lock();
        let machine = state.get("machines", namespace, &json!(name));
        let (spec, is_control_plane) = (&machine["spec"], |machine: &Value| {
            machine["metadata"]["labels"]
                .get("cluster.x-k8s.io/control-plane")
                .is_some()
        });
        let (cluster, infra) = (
            state.get("clusters", namespace, &spec["clusterName"]),
            state.get("awsmachines", namespace, &spec["infrastructureRef"]["name"]),
        );
        let node = state
            .all("nodes")
            .find(|(_, node)| node["spec"]["providerID"] == spec["providerID"])
            .map(|(key, _)| key.1.clone());
        let has_control_plane_machine = state
            .all("machines")
            .any(|(key, other)| key.0 == *namespace && is_control_plane(other));
        (machine, cluster, infra, node, has_control_plane_machine)
    };
    if machine.is_null() || cluster.is_null() || is_paused(&machine) || is_paused(&cluster) {
        return Ok(());
    }
    let (meta, path) = (&machine["metadata"], format!("machines/{name}"));
    let infra_path = format!("awsmachines/{}", name_of(&infra));
    let others: Vec<&Value> = items(&meta["finalizers"])
        .iter()
        .filter(|finalizer| *finalizer != FINALIZER)
        .collect();
    let finalized = others.len() < items(&meta["finalizers"]).len();
    let set_finalizers = async |list: Value| {
        kube.try_patch(
            &path,
            json!({"metadata": {"resourceVersion": meta["resourceVersion"], "finalizers": list}}),
        )
        .await
        .map(drop)
    };
    if meta["deletionTimestamp"].is_null() {
        if !finalized {
            return set_finalizers(
                others
                    .into_iter()
                    .cloned()
                    .chain([json!(FINALIZER)])
                    .collect(),
            )
            .await;
        }
        let owners = items(&infra["metadata"]["ownerReferences"]);
        if !infra.is_null() && !owners.iter().any(|owner| owner["uid"] == meta["uid"]) {
            let own = json!({"apiVersion": format!("cluster.x-k8s.io/{}", kube.capi_version), "kind": "Machine", "name": name, "uid": meta["uid"], "controller": true, "blockOwnerDeletion": true});
            let owners: Vec<Value> = owners
                .iter()
                .filter(|owner| owner["kind"] != "Machine")
                .cloned()
                .chain([own])
                .collect();
            kube.try_patch(
                &infra_path,
                json!({"metadata": {"ownerReferences": owners}}),
            )
            .await?;
        }
        if infra["status"]["ready"] == true && machine["spec"]["providerID"].is_null() {
            return kube
                .try_patch(
                    &path,
                    json!({"spec": {"providerID": infra["spec"]["providerID"]}}),
                )
                .await
                .map(drop);
        }
        let phase = if node.is_some() {
            "Running"
        } else {
            "Provisioned"
        };
        if !machine["spec"]["providerID"].is_null()
            && machine["status"]["nodeRef"].is_null()
            && machine["status"]["phase"] != phase
        {
            let mut status =
                json!({"phase": phase, "nodeRef": node.map(|name| json!({"name": name}))});
            match kube.capi_version {
                "v1beta1" => status["infrastructureReady"] = true.into(),
                _ => status["initialization"] = json!({"infrastructureProvisioned": true}),
            }
            kube.try_patch(&format!("{path}/status"), json!({"status": status}))
                .await?;
        }
        return Ok(());
    }
    let reference = &cluster["spec"]["controlPlaneRef"];
    let managed = match reference["kind"].as_str() {
        Some(kind) => {
            kube.get(&format!(
                "{}/{}",
                super::client::plural(kind),
                text(&reference["name"])
            ))
            .await["status"]["externalManagedControlPlane"]
                == true
        }
        None => false,
    };
    let node = if cluster["metadata"]["deletionTimestamp"].is_null()
        && (managed || has_control_plane_machine)
    {
        machine["status"]["nodeRef"]["name"].as_str()
    } else {
        None
    };
    let held_before_drain = node.is_some() && has_annotation(&machine, "pre-drain.delete.hook.");
    if !finalized || held_before_drain || has_annotation(&machine, "pre-terminate.delete.hook.") {
        return Ok(());
    }
    let would_drain = node.is_some()
        && !has_annotation(&machine, "machine.cluster.x-k8s.io/exclude-node-draining");
    if !infra.is_null() {
        if !would_drain && infra["metadata"]["deletionTimestamp"].is_null() {
            kube.delete(&infra_path).await;
        }
        return Ok(());
    }
    if let Some(node) = node {
        kube.delete(&format!("nodes/{node}")).await;
    }
    set_finalizers(json!(others)).await
}
