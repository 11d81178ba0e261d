//! What planners decide. An action leaves the executor nothing to choose.

use std::sync::Arc;

use serde_json::Value;

use super::facts::group::Member;
use super::facts::hook::{Hook, HookResult};
use super::facts::meta::{Edit, Meta};
use super::facts::workload::{NodeEdit, Pod};
use super::ids::{InstanceId, Key};
use super::provision::Provision;
use super::target::Target;
use super::time::Span;
use crate::model::facts::deployment::Lineage;

/// A write to the management cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum ObjectWrite {
    Create {
        target: Target,
        key: Key,
        body: Value,
    },
    /// Server-side apply, which never takes a field from another manager.
    Apply {
        target: Target,
        key: Key,
        body: Value,
    },
    /// A merge patch that fails if the object has changed since it was read.
    Patch {
        target: Target,
        of: Meta,
        body: Value,
    },
    PatchStatus {
        target: Target,
        of: Meta,
        status: Value,
    },
    /// A patch of the status that fails if the object has changed since it was read.
    ReplaceStatusLists {
        target: Target,
        of: Meta,
        status: Value,
    },
    Edit(Target, Edit),
    Delete(Target, Meta),
}

/// A write to a workload cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum WorkloadWrite {
    EditNode(NodeEdit),
    DeleteNode(Meta),
    Evict {
        pod: Arc<Pod>,
        grace: Option<Span>,
    },
    DeletePod {
        pod: Arc<Pod>,
        grace: Option<Span>,
    },
    /// Takes the pod from its ReplicaSet, which then makes another.
    Surge {
        pod: Arc<Pod>,
        instance: InstanceId,
        lineage: Box<Lineage>,
    },
    PutBack(Arc<Pod>),
}

/// One hook's wait on one instance.
#[derive(Clone, Debug, PartialEq)]
pub struct LifecycleAction {
    pub group: Arc<str>,
    pub hook: String,
    pub instance: InstanceId,
}

/// A write to an AWS account.
#[derive(Clone, Debug, PartialEq)]
pub enum AwsWrite {
    Heartbeat(LifecycleAction),
    Complete(LifecycleAction, HookResult),
    /// Through the group, so that its hooks run.
    Terminate {
        instance: InstanceId,
        lower_capacity: bool,
    },
    PutHook {
        group: String,
        hook: Hook,
        clear_target: bool,
    },
    DeleteHook {
        group: String,
        name: String,
    },
    Provision(Box<Provision>),
}

impl AwsWrite {
    /// A termination or a refresh, neither of which can be taken back.
    pub fn ends_instances_by_choice(&self) -> bool {
        match self {
            Self::Terminate { .. } => true,
            Self::Provision(write) => matches!(**write, Provision::StartRefresh { .. }),
            _ => false,
        }
    }
}

/// A write to any of the three.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Object(ObjectWrite),
    Workload(WorkloadWrite),
    Aws(AwsWrite),
}

impl From<ObjectWrite> for Action {
    fn from(write: ObjectWrite) -> Self {
        Self::Object(write)
    }
}

impl From<WorkloadWrite> for Action {
    fn from(write: WorkloadWrite) -> Self {
        Self::Workload(write)
    }
}

impl From<AwsWrite> for Action {
    fn from(write: AwsWrite) -> Self {
        Self::Aws(write)
    }
}

impl From<Provision> for Action {
    fn from(write: Provision) -> Self {
        Self::Aws(AwsWrite::Provision(Box::new(write)))
    }
}

impl ObjectWrite {
    pub fn target(&self) -> Target {
        use ObjectWrite::*;
        let (Create { target, .. }
        | Apply { target, .. }
        | Patch { target, .. }
        | PatchStatus { target, .. }
        | ReplaceStatusLists { target, .. }
        | Edit(target, _)
        | Delete(target, _)) = self;
        *target
    }
}

/// For logs. It never includes a body.
impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Object(ObjectWrite::Create { target, key, .. }) => {
                write!(f, "create {target:?} {key}")
            }
            Self::Object(ObjectWrite::Apply { target, key, .. }) => {
                write!(f, "apply {target:?} {key}")
            }
            Self::Object(
                ObjectWrite::Patch { target, of, .. } | ObjectWrite::Edit(target, Edit { of, .. }),
            ) => {
                write!(f, "patch {target:?} {}", of.key)
            }
            Self::Object(
                ObjectWrite::PatchStatus { target, of, .. }
                | ObjectWrite::ReplaceStatusLists { target, of, .. },
            ) => {
                write!(f, "update the status of {target:?} {}", of.key)
            }
            Self::Object(ObjectWrite::Delete(target, of)) => {
                write!(f, "delete {target:?} {}", of.key)
            }
            Self::Workload(WorkloadWrite::EditNode(change)) => {
                let verb =
                    change.cordoned.map_or(
                        "mark",
                        |cordoned| if cordoned { "cordon" } else { "uncordon" },
                    );
                write!(f, "{verb} Node {}", change.edit.of.key)
            }
            Self::Workload(WorkloadWrite::DeleteNode(node)) => {
                write!(f, "delete Node {}", node.key)
            }
            Self::Workload(WorkloadWrite::Evict { pod, .. }) => {
                write!(f, "evict Pod {}", pod.meta.key)
            }
            Self::Workload(WorkloadWrite::DeletePod { pod, .. }) => {
                write!(f, "delete Pod {}", pod.meta.key)
            }
            Self::Workload(WorkloadWrite::Surge { pod, .. }) => {
                write!(f, "surge Pod {}", pod.meta.key)
            }
            Self::Workload(WorkloadWrite::PutBack(pod)) => {
                write!(f, "put Pod {} back into its ReplicaSet", pod.meta.key)
            }
            Self::Aws(AwsWrite::Heartbeat(action)) => write!(f, "heartbeat hook {}", action.hook),
            Self::Aws(AwsWrite::Complete(action, result)) => {
                write!(f, "complete hook {} with {}", action.hook, result.as_str())
            }
            Self::Aws(AwsWrite::Terminate { instance, .. }) => write!(f, "terminate {instance}"),
            Self::Aws(AwsWrite::PutHook { group, hook, .. }) => {
                write!(f, "put hook {} on group {group}", hook.name)
            }
            Self::Aws(AwsWrite::DeleteHook { group, name }) => {
                write!(f, "delete hook {name} from group {group}")
            }
            Self::Aws(AwsWrite::Provision(write)) => write.fmt(f),
        }
    }
}

impl Action {
    pub fn is_cordon(&self) -> bool {
        matches!(self, Self::Workload(WorkloadWrite::EditNode(edit)) if edit.cordoned == Some(true))
    }
}

impl LifecycleAction {
    pub fn new(member: &Member, hook: &Hook) -> Self {
        Self {
            group: member.group.clone(),
            hook: hook.name.clone(),
            instance: member.reported.id.clone(),
        }
    }
}
