//! The Auto Scaling API.

use serde_json::{Value, json};

use super::wire::{Refusal, Reply, invalid, list, number, refuse, text, texts, unknown_action};
use super::world::{Group, Hook, Instance, LAUNCHING, Place, TERMINATING, World, iso};

const PROCESSES: [&str; 9] = [
    "Launch",
    "Terminate",
    "AddToLoadBalancer",
    "AlarmNotification",
    "AZRebalance",
    "HealthCheck",
    "InstanceRefresh",
    "ReplaceUnhealthy",
    "ScheduledActions",
];
const SETTINGS: [&str; 7] = [
    "LaunchTemplate",
    "MixedInstancesPolicy",
    "VPCZoneIdentifier",
    "CapacityRebalance",
    "DefaultCooldown",
    "DefaultInstanceWarmup",
    "AvailabilityZones",
];

fn listing(instance: &Instance) -> Value {
    json!({
        "InstanceId": instance.id, "AvailabilityZone": instance.zone, "LifecycleState": instance.lifecycle, "ProtectedFromScaleIn": false,
        "HealthStatus": if instance.unhealthy_since.is_some() { "Unhealthy" } else { "Healthy" },
        "LaunchTemplate": instance.template.as_ref().map(|(id, version, _)| json!({"LaunchTemplateId": id, "Version": version.to_string()})),
    })
}

impl World {
    pub(super) fn autoscaling(&mut self, place: &Place, action: &str, params: &Value) -> Reply {
        match action {
            "DescribeAutoScalingGroups" => return self.describe_groups(place, params),
            "DescribeAutoScalingInstances" => return self.describe_group_instances(place, params),
            "CreateAutoScalingGroup" => return self.create_group(place, params),
            "TerminateInstanceInAutoScalingGroup" => return self.terminate_in_group(place, params),
            "CreateOrUpdateTags" | "DeleteTags" => {
                return self.tag_groups(place, params, action == "DeleteTags");
            }
            _ => {}
        }
        let index = self.find_group(place, text(&params["AutoScalingGroupName"]))?;
        let group = &mut self.groups[index];
        match action {
            "UpdateAutoScalingGroup" | "SetDesiredCapacity" => {
                let mut updated = group.clone();
                self.configure(&mut updated, params)?;
                self.groups[index] = updated;
            }
            "DeleteAutoScalingGroup" => {
                self.delete_group(index, params["ForceDelete"] == "true")?
            }
            "SuspendProcesses" | "ResumeProcesses" => {
                let named = texts(&params["ScalingProcesses"]);
                for process in PROCESSES
                    .into_iter()
                    .filter(|process| named.is_empty() || named.iter().any(|name| name == process))
                {
                    let _ = if action == "SuspendProcesses" {
                        group.suspended.insert(process.into())
                    } else {
                        group.suspended.remove(process)
                    };
                }
            }
            "DescribeWarmPool" => {
                let group = &self.groups[index];
                let warm = self.instances.values().filter(|instance| {
                    instance.is_in(group) && instance.lifecycle.starts_with("Warmed")
                });
                let (page, next) =
                    self.page(warm.map(listing).collect(), params, "MaxRecords", 50, 50)?;
                return Ok(json!({"Instances": page, "NextToken": next}));
            }
            "DescribeLifecycleHooks" => {
                let describe = |(name, hook): (&String, &Hook)| {
                    json!({
                        "LifecycleHookName": name, "AutoScalingGroupName": group.name, "LifecycleTransition": hook.transition,
                        "HeartbeatTimeout": hook.timeout_seconds, "GlobalTimeout": (hook.timeout_seconds * 100).min(172_800), "DefaultResult": hook.default_result,
                        "NotificationTargetARN": hook.target, "RoleARN": hook.role, "NotificationMetadata": hook.metadata,
                    })
                };
                return Ok(
                    json!({"LifecycleHooks": group.hooks.iter().map(describe).collect::<Vec<_>>()}),
                );
            }
            "PutLifecycleHook" => {
                put_hook(group, params)?;
                let test = json!({"Event": "autoscaling:TEST_NOTIFICATION", "AutoScalingGroupName": group.name});
                self.notify_target(place, params["NotificationTargetARN"].as_str(), test);
            }
            "DeleteLifecycleHook" => {
                let name = text(&params["LifecycleHookName"]);
                let hook = group.hooks.remove(name).ok_or_else(|| {
                    invalid(format!("No Lifecycle Hook found with name '{name}'"))
                })?;
                for id in self.held_by(index, name, |_, _| true) {
                    self.end_action(
                        &id,
                        name,
                        if hook.transition == LAUNCHING {
                            "ABANDON"
                        } else {
                            "CONTINUE"
                        },
                        true,
                    );
                }
            }
            "CompleteLifecycleAction" | "RecordLifecycleActionHeartbeat" => {
                self.act_on_hook(index, params)?
            }
            "StartInstanceRefresh" => return self.start_refresh(index, params),
            "CancelInstanceRefresh" => return self.cancel_refresh(index),
            "DescribeInstanceRefreshes" => return self.describe_refreshes(index, params),
            _ => return Err(unknown_action(action)),
        }
        Ok(json!({}))
    }

