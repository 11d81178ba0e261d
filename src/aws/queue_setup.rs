//! Makes and reads the queue and the EventBridge rules that fill it.

use std::collections::HashMap;

use aws_config::SdkConfig;
use aws_sdk_eventbridge::types::{RuleState, Target};
use aws_sdk_sqs::types::QueueAttributeName;
use serde_json::{Value, json};

use super::calls::{all_pages, failure};
use crate::model::api::queue_setup::*;
use crate::model::facts::queue_address::QueueAddress;
use crate::model::failure::{Class, Failure, Fallible, unless_gone};

type Attributes = HashMap<QueueAttributeName, String>;

/// Whether set-up makes its changes, or only reports them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writes {
    Send,
    Skip,
}

/// What set-up did to a queue or a rule, or would do with `Writes::Skip`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Keep,
    Create,
    Update,
}

/// The queues and rules of one region. Setting them up again changes only what differs.
pub struct QueueSetup {
    sqs: aws_sdk_sqs::Client,
    events: aws_sdk_eventbridge::Client,
    sts: aws_sdk_sts::Client,
    region: String,
}

/// AWS gives JSON back in its own layout, and may turn a list of one into its item or a number into text.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Array(items) if items.len() == 1 => canonical(&items[0]),
        Value::Array(items) => {
            let mut items: Vec<Value> = items.iter().map(canonical).collect();
            items.sort_by_key(Value::to_string);
            items.into()
        }
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| (name.clone(), canonical(value)))
            .collect(),
        Value::String(_) => value.clone(),
        other => other.to_string().into(),
    }
}

fn same(held: Option<&str>, wanted: &str) -> bool {
    let read = |text: &str| {
        serde_json::from_str(text)
            .map(|value| canonical(&value))
            .ok()
    };
    held.is_some_and(|held| {
        held == wanted || read(held).is_some_and(|held| Some(held) == read(wanted))
    })
}

/// Ours go in place of those with the same `Sid`. Other people's statements stay.
fn queue_policy(held: Option<&String>, queue: &str, rules: &[String]) -> String {
    let ours = [
        json!({"Sid": "AllowRules", "Effect": "Allow", "Principal": {"Service": "events.amazonaws.com"}, "Action": "sqs:SendMessage", "Resource": queue,
               "Condition": {"ArnEquals": {"aws:SourceArn": rules}}}),
        json!({"Sid": "DenyWithoutTls", "Effect": "Deny", "Principal": "*", "Action": "sqs:*", "Resource": queue,
               "Condition": {"Bool": {"aws:SecureTransport": "false"}}}),
    ];
    let held: Value = held
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let statements = match &held["Statement"] {
        Value::Array(statements) => statements.as_slice(),
        one => std::slice::from_ref(one),
    };
    let theirs = statements.iter().filter(|statement| {
        statement.is_object() && ours.iter().all(|own| own["Sid"] != statement["Sid"])
    });
    json!({"Version": "2012-10-17", "Statement": ours.iter().chain(theirs).collect::<Vec<_>>()})
        .to_string()
}

impl QueueSetup {
    pub fn new(config: &SdkConfig, region: Option<&str>) -> Fallible<Self> {
        let sqs = super::sqs::client(config, region)?;
        let config = config
            .to_builder()
            .region(sqs.config().region().cloned())
            .build();
        let region = config.region().map(ToString::to_string).unwrap_or_default();
        Ok(Self {
            events: aws_sdk_eventbridge::Client::new(&config),
            sts: aws_sdk_sts::Client::new(&config),
            sqs,
            region,
        })
    }

    /// The partition and the account.
    async fn caller(&self) -> Fallible<(String, String)> {
        let caller = self
            .sts
            .get_caller_identity()
            .send()
            .await
            .map_err(|error| failure("sts:GetCallerIdentity", &error))?;
        let partition = caller
            .arn()
            .and_then(|arn| arn.split(':').nth(1))
            .unwrap_or("aws")
            .to_owned();
        Ok((partition, caller.account.unwrap_or_default()))
    }

    /// The enabled rules that send to the queue.
    pub async fn rules(&self, queue: &QueueAddress) -> Fallible<Vec<Rule>> {
        let ((partition, account), region) = (self.caller().await?, &self.region);
        let arn = format!(
            "arn:{partition}:sqs:{region}:{}:{}",
            queue.account, queue.name
        );
        let names = all_pages(|token| {
            let page = self
                .events
                .list_rule_names_by_target()
                .target_arn(&arn)
                .set_next_token(token)
                .send();
            async {
                page.await
                    .map(|page| (page.rule_names, page.next_token))
                    .map_err(|error| failure("events:ListRuleNamesByTarget", &error))
            }
        });
        let mut rules = Vec::new();
        for name in names.await? {
            let rule = self
                .events
                .describe_rule()
                .name(&name)
                .send()
                .await
                .map_err(|error| failure("events:DescribeRule", &error))?;
            if rule.state() != Some(&RuleState::Disabled)
                && let Some(text) = rule.event_pattern()
                && let Ok(pattern) = serde_json::from_str::<Value>(text)
            {
                let arn = format!("arn:{partition}:events:{region}:{account}:rule/{name}");
                rules.push(Rule { arn, pattern });
            }
        }
        Ok(rules)
    }

