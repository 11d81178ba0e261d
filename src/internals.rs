//! What the simulation needs to run the real agent between edges of its own. It changes without notice.

pub use crate::agent::Agent;
pub use crate::agent::config::Config;
pub use crate::aws::{Account, Cloud, GroupAnswer, Message, Queue};
pub use crate::k8s::api::{Api, Filter, Request, Transport, Verb};
pub use crate::k8s::kinds::Kind;
pub use crate::k8s::management::Management;
pub use crate::k8s::raw::Raw;
pub use crate::model::action::{Action, AwsWrite};
pub use crate::model::api::names;
pub use crate::model::api::selector::Labels;
pub use crate::model::facts::activity::LaunchTry;
pub use crate::model::facts::aws_identity::AwsIdentity;
pub use crate::model::facts::group::{DeletionProtection, Group, GroupMember, NodeGroup, Shape};
pub use crate::model::facts::hook::{Hook, HookResult, Transition};
pub use crate::model::facts::instance::{Instance, InstanceState};
pub use crate::model::facts::instance_status::{InstanceStatus, ScheduledEvent, StatusFilter};
pub use crate::model::facts::launch_template::{
    Found, ImageQuery, LATEST, Query, Refresh, RefreshState, Template, TemplateRef, TemplateVersion,
};
pub use crate::model::facts::lifecycle::Lifecycle;
pub use crate::model::facts::mode::{Mode, Standalone};
pub use crate::model::facts::queue_address::QueueAddress;
pub use crate::model::facts::share::Share;
pub use crate::model::failure::{Class, Detail, Failure, Fallible};
pub use crate::model::ids::InstanceId;
pub use crate::model::ignition::S3Object;
pub use crate::model::provision::{HeldInstances, LaunchData, Provision};
pub use crate::model::time::{Span, Time, secs};
pub use crate::runtime::Clock;
pub use crate::telemetry::{logs, metrics};

pub use crate::model::facts::target_group::{TargetGroup, TargetState};
