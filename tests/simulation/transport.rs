//! The agent's way to the two simulated API servers.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::runtime::watcher::Event;
use poolwarden::internals::{
    Class, Failure, Fallible, Filter, Kind, Raw, Request, Transport, Verb,
};
use serde_json::Value;

use crate::Shared;
use crate::faults::{Link, call, endure};
use crate::rudeness::Effect;
use crate::scenario::Sim;
use crate::store::{Watcher, matches, raw};

pub struct Fake {
    pub sim: Shared,
    pub is_workload: bool,
}

impl Fake {
    fn link(&self) -> Link {
        if self.is_workload {
            Link::Workload
        } else {
            Link::Management
        }
    }
}

fn serve(sim: &mut Sim, request: &Request) -> Fallible<Value> {
    let (plural, name, body) = (
        request.kind.plural,
        request.key.name.as_str(),
        &request.body,
    );
    if request.verb != Verb::Get {
        sim.wrote(format_args!(
            "{:?} {plural}/{name} {}",
            request.verb,
            request.subresource.unwrap_or_default()
        ));
        sim.check_kubernetes_write(request);
    }
    if plural == "pods" && request.verb == Verb::Merge {
        sim.note_pod_patch(body);
    } else if plural == "pods" {
        return sim.remove_pod(request);
    }
    match request.verb {
        Verb::Get => sim
            .kube
            .get(plural, name)
            .cloned()
            .ok_or_else(|| Failure::new(Class::Gone, "not found")),
        Verb::Create if plural == "events" => Ok(serde_json::json!({})),

        Verb::Create => sim.kube.create(plural, name, body.clone()),
        Verb::Apply if sim.kube.get(plural, name).is_none() => {
            sim.kube.create(plural, name, body.clone())
        }
        Verb::Apply | Verb::Merge => sim.kube.patch(plural, name, body),
        Verb::Delete => sim.kube.delete(plural, name, body),
    }
}

#[async_trait]
impl Transport for Fake {
    fn reconnect(&self) {}

    async fn send(&self, request: &Request) -> Fallible<Raw> {
        if request.body["spec"]["unschedulable"] == true {
            self.sim.lock().note_cordon_tried(&request.key.name);
        }
        if request.body["spec"]
            .get("unschedulable")
            .is_some_and(|value| value != true)
        {
            self.sim.lock().note_uncordon_tried(&request.key.name);
        }
        let effect = self.sim.lock().rude.admits(request);
        if effect.is_some() {
            self.sim.lock().count("writes that admission hindered");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        endure(effect).await?;
        if effect == Some(Effect::Swallow) {
            return Ok(Raw::default());
        }
        call(&self.sim, self.link(), request.verb != Verb::Get, |sim| {
            serve(sim, request)
        })
        .await
        .map(|object| raw(&object))
    }

    /// Each watch lags by itself, so no two kinds are in step.
    fn watch(&self, kind: Kind, filter: &Filter) -> BoxStream<'static, Fallible<Event<Raw>>> {
        let (sim, link, filter) = (self.sim.clone(), self.link(), filter.clone());
        let open = async move {
            let (events, receiver) = tokio::sync::mpsc::unbounded_channel();
            let listed = call(&sim, link, false, |sim| {
                let is_narrowed = filter.fields.is_some()
                    || filter.labels.is_some()
                    || filter.namespace.is_some();
                if kind.plural == "pods" && !is_narrowed {
                    sim.count("shared lists of pods");
                }
                let objects = sim
                    .kube
                    .all(kind.plural)
                    .filter(|(_, object)| matches(&filter, object));
                let list = objects
                    .map(|(_, object)| Event::InitApply(raw(object)))
                    .chain([Event::InitDone]);
                let list: Vec<_> = list.map(Ok).collect();
                sim.kube.watchers.push(Watcher {
                    plural: kind.plural,
                    filter: filter.clone(),
                    is_silent: false,
                    events,
                });
                Ok(list)
            });
            let list = listed.await.unwrap_or_else(|failure| vec![Err(failure)]);
            let changes = futures::stream::unfold((receiver, sim), async |(mut receiver, sim)| {
                let event = receiver.recv().await?;
                let lag = sim.lock().watch_lag();
                tokio::time::sleep(Duration::from_millis(lag)).await;
                Some((event, (receiver, sim)))
            });
            futures::stream::iter(list).chain(changes)
        };
        // kube's watcher announces a list before it asks for it.
        let start = futures::stream::iter([Ok(Event::Init)]);
        start.chain(futures::stream::once(open).flatten()).boxed()
    }

    async fn serves(&self, kind: Kind) -> Fallible<bool> {
        Ok(!["identities", "controlplanes", "templates"]
            .iter()
            .any(|part| kind.plural.contains(part)))
    }

    async fn connect(&self, _: &str) -> Fallible<Arc<dyn Transport>> {
        Ok(Arc::new(Self {
            sim: self.sim.clone(),
            is_workload: true,
        }))
    }
}
