//! The agent's way to the simulated queue.

use std::time::Duration;

use async_trait::async_trait;
use lab::QUEUE;
use lab::kube::items;
use poolwarden::internals::{Fallible, Message, Queue, QueueAddress, Span, Time};
use serde_json::{Value, json};

use crate::cloud::Fake;
use crate::faults::{Link, call};
use crate::store::text;
use crate::writes::ask;

#[async_trait]
impl Queue for Fake {
    fn address(&self) -> &QueueAddress {
        &self.address
    }

    async fn has_dead_letter_queue(&self) -> Fallible<bool> {
        Ok(false)
    }

    async fn receive(&self) -> Fallible<Vec<Message>> {
        let arrivals = self.sim.lock().arrivals.clone();
        if self.sim.lock().aws.queue(QUEUE).visible.is_empty() {
            let _ = tokio::time::timeout(Duration::from_secs(20), arrivals.notified()).await;
        }
        let receive = json!({"QueueUrl": QUEUE, "MaxNumberOfMessages": 10});
        let answer = call(&self.sim, Link::Aws, false, |sim| {
            ask(&mut sim.aws, "sqs", "ReceiveMessage", receive)
        })
        .await?;
        let aws_lead = Span(self.sim.lock().aws_lead);
        for got in items(&answer["Messages"]) {
            self.sim.lock().note_received(text(&got["Body"]));
        }
        let message = |got: &Value| Message {
            id: text(&got["MessageId"]).into(),
            receipt: text(&got["ReceiptHandle"]).into(),
            body: text(&got["Body"]).into(),
            receives: text(&got["Attributes"]["ApproximateReceiveCount"])
                .parse()
                .unwrap(),
            sent: Some(Time(
                text(&got["Attributes"]["SentTimestamp"]).parse().unwrap(),
            )),
            aws_lead,
        };
        Ok(items(&answer["Messages"]).iter().map(message).collect())
    }

    async fn delete(&self, receipts: &[String]) -> Fallible<Vec<String>> {
        call(&self.sim, Link::Aws, true, |sim| {
            sim.aws
                .queue(QUEUE)
                .in_flight
                .retain(|receipt, _| !receipts.contains(receipt));
            Ok(Vec::new())
        })
        .await
    }

    async fn release(&self, _: &[String]) -> Fallible<Vec<String>> {
        panic!("no scenario shares its queue")
    }
}
