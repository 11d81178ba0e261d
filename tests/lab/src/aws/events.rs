//! Service events in their EventBridge envelopes. Delivery is best effort, as on AWS.

use super::world::mail_date;
use serde_json::{Value, json};

use super::wire::text;
use super::world::{Message, Place, World, iso};

impl World {
    pub fn envelope(&mut self, place: &Place, source: &str, kind: &str, detail: Value) -> Value {
        json!({
            "version": "0", "id": self.uuid(), "source": source, "detail-type": kind, "account": place.account,
            "region": place.region, "time": iso(self.now / 1000 * 1000), "resources": [], "detail": detail,
        })
    }

    pub fn emit(&mut self, place: &Place, source: &str, kind: &str, detail: Value) {
        let event = self.envelope(place, source, kind, detail);
        self.publish(place, &event);
    }

    pub fn publish(&mut self, place: &Place, event: &Value) {
        let queues: Vec<String> = self
            .queues
            .iter()
            .filter(|(name, queue)| {
                let is_by_rule = queue.sources.is_empty()
                    && queue.place == *place
                    && self.has_rule_for(name, event);
                (is_by_rule || queue.sources.contains(place))
                    && queue
                        .only
                        .is_none_or(|kinds| kinds.contains(&text(&event["detail-type"])))
            })
            .map(|(name, _)| name.clone())
            .collect();
        for queue in &queues {
            self.deliver(queue, event);
        }
    }

    pub(super) fn deliver(&mut self, queue: &str, event: &Value) {
        let copies = usize::from(self.random.f64() >= self.lose_events)
            + usize::from(self.random.f64() < self.repeat_events);
        for _ in 0..copies {
            if self.random.f64() < self.delay_events {
                let message = Message {
                    id: self.uuid(),
                    body: event.to_string(),
                    sent: self.now,
                    receives: 0,
                    hidden_until: self.now + self.random.i64(0..2000),
                };
                self.queue(queue)
                    .in_flight
                    .insert(message.id.clone(), message);
            } else {
                self.send(queue, event);
            }
        }
    }

    /// An EC2 event about an instance, which need not exist.
    pub fn ec2_event(&mut self, id: &str, kind: &str, mut detail: Value) -> Value {
        let place = self
            .instances
            .get(id)
            .map(|instance| instance.place.clone())
            .unwrap_or_default();
        detail["instance-id"] = id.into();
        self.envelope(&place, "aws.ec2", kind, detail)
    }

    /// A warning that was issued `seconds_ago`. The instance stays until `terminate` is called.
    pub fn spot_warning(&mut self, id: &str, seconds_ago: i64) -> Value {
        let mut event = self.ec2_event(
            id,
            "EC2 Spot Instance Interruption Warning",
            json!({"instance-action": "terminate"}),
        );
        event["time"] = iso(self.now - seconds_ago * 1000).into();
        event
    }

    pub fn rebalance_advice(&mut self, id: &str) -> Value {
        self.ec2_event(id, "EC2 Instance Rebalance Recommendation", json!({}))
    }

    pub fn scheduled_change(
        &mut self,
        entities: &[&str],
        starts_in_seconds: i64,
        status: &str,
    ) -> Value {
        let detail = json!({
            "eventArn": "arn:aws:health:us-east-1::event/EC2/AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED/1",
            "service": "EC2", "eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", "eventTypeCategory": "scheduledChange",
            "statusCode": status, "startTime": mail_date(self.now + starts_in_seconds * 1000), "lastUpdatedTime": mail_date(self.now),
            "affectedEntities": entities.iter().map(|entity| json!({"entityValue": entity})).collect::<Vec<_>>(),
        });
        self.envelope(&Place::default(), "aws.health", "AWS Health Event", detail)
    }

    /// The fields of a hook's notification, which are also the `detail` of its event.
    pub fn hook_fields(&mut self, group: &str, hook: &str, id: &str, transition: &str) -> Value {
        let pending = self
            .instances
            .get(id)
            .and_then(|instance| instance.actions.iter().find(|action| action.hook == hook));
        let token = pending
            .map(|action| action.token.clone())
            .unwrap_or_else(|| self.uuid());
        json!({
            "LifecycleActionToken": token, "AutoScalingGroupName": group, "LifecycleHookName": hook,
            "EC2InstanceId": id, "LifecycleTransition": transition,
        })
    }

    /// What a hook sends straight to its target.
    pub fn direct_notification(&mut self, place: &Place, mut fields: Value) -> Value {
        (fields["Service"], fields["AccountId"]) =
            ("AWS Auto Scaling".into(), place.account.as_str().into());
        (fields["RequestId"], fields["Time"]) = (self.uuid().into(), iso(self.now).into());
        fields
    }

    pub(super) fn notify_target(&mut self, place: &Place, target: Option<&str>, fields: Value) {
        let named = self
            .queues
            .iter()
            .find(|(name, queue)| Some(queue.place.arn("sqs", name).as_str()) == target);
        if let Some(queue) = named.map(|(name, _)| name.clone()) {
            let message = self.direct_notification(place, fields);
            self.deliver(&queue, &message);
        }
    }
}
