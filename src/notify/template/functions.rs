//! The functions of Sprig that a template may call, and the methods of a time. Go's own come with the library.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gotmpl::{FuncMap, TemplateError, Value};
use jiff::Timestamp;
use regex_lite::Regex;
use serde_json::json;

use super::json::unmask;
use super::times;
use crate::model::text::sha256_hex;
use crate::model::time::Time;

pub const MOST_OUTPUT: usize = 256 * 1024;

/// One call's arguments. The value of a pipe is the last.
struct Arguments<'a>(&'a [Value]);

impl Arguments<'_> {
    fn text(&self, index: usize) -> String {
        text(&self.0[index])
    }

    fn number(&self, index: usize) -> i64 {
        match self.0[index] {
            Value::Int(number) => number,
            Value::Float(number) => number as i64,
            _ => self.text(index).parse().unwrap_or(0),
        }
    }

    fn list(&self, index: usize) -> Vec<Value> {
        match &self.0[index] {
            Value::List(items) => items.to_vec(),
            Value::Nil => Vec::new(),
            one => vec![one.clone()],
        }
    }

    /// One that is invalid matches nothing.
    fn pattern(&self) -> Option<Regex> {
        Regex::new(&self.text(0)).ok()
    }

    fn fields(&self) -> Arc<BTreeMap<Arc<str>, Value>> {
        match &self.0[0] {
            Value::Map(fields) => fields.clone(),
            _ => Arc::default(),
        }
    }

    fn each(&self, change: fn(String) -> String) -> Value {
        Vec::from_iter(self.0.iter().map(text).map(change))
            .join(" ")
            .into()
    }

    fn indented(&self) -> String {
        let margin = " ".repeat(self.number(0).clamp(0, 100) as usize);
        format!(
            "{margin}{}",
            self.text(1).replace('\n', &format!("\n{margin}"))
        )
    }

    /// The characters from `start` to `end`, each within the text's bounds.
    fn part(&self, index: usize, start: i64, end: i64) -> String {
        let bound = |at: i64| at.try_into().unwrap_or(0);
        self.text(index)
            .chars()
            .take(bound(end))
            .skip(bound(start))
            .collect()
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Nil => String::new(),
        other => other.to_string(),
    }
}

fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Nil => json!(null),
        Value::Bool(value) => json!(value),
        Value::Int(number) => json!(number),
        Value::Float(number) => json!(number),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(fields) => fields
            .iter()
            .map(|(name, value)| (&**name, to_json(value)))
            .collect(),
        other => json!(other.to_string()),
    }
}

fn title(text: &str) -> String {
    let mut words = String::new();
    for word in
        text.split_inclusive(|character: char| !character.is_alphanumeric() && character != '_')
    {
        let mut characters = word.chars();
        words.extend(
            characters
                .next()
                .into_iter()
                .flat_map(char::to_uppercase)
                .chain(characters),
        );
    }
    words
}

