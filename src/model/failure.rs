//! What went wrong at an I/O edge. The class drives both the retry and the metric label.

use super::text::line;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// No answer, or one that says nothing about the request.
    Unavailable,
    Throttled,
    Conflict,
    Gone,
    Unauthenticated,
    Denied,
    /// Understood and refused.
    Invalid,
}

impl Class {
    pub fn label(self) -> &'static str {
        match self {
            Self::Unavailable => "unavailable",
            Self::Throttled => "throttled",
            Self::Conflict => "conflict",
            Self::Gone => "gone",
            Self::Unauthenticated => "unauthenticated",
            Self::Denied => "denied",
            Self::Invalid => "invalid",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub class: Class,
    pub message: String,
}

pub type Fallible<T = ()> = Result<T, Failure>;

impl Failure {
    /// Those are logged once each, where they happen.
    pub fn is_iam_denial(&self) -> bool {
        self.class == Class::Denied && self.message.ends_with("in the IAM policy")
    }

    pub fn new(class: Class, message: impl AsRef<str>) -> Self {
        Self {
            class,
            message: line(message.as_ref(), 600),
        }
    }
}

/// The innermost cause, which is the one that says what happened.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Turns "it does not exist" into `None`.
pub fn unless_gone<T>(result: Fallible<T>) -> Fallible<Option<T>> {
    match result {
        Err(failure) if failure.class == Class::Gone => Ok(None),
        other => other.map(Some),
    }
}
