//! Sends a write to a workload cluster, and checks that it has done what was asked.

use std::collections::BTreeSet;

use serde_json::json;

use super::Workload;
use crate::k8s::api::{Api, Request, Verb};
use crate::k8s::raw::Raw;
use crate::k8s::store::Object;
use crate::k8s::{kinds, surge};
use crate::model::action::WorkloadWrite;
use crate::model::api::names::node;
use crate::model::facts::workload::{Node, NodeEdit, Pod};
use crate::model::failure::{Class, Detail, Failure, Fallible};
use crate::model::time::Span;
use crate::runtime::{Priority, Turn};

impl Workload {
    pub async fn write(&self, write: &WorkloadWrite, priority: Priority) -> Fallible {
        let api = self.api()?;
        let turn = api.turn(priority).await;
        Box::pin(self.write_in(turn, &api, write)).await
    }

    async fn write_in(&self, turn: Turn<'_>, api: &Api, write: &WorkloadWrite) -> Fallible {
        let options = |pod: &Pod, grace: &Option<Span>| json!({"preconditions": {"uid": pod.meta.uid}, "gracePeriodSeconds": grace.map(Span::whole_seconds)});
        let request = match write {
            WorkloadWrite::EditNode(edit) => node_patch(edit),
            WorkloadWrite::DeleteNode(node) => Request::delete(kinds::NODE, node),
            WorkloadWrite::Surge {
                pod,
                instance,
                lineage,
            } => surge::take(pod, instance, lineage),
            WorkloadWrite::PutBack(pod) => surge::put_back(pod),
            WorkloadWrite::DeletePod { pod, grace } => {
                Request::new(Verb::Delete, kinds::POD, &pod.meta.key, options(pod, grace))
            }
            WorkloadWrite::Evict { pod, grace } => {
                let key = &pod.meta.key;
                let metadata = json!({"name": key.name, "namespace": key.namespace});
                let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options(pod, grace)});
                Request::new(Verb::Create, kinds::POD, key, eviction).on("eviction")
            }
        };
        let failure = match api.send_in(turn, &request).await {
            Ok(raw) => {
                match write {
                    WorkloadWrite::EditNode(edit) if api.is_dry_run() => self
                        .nodes
                        .pretend(&edit.edit.of.key, |node| edit.apply(node)),
                    WorkloadWrite::EditNode(edit) => return self.check_marks(edit, &raw),
                    WorkloadWrite::Surge { .. } | WorkloadWrite::PutBack(_)
                        if !api.is_dry_run() =>
                    {
                        return surge::check(&request, &raw, self.surged().as_deref());
                    }
                    _ => {}
                }
                return Ok(());
            }
            Err(failure) => failure,
        };
        if matches!(
            failure.class,
            Class::Unavailable | Class::Throttled | Class::Unauthenticated
        ) && failure.detail == Detail::None
        {
            self.suspicion.notify_one();
        }
        // Admission can answer with these too, so only the Node itself shows whether it has changed or gone.
        if request.kind == kinds::NODE && matches!(failure.class, Class::Conflict | Class::Gone) {
            let Some(raw) = api.get(kinds::NODE, &request.key).await? else {
                return Ok(());
            };
            self.nodes.absorb(&raw);
            if matches!(write, WorkloadWrite::EditNode(edit) if edit.edit.of.version.0 != raw.version())
            {
                return Err(Failure {
                    class: Class::Conflict,
                    ..failure
                });
            }
            return Err(Failure {
                class: Class::Invalid,
                ..failure
            });
        }
        Err(failure)
    }

    /// A mutating webhook can take a mark out of a patch that it accepts.
    fn check_marks(&self, edit: &NodeEdit, answer: &Raw) -> Fallible {
        self.nodes.absorb(answer);
        let stored = Node::read(answer);
        let mut wanted = stored.clone();
        edit.apply(&mut wanted);
        let keys = |node: &Node| {
            node.taints
                .iter()
                .map(|taint| taint.key.clone())
                .collect::<BTreeSet<_>>()
        };
        if wanted.meta == stored.meta
            && wanted.cordoned == stored.cordoned
            && keys(&wanted).is_subset(&keys(&stored))
        {
            return Ok(());
        }
        Err(Failure::new(
            Class::Invalid,
            format!(
                "admission has changed our patch of Node {}",
                stored.meta.key
            ),
        ))
    }
}

fn node_patch(change: &NodeEdit) -> Request {
    let mut body = json!({});
    if let Some(cordoned) = change.cordoned {
        body["spec"]["unschedulable"] = json!(cordoned.then_some(true));
    }
    if let Some(excluded) = change.excluded_from_load_balancers {
        body["metadata"]["labels"][node::EXCLUDE_FROM_LOAD_BALANCERS] =
            json!(excluded.then_some(&change.exclusion_value));
    }
    if let Some(taints) = &change.taints {
        body["spec"]["taints"] = json!(taints);
    }
    // Or a person's cordon, a moment before ours, would be recorded as ours to undo.
    Request::edit(kinds::NODE, &change.edit, body).unless_changed(&change.edit.of)
}