    /// Makes or mends everything, telling of each part. Gives the queue's URL, unless a dry run would only make it.
    pub async fn set_up(
        &self,
        name: &str,
        writes: Writes,
        tell: &dyn Fn(&str, Change),
    ) -> Fallible<Option<String>> {
        let (partition, account) = self.caller().await?;
        let arn = |service: &str, resource: &str| {
            format!(
                "arn:{partition}:{service}:{}:{account}:{resource}",
                self.region
            )
        };
        let dead_letters = format!("{name}-dlq");
        let queue = arn("sqs", name);
        let rules = rules().map(|(suffix, pattern)| (format!("{name}-{suffix}"), pattern));
        let sources: Vec<String> = rules
            .iter()
            .map(|(rule, _)| arn("events", &format!("rule/{rule}")))
            .collect();
        let retention = |seconds: u32| {
            (
                QueueAttributeName::MessageRetentionPeriod,
                seconds.to_string(),
            )
        };
        self.queue(&dead_letters, writes, tell, |_| {
            [retention(DEAD_LETTER_RETENTION_SECONDS)].into()
        })
        .await?;
        let redrive =
            json!({"deadLetterTargetArn": arn("sqs", &dead_letters), "maxReceiveCount": MAX_RECEIVE_COUNT}).to_string();
        // Before the rules, because EventBridge does not retry a delivery that was denied.
        let wanted = |held: &Attributes| {
            Attributes::from([
                retention(RETENTION_SECONDS),
                (
                    QueueAttributeName::VisibilityTimeout,
                    VISIBILITY_SECONDS.to_string(),
                ),
                (QueueAttributeName::RedrivePolicy, redrive.clone()),
                (
                    QueueAttributeName::Policy,
                    queue_policy(held.get(&QueueAttributeName::Policy), &queue, &sources),
                ),
            ])
        };
        let url = self.queue(name, writes, tell, wanted).await?;
        for (rule, pattern) in &rules {
            let change = self
                .rule(rule, &pattern.to_string(), &queue, writes)
                .await?;
            tell(&format!("rule {rule}"), change);
        }
        Ok(url)
    }

    async fn queue(
        &self,
        name: &str,
        writes: Writes,
        tell: &dyn Fn(&str, Change),
        wanted: impl Fn(&Attributes) -> Attributes,
    ) -> Fallible<Option<String>> {
        let found = unless_gone(
            self.sqs
                .get_queue_url()
                .queue_name(name)
                .send()
                .await
                .map_err(|error| failure("sqs:GetQueueUrl", &error)),
        )?;
        let mut url = found.and_then(|found| found.queue_url);
        let held = match &url {
            Some(url) => {
                let answer = self
                    .sqs
                    .get_queue_attributes()
                    .queue_url(url)
                    .attribute_names(QueueAttributeName::All)
                    .send()
                    .await;
                answer
                    .map_err(|error| failure("sqs:GetQueueAttributes", &error))?
                    .attributes
                    .unwrap_or_default()
            }
            None => Attributes::new(),
        };
        let mut changes = wanted(&held);
        // Whoever gave it a key of their own has encrypted it already.
        if held
            .get(&QueueAttributeName::KmsMasterKeyId)
            .is_none_or(String::is_empty)
        {
            changes.insert(QueueAttributeName::SqsManagedSseEnabled, "true".into());
        }
        changes.retain(|name, value| !same(held.get(name).map(String::as_str), value));
        let change = if url.is_none() {
            Change::Create
        } else if changes.is_empty() {
            Change::Keep
        } else {
            Change::Update
        };
        if writes == Writes::Send && !changes.is_empty() {
            if let Some(url) = &url {
                let call = self
                    .sqs
                    .set_queue_attributes()
                    .queue_url(url)
                    .set_attributes(Some(changes));
                call.send()
                    .await
                    .map_err(|error| failure("sqs:SetQueueAttributes", &error))?;
            } else {
                let call = self
                    .sqs
                    .create_queue()
                    .queue_name(name)
                    .set_attributes(Some(changes));
                url = call
                    .send()
                    .await
                    .map_err(|error| failure("sqs:CreateQueue", &error))?
                    .queue_url;
            }
        }
        tell(&format!("queue {name}"), change);
        Ok(url)
    }

    async fn rule(
        &self,
        name: &str,
        pattern: &str,
        queue: &str,
        writes: Writes,
    ) -> Fallible<Change> {
        let held = unless_gone(
            self.events
                .describe_rule()
                .name(name)
                .send()
                .await
                .map_err(|error| failure("events:DescribeRule", &error)),
        )?;
        let current = held.as_ref().is_some_and(|rule| {
            same(rule.event_pattern(), pattern) && rule.state() == Some(&RuleState::Enabled)
        });
        let targeted = held.is_some() && {
            let answer = self.events.list_targets_by_rule().rule(name).send().await;
            answer
                .map_err(|error| failure("events:ListTargetsByRule", &error))?
                .targets()
                .iter()
                .any(|target| target.arn() == queue)
        };
        if !current && writes == Writes::Send {
            let call = self
                .events
                .put_rule()
                .name(name)
                .event_pattern(pattern)
                .state(RuleState::Enabled);
            call.send()
                .await
                .map_err(|error| failure("events:PutRule", &error))?;
        }
        if !targeted && writes == Writes::Send {
            let target = Target::builder()
                .id("queue")
                .arn(queue)
                .build()
                .map_err(|error| Failure::new(Class::Invalid, error.to_string()))?;
            let answer = self
                .events
                .put_targets()
                .rule(name)
                .targets(target)
                .send()
                .await
                .map_err(|error| failure("events:PutTargets", &error))?;
            if let Some(failed) = answer.failed_entries().first() {
                return Err(Failure::new(
                    Class::Unavailable,
                    format!(
                        "events:PutTargets: {}",
                        failed.error_message().unwrap_or("failed")
                    ),
                )
                .with_fix("run this again"));
            }
        }
        Ok(if held.is_none() {
            Change::Create
        } else if current && targeted {
            Change::Keep
        } else {
            Change::Update
        })
    }
}
