//! Whether EventBridge may send to a queue. It drops what it may not, and tells nobody.

use serde_json::Value;

use crate::model::facts::aws_identity::arn_account;
use crate::model::facts::queue_access::QueueAccess;

/// The key that AWS manages. Its policy cannot be changed, and does not let EventBridge use it.
const MANAGED_KEY: &str = "alias/aws/sqs";

/// What may keep the rules' events from the queue.
#[derive(Debug, PartialEq)]
pub enum Bar {
    /// With the rules that no statement allows, or that one denies.
    Policy(Vec<String>),
    ManagedKey,
    /// Only the key's own policy can tell.
    CustomerKey(String),
}

pub fn bars(access: &QueueAccess, rule_arns: &[String]) -> Vec<Bar> {
    let mut bars = Vec::new();
    let mut refused = Vec::new();
    for rule in rule_arns {
        if !allows(access, rule) {
            refused.extend(rule.rsplit('/').next().map(str::to_owned));
        }
    }
    if !refused.is_empty() {
        bars.push(Bar::Policy(refused));
    }
    match &access.key {
        Some(key) if key.ends_with(MANAGED_KEY) => bars.push(Bar::ManagedKey),
        Some(key) => bars.push(Bar::CustomerKey(key.clone())),
        None => {}
    }
    bars
}

fn allows(access: &QueueAccess, rule: &str) -> bool {
    let mut is_allowed = false;
    for statement in one_or_many(&access.policy["Statement"]) {
        let principal = &statement["Principal"];
        let is_meant = (principal == "*"
            || any_matches(&principal["AWS"], "*")
            || any_matches(&principal["Service"], "events.amazonaws.com"))
            && any_matches(&statement["Action"], "sqs:SendMessage")
            && any_matches(&statement["Resource"], &access.arn);
        if !is_meant {
            continue;
        }
        if statement["Effect"] == "Allow" {
            is_allowed |= admits_source(&statement["Condition"], rule);
        } else if statement["Condition"].is_null() {
            return false;
        }
    }
    is_allowed
}

/// Of a statement's conditions, only those on the source are judged.
fn admits_source(conditions: &Value, rule: &str) -> bool {
    let account = arn_account(rule).unwrap_or_default();
    for (operator, tests) in conditions.as_object().into_iter().flatten() {
        for (key, patterns) in tests.as_object().into_iter().flatten() {
            let actual = match key.to_lowercase().as_str() {
                "aws:sourcearn" => rule,
                "aws:sourceaccount" => account,
                _ => continue,
            };
            if any_matches(patterns, actual) == operator.contains("Not") {
                return false;
            }
        }
    }
    true
}

fn one_or_many(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn any_matches(patterns: &Value, text: &str) -> bool {
    let mut patterns = one_or_many(patterns).iter().filter_map(Value::as_str);
    patterns.any(|pattern| matches(&pattern.to_lowercase(), &text.to_lowercase()))
}

/// With IAM's `*`.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text
        .strip_prefix(head)
        .and_then(|text| text.strip_suffix(tail));
    let after_each = |text| {
        middle
            .split('*')
            .try_fold(text, |text: &str, part| Some(text.split_once(part)?.1))
    };
    between.and_then(after_each).is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_needs_a_statement_that_allows_it_and_none_that_denies_it() {
        let allow = json!({"Effect": "Allow", "Principal": {"Service": ["events.amazonaws.com", "sqs.amazonaws.com"]}, "Action": "sqs:SendMessage", "Resource": "arn:q"});
        let with = |patch| lab::merged(allow.clone(), patch);
        let source = |arn| with(json!({"Condition": {"ArnLike": {"aws:SourceArn": [arn]}}}));
        let deny = json!({"Effect": "Deny", "Principal": "*", "Action": "sqs:*", "Resource": "*"});
        let without_tls = lab::merged(
            deny.clone(),
            json!({"Condition": {"Bool": {"aws:SecureTransport": "false"}}}),
        );
        for (statements, is_allowed) in [
            (allow.clone(), true),
            (
                json!([source("arn:aws:events:*:1:rule/pw-*"), without_tls]),
                true,
            ),
            (
                with(json!({"Principal": "*", "Action": ["SQS:Send*"]})),
                true,
            ),
            (Value::Null, false),
            (source("arn:aws:events:*:1:rule/other"), false),
            (
                with(json!({"Condition": {"StringEquals": {"aws:SourceAccount": "2"}}})),
                false,
            ),
            (
                with(json!({"Principal": {"Service": "sns.amazonaws.com"}})),
                false,
            ),
            (with(json!({"Action": "sqs:ReceiveMessage"})), false),
            (with(json!({"Resource": "arn:other"})), false),
            (json!([allow, deny]), false),
        ] {
            let access = QueueAccess {
                arn: "arn:q".into(),
                policy: json!({"Statement": statements}),
                key: None,
            };
            let bars = bars(&access, &["arn:aws:events:r:1:rule/pw-ec2".into()]);
            assert_eq!(bars.is_empty(), is_allowed, "{statements}");
        }
    }
}
