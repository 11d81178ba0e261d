//! Instances that messages name and no pool is known to have. Most are other people's, and some are too new to show.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::api::retirement::CauseKind;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::notice::{Event, Notice};
use crate::model::ids::InstanceId;
use crate::model::time::Time;
use crate::runtime::RateLimit;

/// Bounds memory in a flood.
const MOST_WARNINGS: usize = 1000;
/// Searches for strangers come out of the quota that heartbeats need, so after a few they slow to one in 15 seconds.
const SEARCHES_AT_ONCE: f64 = 5.0;
const SEARCHES_PER_SECOND: f64 = 1.0 / 15.0;

/// Their warnings, in case they turn out to be ours, and the pace of each identity's searches.
#[derive(Default)]
pub struct Strangers {
    warnings: Mutex<BTreeMap<InstanceId, (Notice, Time)>>,
    paces: Mutex<BTreeMap<AwsIdentity, Arc<RateLimit>>>,
}

impl Strangers {
    /// An interruption outranks rebalance advice.
    pub fn keep(&self, id: &InstanceId, notice: &Notice, received: Time) {
        let mut warnings = self.warnings.lock();
        if matches!(
            notice.event,
            Event::Warning {
                kind: CauseKind::Rebalance,
                ..
            }
        ) && warnings.contains_key(id)
        {
            return;
        }
        if warnings.len() >= MOST_WARNINGS {
            warnings.pop_first();
        }
        warnings.insert(id.clone(), (notice.clone(), received));
    }

    pub fn is_warned(&self, id: &InstanceId) -> bool {
        self.warnings.lock().contains_key(id)
    }

    /// With the time at which it was received.
    pub fn take(&self, id: &InstanceId) -> Option<(Notice, Time)> {
        self.warnings.lock().remove(id)
    }

    pub fn forget_before(&self, time: Time) {
        self.warnings
            .lock()
            .retain(|_, (_, received)| *received >= time);
    }

    pub fn pace(&self, identity: &AwsIdentity) -> Arc<RateLimit> {
        let mut paces = self.paces.lock();
        paces
            .entry(identity.clone())
            .or_insert_with(|| {
                Arc::new(RateLimit::with_burst(SEARCHES_PER_SECOND, SEARCHES_AT_ONCE))
            })
            .clone()
    }
}
