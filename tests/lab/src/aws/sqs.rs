//! Standard queues.

use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::wire::{Refusal, Reply, list, number, refuse, text, unknown_action};
use super::world::{Message, Place, Queue, World};

fn md5(body: &str) -> String {
    Md5::digest(body)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

impl World {
    pub fn queue(&mut self, name: &str) -> &mut Queue {
        self.queues
            .get_mut(name)
            .unwrap_or_else(|| panic!("no queue {name}"))
    }

    pub fn send(&mut self, queue: &str, body: impl ToString) -> String {
        let message = Message {
            id: self.uuid(),
            body: body.to_string(),
            sent: self.now,
            ..Message::default()
        };
        let id = message.id.clone();
        self.queue(queue).visible.push_back(message);
        id
    }

    pub(super) fn return_hidden_messages(&mut self) {
        for queue in self.queues.values_mut() {
            let due = queue
                .in_flight
                .extract_if(.., |_, message| message.hidden_until <= self.now);
            queue.visible.extend(due.map(|(_, message)| message));
        }
    }

    pub(super) fn sqs(&mut self, place: &Place, action: &str, params: &Value) -> Reply {
        if action == "CreateQueue" {
            return self.create_queue(place, params);
        }
        let name = text(params.get("QueueUrl").unwrap_or(&params["QueueName"]))
            .rsplit('/')
            .next()
            .unwrap_or_default();
        let now = self.now;
        let queue = self
            .queues
            .get_mut(name)
            .ok_or_else(|| refuse("QueueDoesNotExist", "The specified queue does not exist."))?;
        match action {
            "GetQueueAttributes" => Ok(json!({"Attributes": queue.attributes(name)})),
            "SetQueueAttributes" => queue
                .set_attributes(&params["Attributes"])
                .map(|()| json!({})),
            "GetQueueUrl" => Ok(json!({"QueueUrl": self.queue_url(name)})),
            "SendMessage" => match text(&params["MessageBody"]) {
                body if body.len() > 1 << 20 => Err(refuse(
                    "InvalidParameterValue",
                    "Message must be shorter than 1048576 bytes.",
                )),
                body => {
                    Ok(json!({"MessageId": self.send(name, body), "MD5OfMessageBody": md5(body)}))
                }
            },
            "ReceiveMessage" => self.receive(name, params),
            "DeleteMessage" | "ChangeMessageVisibility" => {
                settle(queue, params, now).map(|()| json!({}))
            }
            "DeleteMessageBatch" | "ChangeMessageVisibilityBatch" => {
                let entries = list(&params["Entries"]);
                if !(1..=10).contains(&entries.len()) {
                    return Err(refuse(
                        if entries.is_empty() {
                            "EmptyBatchRequest"
                        } else {
                            "TooManyEntriesInBatchRequest"
                        },
                        "1 to 10 entries",
                    ));
                }
                let (mut done, mut failed) = (Vec::new(), Vec::new());
                for entry in entries {
                    let unlucky = self.random.f64() < self.fail_batch_entries;
                    match if unlucky { Err(refuse("InternalError", "")) } else { settle(queue, entry, now) } {
                        Ok(()) => done.push(json!({"Id": entry["Id"]})),
                        Err(refusal) => {
                            failed.push(json!({"Id": entry["Id"], "Code": refusal.code, "SenderFault": !unlucky}))
                        }
                    }
                }
                Ok(json!({"Successful": done, "Failed": failed}))
            }
            _ => Err(unknown_action(action)),
        }
    }

    fn receive(&mut self, name: &str, params: &Value) -> Reply {
        let most = number(&params["MaxNumberOfMessages"]).unwrap_or(1);
        if !(1..=10).contains(&most)
            || number(&params["WaitTimeSeconds"]).is_some_and(|wait| wait > 20)
        {
            return Err(refuse(
                "InvalidParameterValue",
                "MaxNumberOfMessages must be 1 to 10, and WaitTimeSeconds at most 20",
            ));
        }
        let (mut received, now) = (Vec::new(), self.now);
        while received.len() < most as usize {
            let Some(mut message) = self.queue(name).visible.pop_front() else {
                break;
            };
            if let Some((target, _)) = self
                .queue(name)
                .redrive
                .clone()
                .filter(|(_, limit)| message.receives >= *limit)
            {
                self.queue(&target).visible.push_back(message);
                continue;
            }
            let receipt = self.uuid();
            let queue = self.queue(name);
            message.receives += 1;
            message.hidden_until = now
                + 1000 * number(&params["VisibilityTimeout"]).unwrap_or(queue.visibility_seconds);
            received.push(json!({
                "MessageId": message.id, "ReceiptHandle": receipt, "Body": message.body, "MD5OfBody": md5(&message.body),
                "Attributes": {"ApproximateReceiveCount": message.receives.to_string(), "SentTimestamp": message.sent.to_string()},
            }));
            queue.in_flight.insert(receipt, message);
        }
        Ok(if received.is_empty() {
            json!({})
        } else {
            json!({"Messages": received})
        })
    }
}

/// Deleting with an old receipt succeeds and deletes nothing.
fn settle(queue: &mut Queue, entry: &Value, now: i64) -> Result<(), Refusal> {
    let receipt = text(&entry["ReceiptHandle"]);
    match number(&entry["VisibilityTimeout"]) {
        Some(seconds) => {
            queue
                .in_flight
                .get_mut(receipt)
                .ok_or_else(|| refuse("MessageNotInflight", ""))?
                .hidden_until = now + seconds * 1000
        }
        None => drop(queue.in_flight.remove(receipt)),
    }
    Ok(())
}
