//! Which writes wait for each other, and how the last try in each lane stands.

use std::collections::BTreeMap;

use super::action::{Action, AwsWrite, WorkloadWrite};
use super::facts::workload::MarkPart;
use super::failure::{Class, Failure};
use super::ids::InstanceId;
use super::target::Target;
use super::time::Time;
use crate::model::provision::Provision;

/// A lane has one call in flight at most, and retries at its own pace. So a write that fails or hangs holds up no other kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// The objects of the management cluster.
    Object(Target),
    Marks(MarkPart),
    NodeDeletion,
    /// By pod UID.
    Eviction(String),
    PodDeletion(String),
    Surge(String),
    PutBack(String),
    /// The reads that tell which volumes will stay attached.
    Volumes,
    /// The reads of the budgets that block a drain.
    Budgets,
    /// By hook name.
    Heartbeat(String),
    Completion(String),
    Termination(InstanceId),
    HookDefinitions,
    /// All that changes a group's capacity, so that no two decrements cross.
    Capacity,
    Template,
    Refresh,
    Group,
    Protection,
    /// Bootstrap data in S3 that no new version brings along.
    BootstrapObject,
    /// Tags, security groups and old versions.
    Tidying,
}

/// A lane that has a call in flight, or whose last one failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// The first try that has not been followed by a success.
    pub since: Time,
    pub in_flight: bool,
    pub failure: Option<Failure>,
    pub failed_at: Time,
    pub retry_at: Time,
}

/// The lanes of one instance or pool that are not at rest.
pub type Calls = BTreeMap<Lane, Call>;

impl Call {
    /// It has had no answer that says otherwise.
    pub fn may_have_landed(&self) -> bool {
        self.failure
            .as_ref()
            .is_none_or(|failure| failure.class == Class::Unavailable)
    }

    /// A conflict is only a cache that was a moment behind.
    pub fn refusal(&self) -> Option<&Failure> {
        self.failure
            .as_ref()
            .filter(|failure| failure.class != Class::Conflict)
    }
}

impl Lane {
    pub fn of(action: &Action) -> Self {
        match action {
            Action::Object(write) => Self::Object(write.target()),
            Action::Workload(WorkloadWrite::EditNode(edit)) => Self::Marks(edit.part),
            Action::Workload(WorkloadWrite::DeleteNode(_)) => Self::NodeDeletion,
            Action::Workload(WorkloadWrite::Evict { pod, .. }) => {
                Self::Eviction(pod.meta.uid.clone())
            }
            Action::Workload(WorkloadWrite::DeletePod { pod, .. }) => {
                Self::PodDeletion(pod.meta.uid.clone())
            }
            Action::Workload(WorkloadWrite::Surge { pod, .. }) => Self::Surge(pod.meta.uid.clone()),
            Action::Workload(WorkloadWrite::PutBack(pod)) => Self::PutBack(pod.meta.uid.clone()),
            Action::Aws(AwsWrite::Heartbeat(action)) => Self::Heartbeat(action.hook.clone()),
            Action::Aws(AwsWrite::Complete(action, _)) => Self::Completion(action.hook.clone()),
            Action::Aws(AwsWrite::Terminate {
                lower_capacity: true,
                ..
            }) => Self::Capacity,
            Action::Aws(AwsWrite::Terminate { instance, .. }) => {
                Self::Termination(instance.clone())
            }
            Action::Aws(AwsWrite::PutHook { .. } | AwsWrite::DeleteHook { .. }) => {
                Self::HookDefinitions
            }
            Action::Aws(AwsWrite::Provision(write)) => Self::of_provision(write),
        }
    }

    fn of_provision(write: &Provision) -> Self {
        use Provision::*;
        match write {
            CreateGroup { .. } | Resize { .. } | DeleteGroup { .. } => Self::Capacity,
            CreateTemplate { .. }
            | AddVersion { .. }
            | RenewUserData { .. }
            | DeleteTemplate { .. } => Self::Template,
            StartRefresh { .. } | CancelRefresh { .. } => Self::Refresh,
            Reshape { .. } | Suspend { .. } => Self::Group,
            SetProtection { .. } => Self::Protection,
            StoreObject { .. } => Self::BootstrapObject,
            DeleteVersions { .. }
            | DeleteObject(_)
            | TagGroup { .. }
            | Tag { .. }
            | SetSecurityGroups { .. } => Self::Tidying,
        }
    }
}

/// A patch that failed before the Nodes were last listed may have met an outage that is over. So the cordon or the surge is tried at once, and waited for again.
pub fn without_outage(mut calls: Calls, nodes_listed_at: Option<Time>) -> Calls {
    calls.retain(|lane, call| {
        let met_outage = call.failure.as_ref().is_some_and(Failure::is_transient)
            && Some(call.failed_at) <= nodes_listed_at;
        call.in_flight || !met_outage || !matches!(lane, Lane::Marks(_) | Lane::Surge(_))
    });
    calls
}
