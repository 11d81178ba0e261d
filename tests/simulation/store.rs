//! Enough of an API server: versions, preconditions, merge patches, finalizers and watches.

use std::collections::BTreeMap;

use kube::runtime::watcher::Event;
pub use lab::aws::text;
use lab::kube::items;
use lab::merged;
use poolwarden::internals::{Class, Failure, Fallible, Filter, Raw};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

pub const NAMESPACE: &str = "fleet";

pub struct Watcher {
    pub plural: &'static str,
    pub filter: Filter,
    pub is_silent: bool,
    pub events: UnboundedSender<Fallible<Event<Raw>>>,
}

#[derive(Default)]
pub struct Store {
    pub objects: BTreeMap<&'static str, BTreeMap<String, Value>>,
    pub watchers: Vec<Watcher>,
    pub version: u64,
    pub now: i64,
}

pub fn raw(object: &Value) -> Raw {
    serde::Deserialize::deserialize(object).unwrap()
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn matches(filter: &Filter, object: &Value) -> bool {
    let has_label = |key: &str| !object["metadata"]["labels"][key].is_null();
    let holds = |term: &str| {
        term.strip_prefix('!')
            .map_or_else(|| has_label(term), |key| !has_label(key))
    };
    if filter.labels.as_deref().is_some_and(|term| !holds(term)) {
        return false;
    }
    match filter
        .fields
        .as_deref()
        .and_then(|fields| fields.split_once('='))
    {
        Some(("metadata.name", name)) => object["metadata"]["name"] == name,
        Some((_, node)) => object["spec"]["nodeName"] == node,
        None => true,
    }
}

/// Unlike `merged`, it also drops the nulls inside what is new.
fn patched(base: Value, patch: &Value) -> Value {
    let Value::Object(changes) = patch else {
        return patch.clone();
    };
    let mut fields = if let Value::Object(fields) = base {
        fields
    } else {
        Default::default()
    };
    for (name, change) in changes {
        let old = fields.remove(name).unwrap_or_default();
        fields.extend((!change.is_null()).then(|| (name.clone(), patched(old, change))));
    }
    fields.into()
}

impl Store {
    pub fn all(&self, plural: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.objects.get(plural).into_iter().flatten()
    }

    pub fn get(&self, plural: &str, name: &str) -> Option<&Value> {
        self.objects.get(plural)?.get(name)
    }

    pub fn stamp(&self, later: i64) -> String {
        lab::aws::iso((self.now + later) / 1000 * 1000)
    }

    fn commit(&mut self, plural: &'static str, mut object: Value, gone: bool) -> Value {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let old = self
            .objects
            .get(plural)
            .and_then(|all| all.get(text(&object["metadata"]["name"])));
        self.watchers.retain(|watcher| {
            if watcher.plural != plural || watcher.is_silent {
                return true;
            }
            let event = if !gone && matches(&watcher.filter, &object) {
                Event::Apply(raw(&object))
            } else if old.is_some_and(|old| matches(&watcher.filter, old)) {
                Event::Delete(raw(&object))
            } else {
                return true;
            };
            watcher.events.send(Ok(event)).is_ok()
        });
        let (objects, name) = (
            self.objects.entry(plural).or_default(),
            text(&object["metadata"]["name"]).to_owned(),
        );
        let _ = if gone {
            objects.remove(&name)
        } else {
            objects.insert(name, object.clone())
        };
        object
    }

    pub fn create(&mut self, plural: &'static str, name: &str, object: Value) -> Fallible<Value> {
        if self.get(plural, name).is_some() {
            return Err(Failure::new(Class::Conflict, "already exists"));
        }
        let namespace = (!matches!(plural, "nodes" | "namespaces")).then_some(NAMESPACE);
        let own = json!({"name": name, "namespace": namespace, "uid": format!("uid-{}", self.version), "generation": 1, "creationTimestamp": self.stamp(0)});
        Ok(self.commit(plural, merged(object, json!({"metadata": own})), false))
    }

    fn checked(&self, plural: &str, name: &str, preconditions: &Value) -> Fallible<Value> {
        let object = self
            .get(plural, name)
            .ok_or_else(|| Failure::new(Class::Gone, "not found"))?;
        let holds = ["uid", "resourceVersion"].iter().all(|field| {
            preconditions[field].is_null() || preconditions[field] == object["metadata"][field]
        });
        if holds {
            Ok(object.clone())
        } else {
            Err(Failure::new(
                Class::Conflict,
                "the object has been modified",
            ))
        }
    }

    pub fn patch(&mut self, plural: &'static str, name: &str, patch: &Value) -> Fallible<Value> {
        let old = self.checked(plural, name, &patch["metadata"])?;
        let mut new = patched(old.clone(), patch);
        if new == old {
            return Ok(old);
        }
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] =
                (old["metadata"]["generation"].as_i64().unwrap() + 1).into();
        }
        let has_exited = plural != "pods" || new["metadata"]["deletionGracePeriodSeconds"] == 0;
        let gone =
            has_exited && is_deleting(&new) && items(&new["metadata"]["finalizers"]).is_empty();
        Ok(self.commit(plural, new, gone))
    }

    pub fn delete(&mut self, plural: &'static str, name: &str, options: &Value) -> Fallible<Value> {
        let object = self.checked(plural, name, &options["preconditions"])?;
        let grace = options["gracePeriodSeconds"]
            .as_i64()
            .unwrap_or(if plural == "pods" { 30 } else { 0 });
        if grace == 0 && items(&object["metadata"]["finalizers"]).is_empty() {
            return Ok(self.commit(plural, object, true));
        }
        let marks = json!({"deletionTimestamp": self.stamp(grace * 1000), "deletionGracePeriodSeconds": grace});
        if is_deleting(&object)
            && (grace > 0 || object["metadata"]["deletionGracePeriodSeconds"] == 0)
        {
            Ok(object)
        } else {
            self.patch(plural, name, &json!({"metadata": marks}))
        }
    }
}
