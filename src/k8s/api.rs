//! One cluster's API: every call is bounded in number and time, counted, and fenced.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::ByteString;
use kube::runtime::watcher::Event;
use serde_json::{Value, json};

use super::kinds::{self, Kind};
use super::raw::Raw;
use crate::k8s::raw::{field, text};
use crate::model::facts::meta::{Edit, Meta};
use crate::model::failure::{Class, Failure, Fallible, unless_gone};
use crate::model::ids::Key;
use crate::runtime::{Clock, Fence, Gate, Priority, Turn};
use crate::telemetry::metrics;

pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Admission webhooks may take 30 seconds and then let a write through, unless we have hung up.
const WRITE_TIMEOUT: Duration = Duration::from_secs(35);
/// A call that takes longer gives its turn to the next, so that one slow kind of write starves no other.
const LONGEST_TURN: Duration = Duration::from_secs(1);

/// The call's own result, unless it takes longer than `limit`.
pub async fn in_time<T>(limit: Duration, call: impl Future<Output = T>) -> Fallible<T> {
    let answer = tokio::time::timeout(limit, call).await;
    answer.map_err(|_| Failure::new(Class::Unavailable, format!("no answer in {limit:?}")))
}

/// Calls in flight to one cluster. With fewer, a burst's evictions fall behind the kubelets' calls. More only queue in the API server.
const WIDTH: usize = 64;

/// What a request does. `Merge` is a JSON merge patch, and `Apply` a server-side apply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Get,
    Create,
    Merge,
    Apply,
    Delete,
}

/// One call about one object, as data that any `Transport` can send.
#[derive(Clone, Debug)]
pub struct Request {
    pub verb: Verb,
    pub kind: Kind,
    pub key: Key,
    pub subresource: Option<&'static str>,
    pub body: Value,
}

/// Narrows a list or a watch on the server. The default matches everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// A page is parsed whole, so its size sets the peak memory of a list.
    pub page_size: Option<u32>,
}

impl Filter {
    pub fn only(key: &Key) -> Self {
        Self {
            namespace: Some(key.namespace.clone()),
            fields: Some(format!("metadata.name={}", key.name)),
            ..Self::default()
        }
    }
}

/// Carries calls to a real or simulated API server. `Api` adds the bounds and the fence.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn send(&self, request: &Request) -> Fallible<Raw>;
    /// A list, then its changes.
    fn watch(&self, kind: Kind, filter: &Filter) -> BoxStream<'static, Fallible<Event<Raw>>>;
    async fn serves(&self, kind: Kind) -> Fallible<bool>;

    /// Stops using the open connections, which may be dead.
    fn reconnect(&self);
    /// Opens the cluster that a kubeconfig describes.
    async fn connect(&self, kubeconfig: &str) -> Fallible<Arc<dyn Transport>>;
}

/// A handle on one cluster. Its clones share one gate and one fence.
#[derive(Clone)]
pub struct Api {
    pub transport: Arc<dyn Transport>,
    pub clock: Clock,
    role: &'static str,
    gate: Arc<Gate>,
    pub fence: Arc<Fence>,
}

impl Request {
    pub fn new(verb: Verb, kind: Kind, key: &Key, mut body: Value) -> Self {
        if matches!(verb, Verb::Create | Verb::Apply) && body.get("kind").is_none() {
            body["apiVersion"] = kind.api_version().into();
            body["kind"] = kind.kind.into();
        }
        Self {
            verb,
            kind,
            key: key.clone(),
            subresource: None,
            body,
        }
    }

    /// Lands only on this very object, not on a later one of the same name.
    pub fn merge(kind: Kind, of: &Meta, mut body: Value) -> Self {
        body["metadata"]["uid"] = of.uid.as_str().into();
        Self::new(Verb::Merge, kind, &of.key, body)
    }

    pub fn edit(kind: Kind, edit: &Edit, mut body: Value) -> Self {
        if !edit.annotations.is_empty() {
            body["metadata"]["annotations"] = json!(edit.annotations);
        }
        let Some(finalizers) = &edit.finalizers else {
            return Self::merge(kind, &edit.of, body);
        };
        body["metadata"]["finalizers"] = json!(finalizers);
        Self::merge(kind, &edit.of, body).unless_changed(&edit.of)
    }

    pub fn delete(kind: Kind, of: &Meta) -> Self {
        Self::new(
            Verb::Delete,
            kind,
            &of.key,
            json!({"preconditions": {"uid": of.uid}}),
        )
    }

    /// A merge patch replaces whole lists, so one that writes a list must have read the latest.
    pub fn unless_changed(mut self, of: &Meta) -> Self {
        self.body["metadata"]["resourceVersion"] = of.version.0.to_string().into();
        self
    }

    pub fn on(self, subresource: &'static str) -> Self {
        Self {
            subresource: Some(subresource),
            ..self
        }
    }
}

impl Api {
    pub fn management(transport: Arc<dyn Transport>, fence: Arc<Fence>, clock: Clock) -> Self {
        Self {
            transport,
            clock,
            role: "management",
            gate: Arc::new(Gate::new(WIDTH)),
            fence,
        }
    }