    fn find_group(&self, place: &Place, name: &str) -> Result<usize, Refusal> {
        let found = self
            .groups
            .iter()
            .position(|group| group.place == *place && group.name == name);
        found.ok_or_else(|| {
            invalid(format!(
                "AutoScalingGroup name not found - AutoScalingGroup '{name}' not found"
            ))
        })
    }

    fn held_by(
        &self,
        index: usize,
        hook: &str,
        chosen: impl Fn(&str, &str) -> bool,
    ) -> Vec<String> {
        let held = |instance: &&Instance| {
            instance
                .actions
                .iter()
                .any(|action| action.hook == hook && chosen(&instance.id, &action.token))
        };
        self.instances
            .values()
            .filter(held)
            .filter(|instance| instance.is_in(&self.groups[index]))
            .map(|instance| instance.id.clone())
            .collect()
    }

    fn act_on_hook(&mut self, index: usize, params: &Value) -> Result<(), Refusal> {
        let (hook, id, token) = (
            text(&params["LifecycleHookName"]),
            text(&params["InstanceId"]),
            params["LifecycleActionToken"].as_str(),
        );
        let held = self
            .held_by(index, hook, |own_id, own_token| {
                token.map_or(own_id == id, |token| token == own_token)
            })
            .pop();
        let named = token.map_or(format!("instance ID {id}"), |token| {
            format!("token {token}")
        });
        let id =
            held.ok_or_else(|| invalid(format!("No active Lifecycle Action found with {named}")))?;
        let expires = self.now + self.groups[index].hooks[hook].timeout_seconds * 1000;
        match params["LifecycleActionResult"].as_str() {
            Some(result @ ("CONTINUE" | "ABANDON")) => self.end_action(&id, hook, result, false),
            Some(_) => return Err(invalid("LifecycleActionResult must be CONTINUE or ABANDON")),
            None => self
                .instance(&id)
                .actions
                .iter_mut()
                .filter(|action| action.hook == hook)
                .for_each(|action| action.expires = expires),
        }
        Ok(())
    }

    fn describe_groups(&self, place: &Place, params: &Value) -> Reply {
        let names = texts(&params["AutoScalingGroupNames"]);
        if names.len() > 50 {
            return Err(invalid(
                "The number of group names that may be passed in is limited to 50",
            ));
        }
        let matching = self.groups.iter().filter(|group| {
            group.place == *place && (names.is_empty() || names.contains(&group.name))
        });
        let (page, next) = self.page(matching.collect(), params, "MaxRecords", 50, 100)?;
        let describe = |group: &&Group| {
            let listed = self.instances.values().filter(|instance| {
                instance.is_in(group) && !instance.lifecycle.starts_with("Warmed")
            });
            let tag = |(key, value)| json!({"Key": key, "Value": value, "ResourceId": group.name, "PropagateAtLaunch": group.propagated_tags.contains::<String>(key)});
            let mut described = json!({
                "AutoScalingGroupName": group.name, "MinSize": group.min, "MaxSize": group.max, "DesiredCapacity": group.desired,
                "AutoScalingGroupARN": place.arn("autoscaling", &format!("autoScalingGroup:0:autoScalingGroupName/{}", group.name)),
                "DefaultCooldown": 300, "HealthCheckType": "EC2", "CreatedTime": iso(0), "VPCZoneIdentifier": "",
                "Instances": listed.map(listing).collect::<Vec<_>>(),
                "Tags": group.tags.iter().rev().map(tag).collect::<Vec<_>>(),
                "SuspendedProcesses": group.suspended.iter().map(|name| json!({"ProcessName": name})).collect::<Vec<_>>(),
                "WarmPoolConfiguration": group.warm_pool.map(|size| json!({"MinSize": size, "PoolState": "Stopped"})),
                "Status": group.deleting.then_some("Delete in progress"),
            });
            group
                .settings
                .iter()
                .for_each(|(name, value)| described[name] = value.clone());
            described
        };
        Ok(
            json!({"AutoScalingGroups": page.iter().map(describe).collect::<Vec<_>>(), "NextToken": next}),
        )
    }