/// The name, the least number of arguments, and the function. A method's name begins with a dot.
type Function = (&'static str, usize, fn(Arguments) -> Value);

#[rustfmt::skip]
const FUNCTIONS: &[Function] = &[
    ("default", 1, |a| a.0.get(1).filter(|given| given.is_truthy()).unwrap_or(&a.0[0]).clone()),
    ("empty", 1, |a| Value::Bool(!a.0[0].is_truthy())),
    ("coalesce", 1, |a| a.0.iter().find(|value| value.is_truthy()).cloned().unwrap_or(Value::Nil)),
    ("ternary", 3, |a| a.0[if a.0[2].is_truthy() { 0 } else { 1 }].clone()),
    ("env", 1, |a| std::env::var(a.text(0)).unwrap_or_default().into()),

    ("toString", 1, |a| a.text(0).into()),
    ("upper", 1, |a| a.text(0).to_uppercase().into()),
    ("lower", 1, |a| a.text(0).to_lowercase().into()),
    ("title", 1, |a| title(&a.text(0)).into()),
    ("trim", 1, |a| a.text(0).trim().into()),
    ("trimAll", 2, |a| a.text(1).trim_matches(|character| a.text(0).contains(character)).into()),
    ("trimPrefix", 2, |a| a.text(1).strip_prefix(&a.text(0)).unwrap_or(&a.text(1)).into()),
    ("trimSuffix", 2, |a| a.text(1).strip_suffix(&a.text(0)).unwrap_or(&a.text(1)).into()),
    ("nospace", 1, |a| a.text(0).replace(char::is_whitespace, "").into()),
    ("replace", 3, |a| a.text(2).replace(&a.text(0), &a.text(1)).into()),
    ("contains", 2, |a| Value::Bool(a.text(1).contains(&a.text(0)))),
    ("hasPrefix", 2, |a| Value::Bool(a.text(1).starts_with(&a.text(0)))),
    ("hasSuffix", 2, |a| Value::Bool(a.text(1).ends_with(&a.text(0)))),
    ("substr", 3, |a| a.part(2, a.number(0), if a.number(1) < 0 { i64::MAX } else { a.number(1) }).into()),
    ("trunc", 2, |a| match a.number(0) {
        count @ 0.. => a.part(1, 0, count).into(),
        count => a.part(1, a.text(1).chars().count() as i64 + count, i64::MAX).into(),
    }),
    ("abbrev", 2, |a| match a.number(0) {
        width @ 4.. if a.text(1).chars().count() as i64 > width => (a.part(1, 0, width - 3) + "...").into(),
        _ => a.text(1).into(),
    }),
    ("plural", 3, |a| a.0[if a.number(2) == 1 { 0 } else { 1 }].clone()),
    ("repeat", 2, |a| a.text(1).repeat(a.number(0).clamp(0, 200) as usize).into()),
    ("regexMatch", 2, |a| Value::Bool(a.pattern().is_some_and(|pattern| pattern.is_match(&a.text(1))))),
    ("regexFind", 2, |a| a.pattern().and_then(|pattern| Some(pattern.find(&a.text(1))?.as_str().to_owned())).unwrap_or_default().into()),
    ("regexReplaceAll", 3, |a| a.pattern().map_or(a.text(1), |pattern| pattern.replace_all(&a.text(1), a.text(2)).into()).into()),
    ("indent", 2, |a| a.indented().into()),
    ("nindent", 2, |a| format!("\n{}", a.indented()).into()),
    ("cat", 1, |a| a.each(|text| text)),
    ("quote", 1, |a| a.each(|text| json!(text).to_string())),
    ("squote", 1, |a| a.each(|text| format!("'{text}'"))),

    ("toJson", 1, |a| to_json(&a.0[0]).to_string().into()),
    ("toRawJson", 1, |a| to_json(&a.0[0]).to_string().into()),
    ("toPrettyJson", 1, |a| format!("{:#}", to_json(&a.0[0])).into()),
    ("b64enc", 1, |a| STANDARD.encode(unmask(&a.text(0))).into()),
    ("sha256sum", 1, |a| sha256_hex(unmask(&a.text(0))).into()),
    ("html", 1, |a| gotmpl::html_escape(&unmask(&a.text(0))).to_string().into()),
    ("js", 1, |a| gotmpl::js_escape(&unmask(&a.text(0))).to_string().into()),
    ("urlquery", 1, |a| gotmpl::url_encode(&unmask(&a.text(0))).to_string().into()),

    ("list", 0, |a| a.0.to_vec().into()),
    ("join", 2, |a| Vec::from_iter(a.list(1).iter().map(text)).join(&a.text(0)).into()),
    ("splitList", 2, |a| Vec::from_iter(a.text(1).split(&a.text(0)).map(Value::from)).into()),
    ("split", 2, |a| BTreeMap::from_iter(a.text(1).split(&a.text(0)).enumerate().map(|(at, part)| (format!("_{at}"), Value::from(part)))).into()),
    ("first", 1, |a| a.list(0).first().cloned().unwrap_or(Value::Nil)),
    ("last", 1, |a| a.list(0).pop().unwrap_or(Value::Nil)),
    ("has", 2, |a| Value::Bool(a.list(1).contains(&a.0[0]))),
    ("sortAlpha", 1, |a| {
        let mut items = a.list(0);
        items.sort_by_key(text);
        items.into()
    }),
    ("uniq", 1, |a| {
        let items = a.list(0);
        Vec::from_iter(items.iter().enumerate().filter(|(at, item)| !items[..*at].contains(item)).map(|(_, item)| item.clone())).into()
    }),
    ("keys", 1, |a| Vec::from_iter(a.fields().keys().map(|key| Value::from(&**key))).into()),
    ("values", 1, |a| Vec::from_iter(a.fields().values().cloned()).into()),
    ("dict", 0, |a| BTreeMap::from_iter(a.0.chunks_exact(2).map(|pair| (text(&pair[0]), pair[1].clone()))).into()),
    ("get", 2, |a| a.0[0].field(&a.text(1)).cloned().unwrap_or("".into())),
    ("hasKey", 2, |a| Value::Bool(a.0[0].field(&a.text(1)).is_some())),
    // Go gives an empty string for a label that the Node lacks.
    ("index", 2, |a| match a.0[1..].iter().try_fold(a.0[0].clone(), |value, key| value.index(key)) {
        Ok(Value::Nil) | Err(_) => "".into(),
        Ok(found) => found,
    }),

    ("int", 1, |a| Value::Int(a.number(0))),
    ("add", 2, |a| Value::Int((0..a.0.len()).fold(0, |sum, at| sum.wrapping_add(a.number(at))))),
    ("atoi", 1, |a| Value::Int(a.number(0))),
    ("max", 1, |a| Value::Int((0..a.0.len()).map(|at| a.number(at)).max().unwrap_or(0))),
    ("min", 1, |a| Value::Int((0..a.0.len()).map(|at| a.number(at)).min().unwrap_or(0))),
    ("mod", 2, |a| Value::Int(a.number(0).checked_rem(a.number(1)).unwrap_or(0))),
    ("add1", 1, |a| Value::Int(a.number(0).wrapping_add(1))),
    ("sub", 2, |a| Value::Int(a.number(0).wrapping_sub(a.number(1)))),
    ("mul", 2, |a| Value::Int((0..a.0.len()).fold(1, |product, at| product.wrapping_mul(a.number(at))))),
    ("div", 2, |a| Value::Int(a.number(0).checked_div(a.number(1)).unwrap_or(0))),

    ("now", 0, |_| times::go_time(Time(Timestamp::now().as_millisecond())).into()),
    ("ago", 1, |a| times::go_duration(Timestamp::now().as_second() - times::read(&a.text(0)).as_second()).into()),
    ("duration", 1, |a| times::go_duration(a.number(0)).into()),
    ("dateModify", 2, |a| times::shift(&a.text(1), &a.text(0)).into()),
    ("date", 2, |a| times::format(&a.text(1), &a.text(0), "UTC").into()),
    ("dateInZone", 3, |a| times::format(&a.text(1), &a.text(0), &a.text(2)).into()),
    ("unixEpoch", 1, |a| times::read(&a.text(0)).as_second().to_string().into()),
    (".Format", 2, |a| times::format(&a.text(0), &a.text(1), "UTC").into()),
    (".Unix", 1, |a| Value::Int(times::read(&a.text(0)).as_second())),
    (".UnixMilli", 1, |a| Value::Int(times::read(&a.text(0)).as_millisecond())),
    (".Year", 1, |a| Value::Int(times::in_utc(&a.text(0)).year().into())),
    (".Month", 1, |a| times::format(&a.text(0), "January", "UTC").into()),
    (".Day", 1, |a| Value::Int(times::in_utc(&a.text(0)).day().into())),
    (".Hour", 1, |a| Value::Int(times::in_utc(&a.text(0)).hour().into())),
    (".Minute", 1, |a| Value::Int(times::in_utc(&a.text(0)).minute().into())),
    (".Second", 1, |a| Value::Int(times::in_utc(&a.text(0)).second().into())),
    (".Sub", 2, |a| times::go_duration(times::read(&a.text(0)).as_second() - times::read(&a.text(1)).as_second()).into()),
    (".Seconds", 1, |a| Value::Float(times::read_duration(&a.text(0)).as_secs_f64())),
    (".Minutes", 1, |a| Value::Float(times::read_duration(&a.text(0)).as_secs_f64() / 60.0)),
    (".Hours", 1, |a| Value::Float(times::read_duration(&a.text(0)).as_secs_f64() / 3600.0)),
    (".IsZero", 1, |a| Value::Bool(a.text(0).is_empty())),
    (".UTC", 1, |a| a.0[0].clone()),
    (".Local", 1, |a| a.0[0].clone()),
    (".String", 1, |a| a.0[0].clone()),
];

pub fn check_count(name: &str, given: usize) -> Result<(), String> {
    if FUNCTIONS
        .iter()
        .any(|(known, least, _)| *known == name && given < *least)
    {
        return Err(format!("{name} does not take {given} arguments"));
    }
    Ok(())
}

pub fn all() -> FuncMap {
    let mut all = FuncMap::new();
    for &(name, _, function) in FUNCTIONS {
        let checked = move |arguments: &[Value]| {
            check_count(name, arguments.len()).map_err(TemplateError::Exec)?;
            // A chain of calls can multiply a text's length at each step, and one such as `replace` by that of another.
            let length = |at: usize| arguments.get(at).and_then(Value::len).unwrap_or(0);
            let product = length(0)
                .saturating_mul(length(1))
                .max(length(1).saturating_mul(length(2)));
            let result = (product < 256 * MOST_OUTPUT).then(|| function(Arguments(arguments)));
            result
                .filter(|result| result.len() <= Some(MOST_OUTPUT))
                .ok_or_else(|| {
                    TemplateError::Exec(format!("the result of {name} may be larger than 256 KiB"))
                })
        };
        all.insert(name.to_owned(), Arc::new(checked));
    }
    all
}
