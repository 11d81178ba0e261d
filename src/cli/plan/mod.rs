//! `poolwarden plan`: reads each cluster once, and prints what draining its nodes would meet.

mod progress;
mod text;

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use futures::StreamExt;
use parking_lot::Mutex;
use progress::Progress;

use super::connect;
use super::flags::PlanArgs;
use super::output;
use crate::k8s::api::Api;
use crate::k8s::kubeconfig::Choice;
use crate::k8s::survey::Surveyor;
use crate::model::api::forecast::{ClusterForecast, Forecast, Severity};
use crate::model::api::names;
use crate::model::facts::cluster::Cluster;
use crate::model::facts::drain_rule::DrainRule;
use crate::model::facts::survey::{Fleet, LabelledNode};
use crate::model::failure::{Failure, Fallible};
use crate::model::ids::InstanceId;
use crate::model::text::brief;
use crate::plan::forecast::placement::{Placement, Subject};
use crate::plan::forecast::{self, placement};
use crate::telemetry::logs::Format;

/// Each holds its pods in memory until its forecast is made.
const CLUSTERS_AT_ONCE: usize = 6;

/// Something would block or go down, which has an exit code of its own.
#[derive(Debug)]
pub struct Obstructed;

impl std::fmt::Display for Obstructed {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a pod would block a drain, or a workload would go down")
    }
}

impl std::error::Error for Obstructed {}

/// What every cluster is asked.
struct Question<'a> {
    api: Api,
    fleet: Fleet,
    subject: Subject,
    selector: Option<&'a str>,
    progress: &'a Progress,
    /// The pools that Nodes were found in, for when none matches.
    pools: Mutex<BTreeSet<String>>,
}

pub async fn plan(cluster: &Choice, args: PlanArgs) -> anyhow::Result<()> {
    let forecast = make(cluster, &args, &Progress::new()).await?;
    let report = match args.output.format {
        Format::Json => format!("{}\n", serde_json::to_string(&forecast)?),
        Format::Text => text::report(&forecast),
    };
    output::print(report)?;
    ensure!(
        forecast.count(Severity::Blocks) + forecast.count(Severity::GoesDown) == 0,
        Obstructed
    );
    ensure!(
        forecast.clusters.iter().all(ClusterForecast::is_complete),
        "the forecast is incomplete"
    );
    Ok(())
}

/// Takes `web`, `pool/web`, `node/ip-10-0-0-1` and `fleet/web`. Gives the namespace too.
fn parse(args: &PlanArgs) -> (Option<&str>, Subject) {
    let namespace = args.namespace.as_deref();
    let Some(text) = &args.subject else {
        return (namespace, Subject::Workers);
    };
    if let Some(id) = InstanceId::from_provider_id(text).or(InstanceId::from_id_or_arn(text)) {
        return (namespace, Subject::PoolOrNode(id.to_string()));
    }
    let Some((prefix, name)) = text.split_once('/') else {
        return (namespace, Subject::PoolOrNode(text.clone()));
    };
    let kind = prefix.split('.').next().unwrap_or_default().to_lowercase();
    match kind.trim_end_matches('s') {
        "node" | "machine" | "instance" => (namespace, Subject::Node(name.into())),
        "pool" | "machinepool" | "mp" | "machinedeployment" | "md" => {
            (namespace, Subject::Pool(name.into()))
        }
        _ => (Some(prefix), Subject::PoolOrNode(name.into())),
    }
}

async fn make(cluster: &Choice, args: &PlanArgs, progress: &Progress) -> anyhow::Result<Forecast> {
    let api = connect::kubernetes(cluster, &Default::default(), true)
        .await?
        .api;
    let (namespace, subject) = parse(args);
    let own = Surveyor {
        api: api.clone(),
        on_object: &|| progress.add_object(),
    };
    let mut denied = Vec::new();
    let mut fleet = own
        .policies(namespace, &mut denied)
        .await
        .map_err(|failure| failure.during("cannot read the cluster"))?;
    if !args.standalone {
        own.add_cluster_api(&mut fleet, namespace, &mut denied)
            .await?;
    }
    let mut notes = Vec::from_iter(
        denied
            .iter()
            .map(|failure| format!("taken to be empty: {failure}")),
    );
    if let (Some(namespace), true, false) = (namespace, fleet.clusters.is_empty(), args.standalone)
    {
        notes.push(format!(
            "no Cluster is in the namespace {namespace}, so this is the kubeconfig's own cluster"
        ));
    }
    let question = Question {
        api,
        fleet,
        subject,
        selector: args.selector.as_deref(),
        progress,
        pools: Mutex::default(),
    };
    let asked = question.clusters();
    progress.expect_clusters(asked.len());
    let answers = futures::stream::iter(asked).map(|cluster| question.answer(cluster));
    let mut clusters: Vec<ClusterForecast> =
        answers.buffer_unordered(CLUSTERS_AT_ONCE).collect().await;
    if let [
        ClusterForecast {
            name,
            error: Some(error),
            ..
        },
    ] = &clusters[..]
        && name.is_empty()
    {
        bail!("{error}");
    }
    if args.subject.is_some() || args.selector.is_some() {
        clusters.retain(|cluster| cluster.nodes > 0 || cluster.error.is_some());
        ensure!(!clusters.is_empty(), question.no_match(args));
    }
    clusters.sort_by_key(|cluster| {
        (
            cluster.worst().is_none(),
            cluster.worst(),
            cluster.is_complete(),
            cluster.name.clone(),
        )
    });
    let surges: usize = clusters.iter().map(|cluster| cluster.assumed_surges).sum();
    if surges > 0 {
        notes.push(format!("the forecast counts on a surge for {}, on nodes that no PoolPolicy covers; only a drain by poolwarden makes one", text::counted(surges, "workload")));
    }
    Ok(Forecast { clusters, notes })
}

