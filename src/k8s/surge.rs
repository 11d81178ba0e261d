//! The two patches of a surge: the one that takes a pod from its ReplicaSet, and the one that gives it back.

use serde_json::json;

use super::api::Request;
use super::raw::Raw;
use super::store::{Object, Store};
use crate::k8s::kinds;
use crate::model::api::names;
use crate::model::facts::deployment::Lineage;
use crate::model::facts::workload::Pod;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::InstanceId;

pub fn take(pod: &Pod, instance: &InstanceId, lineage: &Lineage) -> Request {
    let metadata = json!({
        "labels": {names::TEMPLATE_HASH: null, names::SURGED: instance.as_str()},
        "annotations": {names::KEPT_HASH: lineage.hash, names::SURGED_FROM: json!(lineage).to_string()},
    });
    Request::merge(kinds::POD, &pod.meta, json!({"metadata": metadata}))
}

/// The ReplicaSet would adopt it by the label alone. With the reference too, the garbage collector ends a pod whose ReplicaSet has gone.
pub fn put_back(pod: &Pod) -> Request {
    let mut metadata = json!({
        "labels": {names::SURGED: null},
        "annotations": {names::KEPT_HASH: null, names::SURGED_FROM: null},
    });
    if let (Some(lineage), Some(surged)) = (&pod.lineage, &pod.surged) {
        let mut owners = surged.owners.clone();
        if pod.meta.controller_kind.is_none() {
            owners.push(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": lineage.replica_set, "uid": lineage.uid, "controller": true}));
        }
        metadata["labels"][names::TEMPLATE_HASH] = lineage.hash.as_str().into();
        metadata["ownerReferences"] = owners.into();
    }
    Request::merge(kinds::POD, &pod.meta, json!({"metadata": metadata})).unless_changed(&pod.meta)
}

/// Takes in the answer to either. A mutating webhook can undo a patch that it accepts.
pub fn check(request: &Request, answer: &Raw, surged: Option<&Store<Pod>>) -> Fallible {
    if let Some(store) = surged {
        store.absorb(answer);
    }
    let stored = Pod::read(answer).meta;
    let mut labels = request.body["metadata"]["labels"]
        .as_object()
        .into_iter()
        .flatten();
    if labels.all(|(key, value)| stored.label(key) == value.as_str()) {
        return Ok(());
    }
    Err(Failure::new(
        Class::Invalid,
        format!("admission has changed our patch of Pod {}", request.key),
    ))
}
