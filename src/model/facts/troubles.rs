//! What the agent has found out by failing at it.

use std::collections::BTreeMap;

/// What stands in the way of one pool's departures, in AWS's words.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Troubles {
    /// Why a queue cannot be read.
    pub queue: Option<String>,
    pub denials: BTreeMap<DeniedCall, String>,
}

/// The calls that a departure needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeniedCall {
    Completion,
    Heartbeat,
    Termination,
}
