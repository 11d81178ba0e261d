//! The Auto Scaling API, apart from lifecycle hooks and instance refresh.

use serde_json::{Value, json};

use super::hooks::put_hook;
use super::wire::{Refusal, Reply, invalid, list, number, refuse, text, texts, unknown_action};
use super::world::{Group, Instance, Place, World, iso};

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
const SETTINGS: [&str; 8] = [
    "DeletionProtection",
    "LaunchTemplate",
    "MixedInstancesPolicy",
    "VPCZoneIdentifier",
    "CapacityRebalance",
    "DefaultCooldown",
    "DefaultInstanceWarmup",
    "AvailabilityZones",
];

/// With its lifecycle state as it was at `time`.
fn listing(instance: &Instance, time: i64) -> Value {
    json!({
        "InstanceId": instance.id, "AvailabilityZone": instance.zone, "LifecycleState": instance.lifecycle_at(time), "ProtectedFromScaleIn": instance.protected,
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
                    if action == "SuspendProcesses" {
                        group.suspended.insert(process.into());
                    } else {
                        group.suspended.remove(process);
                    }
                }
            }
            "DescribeWarmPool" => {
                let group = &self.groups[index];
                let warm = self.instances.values().filter(|instance| {
                    instance.is_in(group) && instance.lifecycle.starts_with("Warmed")
                });
                let (page, next) = self.page(
                    warm.map(|instance| listing(instance, self.now - self.listing_lag))
                        .collect(),
                    params,
                    "MaxRecords",
                    50,
                    50,
                )?;
                return Ok(json!({"Instances": page, "NextToken": next}));
            }
            "DescribeLifecycleHooks" => return self.describe_hooks(index),
            "PutLifecycleHook" => return self.put_and_test_hook(place, index, params),
            "DeleteLifecycleHook" => return self.delete_hook(index, params),
            "CompleteLifecycleAction" | "RecordLifecycleActionHeartbeat" => {
                self.act_on_hook(index, params)?
            }
            "StartInstanceRefresh" => return self.start_refresh(index, params),
            "CancelInstanceRefresh" => return self.cancel_refresh(index, params),
            "DescribeScalingActivities" => return self.describe_activities(index, params),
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
                "Instances": listed.map(|instance| listing(instance, self.now - self.listing_lag)).collect::<Vec<_>>(),
                "Tags": group.tags.iter().rev().map(tag).collect::<Vec<_>>(),
                "SuspendedProcesses": group.suspended.iter().map(|name| json!({"ProcessName": name})).collect::<Vec<_>>(),
                "WarmPoolConfiguration": group.warm_pool.map(|size| json!({"MinSize": size, "PoolState": "Stopped"})),
                "Status": group.deleting.then_some("Delete in progress"),
            });
            for instance in described["Instances"].as_array_mut().into_iter().flatten() {
                instance["WeightedCapacity"] = json!(group.weight);
            }
            for (name, value) in &group.settings {
                described[name] = value.clone();
            }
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
            let mut described = listing(instance, self.now - self.listing_lag);
            (described["AutoScalingGroupName"], described["HealthStatus"]) = (
                json!(instance.group),
                text(&described["HealthStatus"]).to_uppercase().into(),
            );
            let group = self.groups.iter().find(|group| instance.is_in(group));
            described["WeightedCapacity"] = json!(group.and_then(|group| group.weight));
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
        for hook in hooks {
            put_hook(&mut group, hook)?;
        }
        for tag in list(&params["Tags"]) {
            set_tag(&mut group, tag);
        }
        self.groups.push(group);
        Ok(json!({}))
    }

    /// A forced deletion runs no hooks.
    pub fn delete_group(&mut self, index: usize, force: bool) -> Result<(), Refusal> {
        let protection = self.groups[index].settings.get("DeletionProtection");
        if protection.is_some_and(|level| {
            level == "prevent-all-deletion" || (force && level == "prevent-force-deletion")
        }) {
            return Err(invalid(
                "The Auto Scaling group has deletion protection enabled.",
            ));
        }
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
            if delete {
                self.groups[index].tags.remove(text(&tag["Key"]));
            } else {
                set_tag(&mut self.groups[index], tag);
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
        if instance.lifecycle == "Terminating:Retained" {
            self.set_lifecycle(id, "Terminating:Proceed");
            return Ok(json!({}));
        }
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
    if tag["PropagateAtLaunch"] == "true" {
        group.propagated_tags.insert(key.into());
    } else {
        group.propagated_tags.remove(key);
    }
}
