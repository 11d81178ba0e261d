//! What people, AWS and other controllers do during the storm.

use lab::aws::ScheduledEvent;
use lab::aws::{Place, TERMINATING};
use serde_json::{Value, json};

use crate::fleet::{Fleet, pool_of};
use crate::promises::LAST_LOOK;
use crate::scenario::{OUR_HOOK, Sim};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Disturbance {
    Scale,
    SpotWarning,
    Order,
    OrderForAll,
    ForcedOrder,
    Freeze,
    Hold,
    Recycle,
    Terminate,
    Stop,
    RebalanceAdvice,
    Maintenance,
    Detach,
    UntrueMessage,
    ForeignInstance,
    Protect,
    ReplaceRootVolume,
    DeleteMachine,
    FailHealthCheck,
    NewImage,
    NewJoinToken,
    Restart,
    NewTag,
    Pause,
    BadImage,
    Revert,
    Illness,
    Epidemic,
    UnannouncedMaintenance,
}

use Disturbance::*;

const ANYWHERE: &[Disturbance] = &[
    Scale,
    Scale,
    SpotWarning,
    SpotWarning,
    SpotWarning,
    SpotWarning,
    OrderForAll,
    OrderForAll,
    ForcedOrder,
    Freeze,
    Freeze,
    Recycle,
    Recycle,
    Recycle,
    Order,
    Terminate,
    Stop,
    RebalanceAdvice,
    Maintenance,
    UnannouncedMaintenance,
    Detach,
    UntrueMessage,
    ForeignInstance,
    Protect,
    ReplaceRootVolume,
];
const WITH_CLUSTER_API: &[Disturbance] = &[
    DeleteMachine,
    FailHealthCheck,
    NewImage,
    NewJoinToken,
    Restart,
    NewTag,
    Pause,
    Hold,
];

const WITH_RETIRE: &[Disturbance] = &[
    NewImage,
    NewImage,
    NewImage,
    NewImage,
    Revert,
    Revert,
    Restart,
    NewJoinToken,
    Hold,
];
const IN_A_ROLLOUT_STORY: &[Disturbance] = &[
    BadImage,
    BadImage,
    NewImage,
    Revert,
    Revert,
    Restart,
    NewJoinToken,
    NewJoinToken,
    Hold,
    Freeze,
    Pause,
];

