//! The management cluster: what it serves, our caches of it, and our writes to it.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::watch;

use super::api::{Api, Filter, Request, Verb};
use super::events::Event;
use super::kinds;
use super::kinds::Kind;
use super::raw::field;
use super::store::{Health, Object, Store};
use crate::k8s::store::until_served;
use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::selector::Labels;
use crate::model::event::EventText;
use crate::model::facts::cluster::{AwsCluster, Cluster, Identity, Namespace};
use crate::model::facts::drain_rule::DrainRule;
use crate::model::facts::machine::{AwsMachine, Machine, MachineTemplate};
use crate::model::facts::meta::{Edit, Meta};
use crate::model::facts::objects::*;
use crate::model::facts::pool::{InfraPool, MachinePool};
use crate::model::facts::share::Share;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::Key;
use crate::model::target::Target;
use crate::runtime::{Priority, Task};

/// A store of each watched kind, kept current for as long as this exists.
pub struct Management {
    pub api: Api,
    pub share: Share,
    pub capi_version: &'static str,
    pub policies: Arc<Store<Policy>>,
    pub retirements: Arc<Store<Retirement>>,
    pub namespaces: Arc<Store<Namespace>>,
    pub clusters: Arc<Store<Cluster>>,
    pub machine_pools: Arc<Store<MachinePool>>,
    pub machines: Arc<Store<Machine>>,
    pub drain_rules: Arc<Store<DrainRule>>,
    pub aws_clusters: Arc<Store<AwsCluster>>,
    pub control_planes: Arc<Store<AwsCluster>>,
    pub identities: [Arc<Store<Identity>>; 3],
    pub aws_pools: Arc<Store<InfraPool>>,
    pub managed_pools: Arc<Store<InfraPool>>,
    pub aws_machines: Arc<Store<AwsMachine>>,
    pub machine_templates: Arc<Store<MachineTemplate>>,
    watches: Vec<Watch>,
}

struct Watch {
    kind: Kind,
    need: Need,
    was_served_at_start: bool,
    health: watch::Receiver<Health>,
    _task: Task,
}

/// Whether the agent can work without a kind.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Required,
    Optional,
}

struct Opener<'a> {
    api: &'a Api,
    share: &'a Share,
    watches: Vec<Watch>,
}

impl Opener<'_> {
    fn filter(&self, kind: Kind) -> Filter {
        // An object that the server filters out passes for deleted, which is right only for these.
        let mut filter = Filter {
            namespace: self.share.namespace.clone(),
            ..Filter::default()
        };
        if kind == kinds::POLICY
            && let Some(value) = &self.share.watch_filter
        {
            filter.labels = Some(format!("{}={value}", capi::WATCH_FILTER));
        }
        if kind == kinds::RETIREMENT {
            filter.labels = Some(format!("!{}", names::ARCHIVED));
        }
        if kind == kinds::NAMESPACE
            && let Some(name) = &self.share.namespace
        {
            filter.fields = Some(format!("metadata.name={name}"));
        }
        filter
    }

    /// The store of a kind that is not served stays empty until its CRD arrives.
    async fn open<T: Object>(&mut self, kind: Kind, need: Need) -> Fallible<Arc<Store<T>>> {
        let store = Store::new(kind);
        if self.share.standalone && kind.group.ends_with("cluster.x-k8s.io") {
            return Ok(store);
        }
        let was_served_at_start = kind.group.is_empty() || self.api.transport.serves(kind).await?;
        if !was_served_at_start && need == Need::Required {
            return Err(missing(kind));
        }
        let (kept, api, filter) = (store.clone(), self.api.clone(), self.filter(kind));
        let follow = async move {
            if !was_served_at_start {
                until_served(&api, kind).await;
            }
            kept.keep(api, filter).await;
        };
        self.watches.push(Watch {
            kind,
            need,
            was_served_at_start,
            health: store.health.subscribe(),
            _task: Task::spawn(follow),
        });
        Ok(store)
    }

    async fn optional<T: Object>(&mut self, kind: Kind) -> Fallible<Arc<Store<T>>> {
        self.open(kind, Need::Optional).await
    }

    async fn required<T: Object>(&mut self, kind: Kind) -> Fallible<Arc<Store<T>>> {
        self.open(kind, Need::Required).await
    }
}

