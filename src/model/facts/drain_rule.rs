//! Cluster API's MachineDrainRule.

use std::sync::Arc;

use serde::Deserialize;

use super::meta::Meta;
use crate::model::api::selector::{Labels, Selector};

/// A Cluster API MachineDrainRule.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainRule {
    pub meta: Meta,
    pub spec: DrainRuleSpec,
}

/// Which pods of which Machines a rule is for, and what it does with them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DrainRuleSpec {
    pub drain: DrainBehavior,
    pub machines: Vec<RuleTerm>,
    pub pods: Vec<RuleTerm>,
}

/// Whether a rule's pods are drained, skipped or waited for, and in which order.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DrainBehavior {
    pub behavior: String,
    pub order: i32,
}

/// One alternative among a rule's Machines or pods.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RuleTerm {
    pub selector: Selector,
    /// Matches the Machine's Cluster or the pod's Namespace.
    #[serde(rename = "clusterSelector", alias = "namespaceSelector")]
    pub parent: Selector,
}

impl DrainRule {
    /// Whether any of them selects pods by the labels of their namespace.
    pub fn any_needs_namespaces(rules: &[Arc<Self>]) -> bool {
        let mut terms = rules.iter().flat_map(|rule| &rule.spec.pods);
        terms.any(|term| !term.parent.is_empty())
    }
}

impl RuleTerm {
    /// An empty list matches everything.
    pub fn any_match(terms: &[Self], own: &Labels, parent: &Labels) -> bool {
        terms.is_empty()
            || terms
                .iter()
                .any(|term| term.selector.matches(own) && term.parent.matches(parent))
    }
}
