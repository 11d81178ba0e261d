//! Finer points of a drain that no PoolPolicy sets. The default changes nothing.

use super::retirement::{Cause, CauseKind};
use crate::model::api::taint::Taint;
use crate::model::ids::InstanceId;
use crate::model::text::hex;
use crate::model::time::Span;

/// Settings that come from aws-node-termination-handler's variables, and that a PoolPolicy has no field for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainOptions {
    pub taints: Vec<TaintRule>,
    pub exclusion_value: Option<&'static str>,
    pub out_of_service_when_drained: bool,
    /// Nothing is evicted, and hooks are completed all the same.
    pub cordon_only: bool,
    /// In place of each pod's own grace period.
    pub pod_grace: Option<Span>,
    pub daemon_sets_block: bool,
    pub local_data_blocks: bool,
    pub completion_delay: Span,
    /// The longest time between heartbeats.
    pub heartbeat_interval: Option<Span>,
    pub heartbeat_until: Option<Span>,
}

/// The taint that a Node gets while it has this cause.
#[derive(Clone, Debug, PartialEq)]
pub struct TaintRule {
    pub cause: CauseKind,
    pub key: String,
    pub effect: &'static str,
    pub value_prefix: &'static str,
}

/// The id of the cause's event in hexadecimal, or the instance's where there was no event.
pub fn event_code(cause: Option<&Cause>, instance: &InstanceId) -> String {
    hex(cause
        .and_then(|cause| cause.event_id.as_deref())
        .unwrap_or(instance.as_str()))
}

impl DrainOptions {
    pub fn taint(&self, cause: &Cause, instance: &InstanceId) -> Option<Taint> {
        let rule = self.taints.iter().find(|rule| rule.cause == cause.kind)?;
        let value = rule
            .value_prefix
            .chars()
            .chain(event_code(Some(cause), instance).chars())
            .take(63)
            .collect();
        Some(Taint {
            key: rule.key.clone(),
            value: Some(value),
            effect: rule.effect.to_owned(),
            time_added: None,
        })
    }
}
