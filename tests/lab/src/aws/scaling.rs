//! The state machine of groups and their instances.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::wire::{list, tags, text, texts};
use super::world::{Action, Ending, Group, Instance, LAUNCHING, Place, TERMINATING, World};

/// From `pending` to `running`, and from `stopping` or `shutting-down` to the end.
const POWER_CHANGE: i64 = 150;
/// How long a group takes to notice that an instance is not running.
const HEALTH_CHECK: i64 = 1500;
/// Terminated instances vanish from EC2 after about an hour.
const AFTERLIFE: i64 = 3_600_000;

impl World {
    /// A group that carries the cluster's ownership tag.
    pub fn add_group(
        &mut self,
        place: Place,
        name: &str,
        cluster: &str,
        desired: usize,
    ) -> &mut Group {
        let tags = [(
            format!("kubernetes.io/cluster/{cluster}"),
            "owned".to_owned(),
        )]
        .into();
        self.groups.push(Group {
            place,
            name: name.into(),
            max: desired.max(100),
            desired,
            tags,
            ..Group::default()
        });
        self.groups.last_mut().expect("just added")
    }

    /// An instance outside any group.
    pub fn run_instance(&mut self, place: Place) -> String {
        // Labs share a cluster, where Nodes are named after addresses.
        static ADDRESSES: AtomicU32 = AtomicU32::new(1);
        let [_, a, b, c] = ADDRESSES.fetch_add(1, Ordering::Relaxed).to_be_bytes();
        let id = self.id("i");
        let zone = format!(
            "{}{}",
            place.region,
            ["a", "b", "c"][self.instances.len() % 3]
        );
        let instance = Instance {
            id: id.clone(),
            place,
            zone,
            ip: format!("10.{a}.{b}.{c}"),
            launched: self.now,
            security_groups: vec!["sg-node".into()],
            ..Instance::default()
        };
        self.instances.insert(id.clone(), instance);
        self.set_power(&id, "pending");
        id
    }

    /// Also what the console, a Spot reclaim or a shutdown from inside does. No hook delays it.
    pub fn set_power(&mut self, id: &str, power: &'static str) {
        let (now, shutdown) = (self.now, self.shutdown_time.unwrap_or(POWER_CHANGE));
        let stop = self.restart_time.unwrap_or(POWER_CHANGE);
        let boot = self.boot_time.unwrap_or(POWER_CHANGE);
        let instance = self.instance(id);
        if instance.power == power || instance.power == "terminated" {
            return;
        }
        (instance.power, instance.power_since) = (power, now);
        instance.power_due = match power {
            "pending" => Some(now + boot),
            "stopping" => Some(now + stop),
            "shutting-down" => Some(now + shutdown),
            "terminated" => Some(now + AFTERLIFE),
            _ => None,
        };
        let place = instance.place.clone();
        self.changed.insert(id.into());
        self.emit(
            &place,
            "aws.ec2",
            "EC2 Instance State-change Notification",
            json!({"instance-id": id, "state": power}),
        );
    }

    pub fn set_lifecycle(&mut self, id: &str, lifecycle: &'static str) {
        let now = self.now;
        let instance = self.instance(id);
        instance
            .history
            .push((std::mem::replace(&mut instance.lifecycle, lifecycle), now));
        self.changed.insert(id.into());
    }

    /// What a refresh with the strategy `ReplaceRootVolume` does to one instance.
    pub fn replace_root_volume(&mut self, id: &str) {
        self.enter_wait(
            id,
            TERMINATING,
            "ReplacingRootVolume:Wait",
            ("AutoScalingGroup", "AutoScalingGroup"),
        );
    }

    /// Lowers the desired capacity, and takes these instances for it.
    pub fn scale_in(&mut self, ids: &[impl AsRef<str>]) {
        for id in ids {
            self.next_to_leave.push(id.as_ref().into());
            self.group_of(id.as_ref()).desired -= 1;
        }
    }

    pub fn detach(&mut self, id: &str) {
        self.group_of(id).desired -= 1;
        self.activity(id, "EC2 Instance Detach Successful");
        self.instance(id).group = None;
    }

