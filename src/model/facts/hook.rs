//! Lifecycle hooks, as declared and as AWS holds them.

use serde::{Deserialize, Serialize};

use super::queue_address::QueueAddress;
use crate::model::api::policy::Hooks;
use crate::model::text::brief;
use crate::model::time::{Span, hours, secs};

pub const DRAIN_HOOK: &str = "poolwarden-drain";
pub const JOIN_HOOK: &str = "poolwarden-join";
const EKS_HOOKS: [&str; 2] = ["Launch-LC-Hook", "Terminate-LC-Hook"];
pub const SERVED_BY_DEFAULT: [&str; 2] = ["poolwarden-*", "aws-node-termination-handler*"];

/// Whether a hook holds instances as they come or as they go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    Launching,
    Terminating,
}

impl Transition {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Launching => "autoscaling:EC2_INSTANCE_LAUNCHING",
            Self::Terminating => "autoscaling:EC2_INSTANCE_TERMINATING",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::Launching, Self::Terminating]
            .into_iter()
            .find(|transition| transition.as_str() == text)
    }
}

/// How a lifecycle action is completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookResult {
    Continue,
    Abandon,
}

impl HookResult {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Continue => "CONTINUE",
            Self::Abandon => "ABANDON",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::Continue, Self::Abandon]
            .into_iter()
            .find(|result| result.as_str() == text)
    }
}

/// A hook with AWS's defaults applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub name: String,
    pub transition: Transition,
    pub timeout: Span,
    pub default_result: HookResult,
    pub target: Option<String>,
    pub role: Option<String>,
    pub metadata: Option<String>,
    /// Standalone: its messages reach our queue.
    pub heard: bool,
}

impl Hook {
    pub const UNKNOWN_TIMEOUT: Span = Span::ZERO;

    /// One whose definition cannot be read.
    pub fn assumed(name: &str, transition: Transition) -> Self {
        Self {
            name: name.to_owned(),
            transition,
            timeout: Self::UNKNOWN_TIMEOUT,
            default_result: HookResult::Continue,
            target: None,
            role: None,
            metadata: None,
            heard: false,
        }
    }

    /// It is known by AWS's word or by its message, and not only because a setting names it.
    pub fn is_proven(&self) -> bool {
        self.heard || self.timeout != Self::UNKNOWN_TIMEOUT
    }

    /// A third of the timeout leaves room for retries. Where that is unknown, this is still within the shortest.
    pub fn heartbeat_pace(&self) -> Span {
        if self.timeout == Self::UNKNOWN_TIMEOUT {
            secs(20)
        } else {
            self.timeout / 3
        }
    }

    /// No heartbeat can hold an instance longer than this.
    pub fn longest_wait(&self) -> Span {
        if self.timeout == Self::UNKNOWN_TIMEOUT {
            hours(48)
        } else {
            (self.timeout * 100).min(hours(48))
        }
    }

    pub fn is_served(&self, settings: &Hooks, queues: &[QueueAddress]) -> bool {
        let targets_our_queue = self
            .target
            .as_ref()
            .is_some_and(|arn| queues.iter().any(|queue| queue.has_arn(arn)));
        self.heard
            || is_served_by_name(&self.name, settings)
            || (settings.serve.is_none() && targets_our_queue)
    }
}

pub fn is_eks(name: &str) -> bool {
    EKS_HOOKS.contains(&name)
}

pub fn is_valid_name(name: &str) -> bool {
    (1..=255).contains(&name.len())
        && name
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"-_/".contains(&b))
}

pub fn is_served_by_name(name: &str, settings: &Hooks) -> bool {
    let matches = |pattern: &str| {
        pattern
            .strip_suffix('*')
            .map_or(pattern == name, |prefix| name.starts_with(prefix))
    };
    let named = match &settings.serve {
        // A hook that we add and never complete would hold every instance for its whole timeout.
        Some(patterns) => {
            patterns.iter().any(|pattern| matches(pattern))
                || (settings.add_drain_hook && name == DRAIN_HOOK)
                || (settings.add_launch_hook && name == JOIN_HOOK)
        }
        None => SERVED_BY_DEFAULT.into_iter().any(matches),
    };
    named && !is_eks(name)
}

/// An entry of a pool's `spec.lifecycleHooks`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeclaredHook {
    pub name: String,
    pub lifecycle_transition: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat_timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_result: Option<String>,
    #[serde(
        rename = "notificationTargetARN",
        skip_serializing_if = "Option::is_none"
    )]
    pub target: Option<String>,
    #[serde(rename = "roleARN", skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notification_metadata: Option<String>,
}

impl DeclaredHook {
    pub fn drain() -> Self {
        Self {
            name: DRAIN_HOOK.to_owned(),
            lifecycle_transition: Transition::Terminating.as_str().to_owned(),
            // As CAPA's webhook would spell it, so that a round trip through it changes nothing.
            heartbeat_timeout: Some("15m0s".to_owned()),
            default_result: Some(HookResult::Continue.as_str().to_owned()),
            ..Self::default()
        }
    }

    pub fn join() -> Self {
        Self {
            name: JOIN_HOOK.to_owned(),
            lifecycle_transition: Transition::Launching.as_str().to_owned(),
            ..Self::drain()
        }
    }

    pub fn validate(&self) -> Result<Hook, String> {
        let invalid = |problem: &str| format!("hook {}: {problem}", brief(&self.name));
        let filled = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
        if !is_valid_name(&self.name) {
            return Err(invalid(
                "the name must be 1 to 255 letters, digits, '-', '_' or '/'",
            ));
        }
        // With a target of its own it is the user's.
        if is_eks(&self.name) && filled(&self.target).is_none() {
            return Err(invalid("the name belongs to EKS"));
        }
        let timeout = match &self.heartbeat_timeout {
            Some(text) => secs(
                text.parse::<Span>()
                    .map_err(|error| invalid(&error))?
                    .whole_seconds(),
            ),
            None => hours(1),
        };
        if !(secs(30)..=hours(2)).contains(&timeout) {
            return Err(invalid(&format!(
                "heartbeatTimeout is {timeout}; AWS allows 30s to 2h"
            )));
        }
        let (target, role, metadata) = (
            filled(&self.target),
            filled(&self.role),
            filled(&self.notification_metadata),
        );
        if target.is_some() != role.is_some() {
            return Err(invalid(
                "notificationTargetARN and roleARN must be set together",
            ));
        }
        if metadata
            .as_ref()
            .is_some_and(|text| text.len() > 4000 || !text.is_ascii())
        {
            return Err(invalid(
                "notificationMetadata must be at most 4000 ASCII characters",
            ));
        }
        let transition = Transition::parse(&self.lifecycle_transition)
            .ok_or_else(|| invalid("unknown lifecycleTransition"))?;
        let default_result = HookResult::parse(self.default_result.as_deref().unwrap_or("ABANDON"))
            .ok_or_else(|| invalid("defaultResult must be CONTINUE or ABANDON"))?;
        Ok(Hook {
            name: self.name.clone(),
            transition,
            timeout,
            default_result,
            target,
            role,
            metadata,
            heard: false,
        })
    }
}
