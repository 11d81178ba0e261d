//! Carries an AWSMachineTemplate's tags and security groups to the AWSMachines cloned from it.

use serde_json::{Value, json};

use super::Plan;
use crate::model::action::{ObjectWrite, Target};
use crate::model::launch::Resource;
use crate::model::names;
use crate::model::objects::{AwsMachine, Extras, MachineTemplate};
use crate::model::text::{brief, line};

const MOST_TAGS: usize = 50;

fn check_tag(key: &str, value: &str) -> Result<(), String> {
    let is_plain = |text: &str| {
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || " _.:/=+-@".contains(c))
    };
    let problem = match () {
        () if key.is_empty() || key.len() > 128 || value.len() > 256 => {
            "keys have 1 to 128 characters, and values at most 256"
        }
        () if key.to_ascii_lowercase().starts_with("aws:") => "the prefix aws: is reserved",
        () if !is_plain(key) || !is_plain(value) => {
            "only letters, digits, spaces and _.:/=+-@ are allowed"
        }
        () => return Ok(()),
    };
    Err(format!("tag {}: {problem}", brief(key)))
}

fn lay_tags(text: &str, extras: &mut Extras) -> Result<(), String> {
    let parsed = serde_json::from_str(text).map_err(|error| format!("not JSON: {error}"))?;
    let Value::Object(changes) = parsed else {
        return Err(r#"expected an object such as {"team": "a", "old": null}"#.into());
    };
    for (key, value) in changes {
        match value {
            Value::Null => drop(extras.tags.remove(&key)),
            Value::String(value) => {
                check_tag(&key, &value).map(|()| drop(extras.tags.insert(key, value)))?
            }
            _ => {
                return Err(format!(
                    "tag {}: the value must be a string or null",
                    brief(&key)
                ));
            }
        }
    }
    if extras.tags.len() > MOST_TAGS {
        Err(format!(
            "that makes {} tags; EC2 allows {MOST_TAGS}",
            extras.tags.len()
        ))
    } else {
        Ok(())
    }
}

fn read_groups(text: &str) -> Result<Vec<Resource>, String> {
    let parsed = serde_json::from_str(text).map_err(|error| format!("not JSON: {error}"))?;
    let Value::Array(entries) = parsed else {
        return Err(r#"expected a list such as [{"id": "sg-123"}]"#.into());
    };
    let read = |(index, entry): (usize, Value)| {
        let entry = if entry.is_string() {
            json!({"id": entry})
        } else {
            entry
        };
        match serde_json::from_value::<Resource>(entry) {
            Ok(group) if group.id.as_ref().is_some_and(|id| !id.starts_with("sg-")) => {
                Err("an id begins with sg-".to_owned())
            }
            Ok(group) if group.id.is_some() == group.filters.is_empty() => Ok(group),
            Ok(_) => Err("give either id or filters".to_owned()),
            Err(error) => Err(line(&error.to_string(), 120)),
        }
        .map_err(|problem| format!("entry {}: {problem}", index + 1))
    };
    entries.into_iter().enumerate().map(read).collect()
}

/// What the template's clones should have. `None` if it is not marked.
pub fn wanted(template: &MachineTemplate) -> Result<Option<Extras>, String> {
    let annotation = |name| {
        template
            .meta
            .annotation(name)
            .map(|text| text.trim_start_matches('\u{feff}').trim())
    };
    match annotation(names::PROPAGATE)
        .map(str::to_ascii_lowercase)
        .as_deref()
    {
        None | Some("false") => return Ok(None),
        Some("true") => {}
        Some(other) => {
            return Err(format!(
                "{}: {} is neither true nor false",
                names::PROPAGATE,
                brief(other)
            ));
        }
    }
    let mut extras = template.extras.clone();
    if let Some(text) = annotation(names::ADDITIONAL_TAGS) {
        lay_tags(text, &mut extras)
            .map_err(|error| format!("{}: {error}", names::ADDITIONAL_TAGS))?;
    }
    if let Some(text) = annotation(names::ADDITIONAL_GROUPS) {
        extras.groups =
            read_groups(text).map_err(|error| format!("{}: {error}", names::ADDITIONAL_GROUPS))?;
    }
    Ok(Some(extras))
}

/// What a machine without our record got from its template. One older than the template came from an earlier one of that name.
fn inherited(template: &MachineTemplate, machine: &AwsMachine, held: &Extras) -> Extras {
    let mut inherited = template.extras.clone();
    if machine.meta.created < template.meta.created {
        inherited.tags.iter_mut().for_each(|(key, value)| {
            held.tags
                .get(key)
                .into_iter()
                .for_each(|own| value.clone_from(own))
        });
    }
    inherited
}

/// A three-way merge. The record holds only what came from the template, so the rest is somebody's and stays.
pub fn plan(
    template: &MachineTemplate,
    wanted: Option<&Extras>,
    machine: &AwsMachine,
    plan: &mut Plan,
) {
    let Some((_, held)) = machine
        .cloned
        .as_deref()
        .filter(|_| !machine.meta.is_deleting() && !machine.meta.is_paused_by_user())
    else {
        return;
    };
    let Some(wanted) = wanted else {
        plan.edit(
            Target::AwsMachine,
            machine.meta.edit().unset(names::PROPAGATED),
            "its template is no longer marked",
        );
        return;
    };
    let recorded: Option<Extras> = machine
        .meta
        .annotation(names::PROPAGATED)
        .and_then(|text| serde_json::from_str(text).ok());
    let last = recorded
        .clone()
        .unwrap_or_else(|| inherited(template, machine, held));
    let mut merged = held.clone();
    merged
        .tags
        .retain(|key, value| last.tags.get(key) != Some(value));
    let mut record = Extras {
        tags: wanted.tags.clone(),
        groups: Vec::new(),
    };
    record.tags.retain(|key, _| !merged.tags.contains_key(key));
    merged.tags.extend(record.tags.clone());
    merged
        .groups
        .retain(|group| wanted.groups.contains(group) || !last.groups.contains(group));
    for group in &wanted.groups {
        record.groups.extend(
            (last.groups.contains(group) || !held.groups.contains(group)).then(|| group.clone()),
        );
        merged
            .groups
            .extend((!merged.groups.contains(group)).then(|| group.clone()));
    }
    if merged != *held || recorded.as_ref() != Some(&record) {
        let removed = held.tags.keys().map(|key| (key.clone(), Value::Null));
        let tags: serde_json::Map<_, _> = removed
            .chain(
                merged
                    .tags
                    .into_iter()
                    .map(|(key, value)| (key, value.into())),
            )
            .collect();
        let body = json!({
            "metadata": {"annotations": {names::PROPAGATED: json!(record).to_string()}},
            "spec": {"additionalTags": tags, "additionalSecurityGroups": merged.groups},
        });
        plan.act(
            ObjectWrite::Patch {
                target: Target::AwsMachine,
                of: machine.meta.clone(),
                body,
            },
            "its template changed",
        );
    }
}
