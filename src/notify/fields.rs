//! What a webhook template can name. The names are aws-node-termination-handler's, so that its templates carry over.

use serde_json::{Value, json};

use crate::model::api::drain_options::event_code;
use crate::model::api::retirement::CauseKind;
use crate::model::facts::milestone::{Announcement, Milestone};
use crate::model::time::{Time, secs};

const TEXT_FIELDS: &str = "EventID Kind Monitor Description AutoScalingGroupName NodeName InstanceID ProviderID InstanceType StartTime TimeUntilEvent \
    State EndTime AccountId InstanceLifeCycle PublicHostname PublicIP LocalHostname LocalIP AvailabilityZone Region Cause Outcome Namespace Cluster Pool";

/// A cause in aws-node-termination-handler's words.
pub struct Naming {
    pub kind: &'static str,
    pub id_prefix: &'static str,
    pub reason: &'static str,
    pub taint: Option<&'static str>,
    what: &'static str,
}

/// `None` is a launch.
pub fn naming(cause: Option<CauseKind>) -> Naming {
    use CauseKind::*;
    let (kind, id_prefix, reason, taint, what) = match cause {
        None => (
            "ASG_LAUNCH_LIFECYCLE",
            "asg-lifecycle-term-",
            "UnknownInterruption",
            None,
            "has been launched",
        ),
        Some(Termination | WarmPoolReturn) => (
            "ASG_LIFECYCLE",
            "asg-lifecycle-term-",
            "ASGLifecycle",
            Some("asg-lifecycle-termination"),
            "is leaving its Auto Scaling group",
        ),
        Some(SpotInterruption | CapacityReservationInterruption) => (
            "SPOT_ITN",
            "spot-itn-event-",
            "SpotInterruption",
            Some("spot-itn"),
            "is being reclaimed by EC2",
        ),
        Some(Rebalance) => (
            "REBALANCE_RECOMMENDATION",
            "rebalance-recommendation-event-",
            "RebalanceRecommendation",
            Some("rebalance-recommendation"),
            "is at risk of interruption",
        ),
        Some(ScheduledChange) => (
            "SCHEDULED_EVENT",
            "aws-health-scheduled-change-event-",
            "ScheduledEvent",
            Some("scheduled-maintenance"),
            "has maintenance scheduled",
        ),
        Some(InstanceDown) => (
            "STATE_CHANGE",
            "ec2-state-change-event-",
            "StateChange",
            None,
            "is no longer running",
        ),
        Some(MachineDeleted | Requested | Remediation | Detached | Standby) => (
            "RETIREMENT",
            "retirement-",
            "Retirement",
            None,
            "is being retired",
        ),
    };
    Naming {
        kind,
        id_prefix,
        reason,
        taint,
        what,
    }
}

/// Every field, with no value.
pub fn blank() -> Value {
    let mut fields = json!({"NodeLabels": {}, "Pods": [], "IsManaged": true, "InProgress": false, "NodeProcessed": false, "IsRebalanceRecommendation": false});
    TEXT_FIELDS
        .split_whitespace()
        .for_each(|name| fields[name] = "".into());
    fields
}

fn go_time(time: Time) -> String {
    jiff::Timestamp::from_millisecond(time.0)
        .unwrap_or_default()
        .strftime("%Y-%m-%d %H:%M:%S +0000 UTC")
        .to_string()
}

pub fn of(announcement: &Announcement) -> Value {
    let (view, cause, status) = (
        announcement.view,
        announcement.cause(),
        announcement.status(),
    );
    let (id, kind, instance) = (&view.key.id, cause.map(|cause| cause.kind), view.instance());
    let naming = naming(kind);
    let start = cause.map_or(announcement.now, |cause| {
        cause
            .deadline
            .filter(|_| cause.kind == CauseKind::ScheduledChange)
            .unwrap_or(cause.time)
    });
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
        "Pool": view.scope.pool_name,
    });
    let mut fields = blank();
    known
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .for_each(|(name, value)| fields[name] = value.clone());
    fields
}
