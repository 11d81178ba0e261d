//! The transport to a real API server.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::core::ApiResource;
use kube::runtime::watcher;
use kube::{Client, Config, Resource};
use serde_json::Value;

use super::api::{CALL_TIMEOUT, Filter, Request, Transport, Verb, in_time};
use super::connections::Connections;
use super::kinds::Kind;
use super::kubeconfig::{Choice, inline_only, malformed, proxy_of};
use super::raw::Raw;
use super::refusals::{failure, refusal};
use crate::model::api::names;
use crate::model::failure::{Class, Failure, Fallible, root_cause, unless_gone};

/// A client for one API server.
pub struct Http {
    connections: Connections,
    default_namespace: String,
}

impl Http {
    /// Without a choice: from `KUBECONFIG`, the default kubeconfig, or the pod's service account. `in_cluster` is the last one's host and port.
    pub async fn open(choice: &Choice, in_cluster: Option<&(String, String)>) -> Fallible<Self> {
        if *choice != Choice::default() {
            return Self::new(choice.load().await?);
        }
        let mut config = Config::infer().await.map_err(|error| {
            if matches!(Kubeconfig::read(), Err(KubeconfigError::Parse(_))) {
                return malformed();
            }
            Failure::new(
                Class::Invalid,
                format!("no Kubernetes configuration ({})", root_cause(&error)),
            )
            .with_fix("set KUBECONFIG, pass --kubeconfig or run in a pod")
        })?;
        // Only a pod's own configuration has its token in a file that no kubeconfig names.
        if let Some((host, port)) = in_cluster
            && config.auth_info.token_file.is_some()
            && Kubeconfig::read().is_err()
        {
            let host = if host.contains(':') {
                format!("[{host}]")
            } else {
                host.clone()
            };
            config.cluster_url = format!("https://{host}:{port}").parse().map_err(|_| {
                Failure::new(Class::Invalid, "the API server's host or port is malformed")
            })?;
        }
        Self::new(config)
    }

    fn new(config: Config) -> Fallible<Self> {
        let http = Self {
            default_namespace: config.default_namespace.clone(),
            connections: Connections::new(config),
        };
        // Bad certificates and proxy settings show now, and not in every call.
        http.connections.place()?;
        Ok(http)
    }

    pub fn default_namespace(&self) -> &str {
        &self.default_namespace
    }

    /// The OpenAPI schemas of a kind's group and version, by name. Every account may read them, unlike the CRDs.
    pub async fn schemas(&self, kind: Kind) -> Fallible<Value> {
        let request =
            http::Request::get(format!("/openapi/v3/apis/{}", kind.api_version())).body(Vec::new());
        let request = request.map_err(|error| Failure::new(Class::Invalid, error.to_string()))?;
        let mut document: Value = in_time(CALL_TIMEOUT, self.connections.place()?.request(request))
            .await?
            .map_err(failure)?;
        Ok(document["components"]["schemas"].take())
    }
}

fn resource(kind: Kind) -> ApiResource {
    let (group, version, plural) = (kind.group.into(), kind.version.into(), kind.plural.into());
    ApiResource {
        group,
        version,
        api_version: kind.api_version(),
        kind: kind.kind.into(),
        plural,
    }
}

#[async_trait]
impl Transport for Http {
    async fn send(&self, request: &Request) -> Fallible<Raw> {
        let namespace = request
            .kind
            .namespaced
            .then_some(request.key.namespace.as_str());
        let mut url = Raw::url_path(&resource(request.kind), namespace);
        // Names come from other people's objects, and must not steer the request elsewhere.
        if request.key.name.contains(['/', '?', '#', '%'])
            || matches!(request.key.name.as_str(), "." | "..")
        {
            return Err(Failure::new(Class::Invalid, "not an object's name"));
        }
        if request.verb != Verb::Create || request.subresource.is_some() {
            url = format!("{url}/{}", request.key.name);
            if let Some(subresource) = request.subresource {
                url = format!("{url}/{subresource}");
            }
        }
        let (method, content_type) = match request.verb {
            Verb::Get => ("GET", "application/json"),
            Verb::Create => ("POST", "application/json"),
            Verb::Merge => ("PATCH", "application/merge-patch+json"),
            Verb::Apply => ("PATCH", "application/apply-patch+yaml"),
            Verb::Delete => ("DELETE", "application/json"),
        };
        if !matches!(request.verb, Verb::Get | Verb::Delete) {
            url = format!("{url}?fieldManager={}", names::AGENT);
        }
        let body = if request.body.is_null() {
            Vec::new()
        } else {
            request.body.to_string().into_bytes()
        };
        let builder = http::Request::builder()
            .method(method)
            .uri(url)
            .header("content-type", content_type);
        let built = builder.header("user-agent", names::AGENT).body(body);
        let built = built.map_err(|error| Failure::new(Class::Invalid, error.to_string()))?;
        self.connections
            .place()?
            .request(built)
            .await
            .map_err(failure)
    }

    fn watch(
        &self,
        kind: Kind,
        filter: &Filter,
    ) -> BoxStream<'static, Fallible<watcher::Event<Raw>>> {
        let place = match self.connections.place() {
            Ok(place) => place,
            Err(error) => return futures::stream::iter([Err(error)]).boxed(),
        };
        let api = match &filter.namespace {
            Some(namespace) if kind.namespaced => {
                kube::Api::namespaced_with(Client::clone(&place), namespace, &resource(kind))
            }
            _ => kube::Api::all_with(Client::clone(&place), &resource(kind)),
        };

        let config = watcher::Config {
            label_selector: filter.labels.clone(),
            field_selector: filter.fields.clone(),
            page_size: filter.page_size.or(Some(250)),
            ..Default::default()
        };
        // A watch's place in history expires routinely, and the watcher then lists again by itself.
        let has_expired = |event: &watcher::Result<_>| matches!(event, Err(watcher::Error::WatchError(status)) if status.code == 410);
        let events = watcher(api, config)
            .filter(move |event| std::future::ready(!has_expired(event)))
            .map_err(|error| match error {
                watcher::Error::InitialListFailed(error)
                | watcher::Error::WatchStartFailed(error)
                | watcher::Error::WatchFailed(error) => failure(error),
                watcher::Error::WatchError(status) => refusal(&status),
                other => Failure::new(Class::Unavailable, other.to_string()),
            });
        events
            .inspect(move |_| {
                let _held = &place;
            })
            .boxed()
    }

    async fn serves(&self, kind: Kind) -> Fallible<bool> {
        let version = kind.api_version();
        let listed = in_time(
            CALL_TIMEOUT,
            self.connections.place()?.list_api_group_resources(&version),
        )
        .await?;
        Ok(unless_gone(listed.map_err(failure))?.is_some_and(|list| {
            list.resources
                .iter()
                .any(|resource| resource.name == kind.plural)
        }))
    }

    fn reconnect(&self) {
        self.connections.abandon();
    }

    async fn connect(&self, kubeconfig: &str) -> Fallible<Arc<dyn Transport>> {
        let invalid = |message: String| Failure::new(Class::Invalid, message);
        let kubeconfig = inline_only(kubeconfig).map_err(invalid)?;
        let own_proxy = proxy_of(&kubeconfig);
        let config =
            Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        let mut config = config.map_err(|error| invalid(format!("is unusable: {error}")))?;
        // As in kubectl, NO_PROXY exempts only from the environment's proxy.
        config.proxy_url = own_proxy.or(config.proxy_url);
        Ok(Arc::new(Self::new(config)?))
    }
}
