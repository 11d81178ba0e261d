//! How the loops tell the outside world of a milestone.

use crate::k8s::api::Api;
use crate::model::facts::milestone::{Announcement, RolloutAnnouncement};

/// Called from the loops, so it must return at once.
pub trait Listener: Send + Sync {
    /// `cluster` is the one that the instance's Node is in.
    fn hear(&self, announcement: &Announcement, cluster: Option<&Api>);

    fn hear_rollout(&self, _announcement: &RolloutAnnouncement) {}

    /// A failed receive, or a message that cannot be read.
    fn queue_trouble(&self, _problem: &str) {}
}
