//! What went wrong at an I/O edge. The class drives both the retry and the metric label.

use std::fmt;

use super::text::line;

/// The kind of a failure, which is all that most callers need to know.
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

/// A failed call. It prints as its problem, followed by its fix if it has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub class: Class,
    pub problem: String,
    /// What a person can do about it.
    pub fix: Option<String>,
    pub detail: Detail,
}

/// What an edge has made out in an answer, so that nobody else has to read its text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    None,
    /// IAM denies this action. Each is logged once, where it happens.
    IamDenial {
        action: String,
    },
    /// The installed CRD lacks a field that was applied.
    UnknownField,
    /// A PodDisruptionBudget refuses an eviction. The explanation begins with its name.
    Budget {
        name: String,
        explanation: String,
    },
}

/// The result of a call through an edge.
pub type Fallible<T = ()> = Result<T, Failure>;

impl Failure {
    pub fn new(class: Class, problem: impl AsRef<str>) -> Self {
        Self {
            class,
            problem: line(problem.as_ref(), 600),
            fix: None,
            detail: Detail::None,
        }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self {
            fix: Some(fix.into()),
            ..self
        }
    }

    /// Puts what was being done in front of the problem.
    pub fn during(self, what: impl fmt::Display) -> Self {
        Self {
            problem: line(&format!("{what}: {}", self.problem), 600),
            ..self
        }
    }

    /// It says nothing about the request, which is worth making again.
    pub fn is_transient(&self) -> bool {
        matches!(self.class, Class::Unavailable | Class::Throttled)
    }

    pub fn is_iam_denial(&self) -> bool {
        matches!(self.detail, Detail::IamDenial { .. })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.fix {
            Some(fix) => write!(f, "{}; {fix}", self.problem),
            None => f.write_str(&self.problem),
        }
    }
}

impl std::error::Error for Failure {}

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
