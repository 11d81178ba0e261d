//! The shape of a group, its instance refreshes, and the writes that only Full makes.

use aws_sdk_autoscaling::types::{
    self, AutoScalingGroup, LaunchTemplateSpecification, MixedInstancesPolicy,
};

use super::session::Session;
use super::templates::tag_list;
use crate::model::facts::group::Shape;
use crate::model::facts::hook::Hook;
use crate::model::facts::launch_template::{Refresh, RefreshState, TemplateRef};
use crate::model::facts::pool_spec::{Distribution, Mixed, Override};
use crate::model::failure::{Fallible, unless_gone};
use crate::model::provision::{Provision, TagChange};
use crate::model::time::Time;
use crate::runtime::Priority::Tidying;

const RESOURCES_PER_CALL: usize = 1000;

pub(super) fn template_ref(described: &LaunchTemplateSpecification) -> TemplateRef {
    TemplateRef {
        id: described.launch_template_id.clone().unwrap_or_default(),
        version: described.version().unwrap_or("$Default").to_owned(),
    }
}

fn either_template<'a>(
    plain: Option<&'a LaunchTemplateSpecification>,
    mixed: Option<&'a MixedInstancesPolicy>,
) -> Option<TemplateRef> {
    plain
        .or_else(|| mixed?.launch_template()?.launch_template_specification())
        .map(template_ref)
}

pub(super) fn shape(described: &AutoScalingGroup) -> Shape {
    let mixed = described.mixed_instances_policy().map(|policy| {
        let (given, default) = (
            policy.instances_distribution.clone(),
            Distribution::default(),
        );
        let given = given.unwrap_or_else(|| types::InstancesDistribution::builder().build());
        let overrides = policy
            .launch_template()
            .into_iter()
            .flat_map(|template| template.overrides());
        Mixed {
            overrides: overrides
                .map(|entry| Override {
                    instance_type: entry.instance_type.clone().unwrap_or_default(),
                })
                .collect(),
            instances_distribution: Distribution {
                on_demand_allocation_strategy: given
                    .on_demand_allocation_strategy
                    .unwrap_or(default.on_demand_allocation_strategy),
                spot_allocation_strategy: given
                    .spot_allocation_strategy
                    .unwrap_or(default.spot_allocation_strategy),
                on_demand_base_capacity: given
                    .on_demand_base_capacity
                    .unwrap_or(default.on_demand_base_capacity),
                on_demand_percentage_above_base_capacity: given
                    .on_demand_percentage_above_base_capacity
                    .unwrap_or(default.on_demand_percentage_above_base_capacity),
            },
        }
    });
    let subnets = described
        .vpc_zone_identifier()
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|id| !id.is_empty());
    Shape {
        template: either_template(
            described.launch_template(),
            described.mixed_instances_policy(),
        ),
        subnets: subnets.map(str::to_owned).collect(),
        capacity_rebalance: described.capacity_rebalance() == Some(true),
        cooldown: described.default_cooldown().unwrap_or(0),
        warmup: described.default_instance_warmup().unwrap_or(-1),
        mixed,
    }
}

/// A group takes exactly one of the two.
fn launch_settings(
    shape: &Shape,
) -> (
    Option<LaunchTemplateSpecification>,
    Option<MixedInstancesPolicy>,
) {
    let template = shape.template.as_ref().map(|template| {
        LaunchTemplateSpecification::builder()
            .launch_template_id(&template.id)
            .version(&template.version)
            .build()
    });
    let Some(Mixed {
        instances_distribution: wanted,
        overrides,
    }) = &shape.mixed
    else {
        return (template, None);
    };
    let overrides = overrides.iter().map(|entry| {
        types::LaunchTemplateOverrides::builder()
            .instance_type(&entry.instance_type)
            .build()
    });
    let template = types::LaunchTemplate::builder()
        .set_launch_template_specification(template)
        .set_overrides(Some(overrides.collect()));
    let distribution = types::InstancesDistribution::builder()
        .on_demand_allocation_strategy(&wanted.on_demand_allocation_strategy)
        .spot_allocation_strategy(&wanted.spot_allocation_strategy)
        .on_demand_base_capacity(wanted.on_demand_base_capacity)
        .on_demand_percentage_above_base_capacity(wanted.on_demand_percentage_above_base_capacity);
    (
        None,
        Some(
            MixedInstancesPolicy::builder()
                .launch_template(template.build())
                .instances_distribution(distribution.build())
                .build(),
        ),
    )
}

fn subnet_list(shape: &Shape) -> String {
    Vec::from_iter(shape.subnets.iter().map(String::as_str)).join(",")
}

/// Instances get their tags from the template.
fn group_tag(group: &str, key: &str, value: Option<&String>) -> types::Tag {
    let tag = types::Tag::builder()
        .resource_id(group)
        .resource_type("auto-scaling-group")
        .key(key);
    tag.set_value(value.cloned())
        .propagate_at_launch(false)
        .build()
}

