//! Opens Kubernetes and AWS for a command.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use super::flags::Reach;
use crate::agent::config::Config;
use crate::aws::sdk::{KeyReader, Sdk};
use crate::aws::{Queue, sdk};
use crate::k8s::api::Api;
use crate::k8s::client::Http;
use crate::k8s::kubeconfig::Choice;
use crate::k8s::store::Object;
use crate::k8s::{crds, kinds};
use crate::model::facts::aws_identity::StaticKeys;
use crate::model::facts::cluster::Secret;
use crate::model::facts::hook::SERVED_BY_DEFAULT;
use crate::model::facts::mode::{Mode, Standalone};
use crate::model::facts::share::Share;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::Key;
use crate::model::time::Span;
use crate::nth::Nth;
use crate::runtime::{Clock, Fence, backoff};

/// The cluster that a command talks to.
pub struct Connection {
    pub api: Api,
    pub http: Arc<Http>,
    /// The pod's, or that of the kubeconfig's context.
    pub own_namespace: String,
}

pub async fn kubernetes(cluster: &Choice, nth: &Nth, dry_run: bool) -> Fallible<Connection> {
    let http = Arc::new(Http::open(cluster, nth.api_server.as_ref()).await?);
    let own_namespace = nth
        .pod_namespace
        .clone()
        .or(variable("POD_NAMESPACE"))
        .unwrap_or_else(|| http.default_namespace().to_owned());
    Ok(Connection {
        api: Api::management(http.clone(), Arc::new(Fence::new(dry_run)), Clock::System),
        http,
        own_namespace,
    })
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Connection {
    /// Its writes pass the same fence as those to Kubernetes.
    pub async fn aws(&self, reach: &Reach) -> Fallible<Arc<Sdk>> {
        let (api, namespace) = (self.api.clone(), reach.capa_namespace.clone());
        let read_keys: KeyReader =
            Arc::new(move |name| static_keys(api.clone(), Key::new(&namespace, name)).boxed());
        let mut region = reach.nth.region.clone();
        if reach.standalone && region.is_none() {
            region = reach.queues.first().and_then(|queue| queue.region.clone());
        }
        let config = sdk::load_config(region, reach.nth.endpoint.as_deref()).await?;
        Ok(Arc::new(Sdk::new(
            config,
            self.api.fence.clone(),
            reach.aws_rate,
            read_keys,
        )))
    }

    pub fn share(&self, reach: &Reach) -> Share {
        if reach.standalone {
            return Share {
                namespace: Some(self.standalone_namespace(reach)),
                watch_filter: None,
                standalone: true,
            };
        }
        Share {
            namespace: reach.namespace.clone(),
            watch_filter: reach.watch_filter.clone(),
            standalone: false,
        }
    }

    fn standalone_namespace(&self, reach: &Reach) -> String {
        reach
            .namespace
            .clone()
            .unwrap_or_else(|| self.own_namespace.clone())
    }

    /// Fails if the installed CRDs lack something of ours: the API server would silently drop it from every write.
    pub async fn check_crds(&self) -> Fallible {
        let mut served = self.http.schemas(kinds::POLICY).await;
        for delay in backoff(Duration::from_secs(1)).take(3) {
            if !served.as_ref().is_err_and(Failure::is_transient) {
                break;
            }
            tokio::time::sleep(delay).await;
            served = self.http.schemas(kinds::POLICY).await;
        }
        match served {
            Ok(served) => crds::check(&served),
            // An agent that does not start protects nothing.
            Err(failure) => {
                tracing::warn!(error = %failure, "cannot read the schemas of the CRDs, so they are taken to be current");
                Ok(())
            }
        }
    }

    pub fn config(&self, reach: &Reach, resync: Duration) -> Config {
        let mut settings = reach.nth.settings.clone();
        settings.hooks.serve = (!reach.serve_hooks.is_empty()).then(|| {
            [
                &reach.serve_hooks[..],
                &SERVED_BY_DEFAULT.map(str::to_owned),
            ]
            .concat()
        });
        let mode = if reach.standalone {
            Mode::Standalone(Standalone {
                namespace: self.standalone_namespace(reach),
                tag: if reach.nth.any_instance {
                    None
                } else {
                    Some(reach.managed_tag.clone())
                },
                cluster_name: reach.cluster_name.clone(),
                settings: Arc::new(settings),
            })
        } else {
            Mode::ClusterApi
        };
        Config {
            queues: reach.queues.as_slice().into(),
            dry_run: self.api.is_dry_run(),
            own_pod: reach
                .nth
                .pod_name
                .clone()
                .or(variable("POD_NAME"))
                .map(|name| Key::new(&self.own_namespace, name)),
            own_pod_uid: variable("POD_UID"),
            mode,
            resync,
            // A command leaves finished Retirements to the agent.
            keep_retirements: Span::ENDLESS,
            ..Config::default()
        }
    }
}

async fn static_keys(api: Api, key: Key) -> Fallible<StaticKeys> {
    let invalid = |problem: &str| {
        Failure::new(
            Class::Invalid,
            format!("the static identity's Secret {key} {problem}"),
        )
    };
    let secret = Secret::read(
        &api.get(kinds::SECRET, &key)
            .await?
            .ok_or_else(|| invalid("does not exist"))?,
    );
    let field = |name: &str| secret.text(name).map(|text| text.trim().to_owned());
    let required =
        |name: &str| field(name).ok_or_else(|| invalid(&format!("lacks the key {name}")));
    Ok(StaticKeys {
        id: required("AccessKeyID")?,
        secret: required("SecretAccessKey")?,
        session_token: field("SessionToken"),
    })
}

/// Fails on what no retry will mend. Anything else shows in `/readyz` until it passes.
pub async fn check_queue(queue: &dyn Queue) -> Fallible {
    let url = &queue.address().url;
    match queue.has_dead_letter_queue().await {
        Err(failure) if failure.class == Class::Gone => Err(Failure::new(
            Class::Gone,
            format!("the queue {url} does not exist"),
        )
        .with_fix("check --queue-url and its region, or create it with: poolwarden setup")),
        Err(failure) if failure.class == Class::Unauthenticated => Err(Failure::new(
            failure.class,
            format!("AWS rejects the credentials ({failure})"),
        )
        .with_fix("check the pod's role or the AWS_* variables")),
        Err(failure) if failure.is_iam_denial() => Ok(()),
        Err(failure) => {
            tracing::warn!(queue = url, error = %failure, "cannot tell whether the queue has a dead-letter queue, so unreadable messages are never deleted");
            Ok(())
        }
        Ok(_) => Ok(()),
    }
}
