//! The AWS edge.

mod account;
mod activities;
mod autoscaling;
mod calls;
mod credentials;
mod ec2;
mod eks;
mod instance_status;
mod launch_data;
mod lookup;
mod provision;
pub mod queue_setup;
mod refreshes;
mod s3;
pub mod sdk;
mod server_clock;
mod session;
mod shape;
pub mod sqs;
mod tags;
mod target_groups;
mod templates;
mod writes;

use std::sync::Arc;

use async_trait::async_trait;

use crate::model::action::AwsWrite;
use crate::model::facts::activity::LaunchTry;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::group::{Group, GroupMember, NodeGroup};
use crate::model::facts::hook::Hook;
use crate::model::facts::instance::Instance;
use crate::model::facts::instance_status::{InstanceStatus, StatusFilter};
use crate::model::facts::launch_template::{
    Found, Query, Refresh, Template, TemplateRef, TemplateVersion,
};
use crate::model::facts::queue_address::QueueAddress;
use crate::model::facts::target_group::{TargetGroup, TargetState};
use crate::model::failure::Fallible;
use crate::model::ids::InstanceId;
use crate::model::ignition::S3Object;
use crate::model::time::{Span, Time};

/// Gives the `Account` for an identity. Bad credentials show in its calls, not here.
#[async_trait]
pub trait Cloud: Send + Sync {
    async fn account(&self, aws_identity: &AwsIdentity) -> Arc<dyn Account>;
    /// For clusters that name none.
    fn default_region(&self) -> Option<String>;
}

/// A group with its instances, and those of its warm pool, which take a call of their own.
pub struct GroupAnswer {
    pub group: Group,
    pub listed: Vec<GroupMember>,
    pub warm: Fallible<Vec<GroupMember>>,
}

/// One identity in one region. Every read is complete or fails.
#[async_trait]
pub trait Account: Send + Sync {
    /// `None` if STS would not say.
    fn id(&self) -> Option<String>;
    /// Those of the named groups that exist, each with its instances and its warm pool's.
    async fn groups(&self, names: &[String]) -> Fallible<Vec<GroupAnswer>>;
    async fn hooks(&self, group: &str) -> Fallible<Vec<Hook>>;
    /// The group's newest launch, unless it has succeeded.
    async fn unfinished_launch(&self, group: &str) -> Fallible<Option<LaunchTry>>;
    /// Those of the instances that EC2 knows.
    async fn instances(&self, ids: &[InstanceId]) -> Fallible<Vec<(InstanceId, Instance)>>;
    /// The running instances of the whole account and region that the filter matches.
    async fn statuses(&self, filter: StatusFilter) -> Fallible<Vec<(InstanceId, InstanceStatus)>>;

    /// The instances that have this tag, or all of them.
    async fn tagged(&self, tag: Option<&str>) -> Fallible<Vec<(InstanceId, Instance)>>;
    /// Those of the instances that are in a group, with its name.
    async fn group_members(&self, ids: &[InstanceId]) -> Fallible<Vec<(String, GroupMember)>>;
    async fn node_group(&self, cluster: &str, name: &str) -> Fallible<NodeGroup>;
    /// An EKS node group's version updates, newest first. Those that `known` has as ended are not read again.
    async fn updates(&self, cluster: &str, name: &str, known: &[Refresh])
    -> Fallible<Vec<Refresh>>;
    /// The group's latest instance refreshes, newest first.
    async fn refreshes(&self, group: &str) -> Fallible<Vec<Refresh>>;
    /// With `depth` older versions, which are not read again while the latest is the one in `known`.
    async fn template(
        &self,
        name: &str,
        known: Option<&Template>,
        depth: i64,
    ) -> Fallible<Option<Template>>;
    /// `None` if it, or its template, has been deleted.
    async fn template_version(&self, named: &TemplateRef) -> Fallible<Option<TemplateVersion>>;

    /// When it was last written. `None` if it does not exist.
    async fn object_written(&self, object: &S3Object) -> Fallible<Option<Time>>;

    /// The image that is `in_use` is found even once it is deprecated.
    async fn look_up(&self, query: &Query, in_use: Option<&str>) -> Fallible<Found>;

    /// The dry run of a launch that Auto Scaling makes in the caller's name, before it takes a template or starts a refresh.
    async fn try_launch(&self, template: &str, subnet: Option<&str>) -> Fallible;
    /// The ELBv2 target groups of the whole account and region whose targets are instances.
    async fn target_groups(&self) -> Fallible<Vec<TargetGroup>>;
    /// The instances that have yet to leave the group, once for each port. One that has been deleted has none.
    async fn targets(&self, group: &TargetGroup) -> Fallible<Vec<(InstanceId, TargetState)>>;
    async fn write(&self, write: &AwsWrite) -> Fallible;
}

/// One delivery from a queue. The same `id` may come again, with a new `receipt`.
#[derive(Clone, Debug)]
pub struct Message {
    pub id: String,
    pub receipt: String,
    pub body: String,
    pub receives: u32,
    pub sent: Option<Time>,
    /// How far AWS's clock is ahead of ours.
    pub aws_lead: Span,
}

/// Delivers each message at least once, in no fixed order, until it is deleted.
#[async_trait]
pub trait Queue: Send + Sync {
    fn address(&self) -> &QueueAddress;
    async fn has_dead_letter_queue(&self) -> Fallible<bool>;
    /// A long poll.
    async fn receive(&self) -> Fallible<Vec<Message>>;
    /// Up to ten. Gives back the receipts that are worth another try.
    async fn delete(&self, receipts: &[String]) -> Fallible<Vec<String>>;
    /// Up to ten: lets another consumer have them.
    async fn release(&self, receipts: &[String]) -> Fallible<Vec<String>>;
}