fn hook_specification(hook: &Hook) -> types::LifecycleHookSpecification {
    types::LifecycleHookSpecification::builder()
        .lifecycle_hook_name(&hook.name)
        .lifecycle_transition(hook.transition.as_str())
        .heartbeat_timeout(hook.timeout.whole_seconds() as i32)
        .default_result(hook.default_result.as_str())
        .set_notification_metadata(hook.metadata.clone())
        .build()
}

fn refresh(described: types::InstanceRefresh) -> Option<Refresh> {
    let pinned = described.desired_configuration().and_then(|wanted| {
        either_template(wanted.launch_template(), wanted.mixed_instances_policy())
    });
    Some(Refresh {
        state: match described.status()?.as_str() {
            "Pending" | "InProgress" | "Baking" => RefreshState::Running,
            "Successful" => RefreshState::Succeeded,
            "Failed" | "RollbackSuccessful" | "RollbackFailed" => RefreshState::Failed,
            "Cancelled" => RefreshState::Cancelled,
            _ => RefreshState::Stopping,
        },
        // A pending refresh may have no start time yet.
        started: described
            .start_time()
            .and_then(|time| time.to_millis().ok())
            .map_or(Time::default(), Time),
        version: pinned.and_then(|template| template.version.parse().ok()),
        reason: described.status_reason.unwrap_or_default(),
        id: described.instance_refresh_id?,
    })
}

impl Session {
    /// AWS lists the newest first, and only that one matters.
    pub(super) async fn describe_refreshes(&self, group: &str) -> Fallible<Vec<Refresh>> {
        let mut token = None;
        loop {
            let call = self
                .autoscaling
                .describe_instance_refreshes()
                .auto_scaling_group_name(group)
                .max_records(5)
                .set_next_token(token);
            let Some(page) = unless_gone(
                self.read(
                    "autoscaling:DescribeInstanceRefreshes",
                    Tidying,
                    call.send(),
                )
                .await,
            )?
            else {
                return Ok(Vec::new());
            };
            let mut refreshes: Vec<Refresh> = page
                .instance_refreshes
                .into_iter()
                .flatten()
                .filter_map(refresh)
                .collect();
            // One that was cancelled while pending never gets a start time. It still came after the others.
            for index in (1..refreshes.len()).rev() {
                refreshes[index - 1].started = refreshes[index - 1]
                    .started
                    .max(Time(refreshes[index].started.0 + 1));
            }
            token = super::calls::non_empty(page.next_token);
            if token.is_none() || !refreshes.is_empty() {
                return Ok(refreshes);
            }
        }
    }

