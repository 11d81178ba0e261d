//! Webhook notifications. They are sent in the background, so none delays a drain.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::fields;
use super::listener::Listener;
use super::template::Template;
use crate::k8s::api::{Api, Filter};
use crate::k8s::kinds;
use crate::k8s::raw::field;
use crate::model::facts::milestone::{Announcement, Milestone, RolloutAnnouncement};
use crate::model::facts::scope::Owner;
use crate::model::failure::root_cause;
use crate::model::ids::Key;
use crate::runtime::backoff;
use crate::telemetry::metrics;

pub const DEFAULT_TEMPLATE: &str = r#"{"text":"[poolwarden] {{ .Namespace }}/{{ .Cluster }}: {{ .Description }}.{{ if ne .Kind "ROLLOUT" }} Node {{ .NodeName }}: {{ .Outcome }}.{{ end }}"}"#;
const SEND_TIMEOUT: Duration = Duration::from_secs(5);
/// About a minute's worth.
const RETRIES: usize = 10;
const MOST_PENDING: u32 = 1000;
const MOST_CONNECTIONS: usize = 8;

/// The webhook's settings as the user gave them. `Webhook::new` checks them.
pub struct Options {
    pub url: String,
    pub headers: Option<String>,
    pub proxy: Option<String>,
    pub template: String,
    pub template_file: Option<PathBuf>,
    pub dry_run: bool,
}

/// Posts when a drain ends or fails, and at a rollout's milestones, with retries. Beyond `MOST_PENDING` unsent posts, new ones are dropped.
#[derive(Clone)]
pub struct Webhook(Arc<Sender>);

/// Where to read what no cache keeps of a Node.
struct NodeSource {
    key: Key,
    api: Api,
    owner: Owner,
}

struct Sender {
    client: reqwest::Client,
    url: reqwest::Url,
    json: bool,
    template: Template,
    file: Option<PathBuf>,
    dry_run: bool,
    pending: Arc<Semaphore>,
    connections: Semaphore,
}

/// A URL or a header can be a secret, so no error repeats one.
fn headers(text: Option<&str>) -> anyhow::Result<HeaderMap> {
    let given: BTreeMap<String, String> = serde_json::from_str(text.unwrap_or("{}").trim_start_matches('\u{feff}'))
        .map_err(|_| {
            anyhow!(
                r#"the webhook's headers must be a JSON object of strings, such as {{"Authorization": "Bearer abc"}}"#
            )
        })?;
    let mut headers =
        HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    for (name, value) in given {
        let name = HeaderName::try_from(name).context("a webhook header's name")?;
        let value = HeaderValue::try_from(value.trim())
            .map_err(|_| anyhow!("the webhook header {name} may hold only printable ASCII"))?;
        headers.insert(name, value);
    }
    Ok(headers)
}

/// As in Go, a scheme that names no other protocol means HTTP. The client would go round such a proxy.
fn proxy(text: &str) -> anyhow::Result<reqwest::Proxy> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let known = ["https", "socks5", "socks5h"]
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(scheme));
    reqwest::Proxy::all(format!("{}://{rest}", known.unwrap_or("http")))
        .map_err(|_| anyhow!("the webhook's proxy is not a URL"))
}

/// aws-node-termination-handler names every pod that the node had: those that have left, and those that stay.
async fn add_remaining_pods(fields: &mut Value, node: &Key, api: &Api) {
    let filter = Filter {
        fields: Some(format!("spec.nodeName={}", node.name)),
        ..Filter::default()
    };
    let mut names: BTreeSet<String> = field(&fields["Pods"]);
    let listed = api.list(kinds::POD, &filter).await.unwrap_or_default();
    names.extend(listed.iter().map(|pod| pod.key().name));
    fields["Pods"] = json!(names);
}

fn load(file: &PathBuf) -> anyhow::Result<Template> {
    let text = std::fs::read_to_string(file)
        .with_context(|| format!("cannot read the webhook template {}", file.display()))?;
    Template::parse(&text, &fields::blank())
        .map_err(|error| anyhow!("the webhook template {}: {error}", file.display()))
}

