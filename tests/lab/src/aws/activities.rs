//! A group's launches, as its scaling activities and events tell them.

use serde_json::json;

use super::wire::Reply;
use super::world::{Group, Launch, World, iso};

pub const NO_CAPACITY: &str = "We currently do not have sufficient m5.large capacity in the Availability Zone you requested. Launching EC2 instance failed.";
/// How long a group pauses between launches that fail.
const BACKOFF: i64 = 20_000;

impl World {
    pub(super) fn note_launch(&mut self, group: &Group, instance: Option<&str>) {
        let now = self.now;
        let is_same = |known: &&mut Group| known.name == group.name && known.place == group.place;
        let Some(Group { launches, .. }) = self.groups.iter_mut().find(is_same) else {
            return;
        };
        let has_just_failed = launches
            .first()
            .is_some_and(|last| last.instance.is_none() && now - last.started < BACKOFF);
        if instance.is_none() && has_just_failed {
            return;
        }
        let launch = Launch {
            started: now,
            instance: instance.map(str::to_owned),
        };
        launches.insert(0, launch);
        launches.truncate(5);
        if instance.is_none() {
            let detail = json!({"StatusCode": "Failed", "AutoScalingGroupName": group.name, "StatusMessage": NO_CAPACITY, "EC2InstanceId": ""});
            let kind = "EC2 Instance Launch Unsuccessful";
            self.emit(&group.place, "aws.autoscaling", kind, detail);
        }
    }

    pub fn launch_status(&self, launch: &Launch) -> &'static str {
        match launch.instance.as_ref().map(|id| self.instances.get(id)) {
            None => "Failed",
            Some(Some(instance)) if instance.lifecycle.starts_with("Pending") => "PreInService",
            Some(_) => "Successful",
        }
    }

    /// Those that are under way come first, terminations among them.
    pub(super) fn describe_activities(&self, index: usize, params: &serde_json::Value) -> Reply {
        let group = &self.groups[index];
        let mut all = Vec::new();
        for id in self.members(&group.name, "Terminating:Wait") {
            let started = self.instances[&id].lifecycle_since();
            all.push(json!({"Description": format!("Terminating EC2 instance: {id}"), "StatusCode": "MidTerminatingLifecycleAction", "StartTime": iso(started)}));
        }
        for launch in &group.launches {
            let (description, message) = match &launch.instance {
                Some(id) => (format!("Launching a new EC2 instance: {id}"), None),
                None => (
                    format!("Launching a new EC2 instance.  Status Reason: {NO_CAPACITY}"),
                    Some(NO_CAPACITY),
                ),
            };
            all.push(json!({"Description": description, "StatusCode": self.launch_status(launch), "StatusMessage": message, "StartTime": iso(launch.started)}));
        }
        let (page, next) = self.page(all, params, "MaxRecords", 100, 100)?;
        Ok(json!({"Activities": page, "NextToken": next}))
    }
}