    async fn tag(&self, resources: &[String], change: &TagChange) -> Fallible {
        for resources in resources.chunks(RESOURCES_PER_CALL) {
            if !change.remove.is_empty() {
                let keys = change
                    .remove
                    .iter()
                    .map(|key| aws_sdk_ec2::types::Tag::builder().key(key).build());
                let call = self
                    .ec2
                    .delete_tags()
                    .set_resources(Some(resources.to_vec()))
                    .set_tags(Some(keys.collect()));
                self.change("ec2:DeleteTags", Tidying, call.send()).await?;
            }
            if !change.set.is_empty() {
                let call = self
                    .ec2
                    .create_tags()
                    .set_resources(Some(resources.to_vec()))
                    .set_tags(tag_list(&change.set));
                self.change("ec2:CreateTags", Tidying, call.send()).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn provision(&self, write: &Provision) -> Fallible {
        let client = &self.autoscaling;
        match write {
            Provision::CreateTemplate { name, data } => self.create_template(name, data).await,
            Provision::AddVersion {
                template,
                after,
                data,
            } => self.add_version(template, *after, data).await,
            Provision::DeleteVersions { template, numbers } => {
                let call = self
                    .ec2
                    .delete_launch_template_versions()
                    .launch_template_id(template);
                let call = call.set_versions(Some(numbers.iter().map(i64::to_string).collect()));
                self.change("ec2:DeleteLaunchTemplateVersions", Tidying, call.send())
                    .await
            }
            Provision::DeleteTemplate { template } => {
                self.change(
                    "ec2:DeleteLaunchTemplate",
                    Tidying,
                    self.ec2
                        .delete_launch_template()
                        .launch_template_id(template)
                        .send(),
                )
                .await
            }
            Provision::CreateGroup {
                group,
                sizes,
                shape,
                tags,
                hooks,
            } => {
                let (template, mixed) = launch_settings(shape);
                let call = client
                    .create_auto_scaling_group()
                    .auto_scaling_group_name(group)
                    .min_size(sizes.min)
                    .max_size(sizes.max)
                    .set_desired_capacity(sizes.desired)
                    .set_launch_template(template)
                    .set_mixed_instances_policy(mixed)
                    .vpc_zone_identifier(subnet_list(shape))
                    .capacity_rebalance(shape.capacity_rebalance)
                    .default_cooldown(shape.cooldown)
                    .default_instance_warmup(shape.warmup)
                    .set_tags(Some(
                        tags.iter()
                            .map(|(key, value)| group_tag(group, key, Some(value)))
                            .collect(),
                    ))
                    .set_lifecycle_hook_specification_list(
                        (!hooks.is_empty()).then(|| hooks.iter().map(hook_specification).collect()),
                    );
                self.change("autoscaling:CreateAutoScalingGroup", Tidying, call.send())
                    .await
            }
            Provision::Resize { group, sizes } => {
                let call = client
                    .update_auto_scaling_group()
                    .auto_scaling_group_name(group)
                    .min_size(sizes.min)
                    .max_size(sizes.max);
                self.change(
                    "autoscaling:UpdateAutoScalingGroup",
                    Tidying,
                    call.set_desired_capacity(sizes.desired).send(),
                )
                .await
            }
            Provision::Reshape { group, shape } => {
                let (template, mixed) = launch_settings(shape);
                let call = client
                    .update_auto_scaling_group()
                    .auto_scaling_group_name(group)
                    .set_launch_template(template)
                    .set_mixed_instances_policy(mixed)
                    .vpc_zone_identifier(subnet_list(shape))
                    .capacity_rebalance(shape.capacity_rebalance)
                    .default_cooldown(shape.cooldown)
                    .default_instance_warmup(shape.warmup);
                self.change("autoscaling:UpdateAutoScalingGroup", Tidying, call.send())
                    .await
            }
            Provision::Suspend {
                group,
                processes,
                suspended: true,
            } => {
                let call = client
                    .suspend_processes()
                    .auto_scaling_group_name(group)
                    .set_scaling_processes(Some(processes.clone()));
                self.change("autoscaling:SuspendProcesses", Tidying, call.send())
                    .await
            }
            Provision::Suspend {
                group,
                processes,
                suspended: false,
            } => {
                let call = client
                    .resume_processes()
                    .auto_scaling_group_name(group)
                    .set_scaling_processes(Some(processes.clone()));
                self.change("autoscaling:ResumeProcesses", Tidying, call.send())
                    .await
            }
            Provision::TagGroup { group, change } => {
                if !change.remove.is_empty() {
                    let tags = change
                        .remove
                        .iter()
                        .map(|key| group_tag(group, key, None))
                        .collect();
                    self.change(
                        "autoscaling:DeleteTags",
                        Tidying,
                        client.delete_tags().set_tags(Some(tags)).send(),
                    )
                    .await?;
                }
                if !change.set.is_empty() {
                    let tags = change
                        .set
                        .iter()
                        .map(|(key, value)| group_tag(group, key, Some(value)))
                        .collect();
                    self.change(
                        "autoscaling:CreateOrUpdateTags",
                        Tidying,
                        client.create_or_update_tags().set_tags(Some(tags)).send(),
                    )
                    .await?;
                }
                Ok(())
            }
            Provision::DeleteGroup { group, force } => {
                let call = client
                    .delete_auto_scaling_group()
                    .auto_scaling_group_name(group)
                    .force_delete(*force);
                self.change("autoscaling:DeleteAutoScalingGroup", Tidying, call.send())
                    .await
            }
            Provision::StartRefresh {
                group,
                preferences: wanted,
            } => {
                let preferences = types::RefreshPreferences::builder()
                    .set_instance_warmup(wanted.instance_warmup)
                    .set_min_healthy_percentage(wanted.min_healthy_percentage)
                    .set_max_healthy_percentage(wanted.max_healthy_percentage);
                let call = client
                    .start_instance_refresh()
                    .auto_scaling_group_name(group)
                    .strategy(wanted.strategy.as_deref().unwrap_or("Rolling").into());
                self.change(
                    "autoscaling:StartInstanceRefresh",
                    Tidying,
                    call.preferences(preferences.build()).send(),
                )
                .await
            }
            Provision::CancelRefresh { group } => {
                self.change(
                    "autoscaling:CancelInstanceRefresh",
                    Tidying,
                    client
                        .cancel_instance_refresh()
                        .auto_scaling_group_name(group)
                        .send(),
                )
                .await
            }
            Provision::Tag {
                first,
                then,
                change,
            } => {
                self.tag(first, change).await?;
                self.tag(then, change).await
            }
            Provision::SetSecurityGroups { interface, groups } => {
                let call = self
                    .ec2
                    .modify_network_interface_attribute()
                    .network_interface_id(interface);
                self.change(
                    "ec2:ModifyNetworkInterfaceAttribute",
                    Tidying,
                    call.set_groups(Some(groups.iter().cloned().collect()))
                        .send(),
                )
                .await
            }
        }
    }
}
