//! The functions of Go and Sprig that a template may call.

use serde_json::Value;

use crate::model::text::brief;

pub const MOST_OUTPUT: usize = 256 * 1024;

/// Each with its least and most arguments.
const FUNCTIONS: [(&str, usize, usize); 19] = [
    ("and", 1, 16),
    ("or", 1, 16),
    ("not", 1, 1),
    ("eq", 2, 16),
    ("ne", 2, 2),
    ("len", 1, 1),
    ("index", 2, 2),
    ("default", 2, 2),
    ("upper", 1, 1),
    ("lower", 1, 1),
    ("trim", 1, 1),
    ("trimPrefix", 2, 2),
    ("trimSuffix", 2, 2),
    ("replace", 3, 3),
    ("contains", 2, 2),
    ("hasPrefix", 2, 2),
    ("join", 2, 2),
    ("quote", 1, 1),
    ("toJson", 1, 1),
];

pub fn check(name: &str, arguments: usize) -> Result<(), String> {
    match FUNCTIONS.iter().find(|(known, ..)| *known == name) {
        Some((_, least, most)) if (*least..=*most).contains(&arguments) => Ok(()),
        Some(_) => Err(format!("{name} does not take {arguments} arguments")),
        None => Err(format!(
            "{} is not supported; the functions are {}",
            brief(name),
            FUNCTIONS.map(|(name, ..)| name).join(", ")
        )),
    }
}

pub fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(value) => *value,
        Value::Number(number) => number.as_u64() != Some(0),
        other => length(other) > 0,
    }
}

fn length(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.len(),
        Value::Object(fields) => fields.len(),
        other => print(other).len(),
    }
}

/// As Go prints it.
pub fn print(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(print).collect::<Vec<_>>().join(" ")
        ),
        Value::Object(fields) => format!(
            "map[{}]",
            fields
                .iter()
                .map(|(key, value)| format!("{key}:{}", print(value)))
                .collect::<Vec<_>>()
                .join(" ")
        ),
        other => other.to_string(),
    }
}

/// `None` if the result would be too large.
pub fn call(name: &str, arguments: &[Value]) -> Option<Value> {
    let first = arguments.first()?;
    let last = arguments.last()?;
    let head = print(first);
    let text = print(last);
    let fits =
        |count: usize, each: usize| (count.saturating_mul(each) <= MOST_OUTPUT).then_some(());
    fits(1, text.len())?;
    Some(match name {
        "and" => arguments
            .iter()
            .find(|value| !is_true(value))
            .unwrap_or(last)
            .clone(),
        "or" => arguments
            .iter()
            .find(|value| is_true(value))
            .unwrap_or(last)
            .clone(),
        "not" => (!is_true(last)).into(),
        "eq" => arguments[1..].contains(first).into(),
        "ne" => (first != last).into(),
        "len" => length(last).into(),
        "index" => last
            .as_u64()
            .map_or_else(|| &first[&text], |index| &first[index as usize])
            .clone(),
        "default" => if is_true(last) { last } else { first }.clone(),
        "upper" => text.to_uppercase().into(),
        "lower" => text.to_lowercase().into(),
        "trim" => text.trim().into(),
        "trimPrefix" => text.strip_prefix(&head).unwrap_or(&text).into(),
        "trimSuffix" => text.strip_suffix(&head).unwrap_or(&text).into(),
        "replace" => {
            let new = print(arguments.get(1)?);
            fits(text.matches(&head).count(), new.len())?;
            text.replace(&head, &new).into()
        }
        "contains" => text.contains(&head).into(),
        "hasPrefix" => text.starts_with(&head).into(),
        "join" => match last.as_array() {
            Some(items) => {
                fits(items.len(), head.len())?;
                items
                    .iter()
                    .map(print)
                    .collect::<Vec<_>>()
                    .join(&head)
                    .into()
            }
            None => text.into(),
        },
        "quote" => Value::from(text).to_string().into(),
        _ => last.to_string().into(),
    })
}
