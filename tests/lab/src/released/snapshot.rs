//! A lab at one moment, in Kubernetes and in AWS, that can be set up again later.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::aws::{Group, Instance, Template, iso, wall_clock};
use crate::kube::{ControlPlane, Options, items, name_of};
use crate::{Lab, until};

/// Owners come before what they own, and Nodes before their pods.
const KINDS: [&str; 11] = [
    "secrets",
    "configmaps",
    "nodes",
    "poolpolicies",
    "machinepools",
    "awsmachinepools",
    "machines",
    "awsmachines",
    "retirements",
    "pods",
    "poddisruptionbudgets",
];
/// A number or a date this near to the recording is one of its times.
const NEAR: i64 = 7 * 24 * 3_600_000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'static"))]
pub struct Snapshot {
    recorded_at: i64,
    /// The revision hash covers the bootstrap Secret's namespace, so this has to stay.
    namespace: String,
    objects: BTreeMap<String, Vec<Value>>,
    groups: Vec<Group>,
    instances: BTreeMap<String, Instance>,
    templates: Vec<Template>,
}

/// Moves every time on by `by`, also inside JSON that is stored as text.
fn shift(value: &mut Value, recorded_at: i64, by: i64) {
    let moved = |time: i64| ((time - recorded_at).abs() < NEAR).then(|| time + by);
    match value {
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| shift(field, recorded_at, by)),
        Value::Array(entries) => entries
            .iter_mut()
            .for_each(|entry| shift(entry, recorded_at, by)),
        Value::Number(number) => {
            if let Some(time) = number.as_i64().and_then(moved) {
                *value = time.into();
            }
        }
        Value::String(text) => {
            if let Some(time) = text
                .parse()
                .ok()
                .and_then(|time: jiff::Timestamp| moved(time.as_millisecond()))
            {
                *text = iso(time);
            } else if let Ok(mut inner @ Value::Object(_)) = text.parse() {
                shift(&mut inner, recorded_at, by);
                *text = inner.to_string();
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}

impl Snapshot {
    /// The lab must have its control plane to itself, and its agent must have stopped.
    pub async fn take(lab: &Lab) -> Self {
        let mut objects = BTreeMap::new();
        for plural in KINDS {
            let mut list = lab.kube.list(plural).await;
            list.retain(|object| !name_of(object).ends_with("-kubeconfig"));
            objects.insert(plural.to_owned(), list);
        }
        lab.aws.read(|world| Self {
            recorded_at: wall_clock(),
            namespace: lab.namespace().to_owned(),
            objects,
            groups: world.groups.clone(),
            instances: world.instances.clone(),
            templates: world.templates.clone(),
        })
    }

    /// As if it had been taken a moment ago.
    pub fn read(file: &Path) -> Self {
        let mut snapshot: Value = std::fs::read_to_string(file)
            .expect("a snapshot")
            .parse()
            .expect("JSON");
        let recorded_at = snapshot["recordedAt"].as_i64().expect("a time");
        shift(
            &mut snapshot,
            recorded_at,
            (wall_clock() - recorded_at) / 1000 * 1000,
        );
        // The simulator keeps an instance's states as `&'static str`.
        serde_json::from_str(snapshot.to_string().leak()).expect("a snapshot")
    }

    pub fn objects(&self, plural: &str) -> &[Value] {
        &self.objects[plural]
    }

    /// An empty lab with the snapshot's namespace. It has a control plane of its own, because Node names recur.
    pub async fn lab(&self) -> Lab {
        let plane = ControlPlane::start(Options::default()).await;
        Lab::named(plane, self.namespace.trim_end_matches("-system").to_owned()).await
    }

    pub async fn restore(&self, lab: &Lab) {
        lab.aws.change(|world| {
            world.groups.clone_from(&self.groups);
            world.instances.clone_from(&self.instances);
            world.templates.clone_from(&self.templates);
            world.refreshes_stall = true;
        });
        let mut new_uids = BTreeMap::new();
        for plural in KINDS {
            for object in self.objects(plural) {
                let uid = create(lab, plural, object, &new_uids).await;
                new_uids.insert(object["metadata"]["uid"].to_string(), uid);
            }
        }
        for budget in self.objects("poddisruptionbudgets") {
            let path = format!("poddisruptionbudgets/{}", name_of(budget));
            until("the budget is computed", async || {
                lab.kube.get(&path).await["status"]["currentHealthy"] == 1
            })
            .await;
        }
    }
}

/// Gives the new object's UID.
async fn create(
    lab: &Lab,
    plural: &str,
    recorded: &Value,
    new_uids: &BTreeMap<String, Value>,
) -> Value {
    let (old, path) = (
        &recorded["metadata"],
        format!("{plural}/{}", name_of(recorded)),
    );
    let mut owners = items(&old["ownerReferences"]).to_vec();
    for owner in &mut owners {
        owner["uid"] = new_uids[&owner["uid"].to_string()].clone();
    }
    let mut object = recorded.clone();
    object["metadata"] = json!({"name": old["name"], "ownerReferences": owners});
    for field in ["labels", "annotations", "finalizers"] {
        object["metadata"][field] = old[field].clone();
    }
    let fields = object.as_object_mut().expect("an object");
    // Only a Node is created with its status. The lab's controllers give pods and budgets theirs.
    fields.retain(|name, _| name != "status" || plural == "nodes");
    let created = lab
        .kube
        .post(plural, &object)
        .await
        .unwrap_or_else(|error| panic!("create {path}: {error}"));
    if recorded["apiVersion"]
        .as_str()
        .is_some_and(|version| version.contains('.'))
    {
        if recorded["status"].is_object() {
            lab.kube.set_status(&path, recorded["status"].clone()).await;
        }
        // The agent reads which field manager wrote what.
        lab.kube
            .patch(
                &path,
                json!({"metadata": {"managedFields": old["managedFields"]}}),
            )
            .await;
    }
    if old["deletionTimestamp"].is_string() {
        lab.kube.delete(&path).await;
    }
    created["metadata"]["uid"].clone()
}
