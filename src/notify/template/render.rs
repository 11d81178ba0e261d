//! Parses a template and fills it in, within bounds on its rounds and its size.

use std::collections::BTreeMap;

use gotmpl::parse::{Node, Parser};
use serde_json::Value;

use super::{functions, json, prepare};
use crate::model::text::line;

const MOST_TEXT: usize = 64 * 1024;
/// Nested ranges multiply, and need not print anything.
const MOST_ROUNDS: u64 = 10_000;

/// A body that names only known fields and functions.
pub struct Template(gotmpl::Template);

fn explain(error: impl ToString) -> String {
    line(&error.to_string(), 250)
}

impl Template {
    /// `fields` is an object with every field that the template may name.
    pub fn parse(text: &str, fields: &Value) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Err("it is empty".into());
        }
        if text.len() > MOST_TEXT {
            return Err("it is larger than 64 KiB".into());
        }
        let parse = |text: &str| {
            Parser::new(text, "{{", "}}")
                .and_then(Parser::parse)
                .map_err(explain)
        };
        let (body, defined) = parse(text)?;
        // The library takes an `end` too many or too few. What follows the template is then lost, or in a block.
        let (followed, _) = parse(&format!("{text}\0"))?;
        if !matches!(followed.nodes.last(), Some(Node::Text(last)) if last.text.ends_with('\0')) {
            return Err("its blocks and their ends do not match".into());
        }
        let functions = functions::all();
        let mut template = gotmpl::Template::new("")
            .max_range_iters(MOST_ROUNDS)
            .funcs(functions.clone());
        let named = defined
            .into_iter()
            .map(|part| (part.name.to_string(), part.body, &Value::Null));
        for (name, mut tree, root) in named.chain([(String::new(), body, fields)]) {
            prepare::tree(&mut tree, root, &functions).map_err(explain)?;
            template = template.add_parse_tree(&name, tree);
        }
        Ok(Self(template))
    }

    /// With `is_json`, no field can break out of the JSON string that it is put into.
    pub fn render(&self, fields: &Value, is_json: bool) -> Result<String, String> {
        let mut buffer = vec![0; functions::MOST_OUTPUT];
        let mut rest = buffer.as_mut_slice();
        let result = self
            .0
            .execute_template(&mut rest, "", &data(fields, is_json));
        let length = functions::MOST_OUTPUT - rest.len();

        // What Go prints for a label that the Node lacks.
        let body = String::from_utf8_lossy(&buffer[..length]).replace("<no value>", "");
        let body = if is_json { json::escape(&body) } else { body };
        if length.max(body.len()) >= functions::MOST_OUTPUT {
            return Err("the body is larger than 256 KiB".into());
        }
        result.map(|()| body).map_err(explain)
    }
}

fn data(value: &Value, is_json: bool) -> gotmpl::Value {
    match value {
        Value::Bool(value) => gotmpl::Value::Bool(*value),
        Value::String(text) if is_json => json::mask(text).into(),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(|item| data(item, is_json))).into(),
        Value::Object(fields) => BTreeMap::from_iter(
            fields
                .iter()
                .map(|(name, value)| (name.clone(), data(value, is_json))),
        )
        .into(),
        Value::Number(number) => gotmpl::Value::Int(number.as_i64().unwrap_or_default()),
        Value::Null => gotmpl::Value::Nil,
    }
}
