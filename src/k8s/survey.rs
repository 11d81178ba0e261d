//! Reads a whole cluster once, with one paged list of each kind. It needs no watch, and no CRD.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::api::{Api, Filter};
use super::kinds::{self, Kind};
use super::raw::{Raw, field, items, text};
use super::store::Object;
use crate::model::api::names;
use crate::model::api::selector::{Labels, Selector};
use crate::model::facts::deployment::Deployment;
use crate::model::facts::objects::Policy;
use crate::model::facts::survey::{DisruptionBudget, Fleet, LabelledNode, Survey, Volume};
use crate::model::facts::workload::{Node, Pod};
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::Key;
use crate::runtime::backoff;

const PAGE_SIZE: u32 = 1000;
/// A busy API server turns large lists away first.
const RETRIES: usize = 4;

/// One cluster's lists.
pub struct Surveyor<'a> {
    pub api: Api,
    /// Called for each object that is read.
    pub on_object: &'a (dyn Fn() + Sync),
}

impl Surveyor<'_> {
    async fn list<T>(
        &self,
        kind: Kind,
        filter: Filter,
        read: impl Fn(&Raw) -> T,
    ) -> Fallible<Vec<T>> {
        let filter = Filter {
            page_size: Some(PAGE_SIZE),
            ..filter
        };
        let mut delays = backoff(Duration::from_secs(2)).take(RETRIES);
        loop {
            let mut all = Vec::new();
            let take = |raw| {
                all.push(read(&raw));
                (self.on_object)();
            };
            match (self.api.each(kind, &filter, take).await, delays.next()) {
                (Err(failure), Some(delay)) if failure.class == Class::Throttled => {
                    tokio::time::sleep(delay).await
                }
                (result, _) => return result.map(|()| all),
            }
        }
    }

    async fn all<T>(&self, kind: Kind, read: impl Fn(&Raw) -> T) -> Fallible<Vec<T>> {
        self.list(kind, Filter::default(), read).await
    }

    /// A kind that is not installed has no objects. One that may not be read is added to `denied`.
    async fn custom<T: Object>(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        denied: &mut Vec<Failure>,
    ) -> Fallible<Vec<T>> {
        let older = Kind {
            version: "v1beta1",
            ..kind
        };
        for kind in [kind, older] {
            if !self.api.transport.serves(kind).await? {
                continue;
            }
            let filter = Filter {
                namespace: namespace.map(str::to_owned),
                ..Filter::default()
            };
            match self.list(kind, filter, T::read).await {
                Err(failure) if failure.class == Class::Denied => denied.push(failure),
                listed => return listed,
            }
            break;
        }
        Ok(Vec::new())
    }

    pub async fn policies(
        &self,
        namespace: Option<&str>,
        denied: &mut Vec<Failure>,
    ) -> Fallible<Fleet> {
        let mut policies: Vec<Policy> = self.custom(kinds::POLICY, namespace, denied).await?;
        policies.sort_by(|a, b| a.rank().cmp(&b.rank()));
        Ok(Fleet {
            policies: policies.into_iter().map(Arc::new).collect(),
            ..Fleet::default()
        })
    }

    pub async fn add_cluster_api(
        &self,
        fleet: &mut Fleet,
        namespace: Option<&str>,
        denied: &mut Vec<Failure>,
    ) -> Fallible {
        fleet.clusters = self.custom(kinds::CLUSTER, namespace, denied).await?;
        if !fleet.clusters.is_empty() {
            fleet.pools = self.custom(kinds::MACHINE_POOL, namespace, denied).await?;
            fleet.machines = self.custom(kinds::MACHINE, namespace, denied).await?;
            let rules = self.custom(kinds::DRAIN_RULE, namespace, denied).await?;
            fleet.rules = rules.into_iter().map(Arc::new).collect();
        }
        Ok(())
    }

    /// The API server reads the selector, so that it means what it does to kubectl.
    pub async fn nodes(&self, selector: Option<&str>) -> Fallible<Vec<LabelledNode>> {
        let filter = Filter {
            labels: selector.map(str::to_owned),
            ..Filter::default()
        };
        let read = |raw: &Raw| LabelledNode {
            node: Node::read(raw),
            labels: raw.metadata.labels.clone().unwrap_or_default(),
        };
        self.list(kinds::NODE, filter, read).await
    }

    /// Without pods or budgets there is no forecast. Any other list that fails is added to `unread`.
    pub async fn workloads(&self, unread: &mut Vec<Failure>) -> Fallible<Survey> {
        let unfinished = Filter {
            fields: Some("status.phase!=Succeeded,status.phase!=Failed".into()),
            ..Filter::default()
        };
        let mut survey = Survey {
            pods: self
                .list(kinds::POD, unfinished, |raw| Arc::new(Pod::read(raw)))
                .await?,
            budgets: self.all(kinds::BUDGET, budget).await?,
            ..Survey::default()
        };
        if survey.pods.iter().any(|pod| pod.lineage.is_some()) {
            match self
                .all(kinds::DEPLOYMENT, |raw| (raw.key(), Deployment::read(raw)))
                .await
            {
                Ok(deployments) => survey.deployments.extend(deployments),
                Err(failure) => unread.push(failure),
            }
        }
        if survey.pods.iter().any(|pod| !pod.claims.is_empty()) {
            match self.volumes().await {
                Ok(volumes) => survey.volumes = volumes,
                Err(failure) => unread.push(failure),
            }
        }
        Ok(survey)
    }

    async fn volumes(&self) -> Fallible<BTreeMap<Key, Volume>> {
        let claims = self
            .all(kinds::CLAIM, |raw| {
                (raw.key(), text(&raw.spec["volumeName"]))
            })
            .await?;
        let volumes = BTreeMap::from_iter(
            self.all(kinds::VOLUME, |raw| (raw.key().name, volume(raw)))
                .await?,
        );
        let bound = claims
            .into_iter()
            .filter_map(|(claim, name)| Some((claim, volumes.get(&name?)?.clone())));
        Ok(bound.collect())
    }

    pub async fn namespace_labels(&self) -> Fallible<Vec<(String, Labels)>> {
        self.all(kinds::NAMESPACE, |raw| (raw.key().name, raw.meta().labels))
            .await
    }
}

fn budget(raw: &Raw) -> DisruptionBudget {
    let status = &raw.status;
    DisruptionBudget {
        key: raw.key(),
        selector: field(&raw.spec["selector"]),
        allowed: field(&status["disruptionsAllowed"]),
        healthy: field(&status["currentHealthy"]),
        desired: field(&status["desiredHealthy"]),
        expected: field(&status["expectedPods"]),
        is_stale: status["observedGeneration"].as_i64() < raw.metadata.generation,
        lets_unready_go: raw.spec["unhealthyPodEvictionPolicy"] == "AlwaysAllow",
    }
}

fn volume(raw: &Raw) -> Volume {
    let mut affinity: Vec<Selector> =
        field(&raw.spec["nodeAffinity"]["required"]["nodeSelectorTerms"]);
    // Volumes from before node affinity have their zone in a label.
    let mut labels = raw.meta().labels;
    labels.retain(|key, zone| names::node::ZONES.contains(&key.as_str()) && !zone.contains("__"));
    if affinity.is_empty() && !labels.is_empty() {
        affinity.push(Selector {
            match_labels: labels,
            ..Selector::default()
        });
    }
    let mut modes = items(&raw.spec["accessModes"]).iter();
    Volume {
        affinity,
        is_shareable: modes.any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany"),
    }
}