impl Sim {
    pub fn disturb(&mut self) {
        let group = *self.random.choice(self.fleet.groups()).unwrap();
        let mut members = self.aws.members(group, "InService");
        // Half of all trouble goes to the nodes that are hard to drain.
        if self.random.bool() {
            let is_hard = |id: &String| {
                self.kube.all("pods").any(|(name, pod)| {
                    pod["spec"]["nodeName"] == *id
                        && ["db", "sticky", "zombie"]
                            .iter()
                            .any(|app| name.starts_with(app))
                })
            };
            members.sort_by_key(|id| !is_hard(id));
            members.truncate(1);
        }
        let Some(id) = self.random.choice(members).filter(|id| self.is_running(id)) else {
            return;
        };
        let mut choices = ANYWHERE.to_vec();
        if self.fleet != Fleet::Standalone {
            choices.extend(WITH_CLUSTER_API);
        }
        // Only scaling moves instances in and out of a warm pool.
        if self.aws.group(group).warm_pool.is_some() {
            choices.extend([Scale; 16]);
        }
        if self.revisions.retires {
            choices.extend(WITH_RETIRE);
        }
        if self.wear.repairs {
            choices.extend([Illness, Illness, Epidemic].repeat(4));
        }
        if self.revisions.is_the_story {
            choices = match self.changes {
                0 => vec![BadImage, BadImage, NewImage],
                _ => IN_A_ROLLOUT_STORY.to_vec(),
            };
        }
        let disturbance = match self.random.choice(choices).unwrap() {
            // A group does not start one on an instance that it is about to replace.
            ReplaceRootVolume if self.doomed.contains_key(&id) => Scale,
            _ if self.rude.has_bad_image
                && self.changes == 0
                && self.fleet != Fleet::Standalone =>
            {
                NewImage
            }
            SpotWarning | RebalanceAdvice if !self.aws.group(group).spot => Scale,
            chosen => chosen,
        };
        let now = self.aws.now;
        let pair = format!("{}-{id}", pool_of(group));
        self.tell(format_args!("{disturbance:?} {id} of {group}"));
        if matches!(
            disturbance,
            SpotWarning | DeleteMachine | FailHealthCheck | Maintenance | UnannouncedMaintenance
        ) {
            self.doom(&id);
        }
        let is_new = disturbance == RebalanceAdvice && self.is_new(&id);
        if is_new || matches!(disturbance, UntrueMessage | Stop | Terminate | ForcedOrder) {
            self.choices.excused.insert(id.clone());
        }
        match disturbance {
            Scale => self.scale(group),
            SpotWarning => {
                let warned = *self.reclaims.entry(id.clone()).or_insert(now);
                let warning = self.aws.spot_warning(&id, (now - warned) / 1000);
                self.publish(warning);
            }
            Order => self.order(&id),
            OrderForAll => {
                for id in self.aws.members(group, "InService") {
                    self.order(&id);
                }
            }
            ForcedOrder => {
                self.order(&id);
                self.force(&id);
            }
            // As at its maximum lifetime, or to balance the zones.
            Recycle => self.aws.set_lifecycle(&id, "Terminating"),
            Freeze => self.freeze(self.choices.frozen_since.is_none()),
            Hold => self.hold(!self.choices.is_held),
            Protect => self.aws.instance(&id).protected = true,
            ReplaceRootVolume => {
                self.count("root volumes replaced");
                self.aws.replace_root_volume(&id);
            }

            Terminate => self.aws.set_power(&id, "shutting-down"),
            Stop => self.aws.set_power(&id, "stopping"),
            RebalanceAdvice => {
                let advice = self.aws.rebalance_advice(&id);
                self.publish(advice);
            }
            Maintenance => {
                let change = self.aws.scheduled_change(&[&id], 3000, "upcoming");
                self.publish(change);
            }
            Detach if self.aws.group(group).desired > 0 => {
                self.aws.detach(&id);
                // The agent can put the capacity back before the next tick.
                self.note_capacity(group);
            }
            UntrueMessage => {
                let message = if self.random.bool() {
                    self.aws.ec2_event(
                        &id,
                        "EC2 Instance State-change Notification",
                        json!({"state": "terminated"}),
                    )
                } else {
                    self.aws.hook_fields(group, OUR_HOOK, &id, TERMINATING)
                };
                self.publish(message);
            }
            ForeignInstance => {
                if let Some(id) = self.aws.members("foreign", "InService").pop() {
                    let warning = self.aws.spot_warning(&id, 0);
                    self.publish(warning);
                    self.aws.set_lifecycle(&id, "Terminating");
                }
            }
            // Without Cluster API's finalizer it would vanish at once, which is no order.
            DeleteMachine if self.is_seen_by_cluster_api(&pair) => {
                self.kube.delete("machines", &pair, &Value::Null).unwrap();
            }
            FailHealthCheck if self.is_seen_by_cluster_api(&pair) => {
                self.count("failed health checks");
                let conditions = json!([{"type": "OwnerRemediated", "status": "False"}]);
                self.change(
                    "machines",
                    &pair,
                    json!({"status": {"conditions": conditions}}),
                );
            }
            NewImage => self.new_image(None),
            BadImage => self.bad_image(),
            Revert => self.revert(),
            NewJoinToken => self.new_join_token(),
            Illness => self.set_health(&id, "False"),
            Epidemic => {
                for id in self.active(group) {
                    self.set_health(&id, "False");
                }
            }
            UnannouncedMaintenance => {
                self.count("scheduled changes without a message");
                let event = ScheduledEvent {
                    not_before: now + 3_000_000,
                    ending: None,
                };
                self.aws.instance(&id).events.push(event);
            }
            Restart => self.restart(),
            NewTag if self.full => {
                self.change(
                    "awsmachinepools",
                    "web",
                    json!({"spec": {"additionalTags": {"at": now.to_string()}}}),
                );
            }
            Pause => self.pause(!self.paused),
            Detach | DeleteMachine | FailHealthCheck | NewTag => {}
        }
    }

