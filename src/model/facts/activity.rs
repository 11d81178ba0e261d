//! What a group has done about the capacity that it lacks.

use super::launch_template::Refresh;
use crate::model::facts::lag::LAG;
use crate::model::time::Time;

/// A group's newest launch, which has failed or is under way.
#[derive(Clone, Debug, PartialEq)]
pub struct LaunchTry {
    pub started: Time,
    /// When the oldest termination that is still under way began, on the same clock.
    pub terminating_since: Option<Time>,
    /// In AWS's words.
    pub failure: Option<String>,
}

/// What is read of a group only while an instance waits for its replacement.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Activities {
    /// When the last read began, whatever came of it.
    pub read_at: Option<Time>,
    pub launch: Option<LaunchTry>,
    /// Why the last read gave no launch to go by.
    pub failure: Option<String>,
    /// The last failed launch that a message has told of.
    pub heard: Option<LaunchTry>,
    /// Standalone only: a MachinePool's are read with its launch template.
    pub refreshes: Vec<Refresh>,
    /// The last read of those that was answered, be it with a refusal.
    pub refreshes_read_at: Option<Time>,
}

impl Activities {
    /// The unfinished launch that is for a termination under way, or else came after `time`.
    pub fn launch_since(&self, time: Time) -> Option<&LaunchTry> {
        // A read is the better witness: it also shows that a later launch has worked.
        let heard = self
            .heard
            .as_ref()
            .filter(|heard| self.failure.is_some() || Some(heard.started) > self.read_at);
        heard
            .or(self.launch.as_ref())
            .filter(|launch| launch.started + LAG > launch.terminating_since.unwrap_or(time))
    }
}