    pub fn set_standby(&mut self, id: &str, standby: bool) {
        let group = self.group_of(id);
        group.desired = if standby {
            group.desired - 1
        } else {
            group.desired + 1
        };
        self.set_lifecycle(id, if standby { "Standby" } else { "InService" });
    }

    pub(super) fn group_of(&mut self, id: &str) -> &mut Group {
        let instance = &self.instances[id];
        self.groups
            .iter_mut()
            .find(|group| instance.is_in(group))
            .unwrap_or_else(|| panic!("{id} is in no group"))
    }

    fn activity(&mut self, id: &str, kind: &str) {
        let instance = self.instance(id).clone();
        let detail = json!({"StatusCode": "InProgress", "AutoScalingGroupName": instance.group, "EC2InstanceId": id, "Details": {"Availability Zone": instance.zone}});
        self.emit(&instance.place, "aws.autoscaling", kind, detail);
    }

    pub fn tick(&mut self) {
        self.return_hidden_messages();
        let now = self.now;
        self.instances.retain(|_, instance| {
            instance.power != "terminated"
                || instance.group.is_some()
                || instance.power_due > Some(now)
        });
        self.advance_refreshes();
        self.scale();
        let at_rest = |instance: &Instance| match instance.group {
            Some(_) => (instance.lifecycle, instance.power) == ("InService", "running"),
            None => instance.power_due.is_none_or(|due| due > now),
        };
        for id in self
            .instances
            .values()
            .filter(|instance| !at_rest(instance))
            .map(|instance| instance.id.clone())
            .collect::<Vec<_>>()
        {
            self.advance_power(&id);
            while self.instances[&id].group.is_some() && self.advance_lifecycle(&id) {}
        }
        let instances = &self.instances;
        self.groups.retain(|group| {
            !group.deleting || instances.values().any(|instance| instance.is_in(group))
        });
    }

    fn scale(&mut self) {
        let mut counts: BTreeMap<(&Place, &str), (usize, usize)> = BTreeMap::new();
        for instance in self.instances.values() {
            let Some(group) = &instance.group else {
                continue;
            };
            let count = counts.entry((&instance.place, group)).or_default();
            count.0 += usize::from(
                instance.lifecycle == "InService"
                    || instance.lifecycle.starts_with("Pending")
                    || instance.lifecycle.contains("RootVolume"),
            );
            count.1 += usize::from(
                instance.lifecycle.starts_with("Warmed:")
                    && !instance.lifecycle.contains("Terminating"),
            );
        }
        let counts: Vec<_> = self
            .groups
            .iter()
            .map(|group| {
                counts
                    .get(&(&group.place, group.name.as_str()))
                    .copied()
                    .unwrap_or_default()
            })
            .collect();
        for (index, (active, warm)) in counts.into_iter().enumerate() {
            let group = &self.groups[index];
            let wanted = group.desired.div_ceil(group.weight.unwrap_or(1));
            if group.deleting || (active == wanted && warm >= group.warm_pool.unwrap_or(0)) {
                continue;
            }
            let group = group.clone();
            let in_state = |world: &Self, lifecycle| {
                world
                    .members(&group.name, lifecycle)
                    .into_iter()
                    .filter(|id| world.instances[id].is_in(&group))
                    .collect::<Vec<_>>()
            };
            if !group.suspended.contains("Launch") {
                let mut stopped = in_state(self, "Warmed:Stopped");
                let mut held = 0;
                if self.launches_after_hooks {
                    held = in_state(self, "Terminating").len()
                        + in_state(self, "Terminating:Wait").len();
                }
                for _ in active + held..wanted {
                    match stopped.pop() {
                        Some(id) => {
                            self.instance(&id).from_warm_pool = true;
                            self.set_lifecycle(&id, "Pending");
                            self.set_power(&id, "pending");
                        }
                        None => self.launch(&group, "Pending"),
                    }
                }
                for _ in warm..group.warm_pool.unwrap_or(0) {
                    self.launch(&group, "Warmed:Pending");
                }
            }
            if !group.suspended.contains("Terminate") {
                let mut candidates = in_state(self, "InService");
                candidates.retain(|id| !self.instances[id].protected);
                candidates.sort_by_key(|id| !self.next_to_leave.contains(id));
                for id in candidates.iter().take(active.saturating_sub(wanted)) {
                    match group.warm_pool {
                        Some(_) => self.enter_wait(
                            id,
                            TERMINATING,
                            "Warmed:Pending:Wait",
                            ("AutoScalingGroup", "WarmPool"),
                        ),
                        None => self.set_lifecycle(id, "Terminating"),
                    }
                }
            }
        }
    }

