//! The queue, and the rules that fill it.

use aws_config::SdkConfig;

use super::Findings;
use super::aws::judge;
use crate::agent::doctor::Usage;
use crate::aws::Queue;
use crate::aws::queue_setup::QueueSetup;
use crate::aws::sqs::Sqs;
use crate::cli::connect::check_queue;
use crate::cli::flags::Reach;
use crate::model::api::queue_setup::{Rule, TERMINATE_ACTION, missing_events};
use crate::model::facts::queue_access::QueueAccess;
use crate::model::failure::Fallible;
use crate::plan::queue_access::{Bar, bars};

pub async fn check(
    reach: &Reach,
    config: &SdkConfig,
    has_direct_hooks: bool,
    findings: &mut Findings,
) {
    if reach.queues.is_empty() {
        findings.note(
            true,
            "no queue is given",
            "pass --queue-url, or make one with: poolwarden setup",
        );
    }
    for address in &reach.queues {
        let whose = format!("queue {}", address.name);
        let Some(queue) = findings.require(&whose, Sqs::new(config, address.clone(), None)) else {
            continue;
        };
        if findings
            .require(&whose, check_queue(&queue).await)
            .is_none()
        {
            continue;
        }
        let (dead_letters, receipt) = (
            queue.has_dead_letter_queue().await,
            ["poolwarden-doctor".to_owned()],
        );
        if dead_letters == Ok(false) {
            findings.note(
                false,
                &format!("{whose} has no dead-letter queue, so unreadable messages are deleted"),
                &format!("poolwarden setup --name {}", address.name),
            );
        }
        let answers = vec![
            dead_letters.map(drop),
            queue.probe_receive().await,
            queue.delete(&receipt).await.map(drop),
            queue.release(&receipt).await.map(drop),
        ];
        judge(
            &whose,
            answers,
            &Usage::default(),
            reach.standalone,
            findings,
        );
        let rules = async {
            QueueSetup::new(config, address.region.as_deref())?
                .rules(address)
                .await
        };
        match rules.await {
            Ok(rules) => {
                let is_let_in = access(&address.name, queue.access().await, &rules, findings);
                if coverage(&address.name, &rules, has_direct_hooks, findings) && is_let_in {
                    findings.ok(&format!(
                        "{whose}: rules send it every event that the agent reads"
                    ));
                }
            }
            Err(failure) => findings.note(
                false,
                &format!("{whose}: its rules cannot be checked: {failure}"),
                "allow events:ListRuleNamesByTarget and events:DescribeRule",
            ),
        }
    }
}

/// Says whether the queue is known to take what the rules send.
fn access(
    queue: &str,
    access: Fallible<QueueAccess>,
    rules: &[Rule],
    findings: &mut Findings,
) -> bool {
    let arns = Vec::from_iter(rules.iter().map(|rule| rule.arn.clone()));
    let bars = match access {
        Ok(access) => bars(&access, &arns),
        Err(failure) => {
            findings.note(
                false,
                &format!(
                    "queue {queue}: its policy and key cannot be checked: {}",
                    failure.problem
                ),
                "allow sqs:GetQueueAttributes",
            );
            return false;
        }
    };
    for bar in &bars {
        match bar {
Bar::Policy(rules) => findings.note(true,
&format!("queue {queue}: its policy does not let EventBridge send from {}, which then needs a role of its own", rules.join(", ")),
&format!("allow sqs:SendMessage to events.amazonaws.com, or run: poolwarden setup --name {queue}")),
Bar::ManagedKey => findings.note(true,
&format!("queue {queue}: EventBridge cannot use its key, alias/aws/sqs, so no event reaches it"),
"encrypt it with SSE-SQS, or with a key of your own that events.amazonaws.com may use"),
Bar::CustomerKey(key) => findings.note(false,
&format!("queue {queue}: cannot tell whether EventBridge may use its key {key}"),
"see that the key's policy allows kms:GenerateDataKey and kms:Decrypt to events.amazonaws.com"),
}
    }
    bars.is_empty()
}

/// Says whether the rules match every event that the agent reads.
fn coverage(queue: &str, rules: &[Rule], has_direct_hooks: bool, findings: &mut Findings) -> bool {
    let fix = format!("add them to a rule, or run: poolwarden setup --name {queue}");
    let missing = missing_events(rules.iter());
    if !missing.is_empty() {
        let vital = |kind: &String| {
            (kind == TERMINATE_ACTION && !has_direct_hooks) || kind.contains("Spot")
        };
        findings.note(
            missing.iter().any(vital),
            &format!(
                "queue {queue}: no enabled rule sends it {}",
                missing.join(", ")
            ),
            &fix,
        );
    }
    let mut partial = missing_events(rules.iter().filter(|rule| !rule.is_narrowed()));
    partial.retain(|kind| !missing.contains(kind));
    if !partial.is_empty() {
        findings.note(
            false,
            &format!(
                "queue {queue}: its rules send it only some of {}",
                partial.join(", ")
            ),
            "see that their other filters let through those of every pool",
        );
    }
    missing.is_empty() && partial.is_empty()
}
