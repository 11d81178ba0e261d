//! Reads our own two kinds. A later version may have written them, so what cannot be read never passes for unset.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::k8s::raw::{Raw, field};
use crate::k8s::store::{Object, pool_term};
use crate::model::api::policy::Settings;
use crate::model::api::retirement::{Origin, Record, Spec, Status};
use crate::model::facts::objects::{Policy, Retirement, UnreadableRecord};
use crate::model::text::line;

impl Object for Policy {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let (settings, unreadable) = match parse(&raw.spec) {
            Ok(settings) => (settings, None),
            Err(error) => (readable_fields(&raw.spec), Some(error)),
        };
        Self {
            meta: raw.meta(),
            settings: Arc::new(settings),
            unreadable,
            status: field(&raw.status),
        }
    }
}

impl Object for Retirement {
    meta_field!();

    fn read(raw: &Raw) -> Self {
        let record = match (parse::<Spec>(&raw.spec), parse::<Status>(&raw.status)) {
            (Ok(mut spec), Ok(status)) => {
                // An order that names nobody still shows which tool wrote it.
                if let (Origin::User, Some(tool)) = (spec.origin, &raw.metadata.spec_manager) {
                    spec.requested_by.get_or_insert(format!("a user of {tool}"));
                }
                Ok(Record { spec, status })
            }
            (Err(error), _) | (_, Err(error)) => Err(UnreadableRecord {
                error,
                spec: raw.spec.clone(),
                status: raw.status.clone(),
            }),
        };
        Self {
            meta: raw.meta(),
            record,
        }
    }

    fn index(&self) -> Vec<String> {
        let pool = self
            .record
            .as_ref()
            .ok()
            .and_then(|record| record.spec.pool.as_ref());
        Vec::from_iter(pool.map(|pool| pool_term(&self.meta.key.sibling(pool))))
    }
}

/// A part that is missing has its defaults.
fn parse<T: DeserializeOwned + Default>(value: &Value) -> Result<T, String> {
    match Option::deserialize(value) {
        Ok(parsed) => Ok(parsed.unwrap_or_default()),
        Err(error) => Err(line(&error.to_string(), 300)),
    }
}

/// The choices whose default would evict or delete pods that AWS is not about to take.
const IN_PLACE_OF_UNKNOWN: [(&str, &str, &str); 5] = [
    ("drain", "atDeadline", "Hold"),
    ("causes", "detach", "Report"),
    ("causes", "instanceDown", "Report"),
    ("causes", "remediation", "Report"),
    ("causes", "scheduledChange", "Report"),
];

/// Drains that AWS forces go on under an unreadable policy, so each field that can be read still counts.
fn readable_fields(spec: &Value) -> Settings {
    let mut readable = json!({});
    let mut add = |path: &[&String], value: &Value| {
        let mut tried = readable.clone();
        *path
            .iter()
            .fold(&mut tried, |parent, name| &mut parent[name.as_str()]) = value.clone();
        if Settings::deserialize(&tried).is_ok() {
            readable = tried;
        }
    };
    for (name, section) in spec.as_object().into_iter().flatten() {
        match section.as_object() {
            Some(fields) => {
                // Even an empty section can mean something, as `machines` does.
                add(&[name], &json!({}));
                for (field, value) in fields {
                    add(&[name, field], value);
                }
            }
            None => add(&[name], section),
        }
    }
    for (section, name, cautious) in IN_PLACE_OF_UNKNOWN {
        if readable[section][name] != spec[section][name] {
            readable[section][name] = cautious.into();
        }
    }
    field(&readable)
}
