//! A JSON client. Objects are addressed as kubectl does it: `machines/name`, or `machines` for the list.

use std::time::Duration;

use futures::{Stream, StreamExt};
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

const CLUSTER_SCOPED: [&str; 6] = [
    "nodes",
    "namespaces",
    "persistentvolumes",
    "customresourcedefinitions",
    "clusterroles",
    "clusterrolebindings",
];

#[derive(Clone)]
pub struct Kube {
    client: kube::Client,
    /// Empty for all namespaces.
    pub namespace: String,
    pub capi_version: &'static str,
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(super) fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    }
}

impl Kube {
    pub async fn new(kubeconfig: &Value, capi_version: &'static str) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let parsed = serde_json::from_value(kubeconfig.clone()).expect("a kubeconfig");
        let mut config = kube::Config::from_custom_kubeconfig(parsed, &Default::default())
            .await
            .expect("a usable kubeconfig");
        config.default_retry = false;
        Self {
            client: config.try_into().expect("a client"),
            namespace: String::new(),
            capi_version,
        }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            ..self.clone()
        }
    }

    fn api_version(&self, plural: &str) -> String {
        match plural {
            "poolpolicies" | "retirements" => "poolwarden.dev/v1alpha1".into(),
            "awsmanagedcontrolplanes" | "hostedcontrolplanes" => {
                "controlplane.cluster.x-k8s.io/v1beta2".into()
            }
            "deployments" | "replicasets" | "statefulsets" | "daemonsets" => "apps/v1".into(),
            "endpointslices" => "discovery.k8s.io/v1".into(),
            "poddisruptionbudgets" => "policy/v1".into(),
            "leases" => "coordination.k8s.io/v1".into(),
            "customresourcedefinitions" => "apiextensions.k8s.io/v1".into(),
            "roles" | "rolebindings" | "clusterroles" | "clusterrolebindings" => {
                "rbac.authorization.k8s.io/v1".into()
            }
            _ if plural.ends_with("webhookconfigurations") => {
                "admissionregistration.k8s.io/v1".into()
            }
            _ if plural.starts_with("aws") => "infrastructure.cluster.x-k8s.io/v1beta2".into(),
            _ if plural.starts_with("machine") || plural == "clusters" => {
                format!("cluster.x-k8s.io/{}", self.capi_version)
            }
            _ => "v1".into(),
        }
    }

    pub async fn request(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> kube::Result<Value> {
        let plural = path.split(['/', '?']).next().unwrap_or_default();
        let version = self.api_version(plural);
        let global = CLUSTER_SCOPED.contains(&plural)
            || plural.ends_with("identities")
            || plural.ends_with("configurations")
            || self.namespace.is_empty();
        let scope = if global {
            String::new()
        } else {
            format!("namespaces/{}/", self.namespace)
        };
        let url = format!(
            "/{}/{version}/{scope}{path}",
            if version == "v1" { "api" } else { "apis" }
        );
        let request = http::Request::builder()
            .method(method)
            .uri(url)
            .header("content-type", content_type)
            .header("user-agent", "lab");
        let request = request
            .body(if body.is_null() {
                Vec::new()
            } else {
                body.to_string().into_bytes()
            })
            .map_err(kube::Error::HttpError)?;
        let timeout = |_| kube::Error::ReadEvents(std::io::ErrorKind::TimedOut.into());
        tokio::time::timeout(Duration::from_secs(60), self.client.request(request))
            .await
            .map_err(timeout)?
    }

    /// One of the server's own pages, such as `/readyz`.
    pub async fn text(&self, path: &str) -> kube::Result<String> {
        self.client
            .request_text(
                http::Request::get(path)
                    .body(Vec::new())
                    .expect("a request"),
            )
            .await
    }

    /// How many pages of lists the server has given to anyone, of the resources whose name begins so.
    pub async fn lists(&self, resource: &str) -> usize {
        let (metrics, label) = (
            self.text("/metrics").await.expect("metrics"),
            format!("resource=\"{resource}"),
        );
        let counted = metrics.lines().filter(|line| {
            line.starts_with("apiserver_request_total")
                && line.contains(&label)
                && line.contains("verb=\"LIST\"")
        });
        counted
            .filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok())
            .sum()
    }

    /// Null if there is no such object.
    pub async fn get(&self, path: &str) -> Value {
        match self
            .request("GET", path, "application/json", &Value::Null)
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            other => other.unwrap_or_else(|error| panic!("get {path}: {error}")),
        }
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        items(&self.get(path).await["items"]).to_vec()
    }

    pub async fn post(&self, path: &str, body: &Value) -> kube::Result<Value> {
        self.request("POST", path, "application/json", body).await
    }

    /// Server-side apply. The `apiVersion` follows from the kind.
    pub async fn try_apply(&self, mut object: Value) -> kube::Result<Value> {
        let plural = plural(object["kind"].as_str().expect("a kind"));
        object["apiVersion"] = self.api_version(&plural).into();
        let path = format!(
            "{plural}/{}?fieldManager=lab&force=true&fieldValidation=Strict",
            name_of(&object)
        );
        self.request("PATCH", &path, "application/apply-patch+yaml", &object)
            .await
    }

    pub async fn apply(&self, object: Value) -> Value {
        let named = format!("{} {}", object["kind"], name_of(&object));
        self.try_apply(object)
            .await
            .unwrap_or_else(|error| panic!("apply {named}: {error}"))
    }

    pub async fn try_patch(&self, path: &str, patch: Value) -> kube::Result<Value> {
        self.request("PATCH", path, "application/merge-patch+json", &patch)
            .await
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.try_patch(path, patch)
            .await
            .unwrap_or_else(|error| panic!("patch {path}: {error}"))
    }

    pub async fn set_status(&self, path: &str, status: Value) -> Value {
        self.patch(&format!("{path}/status"), json!({"status": status}))
            .await
    }

    pub async fn annotate(&self, path: &str, key: &str, value: Option<&str>) {
        self.patch(path, json!({"metadata": {"annotations": {key: value}}}))
            .await;
    }

    pub async fn try_delete(&self, path: &str, options: Value) -> kube::Result<Value> {
        self.request("DELETE", path, "application/json", &options)
            .await
    }

    pub async fn delete(&self, path: &str) {
        match self.try_delete(path, Value::Null).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            other => drop(other.unwrap_or_else(|error| panic!("delete {path}: {error}"))),
        }
    }

    /// Every version of every object, and whether it was the last.
    pub fn watch(&self, plural: &str) -> impl Stream<Item = (Value, bool)> + Send + Unpin + use<> {
        let api_version = self.api_version(plural);
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let resource = ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: api_version.clone(),
            kind: String::new(),
            plural: plural.into(),
        };
        let api: kube::Api<DynamicObject> = match self.namespace.as_str() {
            namespace if namespace.is_empty() || CLUSTER_SCOPED.contains(&plural) => {
                kube::Api::all_with(self.client.clone(), &resource)
            }
            namespace => kube::Api::namespaced_with(self.client.clone(), namespace, &resource),
        };
        let events = watcher(api, watcher::Config::default())
            .default_backoff()
            .filter_map(async |event| match event.ok()? {
                watcher::Event::Apply(object) | watcher::Event::InitApply(object) => {
                    Some((json!(object), false))
                }
                watcher::Event::Delete(object) => Some((json!(object), true)),
                _ => None,
            });
        events.boxed()
    }
}
