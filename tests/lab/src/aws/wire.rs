//! The Query protocol's parameters and XML, and errors.

use serde_json::{Map, Value};

use super::world::{Tags, World};

#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: u16,
    pub code: String,
    pub message: String,
}

pub type Reply = Result<Value, Refusal>;

pub fn refuse(code: &str, message: impl Into<String>) -> Refusal {
    Refusal {
        status: 400,
        code: code.into(),
        message: message.into(),
    }
}

pub fn invalid(message: impl Into<String>) -> Refusal {
    refuse("ValidationError", message)
}

pub fn unknown_action(action: &str) -> Refusal {
    refuse(
        "InvalidAction",
        format!("The simulator does not know the action {action}"),
    )
}

/// Turns `A.member.1.B=x` and `A.1.B=x` into `{"A": [{"B": "x"}]}`.
pub fn parse_query(body: &[u8]) -> Value {
    let mut root = Value::Object(Map::new());
    for (key, value) in form_urlencoded::parse(body) {
        let mut slot = &mut root;
        for part in key.split('.').filter(|part| *part != "member") {
            slot = match part.parse::<usize>() {
                Ok(number) if (1..=10_000).contains(&number) => {
                    let mut list = slot
                        .take()
                        .as_array_mut()
                        .map(std::mem::take)
                        .unwrap_or_default();
                    list.resize(list.len().max(number), Value::Null);
                    *slot = list.into();
                    &mut slot[number - 1]
                }
                _ => &mut slot[part],
            };
        }
        *slot = value.into_owned().into();
    }
    root
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn texts(value: &Value) -> Vec<String> {
    list(value)
        .iter()
        .map(|item| text(item).to_owned())
        .collect()
}

pub fn number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

pub fn tags(value: &Value) -> Tags {
    list(value)
        .iter()
        .map(|tag| (text(&tag["Key"]).to_owned(), text(&tag["Value"]).to_owned()))
        .collect()
}

/// `item` names the element of a list: `member`, or in EC2 `item`.
pub fn xml(value: &Value, item: &str, out: &mut String) {
    let element = |name: &str, value: &Value, out: &mut String| {
        if !value.is_null() {
            out.extend(["<", name, ">"]);
            xml(value, item, out);
            out.extend(["</", name, ">"]);
        }
    };
    match value {
        Value::Object(fields) => {
            for (name, value) in fields {
                element(name, value, out);
            }
        }
        Value::Array(items) => {
            for value in items {
                element(item, value, out);
            }
        }
        Value::String(text) => out.push_str(
            &text
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;"),
        ),
        other => out.push_str(&other.to_string()),
    }
}

impl World {
    /// One page, and the token of the next.
    pub(super) fn page<T>(
        &self,
        items: Vec<T>,
        params: &Value,
        size: &str,
        default: usize,
        most: usize,
    ) -> Result<(Vec<T>, Option<String>), Refusal> {
        let size = number(&params[size]).map_or(default, |size| size as usize);
        if size > most {
            return Err(invalid(format!("The page size must be at most {most}")));
        }
        let start = number(&params["NextToken"]).unwrap_or(0) as usize;
        let end = start.saturating_add(size.min(self.page_limit.unwrap_or(size)));
        let next = (end < items.len()).then(|| end.to_string());
        Ok((items.into_iter().take(end).skip(start).collect(), next))
    }
}
