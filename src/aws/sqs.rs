//! A real SQS queue.

use std::time::Duration;

use async_trait::async_trait;
use aws_config::timeout::TimeoutConfig;
use aws_config::{Region, SdkConfig};
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry,
    DeleteMessageBatchRequestEntry, MessageSystemAttributeName, QueueAttributeName,
};

use super::calls::{Counter, failure, non_empty};
use super::server_clock::ServerClock;
use super::{Message, Queue};
use crate::model::facts::queue_access::QueueAccess;
use crate::model::facts::queue_address::QueueAddress;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::time::Time;

const LONG_POLL_SECONDS: u8 = 20;
/// Not zero, or our own pollers would take the message straight back, over and over.
const RELEASE_SECONDS: i32 = 1;

/// A `Queue` in SQS. Its calls pass through neither the fence nor an account's rate limits.
pub struct Sqs {
    client: aws_sdk_sqs::Client,
    address: QueueAddress,
    /// In seconds, in place of the queue's own.
    visibility: Option<i32>,
}

pub(super) fn client(config: &SdkConfig, region: Option<&str>) -> Fallible<aws_sdk_sqs::Client> {
    let region = region
        .map(|name| Region::new(name.to_owned()))
        .or_else(|| config.region().cloned());
    let region = region
        .ok_or_else(|| Failure::new(Class::Invalid, "no AWS region").with_fix("set AWS_REGION"))?;
    let attempt = Duration::from_secs(u64::from(LONG_POLL_SECONDS) + 10);
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(3))
        .operation_attempt_timeout(attempt)
        .build();
    Ok(aws_sdk_sqs::Client::from_conf(
        aws_sdk_sqs::config::Builder::from(config)
            .region(region)
            .timeout_config(timeouts)
            .interceptor(Counter)
            .build(),
    ))
}

impl Sqs {
    pub fn new(
        config: &SdkConfig,
        address: QueueAddress,
        visibility: Option<i32>,
    ) -> Fallible<Self> {
        Ok(Self {
            client: client(config, address.region.as_deref())?,
            address,
            visibility,
        })
    }

    pub async fn access(&self) -> Fallible<QueueAccess> {
        let call = self
            .client
            .get_queue_attributes()
            .queue_url(&self.address.url)
            .attribute_names(QueueAttributeName::All);
        let answer = call
            .send()
            .await
            .map_err(|error| failure("sqs:GetQueueAttributes", &error))?;
        let mut attributes = answer.attributes.unwrap_or_default();
        let mut take = |name| non_empty(attributes.remove(&name));
        Ok(QueueAccess {
            arn: take(QueueAttributeName::QueueArn).unwrap_or_default(),
            policy: take(QueueAttributeName::Policy)
                .and_then(|text| text.parse().ok())
                .unwrap_or_default(),
            key: take(QueueAttributeName::KmsMasterKeyId),
        })
    }

    /// A receive that SQS has to refuse, so that it takes no message.
    pub async fn probe_receive(&self) -> Fallible {
        let call = self
            .client
            .receive_message()
            .queue_url(&self.address.url)
            .max_number_of_messages(11);
        call.send()
            .await
            .map_err(|error| failure("sqs:ReceiveMessage", &error))?;
        Ok(())
    }
}

/// A batch can fail in part under HTTP 200. The sender's own faults, such as an expired receipt, are final.
fn worth_retrying(failed: &[BatchResultErrorEntry], receipts: &[String]) -> Vec<String> {
    let transient = failed.iter().filter(|entry| !entry.sender_fault());
    transient
        .filter_map(|entry| receipts.get(entry.id().parse::<usize>().ok()?).cloned())
        .collect()
}

#[async_trait]
impl Queue for Sqs {
    fn address(&self) -> &QueueAddress {
        &self.address
    }

    async fn has_dead_letter_queue(&self) -> Fallible<bool> {
        let call = self
            .client
            .get_queue_attributes()
            .queue_url(&self.address.url)
            .attribute_names(QueueAttributeName::RedrivePolicy);
        let answer = call
            .send()
            .await
            .map_err(|error| failure("sqs:GetQueueAttributes", &error))?;
        Ok(answer
            .attributes()
            .and_then(|attributes| attributes.get(&QueueAttributeName::RedrivePolicy))
            .is_some_and(|policy| !policy.is_empty()))
    }

    async fn receive(&self) -> Fallible<Vec<Message>> {
        use MessageSystemAttributeName::{ApproximateReceiveCount, SentTimestamp};
        let call = self
            .client
            .receive_message()
            .queue_url(&self.address.url)
            .max_number_of_messages(10)
            .set_visibility_timeout(self.visibility)
            .wait_time_seconds(LONG_POLL_SECONDS.into());
        let call = call
            .message_system_attribute_names(ApproximateReceiveCount)
            .message_system_attribute_names(SentTimestamp);
        let clock = ServerClock::default();
        let answer = call
            .customize()
            .interceptor(clock.clone())
            .send()
            .await
            .map_err(|error| failure("sqs:ReceiveMessage", &error))?;
        let messages = answer.messages.into_iter().flatten().filter_map(|message| {
            let attribute = |name| {
                message
                    .attributes()
                    .and_then(|attributes| attributes.get(&name)?.parse::<i64>().ok())
            };
            Some(Message {
                receives: attribute(ApproximateReceiveCount)
                    .and_then(|count| count.try_into().ok())
                    .unwrap_or(1),
                sent: attribute(SentTimestamp).map(Time),
                aws_lead: clock.lead(),
                id: message.message_id.unwrap_or_default(),
                receipt: message.receipt_handle?,
                body: message.body.unwrap_or_default(),
            })
        });
        Ok(messages.collect())
    }

    async fn delete(&self, receipts: &[String]) -> Fallible<Vec<String>> {
        let entry = |(id, receipt): (usize, &String)| {
            DeleteMessageBatchRequestEntry::builder()
                .id(id.to_string())
                .receipt_handle(receipt)
                .build()
                .ok()
        };
        let call = self
            .client
            .delete_message_batch()
            .queue_url(&self.address.url)
            .set_entries(receipts.iter().enumerate().map(entry).collect());
        Ok(worth_retrying(
            call.send()
                .await
                .map_err(|error| failure("sqs:DeleteMessage", &error))?
                .failed(),
            receipts,
        ))
    }

    async fn release(&self, receipts: &[String]) -> Fallible<Vec<String>> {
        let entry = |(id, receipt): (usize, &String)| {
            ChangeMessageVisibilityBatchRequestEntry::builder()
                .id(id.to_string())
                .receipt_handle(receipt)
                .visibility_timeout(RELEASE_SECONDS)
                .build()
                .ok()
        };
        let call = self
            .client
            .change_message_visibility_batch()
            .queue_url(&self.address.url)
            .set_entries(receipts.iter().enumerate().map(entry).collect());
        Ok(worth_retrying(
            call.send()
                .await
                .map_err(|error| failure("sqs:ChangeMessageVisibility", &error))?
                .failed(),
            receipts,
        ))
    }
}
