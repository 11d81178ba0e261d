//! Nodes that age or fall ill, and the promises about expiry and repair.

use std::collections::BTreeMap;

use lab::kube::items;
use serde_json::{Value, json};

use crate::fleet::pool_of;
use crate::promises::LAST_LOOK;
use crate::scenario::Sim;

const ILL_FOR: i64 = 20_000;
const LIFETIME: i64 = 50_000;
/// From an admission until its termination has landed, at the slowest.
const SLOWEST_COUNT: i64 = 45_000;

#[derive(Debug, Default)]
pub struct Wear {
    pub repairs: bool,
    pub expires: bool,
    /// Since when each Node has had the condition, on the clusters' clock.
    ill: BTreeMap<String, i64>,
    /// By group: the last time at which at most one member was ill.
    last_sound: BTreeMap<String, i64>,
}

impl Wear {
    pub fn terms(&self) -> Value {
        let condition =
            json!({"type": "KernelReady", "status": "False", "after": format!("{ILL_FOR}ms")});
        let repair = self.repairs.then(|| json!({"conditions": [condition]}));
        json!({"repair": repair, "causes": {"expireAfter": self.expires.then(|| format!("{LIFETIME}ms"))}})
    }
}

impl Sim {
    pub fn set_health(&mut self, id: &str, status: &str) {
        let conditions =
            json!([{"type": "Ready", "status": "True"}, {"type": "KernelReady", "status": status}]);
        let is_set = self.is_running(id)
            && self
                .kube
                .patch("nodes", id, &json!({"status": {"conditions": conditions}}))
                .is_ok();
        if is_set && status == "False" {
            self.wear.ill.entry(id.into()).or_insert(self.kube.now);
        }
    }

    pub fn is_ill(&self, id: &str) -> bool {
        self.kube
            .get("nodes", id)
            .is_some_and(|node| node["status"]["conditions"][1]["status"] == "False")
    }

    fn ill_in(&self, group: &str) -> Vec<String> {
        Vec::from_iter(
            self.active(group)
                .into_iter()
                .filter(|id| self.is_ill(id) && self.is_in_service(id)),
        )
    }

    pub fn follow_health(&mut self) {
        for group in self.fleet.groups() {
            if self.wear.repairs && self.ill_in(group).len() <= 1 {
                self.wear.last_sound.insert((*group).into(), self.kube.now);
            }
        }
    }

    /// Whether it has been ill for long enough to be repaired.
    pub fn is_due_for_repair(&self, id: &str) -> bool {
        self.wear
            .ill
            .get(id)
            .is_some_and(|since| self.kube.now - since >= ILL_FOR)
    }

    /// By the agent's clock, which may be off from AWS's.
    pub fn is_expired(&self, id: &str) -> bool {
        self.wear.expires && self.kube.now - self.aws.instances[id].launched >= LIFETIME / 10 * 9
    }

    /// The agent is storing the admission of an instance that has no other reason to leave.
    pub fn check_worn_admission(&mut self, id: &str, admitted: i64) {
        let causes = self
            .kube
            .get("retirements", id)
            .map_or(&[][..], |stored| items(&stored["spec"]["causes"]));
        let is_cordoned_on_advice = causes.iter().any(|cause| cause["kind"] == "Rebalance");
        if is_cordoned_on_advice
            || self.doomed.contains_key(id)
            || self.is_outdated(id)
            || self.is_exempt(id)
        {
            return;
        }
        if self.is_expired(id) {
            self.count("expired instances admitted");
            let is_open = self.terms.window <= Some(admitted) || self.is_due_for_repair(id);
            self.promise(is_open, format_args!("{id} expired outside the window"));
        } else if self.is_due_for_repair(id) {
            self.count("repairs");
            // No pool here has more than five members, so a second ill one is too many.
            let group = self.aws.instances[id].group.clone().unwrap_or_default();
            let last_sound = self
                .wear
                .last_sound
                .get(&group)
                .copied()
                .unwrap_or(admitted);
            self.promise(
                admitted - last_sound < LAST_LOOK + SLOWEST_COUNT,
                format_args!("{id} was repaired in a meltdown"),
            );
        }
    }

    /// Age would never let a fleet settle. A lone illness stays, and has to be repaired.
    pub fn stop_wearing(&mut self) {
        for group in self.fleet.groups() {
            let patch = json!({"spec": {"causes": {"expireAfter": null}}});
            self.kube
                .patch("poolpolicies", pool_of(group), &patch)
                .unwrap();
            let ill = self.ill_in(group);
            if ill.len() > 1 {
                self.count("meltdowns");
            }
            for id in ill.iter().skip(1) {
                self.set_health(id, "True");
            }
        }
        self.follow_health();
    }
}