    fn launch(&mut self, group: &Group, lifecycle: &'static str) {
        let template = self.template_of(group);
        // A group whose template is gone cannot launch.
        if self.launches_fail
            || (template.is_none() && super::templates::reference(group).is_some())
        {
            return self.note_launch(group, None);
        }
        let id = self.run_instance(group.place.clone());
        self.note_launch(group, Some(&id));
        let instance = self.instance(&id);
        let data = template.as_ref().map_or(&Value::Null, |(.., data)| data);
        let tags_for = |kind: &str| {
            list(&data["TagSpecification"])
                .iter()
                .filter(|spec| spec["ResourceType"] == kind)
                .flat_map(|spec| tags(&spec["Tag"]))
                .collect()
        };
        (instance.tags, instance.volume_tags) = (tags_for("instance"), tags_for("volume"));
        instance.tags.extend(
            group
                .tags
                .clone()
                .into_iter()
                .filter(|(key, _)| group.propagated_tags.contains(key)),
        );
        instance
            .tags
            .insert("aws:autoscaling:groupName".into(), group.name.clone());
        if let Some((template_id, version, _)) = &template {
            instance.security_groups = texts(&data["SecurityGroupId"]);
            instance.tags.extend([
                ("aws:ec2launchtemplate:id".into(), template_id.clone()),
                ("aws:ec2launchtemplate:version".into(), version.to_string()),
            ]);
        }
        instance.spot = group.spot || text(&data["InstanceMarketOptions"]["MarketType"]) == "spot";
        (instance.group, instance.lifecycle, instance.template) =
            (Some(group.name.clone()), lifecycle, template);
    }

    fn advance_power(&mut self, id: &str) {
        let instance = &self.instances[id];
        match instance.power {
            _ if instance.power_due.is_none_or(|due| due > self.now) => {}
            "pending" => self.set_power(id, "running"),
            "stopping" => self.set_power(id, "stopped"),
            "shutting-down" => self.set_power(id, "terminated"),
            _ => {}
        }
    }

    fn enter_wait(
        &mut self,
        id: &str,
        transition: &str,
        lifecycle: &'static str,
        (origin, destination): (&str, &str),
    ) {
        let group = self.group_of(id);
        let (name, hooks, place) = (group.name.clone(), group.hooks.clone(), group.place.clone());
        self.set_lifecycle(id, lifecycle);
        self.instance(id).abandoned = false;
        for (hook_name, hook) in hooks
            .iter()
            .filter(|(_, hook)| hook.transition == transition)
        {
            let timeout = hook.timeout_seconds * 1000;
            let action = Action {
                hook: hook_name.clone(),
                token: self.uuid(),
                begins: self.now + self.action_lag,
                expires: self.now + timeout,
                capped_at: self.now + (timeout * 100).min(172_800_000),
            };
            self.instance(id).actions.push(action);
            let mut fields = self.hook_fields(&name, hook_name, id, transition);
            (fields["Origin"], fields["Destination"]) = (origin.into(), destination.into());
            if let Some(metadata) = &hook.metadata {
                fields["NotificationMetadata"] = metadata.as_str().into();
            }
            let kind = if transition == LAUNCHING {
                "EC2 Instance-launch Lifecycle Action"
            } else {
                "EC2 Instance-terminate Lifecycle Action"
            };
            self.emit(&place, "aws.autoscaling", kind, fields.clone());
            self.notify_target(&place, hook.target.as_deref(), fields);
        }
    }

