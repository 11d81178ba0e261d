//! The queue and the EventBridge rules that the agent needs in AWS.

use serde_json::{Value, json};

pub const RETENTION_SECONDS: u32 = 86_400;
pub const VISIBILITY_SECONDS: u32 = 30;
/// A message keeps its age in the dead-letter queue, so that has the longest retention there is.
pub const DEAD_LETTER_RETENTION_SECONDS: u32 = 1_209_600;
pub const MAX_RECEIVE_COUNT: u32 = 10;
pub const TERMINATE_ACTION: &str = "EC2 Instance-terminate Lifecycle Action";

/// Each rule's name after the queue's, and its pattern.
pub fn rules() -> [(&'static str, Value); 3] {
    let autoscaling = json!([
        "EC2 Instance-launch Lifecycle Action",
        TERMINATE_ACTION,
        "EC2 Instance Launch Successful",
        "EC2 Instance Launch Unsuccessful",
        "EC2 Instance Terminate Successful",
        "EC2 Instance Terminate Unsuccessful",
        "EC2 Instance Detach Successful",
        {"prefix": "EC2 Auto Scaling Instance Refresh"},
    ]);
    let ec2 = json!([
        "EC2 Instance State-change Notification",
        "EC2 Spot Instance Interruption Warning",
        "EC2 Capacity Reservation Instance Interruption Warning",
        "EC2 Instance Rebalance Recommendation",
    ]);
    let scheduled = json!({"service": ["EC2"], "eventTypeCategory": ["scheduledChange"]});
    [
        (
            "autoscaling",
            json!({"source": ["aws.autoscaling"], "detail-type": autoscaling}),
        ),
        ("ec2", json!({"source": ["aws.ec2"], "detail-type": ec2})),
        (
            "health",
            json!({"source": ["aws.health"], "detail-type": ["AWS Health Event"], "detail": scheduled}),
        ),
    ]
}

/// An enabled rule that sends to the queue.
pub struct Rule {
    pub arn: String,
    pub pattern: Value,
}

impl Rule {
    /// It filters on more than our own rules do, such as a group's name.
    pub fn is_narrowed(&self) -> bool {
        let has_other = |fields: &Value, ours: &[&str]| {
            let mut names = fields
                .as_object()
                .into_iter()
                .flat_map(|fields| fields.keys());
            names.any(|name| !ours.contains(&name.as_str()))
        };
        has_other(&self.pattern, &["source", "detail-type", "detail"])
            || has_other(&self.pattern["detail"], &["service", "eventTypeCategory"])
    }
}

/// The event types that we read and that none of these rules lets through.
pub fn missing_events<'a>(held: impl Iterator<Item = &'a Rule>) -> Vec<String> {
    let patterns = Vec::from_iter(held.map(|rule| &rule.pattern));
    let admits = |terms: &Value, text: &str| {
        let matches = |term: &Value| {
            term == text
                || term["prefix"]
                    .as_str()
                    .is_some_and(|prefix| text.starts_with(prefix))
        };
        terms
            .as_array()
            .is_none_or(|terms| terms.iter().any(matches))
    };
    let mut missing = Vec::new();
    for (_, rule) in rules() {
        let source = rule["source"][0].as_str().unwrap_or_default();
        let kinds = rule["detail-type"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|kind| kind.as_str().or(kind["prefix"].as_str()));
        let routed = |kind: &str, pattern: &Value| {
            admits(&pattern["source"], source)
                && [kind.to_owned(), format!("{kind} Succeeded")]
                    .iter()
                    .any(|kind| admits(&pattern["detail-type"], kind))
        };
        missing.extend(
            kinds
                .filter(|kind| !patterns.iter().any(|pattern| routed(kind, pattern)))
                .map(str::to_owned),
        );
    }
    missing
}
