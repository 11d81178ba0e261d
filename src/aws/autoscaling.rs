//! Reads Auto Scaling groups, their instances and their hooks.

use aws_sdk_autoscaling::types::{
    AutoScalingGroup, AutoScalingInstanceDetails, Instance, LifecycleHook,
};

use super::GroupAnswer;
use super::calls::{all_pages, non_empty};
use super::session::{CONFIRMING, Session};
use super::shape::{shape, template_ref};
use crate::model::facts::group::{DeletionProtection, Group, GroupMember};
use crate::model::facts::hook::{Hook, HookResult, Transition};
use crate::model::facts::lifecycle::Lifecycle;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::InstanceId;
use crate::model::time::secs;
use crate::runtime::Priority;

const NAMES_PER_CALL: usize = 50;

/// Every drain in the account waits for the read of the groups, and none needs a warm pool.
const WARM_POOL_PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

fn weight(text: Option<&str>) -> i32 {
    text.and_then(|text| text.parse().ok()).unwrap_or(1)
}

fn group_member(instance: &Instance) -> Option<GroupMember> {
    Some(GroupMember {
        id: InstanceId::parse(instance.instance_id()?)?,
        zone: instance.availability_zone().unwrap_or_default().to_owned(),
        lifecycle: Lifecycle::parse(
            instance
                .lifecycle_state()
                .map_or("", |state| state.as_str()),
        ),
        healthy: instance
            .health_status()
            .is_none_or(|status| status.eq_ignore_ascii_case("healthy")),
        protected: instance.protected_from_scale_in() == Some(true),
        weight: weight(instance.weighted_capacity()),
        template: instance.launch_template().map(template_ref),
    })
}

fn group(described: &AutoScalingGroup) -> Group {
    Group {
        name: described
            .auto_scaling_group_name()
            .unwrap_or_default()
            .to_owned(),
        arn: described
            .auto_scaling_group_arn()
            .unwrap_or_default()
            .to_owned(),
        min: described.min_size().unwrap_or(0),
        max: described.max_size().unwrap_or(0),
        desired: described.desired_capacity().unwrap_or(0),
        desired_unread: None,
        untagged: Default::default(),
        tags: described
            .tags()
            .iter()
            .filter_map(|tag| {
                Some((
                    tag.key()?.to_owned(),
                    tag.value().unwrap_or_default().to_owned(),
                ))
            })
            .collect(),
        deleting: described.status().is_some_and(|status| !status.is_empty()),
        protection: described
            .deletion_protection()
            .map(|level| DeletionProtection::parse(level.as_str()))
            .unwrap_or_default(),
        has_warm_pool: described.warm_pool_configuration().is_some(),
        shape: shape(described),
        other_templates: super::shape::other_templates(described),
        suspended: described
            .suspended_processes()
            .iter()
            .filter_map(|process| process.process_name.clone())
            .collect(),
    }
}

fn hook(described: LifecycleHook) -> Option<Hook> {
    Some(Hook {
        transition: Transition::parse(described.lifecycle_transition()?)?,
        timeout: secs(described.heartbeat_timeout().unwrap_or(3600).into()),
        default_result: described
            .default_result()
            .and_then(HookResult::parse)
            .unwrap_or(HookResult::Abandon),
        name: described.lifecycle_hook_name?,
        target: non_empty(described.notification_target_arn),
        role: non_empty(described.role_arn),
        metadata: non_empty(described.notification_metadata),
        heard: false,
    })
}

impl Session {
    pub(super) async fn describe_groups(&self, names: &[String]) -> Fallible<Vec<GroupAnswer>> {
        let mut groups = Vec::new();
        for names in names.chunks(NAMES_PER_CALL) {
            let mut token = None;
            loop {
                let call = self
                    .autoscaling
                    .describe_auto_scaling_groups()
                    .set_auto_scaling_group_names(Some(names.to_vec()))
                    .max_records(100);
                let page = self
                    .read(
                        "autoscaling:DescribeAutoScalingGroups",
                        CONFIRMING,
                        call.set_next_token(token).send(),
                    )
                    .await?;
                groups.extend(
                    futures::future::join_all(
                        page.auto_scaling_groups()
                            .iter()
                            .map(|described| self.with_warm_pool(described)),
                    )
                    .await,
                );
                token = non_empty(page.next_token);
                if token.is_none() {
                    break;
                }
            }
        }
        Ok(groups)
    }

    async fn with_warm_pool(&self, described: &AutoScalingGroup) -> GroupAnswer {
        let group = group(described);
        let mut warm = Ok(Vec::new());
        if group.has_warm_pool {
            let answer =
                tokio::time::timeout(WARM_POOL_PATIENCE, self.describe_warm_pool(&group.name))
                    .await;
            warm = answer.unwrap_or_else(|_| {
                Err(Failure::new(
                    Class::Unavailable,
                    "no answer about its warm pool",
                ))
            });
        }
        GroupAnswer {
            listed: described
                .instances()
                .iter()
                .filter_map(group_member)
                .collect(),
            group,
            warm,
        }
    }

    async fn describe_warm_pool(&self, group: &str) -> Fallible<Vec<GroupMember>> {
        let mut members = Vec::new();
        let mut token = None;
        loop {
            let call = self
                .autoscaling
                .describe_warm_pool()
                .auto_scaling_group_name(group)
                .max_records(50)
                .set_next_token(token);
            let page = self
                .read("autoscaling:DescribeWarmPool", CONFIRMING, call.send())
                .await?;
            members.extend(page.instances().iter().filter_map(group_member));
            token = non_empty(page.next_token);
            if token.is_none() {
                return Ok(members);
            }
        }
    }

    pub(super) async fn describe_members(
        &self,
        ids: &[InstanceId],
    ) -> Fallible<Vec<(String, GroupMember)>> {
        let chunks = ids.chunks(NAMES_PER_CALL).map(|ids| {
            all_pages(|token| {
                let call = self
                    .autoscaling
                    .describe_auto_scaling_instances()
                    .set_instance_ids(Some(ids.iter().map(InstanceId::to_string).collect()));
                let page = self.read(
                    "autoscaling:DescribeAutoScalingInstances",
                    CONFIRMING,
                    call.set_next_token(token).send(),
                );
                async {
                    page.await
                        .map(|page| (page.auto_scaling_instances, page.next_token))
                }
            })
        });
        let membership = |described: AutoScalingInstanceDetails| {
            let member = GroupMember {
                id: InstanceId::parse(described.instance_id()?)?,
                zone: described.availability_zone().unwrap_or_default().to_owned(),
                lifecycle: Lifecycle::parse(described.lifecycle_state().unwrap_or_default()),
                healthy: described
                    .health_status()
                    .is_none_or(|status| status.eq_ignore_ascii_case("healthy")),
                protected: described.protected_from_scale_in() == Some(true),
                weight: weight(described.weighted_capacity()),
                template: described.launch_template().map(template_ref),
            };
            Some((described.auto_scaling_group_name?, member))
        };
        Ok(futures::future::try_join_all(chunks)
            .await?
            .into_iter()
            .flatten()
            .filter_map(membership)
            .collect())
    }

    pub(super) async fn describe_hooks(&self, group: &str) -> Fallible<Vec<Hook>> {
        let call = self
            .autoscaling
            .describe_lifecycle_hooks()
            .auto_scaling_group_name(group);
        let answer = self
            .read(
                "autoscaling:DescribeLifecycleHooks",
                Priority::Tidying,
                call.send(),
            )
            .await?;
        Ok(answer
            .lifecycle_hooks
            .into_iter()
            .flatten()
            .filter_map(hook)
            .collect())
    }
}