    pub fn workload(&self, transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            role: "workload",
            gate: Arc::new(Gate::new(WIDTH)),
            ..self.clone()
        }
    }

    /// A workload cluster by its kubeconfig Secret as it is now, for a command.
    pub async fn open_workload(&self, cluster: &Key) -> Fallible<Self> {
        let key = cluster.sibling(format!("{}-kubeconfig", cluster.name));
        let secret = self.get(kinds::SECRET, &key).await?;
        let data: BTreeMap<String, ByteString> =
            secret.map(|secret| field(&secret.data)).unwrap_or_default();
        let connected = match data.get("value") {
            Some(value) => {
                self.transport
                    .connect(&String::from_utf8_lossy(&value.0))
                    .await
            }
            None => Err(Failure::new(
                Class::Gone,
                "does not exist, or has no key named value",
            )),
        };
        let transport =
            connected.map_err(|failure| failure.during(format_args!("Secret {key}")))?;
        Ok(self.workload(transport))
    }

    /// A dry run answers a write with an empty object.
    pub async fn send(&self, request: &Request, priority: Priority) -> Fallible<Raw> {
        self.send_in(self.turn(priority).await, request).await
    }

    /// For calls that wait in their thousands, and so should not build their request before they can send it.
    pub async fn turn(&self, priority: Priority) -> Turn<'_> {
        self.gate.enter(priority).await
    }

    pub async fn send_in(&self, turn: Turn<'_>, request: &Request) -> Fallible<Raw> {
        if request.verb != Verb::Get && !self.fence.admit()? {
            return Ok(Raw::default());
        }
        let limit = if request.verb == Verb::Get {
            CALL_TIMEOUT
        } else {
            WRITE_TIMEOUT
        };
        let mut call = std::pin::pin!(in_time(limit, self.transport.send(request)));
        let prompt = tokio::time::timeout(LONGEST_TURN, &mut call).await;
        drop(turn);
        let answer = match prompt {
            Ok(answer) => answer,
            Err(_) => call.await,
        };
        let result = answer.inspect_err(|_| self.transport.reconnect()).flatten();
        let verb = match request.verb {
            Verb::Get => "get",
            Verb::Create => "create",
            Verb::Merge | Verb::Apply => "patch",
            Verb::Delete => "delete",
        };
        let resource = request.subresource.map_or_else(
            || request.kind.plural.to_owned(),
            |sub| format!("{}/{sub}", request.kind.plural),
        );
        self.count(verb, &resource, result.as_ref().err());
        result.map_err(|failure| failure.during(format_args!("{verb} {resource} {}", request.key)))
    }

    pub async fn get(&self, kind: Kind, key: &Key) -> Fallible<Option<Raw>> {
        unless_gone(
            self.send(
                &Request::new(Verb::Get, kind, key, Value::Null),
                Priority::First,
            )
            .await,
        )
    }

    pub fn is_dry_run(&self) -> bool {
        self.fence.dry_run
    }

    /// The same cluster, for calls that must neither queue behind the loops nor depend on leadership.
    pub fn unfenced(&self) -> Self {
        Self {
            gate: Arc::new(Gate::new(WIDTH)),
            fence: Arc::default(),
            ..self.clone()
        }
    }

    /// One complete list.
    pub async fn list(&self, kind: Kind, filter: &Filter) -> Fallible<Vec<Raw>> {
        let mut all = Vec::new();
        self.each(kind, filter, |raw| all.push(raw)).await?;
        Ok(all)
    }

    /// The same, without holding more than a page of it.
    pub async fn each(&self, kind: Kind, filter: &Filter, mut take: impl FnMut(Raw)) -> Fallible {
        let mut events = self.transport.watch(kind, filter);
        loop {
            let next = tokio::time::timeout(CALL_TIMEOUT * 2, events.next())
                .await
                .ok()
                .flatten();
            match next.unwrap_or_else(|| Err(Failure::new(Class::Unavailable, "no answer"))) {
                Ok(Event::InitApply(raw)) => take(raw),
                Ok(Event::InitDone) => return Ok(()),
                Ok(_) => {}
                Err(failure) => {
                    return Err(failure.during(format_args!("list {}", kind.full_name())));
                }
            }
        }
    }

    /// Whether RBAC lets us. `resource` may name a subresource, as in `pods/eviction`.
    pub async fn may(
        &self,
        verb: &str,
        group: &str,
        resource: &str,
        namespace: Option<&str>,
    ) -> Fallible<bool> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace});
        let review = Request::new(
            Verb::Create,
            kinds::ACCESS_REVIEW,
            &Key::default(),
            json!({"spec": {"resourceAttributes": attributes}}),
        );
        Ok(self.unfenced().send(&review, Priority::First).await?.status["allowed"] == true)
    }

    /// Who the API server takes us for. `None` before Kubernetes 1.28.
    pub async fn username(&self) -> Option<String> {
        let review = Request::new(
            Verb::Create,
            kinds::SUBJECT_REVIEW,
            &Key::default(),
            json!({}),
        );
        let answer = self.unfenced().send(&review, Priority::First).await.ok()?;
        text(&answer.status["userInfo"]["username"])
    }

    pub fn count(&self, verb: &str, resource: &str, failure: Option<&Failure>) {
        let outcome = failure.map_or("ok", |failure| failure.class.label());
        metrics()
            .kubernetes_calls
            .with_label_values(&[self.role, verb, resource, outcome])
            .inc();
    }
}