fn missing(kind: Kind) -> Failure {
    let fix = match kind.group {
        "poolwarden.dev" => "install it with: poolwarden crds | kubectl apply --server-side -f -",
        _ => {
            "install Cluster API and its AWS provider, point KUBECONFIG at the management cluster, or pass --standalone"
        }
    };
    Failure::new(
        Class::Gone,
        format!("the CRD {} is missing", kind.full_name()),
    )
    .with_fix(fix)
}

impl Management {
    /// Finds out what the cluster serves and starts watching it.
    pub async fn open(api: Api, share: Share) -> Fallible<Self> {
        let capi_version = if api.transport.serves(kinds::CLUSTER).await? {
            "v1beta2"
        } else {
            "v1beta1"
        };
        let capi = |kind| Kind {
            version: capi_version,
            ..kind
        };
        let mut open = Opener {
            api: &api,
            share: &share,
            watches: Vec::new(),
        };
        let [controller, role, fixed] = kinds::IDENTITIES;
        Ok(Self {
            policies: open.required(kinds::POLICY).await?,
            retirements: open.required(kinds::RETIREMENT).await?,
            namespaces: open.required(kinds::NAMESPACE).await?,
            clusters: open.required(capi(kinds::CLUSTER)).await?,
            machine_pools: open.required(capi(kinds::MACHINE_POOL)).await?,
            machines: open.required(capi(kinds::MACHINE)).await?,
            drain_rules: open.optional(capi(kinds::DRAIN_RULE)).await?,
            aws_clusters: open.optional(kinds::AWS_CLUSTER).await?,
            control_planes: open.optional(kinds::AWS_CONTROL_PLANE).await?,
            identities: [
                open.optional(controller).await?,
                open.optional(role).await?,
                open.optional(fixed).await?,
            ],
            aws_pools: open.required(kinds::AWS_MACHINE_POOL).await?,
            managed_pools: open.optional(kinds::AWS_MANAGED_MACHINE_POOL).await?,
            aws_machines: open.required(kinds::AWS_MACHINE).await?,
            machine_templates: open.optional(kinds::AWS_MACHINE_TEMPLATE).await?,
            watches: open.watches,
            capi_version,
            api,
            share,
        })
    }

    /// Waits for the first list of every kind. A refusal ends the wait, because no retry will mend it.
    pub async fn listed(&self) -> Fallible {
        for watch in self
            .watches
            .iter()
            .filter(|watch| watch.was_served_at_start)
        {
            let denied = |health: &Health| {
                health
                    .failure
                    .clone()
                    .filter(|failure| failure.class == Class::Denied)
            };
            let mut receiver = watch.health.clone();
            let health = receiver
                .wait_for(|health| health.listed_at.is_some() || denied(health).is_some())
                .await;
            if let Some(failure) = health.ok().and_then(|health| denied(&health)) {
                return Err(
                    failure.with_fix("grant the agent's service account get, list and watch on it")
                );
            }
        }
        Ok(())
    }

    /// Whether the kind has been listed at any time. A CRD that goes says nothing about the controllers.
    pub fn is_served(&self, kind: Kind) -> bool {
        self.watches
            .iter()
            .any(|watch| watch.kind.kind == kind.kind && watch.health.borrow().listed_at.is_some())
    }

    pub fn problems(&self) -> Vec<String> {
        let problem = |watch: &Watch| match &*watch.health.borrow() {
            Health {
                failure: Some(failure),
                ..
            } if failure.class == Class::Gone => {
                (watch.need == Need::Required).then(|| missing(watch.kind).to_string())
            }
            Health {
                failure: Some(failure),
                ..
            } => Some(failure.to_string()),
            Health {
                listed_at: None, ..
            } if watch.was_served_at_start => {
                Some(format!("watch {}: not listed yet", watch.kind.full_name()))
            }
            _ => None,
        };
        self.watches.iter().filter_map(problem).collect()
    }