impl Webhook {
    pub fn new(options: Options) -> anyhow::Result<Self> {
        let url = reqwest::Url::parse(options.url.trim()).context("the webhook's URL")?;
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "the webhook's URL must begin with https:// or http://"
        );
        let headers = headers(options.headers.as_deref())?;
        let json = headers[CONTENT_TYPE]
            .as_bytes()
            .to_ascii_lowercase()
            .windows(4)
            .any(|part| part == b"json");
        let template = match &options.template_file {
            Some(file) => load(file)?,
            None => Template::parse(&options.template, &fields::blank())
                .map_err(|error| anyhow!("the webhook template: {error}"))?,
        };
        let mut client = reqwest::Client::builder()
            .default_headers(headers)
            .timeout(SEND_TIMEOUT)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        if let Some(text) = &options.proxy {
            client = client.proxy(proxy(text.trim())?);
        }
        let pending = Arc::new(Semaphore::new(MOST_PENDING as usize));
        let connections = Semaphore::new(MOST_CONNECTIONS);
        let client = client.build().context("the webhook's client")?;
        Ok(Self(Arc::new(Sender {
            client,
            url,
            json,
            template,
            file: options.template_file,
            dry_run: options.dry_run,
            pending,
            connections,
        })))
    }

    fn post(&self, subject: String, mut fields: Value, node: Option<NodeSource>) {
        let sender = self.0.clone();
        if sender.dry_run {
            tracing::info!(%subject, "dry run: would send the webhook");
            return;
        }
        let Ok(permit) = sender.pending.clone().try_acquire_owned() else {
            metrics().webhooks.with_label_values(&["dropped"]).inc();
            return;
        };
        tokio::spawn(async move {
            // The cache keeps no labels.
            if let Some(NodeSource { key, api, owner }) = node {
                if let Ok(Some(node)) = api.get(kinds::NODE, &key).await {
                    fields["NodeLabels"] = json!(node.meta().labels);
                }
                if owner == Owner::Standalone {
                    add_remaining_pods(&mut fields, &key, &api).await;
                }
            }
            let outcome = match sender.send(&fields).await {
                Ok(()) => "sent",
                Err(error) => {
                    tracing::warn!(%subject, error, "the webhook was not delivered");
                    "failed"
                }
            };
            metrics().webhooks.with_label_values(&[outcome]).inc();
            drop(permit);
        });
    }

    /// Waits for the sends that are under way.
    pub async fn flush(&self) {
        let _ = self.0.pending.acquire_many(MOST_PENDING).await;
    }
}

impl Sender {
    async fn send(&self, fields: &Value) -> Result<(), String> {
        let reread = self.file.as_ref().and_then(|file| {
            load(file)
                .inspect_err(|error| tracing::warn!("{error:#}; using it as it was at start-up"))
                .ok()
        });
        let body = reread
            .as_ref()
            .unwrap_or(&self.template)
            .render(fields, self.json)?;
        let mut delays = backoff(Duration::from_secs(30)).take(RETRIES);
        loop {
            let answer = {
                let _connection = self.connections.acquire().await;
                self.client
                    .post(self.url.clone())
                    .body(body.clone())
                    .send()
                    .await
                    .map(|response| response.status())
            };
            let problem = match answer {
                Ok(status) if status.is_success() => return Ok(()),
                Ok(status)
                    if !status.is_server_error() && !matches!(status.as_u16(), 408 | 429) =>
                {
                    return Err(format!("it answered {status}"));
                }
                Ok(status) => format!("it answered {status}"),
                Err(error) => root_cause(&error.without_url()),
            };
            tokio::time::sleep(delays.next().ok_or(problem)?).await;
        }
    }
}

impl Listener for Webhook {
    fn hear(&self, announcement: &Announcement, cluster: Option<&Api>) {
        if !matches!(
            announcement.milestone,
            Milestone::Drained | Milestone::DrainFailed
        ) {
            return;
        }
        let view = announcement.view;
        let node = view
            .node
            .present()
            .zip(cluster)
            .map(|(node, api)| NodeSource {
                key: node.meta.key.clone(),
                api: api.clone(),
                owner: view.scope.owner.clone(),
            });
        self.post(view.key.to_string(), fields::of(announcement), node);
    }

    fn hear_rollout(&self, announcement: &RolloutAnnouncement) {
        let pool = announcement.scope.pool_key().unwrap_or_default();
        self.post(pool.to_string(), fields::of_rollout(announcement), None);
    }
}
