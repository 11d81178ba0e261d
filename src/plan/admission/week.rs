//! Reads a window's days and time as people write them.

use jiff::civil::{Date, DateTime, Time, Weekday};

use crate::model::api::disruption::Window;
use crate::model::text::brief;
use crate::model::time::{Span, hours};

const NAMES: [&str; 7] = [
    "mondays",
    "tuesdays",
    "wednesdays",
    "thursdays",
    "fridays",
    "saturdays",
    "sundays",
];

/// A window that could be read.
#[derive(Debug, PartialEq)]
pub struct Weekly {
    pub days: Vec<Weekday>,
    /// Since midnight on the wall clock. 24:00 is the next day's midnight.
    start: jiff::SignedDuration,
    pub duration: Span,
}

impl Weekly {
    /// The error begins with the field's name.
    pub fn read(window: &Window) -> Result<Self, String> {
        let mut days = Vec::new();
        for entry in window.days.iter().flat_map(|entry| entry.split(',')) {
            days.extend(read_days(entry).ok_or_else(|| {
                format!(
                    "days: {} is not a day; write it like Mon, Monday, Mon-Fri or weekends",
                    brief(entry)
                )
            })?);
        }
        if window.days.is_empty() {
            days = range(Weekday::Monday, Weekday::Sunday);
        }
        let start = read_time(&window.start).ok_or_else(|| {
            format!(
                "start: {} is not a time of day; write it like 22:00 or 10pm",
                brief(&window.start)
            )
        })?;
        if window.duration <= Span::ZERO || window.duration > hours(7 * 24) {
            return Err("duration: must be more than 0s, and 168h at most".into());
        }
        Ok(Self {
            days,
            start,
            duration: window.duration,
        })
    }

    pub fn opens_on(&self, day: Date) -> Option<DateTime> {
        day.to_datetime(Time::midnight())
            .checked_add(self.start)
            .ok()
    }
}

/// It may run over the end of the week, as Fri-Mon does.
fn range(first: Weekday, last: Weekday) -> Vec<Weekday> {
    let count = last.since(first) as usize + 1;
    first.cycle_forward().take(count).collect()
}

fn read_days(text: &str) -> Option<Vec<Weekday>> {
    let text = text.trim().to_lowercase();
    match text.as_str() {
        "weekday" | "weekdays" => return Some(range(Weekday::Monday, Weekday::Friday)),
        "weekend" | "weekends" => return Some(range(Weekday::Saturday, Weekday::Sunday)),
        "daily" | "every day" | "everyday" | "*" => {
            return Some(range(Weekday::Monday, Weekday::Sunday));
        }
        _ => {}
    }
    let ends = ["-", "\u{2013}", "..", " to "]
        .into_iter()
        .find_map(|dash| text.split_once(dash));
    let (first, last) = ends.unwrap_or((&text, &text));
    Some(range(read_day(first)?, read_day(last)?))
}

/// Two letters tell any day from the others.
fn read_day(text: &str) -> Option<Weekday> {
    let text = match text.trim().trim_end_matches('.') {
        "weds" => "wed",
        text => text,
    };
    let index = NAMES
        .iter()
        .position(|name| text.len() >= 2 && name.starts_with(text))?;
    Weekday::from_monday_zero_offset(index as i8).ok()
}

fn read_time(text: &str) -> Option<jiff::SignedDuration> {
    let text = text.to_lowercase().replace(char::is_whitespace, "");
    let text = match text.as_str() {
        "midnight" => "0:00".to_owned(),
        "noon" => "12:00".to_owned(),
        text => text.replace("a.m.", "am").replace("p.m.", "pm"),
    };
    let (clock, half_day) = match (text.strip_suffix("am"), text.strip_suffix("pm")) {
        (Some(clock), _) => (clock, Some(0)),
        (_, Some(clock)) => (clock, Some(12)),
        _ => (text.trim_end_matches('h'), None),
    };
    let mut numbers = [0; 3];
    for (index, part) in clock.split([':', '.', 'h']).enumerate() {
        let has_its_digits = part.len() == 2 || (index == 0 && part.len() == 1);
        if !has_its_digits || !part.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        *numbers.get_mut(index)? = part.parse().ok()?;
    }
    let [hour, minute, second]: [i64; 3] = numbers;
    let hour = match half_day {
        Some(half_day) if (1..=12).contains(&hour) => hour % 12 + half_day,
        Some(_) => return None,
        None => hour,
    };
    let seconds = hour * 3600 + minute * 60 + second;
    (minute < 60 && second < 60 && seconds <= 24 * 3600)
        .then(|| jiff::SignedDuration::from_secs(seconds))
}
