//! Times as Go prints and formats them. In a template, a time is that text.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, Zoned};

use crate::model::time::Time;

const PRINTED: &str = "%Y-%m-%d %H:%M:%S %z UTC";

/// The parts of Go's reference time, each before those that it begins with.
const LAYOUT: [(&str, &str); 32] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", "%Z"),
    ("2006", "%Y"),
    ("002", "%j"),
    ("Z07:00", "%:z"),
    ("Z0700", "%z"),
    ("-07:00", "%:z"),
    ("-0700", "%z"),
    (".000000000", ".%9f"),
    (".000000", ".%6f"),
    (".000", ".%3f"),
    (".999999999", "%.f"),
    (".999999", "%.f"),
    (".999", "%.f"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("_2", "%e"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("PM", "%p"),
    ("pm", "%P"),
];

pub fn go_time(time: Time) -> String {
    Timestamp::from_millisecond(time.0)
        .unwrap_or_default()
        .strftime(PRINTED)
        .to_string()
}

/// Sprig also takes seconds since the epoch. Anything else, such as an empty field, is the epoch.
pub fn read(text: &str) -> Timestamp {
    match text.parse() {
        Ok(seconds) => Timestamp::from_second(seconds),
        Err(_) => Timestamp::strptime(PRINTED, text),
    }
    .unwrap_or_default()
}

pub fn in_utc(time: &str) -> Zoned {
    read(time).to_zoned(TimeZone::UTC)
}

/// Anything that is no duration is zero.
pub fn read_duration(text: &str) -> SignedDuration {
    text.parse().unwrap_or_default()
}

pub fn go_duration(seconds: i64) -> String {
    let (sign, all) = (if seconds < 0 { "-" } else { "" }, seconds.unsigned_abs());
    match (all / 3600, all / 60 % 60, all % 60) {
        (0, 0, seconds) => format!("{sign}{seconds}s"),
        (0, minutes, seconds) => format!("{sign}{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{sign}{hours}h{minutes}m{seconds}s"),
    }
}

pub fn shift(time: &str, by: &str) -> String {
    let shifted = read(time).checked_add(read_duration(by));
    go_time(Time(shifted.unwrap_or_default().as_millisecond()))
}

/// As in Sprig, an unknown zone is UTC.
pub fn format(time: &str, layout: &str, zone: &str) -> String {
    let zoned = Zoned::new(read(time), TimeZone::get(zone).unwrap_or(TimeZone::UTC));
    let (mut text, mut rest) = (String::new(), layout);
    while let Some(next) = rest.chars().next() {
        let Some((part, directive)) = LAYOUT.iter().find(|(part, _)| rest.starts_with(part)) else {
            text.push(next);
            rest = &rest[next.len_utf8()..];
            continue;
        };
        if part.starts_with('Z') && zoned.offset().is_zero() {
            text.push('Z');
        } else {
            text += &zoned.strftime(directive).to_string();
        }
        rest = &rest[part.len()..];
    }
    text
}
