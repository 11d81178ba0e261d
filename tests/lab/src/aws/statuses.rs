//! `DescribeInstanceStatus`: the scheduled events and status checks of running instances.

use serde_json::{Value, json};

use super::ec2::passes;
use super::wire::{Reply, list, refuse};
use super::world::{Instance, Place, ScheduledEvent, World, iso};

const CODE: &str = "instance-retirement";
const FILTERS: [&str; 3] = [
    "event.code",
    "system-status.status",
    "instance-status.status",
];

fn system_status(instance: &Instance) -> &'static str {
    instance.impaired_since.map_or("ok", |_| "impaired")
}

fn event(event: &ScheduledEvent) -> Value {
    let ending = event
        .ending
        .as_ref()
        .map_or(String::new(), |word| format!("[{word}] "));
    let description = format!("{ending}The instance is running on degraded hardware");
    json!({"instanceEventId": "instance-event-1", "code": CODE, "description": description, "notBefore": iso(event.not_before)})
}

fn describe(instance: &&Instance) -> Value {
    let since = instance.impaired_since;
    let check = json!({"name": "reachability", "status": since.map_or("passed", |_| "failed"), "impairedSince": since.map(iso)});
    json!({
        "instanceId": instance.id, "availabilityZone": instance.zone, "instanceState": {"name": instance.power},
        "eventsSet": Vec::from_iter(instance.events.iter().map(event)),
        "systemStatus": {"status": system_status(instance), "details": [check]},
        "instanceStatus": {"status": "ok", "details": [{"name": "reachability", "status": "passed"}]},
    })
}

impl World {
    pub(super) fn describe_statuses(&self, place: &Place, params: &Value) -> Reply {
        let mut filters = list(&params["Filter"]).iter();
        if let Some(unknown) =
            filters.find(|filter| FILTERS.iter().all(|name| filter["Name"] != *name))
        {
            return Err(refuse(
                "InvalidParameterValue",
                format!("The filter {} is invalid", unknown["Name"]),
            ));
        }
        let matching = self.instances.values().filter(|instance| {
            instance.place == *place
                && instance.power == "running"
                && passes(params, |name| match name {
                    "event.code" => vec![CODE.into(); instance.events.len()],
                    "system-status.status" => vec![system_status(instance).into()],
                    _ => vec!["ok".into()],
                })
        });
        let (page, next) = self.page(matching.collect(), params, "MaxResults", 1000, 1000)?;
        Ok(
            json!({"instanceStatusSet": Vec::from_iter(page.iter().map(describe)), "nextToken": next}),
        )
    }
}
