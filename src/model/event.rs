//! What a Kubernetes Event says.

/// An Event's `type`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    Normal,
    Warning,
}

/// An Event, apart from the object that it is about. Alerts match on reasons, so none is ever renamed.
#[derive(Clone, Debug, PartialEq)]
pub struct EventText {
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
}

impl EventText {
    pub fn normal(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Normal,
            reason,
            message: message.into(),
        }
    }

    pub fn warning(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::normal(reason, message)
        }
    }
}
