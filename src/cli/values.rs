//! Reads and checks the values of flags.

use std::net::SocketAddr;
use std::time::Duration;

use crate::model::facts::peer::RolloutScope;
use crate::model::time::{Span, hours, secs};

pub fn period(text: &str) -> Result<Duration, String> {
    let span: Span = text.trim().parse()?;
    if !(secs(1)..=hours(24)).contains(&span) {
        return Err("must be from 1s to 24h".to_owned());
    }
    Ok(span.to_std())
}

pub fn span(text: &str) -> Result<Span, String> {
    let span: Span = text.trim().parse()?;
    if !(Span::ZERO..=hours(366 * 24)).contains(&span) {
        return Err("must be from 0s to a year".to_owned());
    }
    Ok(span)
}

pub fn length(text: &str) -> Result<Span, String> {
    let span: Span = text.trim().parse()?;
    if !(secs(1)..=hours(366 * 24)).contains(&span) {
        return Err("must be from 1s to a year".to_owned());
    }
    Ok(span)
}

pub fn rollout_scope(text: &str) -> Result<RolloutScope, String> {
    match text.trim().to_lowercase().as_str() {
        "namespace" => Ok(RolloutScope::Namespace),
        "fleet" => Ok(RolloutScope::Fleet),
        _ => Err("expected namespace or fleet".to_owned()),
    }
}

pub fn reason(text: &str) -> Result<String, String> {
    if text.trim().chars().count() > 500 {
        return Err("must have 500 characters at most".to_owned());
    }
    Ok(text.trim().to_owned())
}

/// Also takes Go's `:8080`, for every interface.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim().replacen("localhost:", "127.0.0.1:", 1);
    let full = if text.starts_with(':') {
        format!("0.0.0.0{text}")
    } else {
        text
    };
    full.parse()
        .map_err(|_| "expected an address such as 127.0.0.1:8080, [::]:8080 or :8080".to_owned())
}

pub fn name(text: &str) -> Result<String, String> {
    let text = text.trim();
    let valid = (1..=63).contains(&text.len())
        && text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    if !valid {
        return Err("expected 1 to 63 letters, digits, '-', '_' or '.'".to_owned());
    }
    Ok(text.to_owned())
}

pub fn trimmed(text: &str) -> Result<String, String> {
    let text = text.trim();
    if text.is_empty() {
        return Err("must not be empty".to_owned());
    }
    Ok(text.to_owned())
}

/// A rule's name has 64 characters at most, and the longest ending is `-autoscaling`.
pub fn queue_name(text: &str) -> Result<String, String> {
    name(text)
        .ok()
        .filter(|name| name.len() <= 52 && !name.contains('.'))
        .ok_or_else(|| "expected 1 to 52 letters, digits, '-' or '_'".to_owned())
}
