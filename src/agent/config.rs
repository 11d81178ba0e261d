//! What an agent is started with.

use std::sync::Arc;
use std::time::Duration;

use crate::model::facts::mode::Mode;
use crate::model::facts::peer::RolloutScope;
use crate::model::facts::queue_address::QueueAddress;
use crate::model::ids::Key;
use crate::model::time::{Span, millis};
use crate::notify::Listener;
use crate::plan::message::disposal::QueueUse;

/// The settings that no PoolPolicy can change.
#[derive(Clone, Default)]
pub struct Config {
    pub mode: Mode,
    pub resync: Duration,
    pub queues: Arc<[QueueAddress]>,
    pub queue_use: QueueUse,
    pub dry_run: bool,
    pub rollout_scope: RolloutScope,
    /// It runs for `release`, which must not find again the scheduled changes that it has withdrawn.
    pub is_releasing: bool,
    /// That of its leader election.
    pub lease: Option<Key>,
    pub keep_retirements: Span,
    /// In place of `BURST`, for the small fleets of the simulation.
    pub burst: Option<usize>,
    pub own_pod: Option<Key>,
    pub own_pod_uid: Option<String>,
    pub listeners: Vec<Arc<dyn Listener>>,
}

impl Config {
    pub fn resync_period(&self) -> Span {
        millis(self.resync.as_millis() as i64)
    }
}