    /// Unknown ids are ignored.
    fn describe_group_instances(&self, place: &Place, params: &Value) -> Reply {
        let ids = texts(&params["InstanceIds"]);
        if ids.len() > 50 {
            return Err(invalid(
                "The number of instance ids that may be passed in is limited to 50",
            ));
        }
        let grouped = self.instances.values().filter(|instance| {
            instance.place == *place
                && instance.group.is_some()
                && (ids.is_empty() || ids.contains(&instance.id))
        });
        let (page, next) = self.page(grouped.collect(), params, "MaxRecords", 50, 50)?;
        let describe = |instance: &&Instance| {
            let mut described = listing(instance);
            (described["AutoScalingGroupName"], described["HealthStatus"]) = (
                json!(instance.group),
                text(&described["HealthStatus"]).to_uppercase().into(),
            );
            described
        };
        Ok(
            json!({"AutoScalingInstances": page.iter().map(describe).collect::<Vec<_>>(), "NextToken": next}),
        )
    }

    fn configure(&self, group: &mut Group, params: &Value) -> Result<(), Refusal> {
        let size = |name: &str| number(&params[name]).map(|size| size as usize);
        (group.min, group.max) = (
            size("MinSize").unwrap_or(group.min),
            size("MaxSize").unwrap_or(group.max),
        );
        // New bounds take the desired capacity with them, unless it is given too.
        group.desired =
            size("DesiredCapacity").unwrap_or(group.desired.max(group.min).min(group.max));
        if group.min > group.max || !(group.min..=group.max).contains(&group.desired) {
            return Err(invalid(format!(
                "Desired capacity:{} must be between the specified min size:{} and max size:{}",
                group.desired, group.min, group.max
            )));
        }
        for name in SETTINGS.into_iter().filter(|name| !params[name].is_null()) {
            if name.contains("Launch") || name.contains("Mixed") {
                group
                    .settings
                    .retain(|other, _| !other.contains("Launch") && !other.contains("Mixed"));
            }
            group.settings.insert(name.into(), params[name].clone());
        }
        if !params["LaunchTemplate"].is_null() || !params["MixedInstancesPolicy"].is_null() {
            self.bind_template(group)?;
        }
        Ok(())
    }

    fn create_group(&mut self, place: &Place, params: &Value) -> Reply {
        let name = text(&params["AutoScalingGroupName"]);
        if self.find_group(place, name).is_ok() {
            return Err(refuse(
                "AlreadyExists",
                format!(
                    "AutoScalingGroup by this name already exists - A group with the name {name} already exists"
                ),
            ));
        }
        let mut group = Group {
            place: place.clone(),
            name: name.into(),
            ..Group::default()
        };
        self.configure(&mut group, params)?;
        if super::templates::reference(&group).is_none()
            || text(&params["VPCZoneIdentifier"]).is_empty()
        {
            return Err(invalid(
                "A launch template and at least one subnet are required",
            ));
        }
        let hooks = list(&params["LifecycleHookSpecificationList"]);
        if hooks
            .iter()
            .any(|hook| hook["NotificationTargetARN"] != hooks[0]["NotificationTargetARN"])
        {
            return Err(invalid(
                "NotificationTargetARN should be the same for all Lifecycle Hooks",
            ));
        }
        hooks
            .iter()
            .try_for_each(|hook| put_hook(&mut group, hook))?;
        list(&params["Tags"])
            .iter()
            .for_each(|tag| set_tag(&mut group, tag));
        self.groups.push(group);
        Ok(json!({}))
    }

    /// A forced deletion runs no hooks.
    pub fn delete_group(&mut self, index: usize, force: bool) -> Result<(), Refusal> {
        let members: Vec<String> = self
            .instances
            .values()
            .filter(|instance| instance.is_in(&self.groups[index]))
            .map(|instance| instance.id.clone())
            .collect();
        if !force && !members.is_empty() {
            return Err(refuse(
                "ResourceInUse",
                "You cannot delete an AutoScalingGroup while there are instances still in the group.",
            ));
        }
        self.groups[index].deleting = true;
        for id in members {
            self.instance(&id).actions.clear();
            self.set_lifecycle(&id, "Terminating:Proceed");
        }
        Ok(())
    }

