//! The writes to launch templates, groups, instance refreshes and tags.

use aws_sdk_autoscaling::types;
use aws_sdk_ec2::types::{ResourceType, TagSpecification};

use super::launch_data::{template_data, user_data_and_tags};
use super::session::Session;
use super::shape::{launch_settings, subnet_list};
use super::tags::tag_list;
use crate::model::facts::hook::Hook;
use crate::model::failure::Fallible;
use crate::model::provision::{HeldInstances, LaunchData, Provision, TagChange};
use crate::model::text::sha256_hex;
use crate::runtime::Priority::Tidying;

const RESOURCES_PER_CALL: usize = 1000;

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

impl Session {
    async fn create_template(&self, name: &str, data: &LaunchData) -> Fallible {
        let user_data = self.user_data(&data.user_data).await?;
        let tags = TagSpecification::builder()
            .resource_type(ResourceType::LaunchTemplate)
            .set_tags(tag_list(&data.tags));
        let call = self
            .ec2
            .create_launch_template()
            .launch_template_name(name)
            .launch_template_data(template_data(data, &user_data));
        self.change(
            "ec2:CreateLaunchTemplate",
            Tidying,
            call.tag_specifications(tags.build()).send(),
        )
        .await
    }

    /// The token makes a repeat, after a crash or a lagging read, land on the same version.
    async fn add_version(&self, template: &str, after: i64, data: &LaunchData) -> Fallible {
        let user_data = self.user_data(&data.user_data).await?;
        let token = sha256_hex(format!(
            "{template} {after} {:?} {:?} {}",
            data.instance_tags,
            data.security_groups,
            sha256_hex(&user_data.0)
        ));
        let call = self
            .ec2
            .create_launch_template_version()
            .launch_template_id(template)
            .client_token(token);
        self.change(
            "ec2:CreateLaunchTemplateVersion",
            Tidying,
            call.launch_template_data(template_data(data, &user_data))
                .send(),
        )
        .await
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
            Provision::RenewUserData {
                template,
                after,
                user_data,
                instance_tags,
                tags,
            } => {
                let user_data = &self.user_data(user_data).await?;
                let token = sha256_hex(format!(
                    "{template} {after} renewed {instance_tags:?} {}",
                    sha256_hex(&user_data.0)
                ));
                let call = self
                    .ec2
                    .create_launch_template_version()
                    .launch_template_id(template)
                    .client_token(token)
                    .source_version(after.to_string());
                let call = call.launch_template_data(
                    user_data_and_tags(user_data, instance_tags, tags).build(),
                );
                self.change("ec2:CreateLaunchTemplateVersion", Tidying, call.send())
                    .await
            }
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
            Provision::SetProtection { group, protection } => {
                let call = client
                    .update_auto_scaling_group()
                    .auto_scaling_group_name(group)
                    .deletion_protection(protection.as_str().into());
                self.change("autoscaling:UpdateAutoScalingGroup", Tidying, call.send())
                    .await
            }
            Provision::StoreObject { object, contents } => {
                self.store_object(object, contents.as_ref()).await
            }
            Provision::DeleteObject(object) => self.delete_object(object).await,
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
            Provision::CancelRefresh { group, held } => {
                self.change(
                    "autoscaling:CancelInstanceRefresh",
                    Tidying,
                    client
                        .cancel_instance_refresh()
                        .wait_for_transitioning_instances(*held == HeldInstances::Await)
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
