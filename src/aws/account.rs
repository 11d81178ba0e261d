//! Maps each method of `Account` to the session's calls for it.

use async_trait::async_trait;

use super::session::Session;
use super::{Account, GroupAnswer};
use crate::model::action::AwsWrite;
use crate::model::facts::activity::LaunchTry;
use crate::model::facts::group::{GroupMember, NodeGroup};
use crate::model::facts::hook::Hook;
use crate::model::facts::instance::Instance;
use crate::model::facts::instance_status::{InstanceStatus, StatusFilter};
use crate::model::facts::launch_template::{
    Found, Query, Refresh, Template, TemplateRef, TemplateVersion,
};
use crate::model::facts::target_group::{TargetGroup, TargetState};
use crate::model::failure::Fallible;
use crate::model::ids::InstanceId;
use crate::model::ignition::S3Object;
use crate::model::time::Time;

#[async_trait]
impl Account for Session {
    fn id(&self) -> Option<String> {
        self.account.clone()
    }

    async fn groups(&self, names: &[String]) -> Fallible<Vec<GroupAnswer>> {
        self.describe_groups(names).await
    }

    async fn hooks(&self, group: &str) -> Fallible<Vec<Hook>> {
        self.describe_hooks(group).await
    }

    async fn unfinished_launch(&self, group: &str) -> Fallible<Option<LaunchTry>> {
        self.describe_launch(group).await
    }

    async fn instances(&self, ids: &[InstanceId]) -> Fallible<Vec<(InstanceId, Instance)>> {
        self.describe_instances(ids).await
    }

    async fn statuses(&self, filter: StatusFilter) -> Fallible<Vec<(InstanceId, InstanceStatus)>> {
        self.describe_statuses(filter).await
    }

    async fn template_version(&self, named: &TemplateRef) -> Fallible<Option<TemplateVersion>> {
        self.describe_version(named).await
    }

    async fn tagged(&self, tag: Option<&str>) -> Fallible<Vec<(InstanceId, Instance)>> {
        self.describe_tagged(tag).await
    }

    async fn group_members(&self, ids: &[InstanceId]) -> Fallible<Vec<(String, GroupMember)>> {
        self.describe_members(ids).await
    }

    async fn node_group(&self, cluster: &str, name: &str) -> Fallible<NodeGroup> {
        self.describe_node_group(cluster, name).await
    }

    async fn updates(
        &self,
        cluster: &str,
        name: &str,
        known: &[Refresh],
    ) -> Fallible<Vec<Refresh>> {
        self.describe_updates(cluster, name, known).await
    }

    async fn refreshes(&self, group: &str) -> Fallible<Vec<Refresh>> {
        self.describe_refreshes(group).await
    }

    async fn template(
        &self,
        name: &str,
        known: Option<&Template>,
        depth: i64,
    ) -> Fallible<Option<Template>> {
        self.describe_template(name, known, depth).await
    }

    async fn object_written(&self, object: &S3Object) -> Fallible<Option<Time>> {
        self.head_object(object).await
    }

    async fn look_up(&self, query: &Query, in_use: Option<&str>) -> Fallible<Found> {
        self.find(query, in_use).await
    }

    async fn try_launch(&self, template: &str, subnet: Option<&str>) -> Fallible {
        self.dry_run_launch(template, subnet).await
    }

    async fn target_groups(&self) -> Fallible<Vec<TargetGroup>> {
        self.describe_target_groups().await
    }

    async fn targets(&self, group: &TargetGroup) -> Fallible<Vec<(InstanceId, TargetState)>> {
        self.describe_targets(group).await
    }

    async fn write(&self, write: &AwsWrite) -> Fallible {
        self.write_to_group(write).await
    }
}
