//! Instants and durations in milliseconds. Arithmetic saturates, because both come from outside.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Div, Mul, Sub};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::text::brief;

/// Milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "String", into = "String")]
pub struct Time(pub i64);

/// A length of time, written as Go and Kubernetes write it: `90s`, `1h30m`, `1.5h`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub i64);

pub const fn millis(count: i64) -> Span {
    Span(count)
}

pub const fn secs(count: i64) -> Span {
    Span(count.saturating_mul(1000))
}

pub const fn mins(count: i64) -> Span {
    secs(count.saturating_mul(60))
}

pub const fn hours(count: i64) -> Span {
    mins(count.saturating_mul(60))
}

impl Time {
    pub const NEVER: Self = Self(i64::MAX);

    /// Rounded down, as people want to read it.
    pub fn whole_seconds(self) -> Self {
        Self(self.0 / 1000 * 1000)
    }
}

impl Span {
    pub const ZERO: Self = Self(0);
    pub const ENDLESS: Self = Self(i64::MAX);

    pub fn whole_seconds(self) -> i64 {
        self.0 / 1000
    }

    /// Negative spans become zero.
    pub fn to_std(self) -> std::time::Duration {
        std::time::Duration::from_millis(self.0.try_into().unwrap_or(0))
    }
}

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Span {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Span {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<i64> for Span {
    type Output = Self;
    fn mul(self, factor: i64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Div<i64> for Span {
    type Output = Self;
    fn div(self, divisor: i64) -> Self {
        Self(self.0 / divisor)
    }
}

impl FromStr for Time {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let stamp: jiff::Timestamp = text
            .parse()
            .map_err(|_| format!("{} is not an RFC 3339 time", brief(text)))?;
        Ok(Self(stamp.as_millisecond()))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        jiff::Timestamp::from_millisecond(self.0.max(0))
            .unwrap_or(jiff::Timestamp::MAX)
            .fmt(f)
    }
}

impl FromStr for Span {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || {
            format!(
                "{} is not a duration; write it like 90s, 15m or 1h30m",
                brief(text)
            )
        };
        if text == "0" {
            return Ok(Self::ZERO);
        }
        let is_number = |c: char| c.is_ascii_digit() || c == '.';
        let (mut rest, mut total) = (text, 0.0);
        loop {
            let (number, tail) = rest.split_at(rest.find(|c| !is_number(c)).ok_or_else(invalid)?);
            let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
            let unit = match unit {
                "ms" => 1.0,
                "s" => 1e3,
                "m" => 60e3,
                "h" => 3600e3,
                _ => return Err(invalid()),
            };
            total += number.parse::<f64>().map_err(|_| invalid())? * unit;
            if tail.is_empty() {
                return Ok(Self(total.round() as i64));
            }
            rest = tail;
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.0 <= 0 {
            return f.write_str("0s");
        }
        let mut rest = self.0;
        for (size, unit) in [(3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")] {
            if rest >= size {
                write!(f, "{}{unit}", rest / size)?;
                rest %= size;
            }
        }
        Ok(())
    }
}

macro_rules! stored_as_text {
    ($type:ty, $schema:tt) => {
        impl TryFrom<String> for $type {
            type Error = String;
            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> String {
                value.to_string()
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

stored_as_text!(Time, { "type": "string", "format": "date-time" });
stored_as_text!(Span, {
    "type": "string",
    "maxLength": 32,
    "x-kubernetes-validations": [{
        "rule": "self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')",
        "message": "must be a duration such as 90s, 15m or 1h30m",
    }],
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_go_writes_them() {
        for (text, span) in [
            ("90s", secs(90)),
            ("1h30m", mins(90)),
            ("1.5h", mins(90)),
            ("15m0s", mins(15)),
        ] {
            assert_eq!(text.parse(), Ok(span));
        }
    }

    #[test]
    fn anything_else_is_refused_with_an_example() {
        for text in ["", "90", "1d", "-5s", "1 h", "s", "1..2s", "1h30", "1H"] {
            assert!(
                text.parse::<Span>().unwrap_err().contains("1h30m"),
                "{text}"
            );
        }
    }

    #[test]
    fn what_is_written_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let (span, time) = (Span(random.i64(0..1 << 40)), Time(random.i64(0..1 << 44)));
            assert_eq!(span.to_string().parse(), Ok(span));
            assert_eq!(time.to_string().parse(), Ok(time));
        }
    }

    #[test]
    fn absurd_values_saturate() {
        assert_eq!(
            Time(1) + "99999999999999999999999h".parse().unwrap(),
            Time::NEVER
        );
    }
}
