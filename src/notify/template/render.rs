//! Fills in a parsed template, within bounds on its steps and its size.

use serde_json::Value;

use super::functions::{self, MOST_OUTPUT, is_true, print};
use super::parse::{self, Block, Expression, Node};

/// Nested ranges multiply, and need not print anything.
const MOST_STEPS: usize = 100_000;

/// A body that names only known fields and functions. Rendering it takes bounded time and memory.
#[derive(Debug)]
pub struct Template(Vec<Node>);

struct Renderer<'a> {
    root: &'a Value,
    json: bool,
    variables: Vec<(&'a str, Value)>,
    steps: usize,
    output: String,
}

impl Template {
    /// `fields` is an object with every field that the template may name.
    pub fn parse(text: &str, fields: &Value) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Err("it is empty".into());
        }
        parse::parse(text, fields).map(Self)
    }

    /// With `json`, values are escaped for a place inside a JSON string, unless they come from `quote` or `toJson`.
    pub fn render(&self, fields: &Value, json: bool) -> Result<String, String> {
        let mut renderer = Renderer {
            root: fields,
            json,
            variables: Vec::new(),
            steps: 0,
            output: String::new(),
        };
        renderer
            .nodes(&self.0, fields)
            .ok_or("the body is larger than 256 KiB, or takes too many steps")?;
        Ok(renderer.output)
    }
}

impl<'a> Renderer<'a> {
    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps += steps;
        (self.steps <= MOST_STEPS && self.output.len() <= MOST_OUTPUT).then_some(())
    }

    fn value(&mut self, expression: &Expression, dot: &Value) -> Option<Value> {
        let value = match expression {
            Expression::Literal(value) => value.clone(),
            Expression::Path(start, keys) => {
                let variable = || {
                    self.variables
                        .iter()
                        .rfind(|(name, _)| name == start)
                        .map(|(_, value)| value)
                };
                let start = match start.as_str() {
                    "." => dot,
                    "$" => self.root,
                    _ => variable()?,
                };
                keys.iter().fold(start, |value, key| &value[key]).clone()
            }
            Expression::Call(name, arguments) => functions::call(
                name,
                &arguments
                    .iter()
                    .map(|argument| self.value(argument, dot))
                    .collect::<Option<Vec<_>>>()?,
            )?,
        };
        let size = value
            .as_object()
            .map(|fields| fields.len())
            .or(value.as_array().map(Vec::len))
            .or(value.as_str().map(|text| text.len() / 256));
        self.spend(1 + size.unwrap_or(0))?;
        Some(value)
    }

    fn nodes(&mut self, nodes: &'a [Node], dot: &Value) -> Option<()> {
        for node in nodes {
            match node {
                Node::Text(text) => self.output.push_str(text),
                Node::Print(expression) => {
                    let text = print(&self.value(expression, dot)?);
                    let literal = match expression {
                        Expression::Call(name, _) => name == "quote" || name == "toJson",
                        other => matches!(other, Expression::Literal(_)),
                    };
                    if self.json && !literal {
                        let quoted = Value::from(text).to_string();
                        self.output.push_str(&quoted[1..quoted.len() - 1]);
                    } else {
                        self.output.push_str(&text);
                    }
                }
                Node::Block {
                    kind,
                    value,
                    body,
                    otherwise,
                } => match (kind, self.value(value, dot)?) {
                    (_, value) if !is_true(&value) => self.nodes(otherwise, dot)?,
                    (Block::If, _) => self.nodes(body, dot)?,
                    (Block::With, value) => self.nodes(body, &value)?,
                    (Block::Range(names), value) => self.range(names, value, body)?,
                },
            }
            self.spend(1)?;
        }
        Some(())
    }

    fn range(&mut self, names: &'a [String], over: Value, body: &'a [Node]) -> Option<()> {
        let entries: Vec<(Value, Value)> = match over {
            Value::Array(items) => items
                .into_iter()
                .enumerate()
                .map(|(index, item)| (index.into(), item))
                .collect(),
            Value::Object(fields) => fields
                .into_iter()
                .map(|(key, value)| (key.into(), value))
                .collect(),
            _ => Vec::new(),
        };
        let outer = self.variables.len();
        for (index, element) in entries {
            self.variables.extend(
                names
                    .iter()
                    .rev()
                    .map(String::as_str)
                    .zip([element.clone(), index]),
            );
            self.nodes(body, &element)?;
            self.variables.truncate(outer);
        }
        Some(())
    }
}
