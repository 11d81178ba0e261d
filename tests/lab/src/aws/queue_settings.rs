//! Making queues, and their attributes.

use serde_json::{Value, json};

use super::wire::{Refusal, Reply, number, refuse, text};
use super::world::{Place, Queue, World};

impl World {
    /// With a rule that sends it every event of its own account and region.
    pub fn add_queue(&mut self, name: &str, place: Place) -> &mut Queue {
        let statement = json!({"Effect": "Allow", "Principal": {"Service": "events.amazonaws.com"}, "Action": "sqs:SendMessage", "Resource": place.arn("sqs", name)});
        self.queues.entry(name.into()).or_insert(Queue {
            policy: Some(json!({"Version": "2012-10-17", "Statement": [statement]})),
            sources: vec![place.clone()],
            ..Queue::new(place)
        })
    }

    pub fn queue_url(&self, name: &str) -> Option<String> {
        let account = &self.queues.get(name)?.place.account;
        Some(format!("{}/{account}/{name}", self.url))
    }

    pub(super) fn create_queue(&mut self, place: &Place, params: &Value) -> Reply {
        let name = text(&params["QueueName"]);
        if self.queues.contains_key(name) {
            return Err(refuse("QueueNameExists", "A queue of that name exists."));
        }
        let mut queue = Queue::new(place.clone());
        queue.set_attributes(&params["Attributes"])?;
        self.queues.insert(name.into(), queue);
        Ok(json!({"QueueUrl": self.queue_url(name)}))
    }
}

impl Queue {
    fn new(place: Place) -> Self {
        Self {
            place,
            visibility_seconds: 30,
            ..Self::default()
        }
    }

    pub(super) fn attributes(&self, name: &str) -> Value {
        let arn = |name: &str| self.place.arn("sqs", name);
        let mut attributes = json!(self.other_attributes);
        attributes["QueueArn"] = arn(name).into();
        attributes["VisibilityTimeout"] = self.visibility_seconds.to_string().into();
        attributes["ApproximateNumberOfMessages"] = self.visible.len().to_string().into();
        if let Some(policy) = &self.policy {
            attributes["Policy"] = policy.to_string().into();
        }
        if let Some(key) = &self.kms_key {
            attributes["KmsMasterKeyId"] = key.as_str().into();
        }
        if let Some((target, count)) = &self.redrive {
            let redrive = json!({"deadLetterTargetArn": arn(target), "maxReceiveCount": count});
            attributes["RedrivePolicy"] = redrive.to_string().into();
        }
        attributes
    }

    pub(super) fn set_attributes(&mut self, attributes: &Value) -> Result<(), Refusal> {
        for (name, value) in attributes.as_object().into_iter().flatten() {
            let invalid = || {
                refuse(
                    "InvalidAttributeValue",
                    format!("Invalid value for {name}."),
                )
            };
            let parsed = || serde_json::from_str::<Value>(text(value)).map_err(|_| invalid());
            match name.as_str() {
                "VisibilityTimeout" => {
                    self.visibility_seconds = number(value).ok_or_else(invalid)?
                }
                "Policy" => self.policy = Some(parsed()?),
                "KmsMasterKeyId" => self.kms_key = Some(text(value).into()),
                "RedrivePolicy" => {
                    let redrive = parsed()?;
                    let target = text(&redrive["deadLetterTargetArn"]).rsplit(':').next();
                    let count = number(&redrive["maxReceiveCount"]).ok_or_else(invalid)?;
                    self.redrive = target.map(|target| (target.into(), count as u32));
                }
                _ => drop(
                    self.other_attributes
                        .insert(name.clone(), text(value).into()),
                ),
            }
        }
        Ok(())
    }
}