impl Question<'_> {
    /// `None` is the kubeconfig's own. A subject that the management cluster knows needs only its own cluster read.
    fn clusters(&self) -> Vec<Option<&Cluster>> {
        let fleet = &self.fleet;
        if fleet.clusters.is_empty() {
            return vec![None];
        }
        let mut homes = BTreeSet::new();
        for pool in &fleet.pools {
            let named = Placement {
                pool: Some(pool.meta.key.name.clone()),
                ..Placement::default()
            };
            homes.extend(
                self.subject
                    .covers(&named)
                    .then(|| pool.meta.key.sibling(&pool.cluster)),
            );
        }
        for machine in &fleet.machines {
            let aliases = machine
                .node
                .iter()
                .cloned()
                .chain(machine.instance.as_ref().map(InstanceId::to_string));
            let named = Placement {
                node: machine.meta.key.name.clone(),
                pool: machine
                    .meta
                    .label(names::capi::DEPLOYMENT_NAME)
                    .map(str::to_owned),
                aliases: aliases.collect(),
                ..Placement::default()
            };
            homes.extend(
                self.subject
                    .covers(&named)
                    .then(|| machine.meta.key.sibling(&machine.cluster)),
            );
        }
        let clusters = fleet.clusters.iter();
        clusters
            .filter(|cluster| homes.is_empty() || homes.contains(&cluster.meta.key))
            .map(Some)
            .collect()
    }

    async fn answer(&self, cluster: Option<&Cluster>) -> ClusterForecast {
        let mut forecast = self
            .read(cluster)
            .await
            .unwrap_or_else(|failure| ClusterForecast {
                error: Some(failure.to_string()),
                ..ClusterForecast::default()
            });
        forecast.name = cluster
            .map(|cluster| cluster.meta.key.to_string())
            .unwrap_or_default();
        self.progress.add_cluster();
        forecast
    }

    async fn read(&self, cluster: Option<&Cluster>) -> Fallible<ClusterForecast> {
        let api = match cluster {
            Some(cluster) => self.api.open_workload(&cluster.meta.key).await?,
            None => self.api.clone(),
        };
        let surveyor = Surveyor {
            api,
            on_object: &|| self.progress.add_object(),
        };
        let nodes = surveyor.nodes(None).await?;
        let mut chosen = placement::place(&nodes, &self.fleet, cluster);
        self.pools
            .lock()
            .extend(chosen.iter().filter_map(|placement| placement.pool.clone()));
        // A selector alone may also choose nodes that are no workers.
        if self.selector.is_none() || self.subject != Subject::Workers {
            chosen.retain(|placement| self.subject.covers(placement));
        }
        if self.selector.is_some() {
            let matching = surveyor.nodes(self.selector).await?;
            let names = BTreeSet::from_iter(matching.iter().map(LabelledNode::name));
            chosen.retain(|placement| names.contains(placement.node.as_str()));
        }
        if chosen.is_empty() {
            return Ok(ClusterForecast::default());
        }
        let mut unread = Vec::new();
        let mut survey = surveyor.workloads(&mut unread).await?;
        if chosen
            .iter()
            .any(|placement| DrainRule::any_needs_namespaces(&placement.rules))
        {
            match surveyor.namespace_labels().await {
                Ok(labels) => survey.namespace_labels.extend(labels),
                Err(failure) => unread.push(failure),
            }
        }
        Ok(ClusterForecast {
            unchecked: unread.iter().map(Failure::to_string).collect(),
            ..forecast::forecast(&survey, &nodes, &chosen, self.api.clock.now())
        })
    }

    fn no_match(&self, args: &PlanArgs) -> String {
        let asked = [&args.subject, &args.selector].into_iter().flatten();
        let mut message = format!(
            "no Node matches {}",
            Vec::from_iter(asked.map(|text| brief(text))).join(" and ")
        );
        let pools = self.pools.lock();
        if args.subject.is_some() && !pools.is_empty() {
            message += &format!("; the pools are {}", text::some_of(pools.iter()));
        }
        if !self.fleet.clusters.is_empty() {
            message += "; for the management cluster's own Nodes, pass --standalone";
        }
        message
    }
}