    /// `ABANDON` cuts the instance's other hooks short.
    pub fn end_action(&mut self, id: &str, hook: &str, result: &str, timed_out: bool) {
        self.endings.push(Ending {
            at: self.now,
            instance: id.into(),
            hook: hook.into(),
            result: result.into(),
            timed_out,
        });
        let instance = self.instance(id);
        instance.abandoned |= result == "ABANDON";
        instance
            .actions
            .retain(|action| action.hook != hook && result != "ABANDON");
    }

    /// Takes one step, and says whether there was one to take.
    fn advance_lifecycle(&mut self, id: &str) -> bool {
        let now = self.now;
        if let Some(hook) = self.instances[id]
            .actions
            .iter()
            .find(|action| action.expires.min(action.capped_at) <= now)
            .map(|action| action.hook.clone())
        {
            let result = self.group_of(id).hooks[&hook].default_result.clone();
            self.end_action(id, &hook, &result, true);
            return true;
        }
        let checks_health = !["HealthCheck", "ReplaceUnhealthy"]
            .iter()
            .any(|process| self.group_of(id).suspended.contains(*process));
        let retains = self.group_of(id).retains;
        let (deregistration, restart) = (
            self.deregistration_time,
            self.restart_time.unwrap_or(POWER_CHANGE),
        );
        let instance = self.instance(id);
        let age = now - instance.lifecycle_since();
        let origin = if instance.from_warm_pool {
            "WarmPool"
        } else {
            "EC2"
        };
        match (instance.lifecycle, instance.power) {
            _ if !instance.actions.is_empty() => return false,
            ("Pending", "running") => {
                self.enter_wait(id, LAUNCHING, "Pending:Wait", (origin, "AutoScalingGroup"))
            }
            ("Warmed:Pending", "running") => {
                self.enter_wait(id, LAUNCHING, "Warmed:Pending:Wait", ("EC2", "WarmPool"))
            }
            ("Pending:Wait", _) if instance.abandoned => self.set_lifecycle(id, "Terminating"),
            ("Pending:Wait", _) => {
                self.set_lifecycle(id, "InService");
                self.activity(id, "EC2 Instance Launch Successful");
            }
            ("Warmed:Pending:Wait", _) if instance.abandoned => {
                self.set_lifecycle(id, "Terminating:Proceed")
            }
            ("Warmed:Pending:Wait", _) => {
                self.set_lifecycle(id, "Warmed:Pending:Proceed");
                self.set_power(id, "stopping");
            }
            ("Warmed:Pending:Proceed", "shutting-down" | "terminated") => {
                self.set_lifecycle(id, "Terminating:Proceed")
            }
            ("Warmed:Pending:Proceed", "stopped") => self.set_lifecycle(id, "Warmed:Stopped"),
            ("InService" | "Pending", "stopping" | "stopped" | "shutting-down" | "terminated")
                if checks_health =>
            {
                if *instance.unhealthy_since.get_or_insert(now) + HEALTH_CHECK > now {
                    return false;
                }
                self.set_lifecycle(id, "Terminating");
            }
            ("ReplacingRootVolume:Wait", _) => {
                self.set_lifecycle(id, "ReplacingRootVolume:Proceed")
            }
            ("ReplacingRootVolume:Proceed", _) if age >= restart => {
                self.set_lifecycle(id, "RootVolumeReplaced")
            }
            ("RootVolumeReplaced", _) => self.set_lifecycle(id, "Pending"),
            ("Terminating", _) if age < deregistration => return false,
            ("Terminating:Wait", _) if instance.abandoned && retains => {
                self.set_lifecycle(id, "Terminating:Retained")
            }
            ("Terminating", _) => self.enter_wait(
                id,
                TERMINATING,
                "Terminating:Wait",
                ("AutoScalingGroup", "EC2"),
            ),
            ("Terminating:Wait", _) => self.set_lifecycle(id, "Terminating:Proceed"),
            ("Terminating:Proceed", "terminated") => {
                self.activity(id, "EC2 Instance Terminate Successful");
                self.instance(id).group = None;
            }
            ("Terminating:Proceed", power) if power != "shutting-down" => {
                self.set_power(id, "shutting-down")
            }
            _ => return false,
        }
        true
    }
}
