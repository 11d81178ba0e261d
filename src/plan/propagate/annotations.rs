//! Reads an AWSMachineTemplate's annotations: what its clones should have.

use serde_json::{Value, json};

use crate::model::api::names;
use crate::model::facts::machine::{Extras, MachineTemplate};
use crate::model::facts::pool_spec::Resource;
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
            Value::Null => {
                extras.tags.remove(&key);
            }
            Value::String(value) => {
                check_tag(&key, &value)?;
                extras.tags.insert(key, value);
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
