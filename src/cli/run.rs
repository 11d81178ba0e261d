//! `poolwarden run`: start-up, leadership, probes and shutdown.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};

use super::connect;
use super::flags::RunArgs;
use crate::agent::config::Config;
use crate::agent::{Agent, gauges};
use crate::aws::Queue;
use crate::aws::sqs::Sqs;
use crate::k8s::api::Api;
use crate::k8s::kubeconfig::Choice;
use crate::k8s::lease::{self, Lease};
use crate::k8s::management::Management;
use crate::model::facts::share::Share;
use crate::model::failure::{Failure, Fallible};
use crate::model::ids::Key;
use crate::notify::{Listener, Webhook};
use crate::plan::message::disposal::QueueUse;
use crate::runtime::{Task, backoff};
use crate::telemetry::health::Readiness;
use crate::telemetry::server::Probes;
use crate::telemetry::{logs, metrics, server};
use crate::{notify, nth};

const STARTUP: &str = "start-up";

#[derive(Default)]
struct Process {
    readiness: Arc<Readiness>,
    agent: OnceLock<Agent>,
    lease: OnceLock<Lease>,
    nth: OnceLock<Arc<nth::Reports>>,
}

impl Probes for Process {
    fn not_ready(&self) -> Vec<String> {
        [
            self.readiness.problems(),
            self.agent
                .get()
                .map(|agent| agent.state.management.problems())
                .unwrap_or_default(),
        ]
        .concat()
    }

    fn wedged(&self) -> Vec<String> {
        self.agent
            .get()
            .map(|agent| agent.wedged())
            .unwrap_or_default()
    }

    fn measure(&self) {
        let Some(agent) = self.agent.get() else {
            return;
        };
        gauges::measure(&agent.state);
        metrics()
            .leader
            .with_label_values::<&str>(&[])
            .set((!agent.state.management.api.fence.has_lapsed()).into());
        if let Some(reports) = self.nth.get() {
            let (instances, nodes) = gauges::tagged_counts(&agent.state);
            reports.count_tagged(instances, nodes);
        }
    }
}

/// aws-node-termination-handler's ports are on every interface, unless `--http-addr` names one.
fn addresses(args: &RunArgs) -> Vec<SocketAddr> {
    let ip = args
        .http_addr
        .map_or(Ipv4Addr::UNSPECIFIED.into(), |address| address.ip());
    let mut all: Vec<SocketAddr> = args
        .reach
        .nth
        .ports
        .iter()
        .map(|port| SocketAddr::new(ip, *port))
        .collect();
    all.extend(
        args.http_addr
            .or(all.is_empty().then(|| (Ipv4Addr::LOCALHOST, 8080).into())),
    );
    all.sort();
    all.dedup();
    all
}

fn webhook(args: &RunArgs) -> anyhow::Result<Option<Webhook>> {
    let given = args.webhook.clone();
    let filled = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
    let Some(url) = filled(given.webhook_url) else {
        return Ok(None);
    };
    let default = if args.reach.standalone {
        nth::WEBHOOK_TEMPLATE
    } else {
        notify::DEFAULT_TEMPLATE
    };
    let options = notify::Options {
        headers: filled(given.webhook_headers),
        proxy: filled(given.webhook_proxy),
        template: filled(given.webhook_template).unwrap_or_else(|| default.to_owned()),
        template_file: given.webhook_template_file,
        dry_run: args.dry_run,
        url,
    };
    Webhook::new(options).map(Some)
}