    fn tag_groups(&mut self, place: &Place, params: &Value, delete: bool) -> Reply {
        for tag in list(&params["Tags"]) {
            let index = self.find_group(place, text(&tag["ResourceId"]))?;
            match delete {
                true => drop(self.groups[index].tags.remove(text(&tag["Key"]))),
                false => set_tag(&mut self.groups[index], tag),
            }
        }
        Ok(json!({}))
    }

    fn terminate_in_group(&mut self, place: &Place, params: &Value) -> Reply {
        let id = text(&params["InstanceId"]);
        let found = self.instances.get(id).filter(|instance| {
            instance.place == *place
                && instance.group.is_some()
                && !instance.lifecycle.starts_with("Warmed")
        });
        let instance = found.ok_or_else(|| {
            invalid(format!(
                "Instance Id not found - No managed instance found for instance ID: {id}"
            ))
        })?;
        if !matches!(instance.lifecycle, "InService" | "Standby") {
            return Err(refuse(
                "ScalingActivityInProgress",
                format!("Activity for instance {id} is in progress."),
            ));
        }
        if params["ShouldDecrementDesiredCapacity"] == "true" {
            let group = self.group_of(id);
            if group.desired == group.min {
                return Err(invalid(
                    "Currently, desiredSize equals minSize. Terminating instance without replacement will violate group's min size constraint.",
                ));
            }
            group.desired -= 1;
        }
        self.set_lifecycle(id, "Terminating");
        Ok(json!({"Activity": {"ActivityId": self.uuid(), "StatusCode": "InProgress"}}))
    }
}

fn set_tag(group: &mut Group, tag: &Value) {
    let key = text(&tag["Key"]);
    group.tags.insert(key.into(), text(&tag["Value"]).into());
    let _ = if tag["PropagateAtLaunch"] == "true" {
        group.propagated_tags.insert(key.into())
    } else {
        group.propagated_tags.remove(key)
    };
}

/// What an update leaves out stays as it was. Only the target can be cleared.
fn put_hook(group: &mut Group, params: &Value) -> Result<(), Refusal> {
    let name = text(&params["LifecycleHookName"]);
    let given = |field: &str| params[field].as_str().map(str::to_owned);
    let old = group
        .hooks
        .get(name)
        .cloned()
        .unwrap_or_else(|| Hook::new("", 3600, "ABANDON"));
    let hook = Hook {
        transition: given("LifecycleTransition").unwrap_or(old.transition),
        timeout_seconds: number(&params["HeartbeatTimeout"]).unwrap_or(old.timeout_seconds),
        default_result: given("DefaultResult").unwrap_or(old.default_result),
        target: given("NotificationTargetARN")
            .or(old.target)
            .filter(|target| !target.is_empty()),
        role: given("RoleARN").or(old.role),
        metadata: given("NotificationMetadata").or(old.metadata),
    };
    let problems = [
        (
            name.is_empty()
                || name.len() > 255
                || !name
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b"-_/".contains(&b)),
            "lifecycleHookName is not valid",
        ),
        (
            ![LAUNCHING, TERMINATING].contains(&hook.transition.as_str()),
            "LifecycleTransition is not valid",
        ),
        (
            !(30..=7200).contains(&hook.timeout_seconds),
            "HeartbeatTimeout must be between 30 and 7200",
        ),
        (
            hook.target.is_some() && hook.role.is_none(),
            "'RoleARN' parameter required when 'NotificationTargetARN' parameter is specified",
        ),
        (
            hook.role.as_deref() == Some("") || hook.metadata.as_deref() == Some(""),
            "Member must have length greater than or equal to 1",
        ),
    ];
    if let Some((_, problem)) = problems.into_iter().find(|(present, _)| *present) {
        return Err(invalid(problem));
    }
    if group.hooks.len() >= 50 && !group.hooks.contains_key(name) {
        return Err(refuse(
            "LimitExceeded",
            "You may not have more than 50 lifecycle hooks per group",
        ));
    }
    group.hooks.insert(name.into(), hook);
    Ok(())
}
