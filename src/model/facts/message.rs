//! Reads queue messages: EventBridge envelopes, direct hook notifications, and either of them inside SNS.

use serde_json::Value;

use super::hook::{self, Transition};
use super::instance::InstanceState;
use super::notice::{Entity, Event, Notice, Path};
use crate::model::api::retirement::CauseKind;
use crate::model::ids::InstanceId;
use crate::model::text::{brief, clip, line};
use crate::model::time::Time;

/// SQS's own limit.
const MAX_BODY: usize = 1 << 20;
const TEST_MARKER: &str = "autoscaling:TEST_NOTIFICATION";

/// An error names the cause and never repeats the body, which may be anything.
pub fn parse(body: &str) -> Result<Notice, String> {
    let mut message = parse_json(body)?;
    if let Some(wrapped) = message["Message"].as_str() {
        message = parse_json(wrapped).map_err(|error| format!("inside SNS: {error}"))?;
    }
    let owned = |key: &str| optional(&message, key).map(str::to_owned);
    let id = |key: &str| optional(&message, key).map(|text| clip(text, 64));
    let time = |key: &str| optional(&message, key).and_then(|text| text.parse().ok());
    let Some(detail_type) = message["detail-type"].as_str() else {
        return Ok(Notice {
            id: id("RequestId"),
            account: owned("AccountId"),
            region: None,
            time: time("Time"),
            event: direct(&message)?,
        });
    };
    let (source, detail) = (required(&message, "source")?, &message["detail"]);
    let notice = Notice {
        id: id("id"),
        account: owned("account"),
        region: owned("region"),
        time: time("time"),
        event: Event::Other,
    };
    let warning =
        |kind| instance(detail, "instance-id").map(|instance| Event::Warning { instance, kind });
    let event = match (source, detail_type) {
        ("aws.autoscaling", _) if is_test(detail) => Event::Test,
        (
            "aws.autoscaling",
            "EC2 Instance-launch Lifecycle Action" | "EC2 Instance-terminate Lifecycle Action",
        ) => lifecycle_action(detail, Path::EventBridge)?,
        ("aws.autoscaling", kind) if kind.starts_with("EC2 Auto Scaling Instance Refresh") => {
            Event::Refresh {
                group: group(detail)?,
            }
        }
        ("aws.autoscaling", kind) if kind.starts_with("EC2 Instance ") => Event::Activity {
            group: group(detail)?,
            launch_failure: (kind == "EC2 Instance Launch Unsuccessful")
                .then(|| status_message(detail)),
            terminated: instance(detail, "EC2InstanceId")
                .ok()
                .filter(|_| kind == "EC2 Instance Terminate Successful"),
        },
        ("aws.ec2", "EC2 Instance State-change Notification") => {
            let instance = instance(detail, "instance-id")?;
            InstanceState::parse(required(detail, "state")?)
                .map_or(Event::Other, |state| Event::State { instance, state })
        }
        ("aws.ec2", "EC2 Spot Instance Interruption Warning") => {
            warning(CauseKind::SpotInterruption)?
        }
        ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning") => {
            warning(CauseKind::CapacityReservationInterruption)?
        }
        ("aws.ec2", "EC2 Instance Rebalance Recommendation") => warning(CauseKind::Rebalance)?,
        ("aws.health", "AWS Health Event") => return health(notice, detail),
        _ => Event::Other,
    };
    Ok(Notice { event, ..notice })
}

fn parse_json(text: &str) -> Result<Value, String> {
    if text.len() > MAX_BODY {
        return Err(format!("{} bytes is more than 1 MiB", text.len()));
    }
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("not JSON: {error}"))
}

fn direct(message: &Value) -> Result<Event, String> {
    if is_test(message) {
        Ok(Event::Test)
    } else if message.get("LifecycleTransition").is_some() {
        lifecycle_action(message, Path::Target)
    } else if optional(message, "Event")
        .is_some_and(|event| event.starts_with("autoscaling:EC2_INSTANCE_"))
    {
        Ok(Event::Activity {
            group: group(message)?,
            launch_failure: (message["Event"] == "autoscaling:EC2_INSTANCE_LAUNCH_ERROR")
                .then(|| status_message(message)),
            terminated: instance(message, "EC2InstanceId")
                .ok()
                .filter(|_| message["Event"] == "autoscaling:EC2_INSTANCE_TERMINATE"),
        })
    } else {
        Err("neither an EventBridge event nor an Auto Scaling notification".into())
    }
}

fn status_message(fields: &Value) -> String {
    let reason = optional(fields, "StatusMessage");
    line(reason.unwrap_or("AWS gave no reason"), 300)
}

fn is_test(fields: &Value) -> bool {
    fields["Event"] == TEST_MARKER || fields["LifecycleTransition"] == TEST_MARKER
}

fn lifecycle_action(fields: &Value, path: Path) -> Result<Event, String> {
    let (name, transition) = (
        required(fields, "LifecycleHookName")?,
        required(fields, "LifecycleTransition")?,
    );
    if !hook::is_valid_name(name) {
        return Err(format!(
            "LifecycleHookName {} is not a hook's name",
            brief(name)
        ));
    }
    Ok(Event::Hook {
        group: group(fields)?,
        instance: instance(fields, "EC2InstanceId")?,
        name: name.to_owned(),
        transition: Transition::parse(transition)
            .ok_or_else(|| format!("unknown LifecycleTransition {}", brief(transition)))?,
        to_warm_pool: fields["Destination"] == "WarmPool",
        path,
    })
}

