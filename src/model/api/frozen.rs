//! The annotation that `poolwarden freeze` sets on a PoolPolicy.

use serde::{Deserialize, Serialize};

use super::names;
use crate::model::facts::meta::Meta;
use crate::model::time::Time;

/// A freeze, with its reason and its end if it has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Frozen {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

impl Frozen {
    /// Any value freezes. One that a person has written is the reason, and has no end.
    pub fn of(policy: &Meta) -> Option<Self> {
        let value = policy.annotation(names::FROZEN)?;
        Some(serde_json::from_str(value).unwrap_or_else(|_| Self {
            until: None,
            reason: if value == "true" { "" } else { value }.to_owned(),
        }))
    }

    pub fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

impl std::fmt::Display for Frozen {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.until {
            Some(until) => write!(f, "frozen until {until}")?,
            None => write!(f, "frozen until poolwarden thaw")?,
        }
        if !self.reason.is_empty() {
            write!(f, " ({})", crate::model::text::line(&self.reason, 200))?;
        }
        Ok(())
    }
}