    pub async fn write(&self, write: &ObjectWrite, priority: Priority) -> Fallible {
        match write.target() {
            Target::MachinePool => self.write_to(&self.machine_pools, write, priority).await,
            Target::Policy => self.write_to(&self.policies, write, priority).await,
            Target::Retirement => self.write_to(&self.retirements, write, priority).await,
            Target::Machine => self.write_to(&self.machines, write, priority).await,
            Target::AwsMachine => self.write_to(&self.aws_machines, write, priority).await,
            Target::AwsMachinePool => self.write_to(&self.aws_pools, write, priority).await,
            Target::AwsManagedMachinePool => {
                self.write_to(&self.managed_pools, write, priority).await
            }
        }
    }

    async fn write_to<T: Object>(
        &self,
        store: &Store<T>,
        write: &ObjectWrite,
        priority: Priority,
    ) -> Fallible {
        let kind = store.kind;
        let request = match write {
            ObjectWrite::Create { key, body, .. } => {
                Request::new(Verb::Create, kind, key, body.clone())
            }
            ObjectWrite::Apply { key, body, .. } => {
                Request::new(Verb::Apply, kind, key, body.clone())
            }
            ObjectWrite::Patch { of, body, .. } => {
                Request::merge(kind, of, body.clone()).unless_changed(of)
            }
            ObjectWrite::PatchStatus { of, status, .. } => {
                Request::merge(kind, of, json!({"status": status})).on("status")
            }
            ObjectWrite::ReplaceStatusLists { of, status, .. } => {
                Request::merge(kind, of, json!({"status": status}))
                    .unless_changed(of)
                    .on("status")
            }
            ObjectWrite::Edit(_, edit) => Request::edit(kind, edit, json!({})),
            ObjectWrite::Delete(_, of) => Request::delete(kind, of),
        };
        match self.api.send(&request, priority).await {
            Ok(_) if self.api.is_dry_run() => {
                let edit = match write {
                    ObjectWrite::Edit(_, edit) => edit.clone(),
                    ObjectWrite::Patch { of, body, .. } => Edit {
                        annotations: field(&body["metadata"]["annotations"]),
                        ..of.edit()
                    },
                    _ => return Ok(()),
                };
                store.pretend(&edit.of.key, |object| edit.apply(object.meta_mut()));
            }
            Ok(raw)
                if request.verb == Verb::Delete && raw.metadata.deletion_timestamp.is_none() => {}
            // The write has ended a deletion. Taken in while the watch starts again, it would stay in the cache for ever.
            Ok(raw)
                if raw.metadata.deletion_timestamp.is_some()
                    && raw.metadata.finalizers.as_ref().is_none_or(Vec::is_empty) =>
            {
                store.forget(T::read(&raw).meta())
            }
            // So has a write that takes it out of the watch.
            Ok(raw) if raw.meta().label(names::ARCHIVED).is_some() && kind == kinds::RETIREMENT => {
                store.forget(&raw.meta())
            }
            Ok(raw) => store.absorb_written(&raw),
            // It may have been admission that answered with a 404.
            Err(failure) if failure.class == Class::Gone && request.verb != Verb::Create => {
                let held = store.get(&request.key);
                if self.api.get(kind, &request.key).await?.is_some() {
                    return Err(Failure {
                        class: Class::Invalid,
                        ..failure
                    });
                }
                // No watch tells of an object that went between a write and a new list. A watch that is down may mean that the version is not served.
                if let Some(held) = held
                    && store.health.borrow().is_current()
                {
                    store.forget(held.meta());
                }
            }
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Reads one object past the cache, and brings the cache up to date with it.
    pub async fn fresh<T: Object>(&self, store: &Store<T>, key: &Key) -> Fallible<Option<T>> {
        Ok(self
            .api
            .get(store.kind, key)
            .await?
            .inspect(|raw| store.absorb(raw))
            .map(|raw| T::read(&raw)))
    }

    pub fn event(&self, kind: Kind, about: &Meta, text: EventText) {
        Event {
            kind,
            about,
            text,
            source: names::AGENT,
            annotations: Labels::new(),
        }
        .record(&self.api);
    }
}