fn health(envelope: Notice, detail: &Value) -> Result<Notice, String> {
    if detail["service"] != "EC2" || detail["eventTypeCategory"] != "scheduledChange" {
        return Ok(envelope);
    }
    let closed = detail["statusCode"] == "closed";
    let entities = detail["affectedEntities"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|entity| {
            let instance = InstanceId::from_id_or_arn(entity["entityValue"].as_str()?)?;
            Some(Entity {
                instance,
                closed: closed || entity["status"] == "RESOLVED",
            })
        });
    let start = optional(detail, "startTime").and_then(health_time);
    if start.is_none() && !closed {
        return Err(format!(
            "startTime {} is not a date",
            brief(required(detail, "startTime")?)
        ));
    }
    // Backup copies and organisation feeds arrive under another region or account than the instance's.
    Ok(Notice {
        id: envelope.id,
        account: optional(detail, "affectedAccount")
            .map(str::to_owned)
            .or(envelope.account),
        region: optional(detail, "eventRegion")
            .map(str::to_owned)
            .or(envelope.region),
        time: optional(detail, "lastUpdatedTime")
            .and_then(health_time)
            .or(envelope.time),
        event: Event::ScheduledChange {
            arn: clip(required(detail, "eventArn")?, 400),
            start,
            entities: entities.collect(),
        },
    })
}

/// Health writes mail-style dates, sometimes with the wrong weekday.
fn health_time(text: &str) -> Option<Time> {
    let date = text.split_once(',').map_or(text, |(_, date)| date).trim();
    let mail = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date);
    mail.map(|stamp| Time(stamp.as_millisecond()))
        .ok()
        .or_else(|| text.parse().ok())
}

fn optional<'a>(fields: &'a Value, key: &str) -> Option<&'a str> {
    fields[key].as_str().filter(|text| !text.is_empty())
}

fn required<'a>(fields: &'a Value, key: &str) -> Result<&'a str, String> {
    optional(fields, key).ok_or_else(|| format!("{key} is missing, empty or not a string"))
}

fn group(fields: &Value) -> Result<String, String> {
    required(fields, "AutoScalingGroupName").map(str::to_owned)
}

fn instance(fields: &Value, key: &str) -> Result<InstanceId, String> {
    let text = required(fields, key)?;
    InstanceId::parse(text).ok_or_else(|| format!("{key} {} is not an instance id", brief(text)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn action() -> Value {
        json!({"AutoScalingGroupName": "web", "LifecycleHookName": "drain", "EC2InstanceId": "i-0a",
               "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"})
    }

    fn envelope(source: &str, kind: &str, detail: Value) -> String {
        json!({"source": source, "detail-type": kind, "region": "us-west-2", "detail": detail})
            .to_string()
    }

    #[test]
    fn all_four_forms_of_a_hook_read_alike() {
        let bare = [
            action().to_string(),
            envelope(
                "aws.autoscaling",
                "EC2 Instance-terminate Lifecycle Action",
                action(),
            ),
        ];
        let wrapped = bare
            .clone()
            .map(|body| json!({"Type": "Notification", "Message": body}).to_string());
        for body in bare.iter().chain(&wrapped) {
            let Event::Hook {
                group,
                instance,
                name,
                transition,
                ..
            } = parse(body).unwrap().event
            else {
                panic!("{body}")
            };
            assert_eq!(
                (&*group, instance.as_str(), &*name, transition),
                ("web", "i-0a", "drain", Transition::Terminating)
            );
        }
    }

    #[test]
    fn health_events_give_every_instance_under_its_own_region() {
        let detail = json!({
            "service": "EC2", "eventTypeCategory": "scheduledChange", "eventArn": "arn:e", "eventRegion": "eu-west-1",
            "startTime": "Mon, 5 Jun 2027 15:10:09 GMT",
            "affectedEntities": [{"entityValue": "i-0a"}, {"entityValue": "vol-1"},
                                 {"entityValue": "arn:aws:ec2:eu-west-1:1:instance/i-0b", "status": "RESOLVED"}],
        });
        let notice = parse(&envelope("aws.health", "AWS Health Event", detail)).unwrap();
        let Event::ScheduledChange {
            start, entities, ..
        } = notice.event
        else {
            panic!()
        };
        assert_eq!(notice.region.as_deref(), Some("eu-west-1"));
        assert_eq!(start, "2027-06-05T15:10:09Z".parse().ok());
        let entities: Vec<_> = entities
            .iter()
            .map(|entity| (entity.instance.as_str(), entity.closed))
            .collect();
        assert_eq!(entities, [("i-0a", false), ("i-0b", true)]);
    }

    #[test]
    fn refusals_name_the_cause_and_stay_short() {
        let hostile = json!({"instance-id": format!("\u{1b}[2J{}", "x".repeat(9999))});
        for (body, cause) in [
            ("{".to_owned(), "not JSON"),
            ("[".repeat(100_000), "recursion limit"),
            (" ".repeat(MAX_BODY + 1), "1 MiB"),
            ("[]".to_owned(), "neither"),
            (json!({"Message": "hello"}).to_string(), "inside SNS"),
            (
                envelope("aws.ec2", "EC2 Spot Instance Interruption Warning", hostile),
                "not an instance id",
            ),
        ] {
            let error = parse(&body).unwrap_err();
            assert!(
                error.contains(cause) && error.len() < 200 && !error.contains('\u{1b}'),
                "{error}"
            );
        }
    }

    #[test]
    fn a_damaged_hook_is_refused_or_still_a_hook() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..5000 {
            let mut bytes = action().to_string().into_bytes();
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            let parsed = parse(&String::from_utf8_lossy(&bytes)).map(|notice| notice.event);
            assert!(
                matches!(parsed, Err(_) | Ok(Event::Hook { .. })),
                "{parsed:?}"
            );
        }
    }
}
