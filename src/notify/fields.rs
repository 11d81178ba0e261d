//! What a webhook template can name. The names are aws-node-termination-handler's, so that its templates carry over.

use serde_json::{Value, json};

use super::template::go_time;
use crate::model::api::drain_options::event_code;
use crate::model::api::retirement::{Cause, CauseKind};
use crate::model::facts::milestone::{Announcement, Milestone, RolloutAnnouncement};
use crate::model::time::secs;
use crate::plan::retire::causes::table::{NthWords, rules};

const TEXT_FIELDS: &str = "EventID Kind Monitor Description AutoScalingGroupName NodeName InstanceID ProviderID InstanceType StartTime TimeUntilEvent \
    State EndTime AccountId InstanceLifeCycle PublicHostname PublicIP LocalHostname LocalIP AvailabilityZone Region Cause Outcome Namespace Cluster Pool";

/// `None` is a launch.
pub fn nth_words(cause: Option<CauseKind>) -> NthWords {
    match cause {
        Some(kind) => rules(kind).nth,
        None => NthWords {
            kind: "ASG_LAUNCH_LIFECYCLE",
            id_prefix: "asg-lifecycle-term-",
            reason: "UnknownInterruption",
            taint: None,
            what: "has been launched",
        },
    }
}

/// Every field, with no value.
pub fn blank() -> Value {
    let mut fields = json!({"NodeLabels": {}, "Pods": [], "IsManaged": true, "InProgress": false, "NodeProcessed": false, "IsRebalanceRecommendation": false});
    for name in TEXT_FIELDS.split_whitespace() {
        fields[name] = "".into();
    }
    fields
}

pub fn of(announcement: &Announcement) -> Value {
    let view = announcement.view;
    let id = &view.key.id;
    let instance = view.instance();
    let status = announcement.status();
    let cause = announcement.cause();
    let kind = cause.map(|cause| cause.kind);
    let naming = nth_words(kind);
    let start = match cause {
        Some(Cause {
            kind: CauseKind::ScheduledChange,
            deadline: Some(start),
            ..
        }) => *start,
        Some(cause) => cause.time,
        None => announcement.now,
    };
    let address = |kind: &str| {
        instance?
            .addresses
            .iter()
            .find(|address| address.r#type == kind)
            .map(|address| &address.address)
    };
    let zone = view
        .member()
        .map(|member| member.reported.zone.as_str())
        .filter(|zone| !zone.is_empty());
    let outcome = match status.and_then(|status| status.outcome) {
        _ if announcement.milestone == Milestone::DrainFailed => "Blocked".to_owned(),
        outcome => outcome.map_or_else(|| "Cordoned".to_owned(), |outcome| format!("{outcome:?}")),
    };
    let until = (start - announcement.now).whole_seconds();
    let known = json!({
        "EventID": format!("{}{}", naming.id_prefix, event_code(cause, id)),
        "Kind": naming.kind,
        "Monitor": "SQS_MONITOR",
        "Description": format!("Instance {id} {}", naming.what),
        "AutoScalingGroupName": view.member().map(|member| &*member.group),
        "NodeName": view.node.present().map(|node| &node.meta.key.name).or(status.and_then(|status| status.node.as_ref())),
        "Pods": announcement.evicted.iter().map(|pod| &pod.meta.key.name).collect::<Vec<_>>(),
        "InstanceID": id.as_str(),
        "ProviderID": zone.map(|zone| id.provider_id(zone)),
        "InstanceType": instance.map(|instance| &instance.instance_type),
        "InstanceLifeCycle": instance.map(|instance| if instance.interruptible { "spot" } else { "on-demand" }),
        "StartTime": go_time(start),
        "TimeUntilEvent": format!("{}{}", if until < 0 { "-" } else { "" }, secs(until.abs())),
        "InProgress": true,
        "NodeProcessed": announcement.milestone == Milestone::Drained,
        "IsRebalanceRecommendation": kind == Some(CauseKind::Rebalance),
        "PublicHostname": address("ExternalDNS"),
        "PublicIP": address("ExternalIP"),
        "LocalHostname": address("InternalDNS"),
        "LocalIP": address("InternalIP"),
        "AvailabilityZone": zone,
        "Region": view.scope.aws_identity.as_ref().ok().map(|aws_identity| &aws_identity.region),
        "Cause": kind.map(|kind| format!("{kind:?}")),
        "Outcome": outcome,
        "Namespace": view.key.namespace,
        "Cluster": view.scope.cluster_key.name,
        "Pool": view.scope.pool_name(),
    });
    let mut fields = blank();
    for (name, value) in known.as_object().into_iter().flatten() {
        if !value.is_null() {
            fields[name] = value.clone();
        }
    }
    fields
}

/// The fields about an instance or a Node are empty.
pub fn of_rollout(announcement: &RolloutAnnouncement) -> Value {
    let scope = announcement.scope;
    let mut fields = blank();
    let outcome = format!("{:?}", announcement.milestone);
    let region = scope
        .aws_identity
        .as_ref()
        .map_or("", |identity| &identity.region);
    for (name, value) in [
        (
            "EventID",
            format!("rollout-{}-{}", outcome.to_lowercase(), announcement.now.0).as_str(),
        ),
        ("Kind", "ROLLOUT"),
        ("Description", announcement.text),
        ("AutoScalingGroupName", announcement.group),
        ("StartTime", &go_time(announcement.now)),
        ("Region", region),
        ("Outcome", &outcome),
        ("Namespace", &scope.cluster_key.namespace),
        ("Cluster", &scope.cluster_key.name),
        ("Pool", scope.pool_name().unwrap_or_default()),
    ] {
        fields[name] = value.into();
    }
    fields
}