    /// The agent may not have seen its Node usable yet, and then needs no place for it.
    pub fn is_new(&self, id: &str) -> bool {
        let since = self.choices.usable_since.get(id);
        since.is_none_or(|since| self.kube.now - since < LAST_LOOK)
    }

    fn doom(&mut self, id: &str) {
        self.doomed.entry(id.into()).or_insert(self.aws.now);
        self.leaving.entry(id.into()).or_insert(self.aws.now);
        if self.is_new(id) {
            self.choices.excused.insert(id.into());
        }
    }

    pub fn force(&mut self, id: &str) {
        self.choices.forced.insert(id.into());
        let forced = json!({"spec": {"origin": "User", "force": true}});
        self.change("retirements", id, forced);
    }

    pub fn order(&mut self, id: &str) {
        self.doom(id);
        // It may have one already.
        let _ = self
            .kube
            .create("retirements", id, json!({"metadata": {}, "spec": {}}));
    }

    /// Somebody else acts on an instance that a hook holds.
    pub fn meddle(&mut self) {
        let group = *self.random.choice(self.fleet.groups()).unwrap();
        let held = self.aws.members(group, "Terminating:Wait");
        let Some(id) = self.random.choice(held) else {
            return;
        };
        let is_recorded = self.kube.get("retirements", &id).is_some_and(|retirement| {
            retirement["status"]["node"].is_string() && retirement["status"]["finishedAt"].is_null()
        });
        let choice = self.random.u8(..5);
        self.tell(format_args!("meddling {choice} with {id}"));
        match choice {
            0 if self.aws.instances[&id]
                .actions
                .iter()
                .any(|action| action.hook == OUR_HOOK) =>
            {
                self.aws.group(group).retains = self.random.bool();
                self.aws.end_action(
                    &id,
                    OUR_HOOK,
                    self.random.choice(["CONTINUE", "ABANDON"]).unwrap(),
                    false,
                );
            }
            1 => drop(
                self.kube
                    .patch("nodes", &id, &json!({"metadata": {"labels": null}})),
            ),
            2 => drop(self.kube.patch(
                "nodes",
                &id,
                &json!({"spec": {"unschedulable": self.random.bool()}}),
            )),
            // Only a Node's name leads to its pods, so one that goes before anything has recorded it is lost.
            3 | 4 if is_recorded => {
                self.count("Nodes deleted in mid-drain");
                if choice == 4 {
                    let _ = self.kube.patch(
                        "nodes",
                        &id,
                        &json!({"metadata": {"finalizers": ["example.com/hold"]}}),
                    );
                }
                let _ = self.kube.delete("nodes", &id, &Value::Null);
                self.deleted_nodes.insert(id, self.aws.now);
            }
            _ => {}
        }
    }

    fn change(&mut self, plural: &'static str, name: &str, patch: Value) {
        self.kube.patch(plural, name, &patch).unwrap();
    }

    fn publish(&mut self, event: Value) {
        self.aws.publish(&Place::default(), &event);
    }

    fn is_seen_by_cluster_api(&self, machine: &str) -> bool {
        self.kube
            .get("machines", machine)
            .is_some_and(|machine| machine["metadata"]["finalizers"].is_array())
    }

    pub fn pause(&mut self, paused: bool) {
        if self.fleet != Fleet::Standalone {
            self.paused = paused;
            self.change("clusters", "demo", json!({"spec": {"paused": paused}}));
        }
    }

    /// Plays CAPA, unless the pool is the agent's to size.
    fn scale(&mut self, group: &str) {
        let replicas = self.random.usize(1..5);
        if self.fleet != Fleet::Standalone {
            self.change(
                "machinepools",
                pool_of(group),
                json!({"spec": {"replicas": replicas}}),
            );
        }
        if !self.is_full(group) {
            self.aws.group(group).desired = replicas;
        }
    }
}
