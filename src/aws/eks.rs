//! EKS managed node groups. They are only ever read.

use super::calls::all_pages;
use super::session::Session;
use crate::model::facts::group::NodeGroup;
use crate::model::facts::launch_template::{Refresh, RefreshState};
use crate::model::failure::{Fallible, unless_gone};
use crate::model::time::Time;
use crate::runtime::Priority;

impl Session {
    /// EKS lists ids in no stated order. Updates of another type are kept with no start time, so that they sort last and are not read again.
    pub(super) async fn describe_updates(
        &self,
        cluster: &str,
        name: &str,
        known: &[Refresh],
    ) -> Fallible<Vec<Refresh>> {
        let ids = all_pages(|token| {
            let call = self
                .eks
                .list_updates()
                .name(cluster)
                .nodegroup_name(name)
                .set_next_token(token);
            async {
                self.read("eks:ListUpdates", Priority::Tidying, call.send())
                    .await
                    .map(|page| (page.update_ids, page.next_token))
            }
        });
        let mut updates = Vec::new();
        for id in unless_gone(ids.await)?.unwrap_or_default() {
            if let Some(ended) = known
                .iter()
                .find(|update| update.id == id && !update.is_active())
            {
                updates.push(ended.clone());
                continue;
            }
            let call = self
                .eks
                .describe_update()
                .name(cluster)
                .nodegroup_name(name)
                .update_id(&id);
            let Some(update) = self
                .read("eks:DescribeUpdate", Priority::Tidying, call.send())
                .await?
                .update
            else {
                continue;
            };
            let is_version_update = update
                .r#type()
                .is_some_and(|kind| kind.as_str() == "VersionUpdate");
            let errors = update.errors().iter().map(|error| {
                format!(
                    "{}: {}",
                    error.error_code().map_or("", |code| code.as_str()),
                    error.error_message().unwrap_or_default()
                )
            });
            let mut state = RefreshState::Succeeded;
            let mut started = Time(0);
            if is_version_update {
                state = match update.status().map(|status| status.as_str()) {
                    None | Some("Successful") => RefreshState::Succeeded,
                    Some("Failed") => RefreshState::Failed,
                    Some("Cancelled") => RefreshState::Cancelled,
                    Some(_) => RefreshState::Running,
                };
                started = Time(
                    update
                        .created_at()
                        .and_then(|time| time.to_millis().ok())
                        .unwrap_or(0),
                );
            }
            updates.push(Refresh {
                state,
                started,
                ended: None,
                reason: errors.collect::<Vec<_>>().join("; "),
                version: None,
                id,
            });
        }
        updates.sort_by_key(|update| std::cmp::Reverse(update.started));
        Ok(updates)
    }

    /// Whatever its status: a degraded node group still has instances to look after.
    pub(super) async fn describe_node_group(
        &self,
        cluster: &str,
        name: &str,
    ) -> Fallible<NodeGroup> {
        let call = self
            .eks
            .describe_nodegroup()
            .cluster_name(cluster)
            .nodegroup_name(name);
        let answer = self
            .read("eks:DescribeNodegroup", Priority::Tidying, call.send())
            .await?;
        let groups = answer
            .nodegroup()
            .and_then(|group| group.resources())
            .into_iter()
            .flat_map(|resources| resources.auto_scaling_groups());
        let repair = answer
            .nodegroup()
            .and_then(|group| group.node_repair_config());
        Ok(NodeGroup {
            repairs_itself: repair.and_then(|config| config.enabled()) == Some(true),
            groups: groups
                .filter_map(|group| group.name().map(str::to_owned))
                .collect(),
        })
    }
}
