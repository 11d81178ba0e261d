//! What `DescribeInstanceStatus` says: scheduled events, and failing status checks.

use std::collections::BTreeMap;

use crate::model::ids::InstanceId;
use crate::model::time::Time;

/// An instance that EC2 has something to say about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InstanceStatus {
    pub events: Vec<ScheduledEvent>,
    /// Since when a status check has failed.
    pub impaired_since: Option<Time>,
}

/// A reboot, stop, retirement or maintenance that AWS has scheduled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScheduledEvent {
    pub start: Time,
    /// It is completed or cancelled. EC2 lists it for up to a week more.
    pub is_closed: bool,
}

/// Which instances one call asks for. EC2 cannot ask for either of two things.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StatusFilter {
    WithEvents,
    SystemImpaired,
    InstanceImpaired,
}

/// One complete poll of an account and region, other people's instances included.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatusRead {
    pub read_at: Time,
    pub by_instance: BTreeMap<InstanceId, InstanceStatus>,
}
