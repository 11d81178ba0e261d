//! EventBridge rules on the default bus, each with at most one target.

use serde_json::{Value, json};

use super::wire::{Reply, list, refuse, text, unknown_action};
use super::world::{Place, World};

#[derive(Clone, Debug)]
pub struct Rule {
    pub pattern: Value,
    /// Its target's name.
    pub queue: Option<String>,
}

/// Nested fields, lists of exact values, and `prefix`.
fn matches(pattern: &Value, event: &Value) -> bool {
    match pattern {
        Value::Object(fields) => fields
            .iter()
            .all(|(name, pattern)| matches(pattern, &event[name])),
        _ => list(pattern).iter().any(|allowed| {
            let prefix = allowed["prefix"].as_str();
            allowed == event || prefix.is_some_and(|prefix| text(event).starts_with(prefix))
        }),
    }
}

impl World {
    pub(super) fn has_rule_for(&self, queue: &str, event: &Value) -> bool {
        let mut rules = self.rules.values();
        rules.any(|rule| rule.queue.as_deref() == Some(queue) && matches(&rule.pattern, event))
    }

    pub(super) fn eventbridge(&mut self, place: &Place, action: &str, params: &Value) -> Reply {
        let target = |rule: &Rule| rule.queue.as_ref().map(|queue| place.arn("sqs", queue));
        let name = text(params.get("Name").unwrap_or(&params["Rule"]));
        let missing = || refuse("ResourceNotFoundException", "Rule does not exist");
        match action {
            "ListRuleNamesByTarget" => {
                let rules = self.rules.iter();
                let sending = rules
                    .filter(|(_, rule)| target(rule).as_deref() == params["TargetArn"].as_str());
                Ok(json!({"RuleNames": Vec::from_iter(sending.map(|(name, _)| name))}))
            }
            "DescribeRule" => {
                let pattern = self
                    .rules
                    .get(name)
                    .ok_or_else(missing)?
                    .pattern
                    .to_string();
                Ok(json!({"Name": name, "State": "ENABLED", "EventPattern": pattern}))
            }
            "ListTargetsByRule" => {
                let arn = target(self.rules.get(name).ok_or_else(missing)?);
                let targets = arn.map(|arn| json!({"Id": "queue", "Arn": arn}));
                Ok(json!({"Targets": Vec::from_iter(targets)}))
            }
            "PutRule" => {
                let pattern = serde_json::from_str(text(&params["EventPattern"]))
                    .map_err(|error| refuse("InvalidEventPatternException", error.to_string()))?;
                let queue = self.rules.remove(name).and_then(|rule| rule.queue);
                self.rules.insert(name.into(), Rule { pattern, queue });
                Ok(json!({"RuleArn": place.arn("events", &format!("rule/{name}"))}))
            }
            "PutTargets" => {
                let queue = text(&params["Targets"][0]["Arn"]).rsplit(':').next();
                self.rules.get_mut(name).ok_or_else(missing)?.queue = queue.map(str::to_owned);
                Ok(json!({"FailedEntryCount": 0, "FailedEntries": []}))
            }
            _ => Err(unknown_action(action)),
        }
    }
}