pub async fn run(cluster: &Choice, args: RunArgs) -> anyhow::Result<()> {
    if args.reach.queues.is_empty() {
        bail!(if args.reach.standalone {
            nth::NO_QUEUE
        } else {
            "no queue is given; pass --queue-url or set POOLWARDEN_QUEUE_URL"
        });
    }
    logs::init(args.log_level, args.log_format);
    let webhook = webhook(&args)?;
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let process = Arc::new(Process::default());
    process.readiness.set(STARTUP, Some("connecting".into()));
    let mut servers = Vec::new();
    for address in addresses(&args) {
        let listener = tokio::net::TcpListener::bind(address).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {address} (choose another --http-addr)"))?;
        let router = server::router(process.clone(), args.reach.nth.probe_path.clone());
        servers.push(Task::spawn(async move {
            drop(axum::serve(listener, router).await)
        }));
    }
    tokio::select! {
        result = serve(cluster, &args, &process, webhook.clone()) => return result,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    if let Some(agent) = process.agent.get() {
        agent.wind_up().await;
    }
    if let Some(lease) = process.lease.get() {
        lease.give_up().await;
    }
    if let Some(webhook) = webhook {
        let _ = tokio::time::timeout(Duration::from_secs(5), webhook.flush()).await;
    }
    Ok(())
}

async fn serve(
    cluster: &Choice,
    args: &RunArgs,
    process: &Process,
    webhook: Option<Webhook>,
) -> anyhow::Result<()> {
    let reach = &args.reach;
    let connection = connect::kubernetes(cluster, &reach.nth, args.dry_run).await?;
    let (api, sdk) = (&connection.api, connection.aws(reach).await?);
    let mut queues: Vec<Arc<dyn Queue>> = Vec::new();
    for address in &reach.queues {
        queues.push(Arc::new(Sqs::new(
            &sdk.config,
            address.clone(),
            reach.nth.visibility_seconds,
        )?));
    }
    futures::future::try_join_all(
        queues
            .iter()
            .map(|queue| connect::check_queue(queue.as_ref())),
    )
    .await?;
    let management = open(api.clone(), connection.share(reach), &process.readiness).await?;
    connection.check_crds().await?;
    let lease_key = Key::new(&connection.own_namespace, &reach.lease_name);
    let mut config = Config {
        // A dry run must not keep the real agent from leading.
        lease: (args.leader_elect && !args.dry_run).then(|| lease_key.clone()),
        keep_retirements: args.keep_retirements,
        rollout_scope: args.rollout_scope,
        queue_use: if args.shared_queue {
            QueueUse::Shared
        } else {
            QueueUse::Exclusive
        },
        ..connection.config(reach, args.resync_period)
    };
    config
        .listeners
        .extend(webhook.map(|webhook| Arc::new(webhook) as Arc<dyn Listener>));
    if reach.standalone {
        config.listeners.push(
            process
                .nth
                .get_or_init(|| Arc::new(nth::Reports::new(&reach.nth, api)))
                .clone(),
        );
    }
    if reach.standalone
        && !args.leader_elect
        && let Err(failure) = lease::mark_unelected(api, &lease_key).await
    {
        tracing::info!(error = %failure, "without a PoolPolicy, status and doctor will not know of this agent");
    }
    let lease = config.lease.clone().map(|key| {
        let pod = config
            .own_pod
            .as_ref()
            .map_or("poolwarden", |pod| &pod.name);

        let identity = format!("{pod}_{:08x}", fastrand::u32(..));
        process
            .lease
            .get_or_init(|| Lease::new(api, key, identity, management.share.clone()))
    });
    let agent = process
        .agent
        .get_or_init(|| Agent::start(config, management, sdk, process.readiness.clone()));
    process.readiness.set(STARTUP, None);
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        standalone = reach.standalone,
        dry_run = args.dry_run,
        "started"
    );
    // Even a receive changes a queue: it hides the message and counts towards the dead-letter limit.
    if args.dry_run && !args.consume_queue {
        queues.clear();
    }
    let Some(lease) = lease else {
        agent.lead(queues);
        return std::future::pending().await;
    };
    let report = |failure: Option<&Failure>| {
        if process
            .readiness
            .set("lease", failure.map(Failure::to_string))
            && let Some(failure) = failure
        {
            tracing::warn!(error = %failure, "cannot reach the Lease; without it this replica only sends heartbeats");
        }
    };
    let held = lease.acquire(report).await.context(
        "cannot take part in the leader election (the agent needs get, create and patch on leases in its namespace)",
    )?;
    tracing::info!("leading");
    agent.lead(queues);
    bail!(
        "{} has taken the Lease; exiting, to start again as the standby",
        lease.hold(held, report).await
    )
}

/// Waits out an API server that is away, but not one that refuses.
async fn open(api: Api, share: Share, readiness: &Readiness) -> Fallible<Management> {
    let mut delays = backoff(Duration::from_secs(5));
    loop {
        match Management::open(api.clone(), share.clone()).await {
            Ok(management) => {
                readiness.set(STARTUP, Some("listing the watched objects".into()));
                return management.listed().await.map(|()| management);
            }
            Err(failure) if failure.is_transient() => {
                if readiness.set(
                    STARTUP,
                    Some(format!("cannot reach the Kubernetes API: {failure}")),
                ) {
                    tracing::warn!(error = %failure, "cannot reach the Kubernetes API; retrying");
                }
                tokio::time::sleep(delays.next().unwrap_or_default()).await;
            }
            Err(failure) => return Err(failure),
        }
    }
}
