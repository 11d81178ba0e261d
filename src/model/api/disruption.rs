//! A PoolPolicy's bounds on chosen departures. The doc comments on fields are what `kubectl explain` prints.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::time::{Span, Time};

/// How many nodes may leave by our choice, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Disruption {
    /// A pool's places: a number, or a share of its desired capacity, rounded up. Each member that is leaving, not usable or missing takes one, and a chosen departure needs a free one. 0 stops, and 100% is no limit.
    pub max_nodes: MaxNodes,
    /// The IANA time zone of the windows, such as Europe/Berlin.
    #[schemars(length(max = 64))]
    pub time_zone: String,
    /// When poolwarden may start an instance refresh, or replace an instance that is outdated, expired or ahead of a scheduled change. None means always. Orders, remediation and repair need no window.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
    /// Times in which no chosen departure starts or goes on, and no instance refresh runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub freezes: Vec<Freeze>,
}

impl Default for Disruption {
    fn default() -> Self {
        Self {
            max_nodes: MaxNodes::Percent(10),
            time_zone: "UTC".into(),
            windows: Vec::new(),
            freezes: Vec::new(),
        }
    }
}

/// A time that comes back every week.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    /// The days on which it opens, such as Mon, tuesday, Mon-Fri, weekdays or weekends. None means every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 14), inner(length(max = 64)))]
    pub days: Vec<String>,
    /// The time of day at which it opens, such as 22:00, 9:30 or 10pm.
    #[schemars(length(max = 32))]
    pub start: String,
    /// How long it stays open, a week at most. It may run past midnight.
    pub duration: Span,
}

/// The time between two dates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.from < self.until",
    "message": "until must be later than from",
}]))]
pub struct Freeze {
    /// When it begins, such as 2027-11-25T00:00:00Z.
    pub from: Time,
    /// When it ends.
    pub until: Time,
}

/// The size of a budget.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum MaxNodes {
    Count(i32),
    Percent(i32),
}

impl MaxNodes {
    pub const NO_LIMIT: Self = Self::Percent(100);

    /// For a pool of this size. `None` is no limit.
    pub fn places(self, size: i32) -> Option<i32> {
        match self {
            Self::NO_LIMIT => None,
            Self::Count(count) => Some(count),
            Self::Percent(percent) => Some((size.max(1) * percent + 99) / 100),
        }
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
    }
}

impl TryFrom<Value> for MaxNodes {
    type Error = String;
    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.as_str().map_or(value.to_string(), str::to_owned);
        match text.strip_suffix('%').unwrap_or(&text).parse() {
            Ok(percent @ 0..=100) if text.ends_with('%') => Ok(Self::Percent(percent)),
            Ok(count @ 0..) if !text.ends_with('%') => Ok(Self::Count(count)),
            _ => Err(format!(
                "{value} is neither a number such as 3 nor a share such as 10%"
            )),
        }
    }
}

impl From<MaxNodes> for Value {
    fn from(max_nodes: MaxNodes) -> Self {
        match max_nodes {
            MaxNodes::Count(count) => count.into(),
            MaxNodes::Percent(percent) => format!("{percent}%").into(),
        }
    }
}

impl JsonSchema for MaxNodes {
    fn schema_name() -> Cow<'static, str> {
        "MaxNodes".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "x-kubernetes-validations": [{
                "rule": "type(self) == int ? (self >= 0 && self < 1000000000) : self.matches('^([0-9]{1,9}|(100|[0-9]{1,2})%)$')",
                "message": "must be a number such as 3, or a share from 0% to 100%",
            }],
        })
    }
}
