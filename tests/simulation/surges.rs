//! The single-replica Deployment `solo`, which asks for a surge, and the promises that it keeps a Ready pod and loses none.

use std::collections::BTreeMap;

use poolwarden::internals::names;
use serde_json::{Value, json};

use crate::promises::LAST_LOOK;
use crate::rudeness::Write;
use crate::scenario::Sim;
use crate::store::{is_deleting, text};

const APP: &str = "solo";
/// What admission may add to a write, or the agent's patience with one.
const SLOWEST_WRITE: i64 = 35_000;

/// Times are on AWS's clock.
#[derive(Debug, Default)]
pub struct Solo {
    pub exists: bool,
    /// The hash of its ReplicaSet. Earlier ones are deleted.
    revision: usize,
    /// When each pod becomes Ready.
    ready_at: BTreeMap<String, i64>,
    /// The last time at which it had a Ready pod to spare, or none at all.
    last_excuse: i64,
    /// The last time at which the agent's patches could fail.
    last_trouble: i64,
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["conditions"][0]["status"] == "True"
}

fn is_surged(pod: &Value) -> bool {
    pod["metadata"]["labels"][names::SURGED].is_string()
}

impl Sim {
    /// Those that are not terminating.
    fn solo_pods(&self) -> Vec<(String, Value)> {
        let own = self
            .kube
            .all("pods")
            .filter(|(name, pod)| name.starts_with(APP) && !is_deleting(pod));
        own.map(|(name, pod)| (name.clone(), pod.clone())).collect()
    }

    /// Plays its user, its ReplicaSet, the garbage collector and the kubelets.
    pub fn run_solo(&mut self, is_stormy: bool) {
        if !self.solo.exists {
            return;
        }
        if self.kube.get("deployments", APP).is_none() {
            let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": APP}}});
            self.kube
                .create("deployments", APP, json!({"metadata": {}, "spec": spec}))
                .unwrap();
        } else if is_stormy && self.random.u16(..400) == 0 {
            self.tell(format_args!("{APP} is deleted and made again"));
            self.kube.delete("deployments", APP, &Value::Null).unwrap();
            (self.solo.revision, self.solo.last_excuse) = (self.solo.revision + 1, self.aws.now);
        }
        let uid = format!("{APP}-{}", self.solo.revision);
        let mut owned = Vec::new();
        for (name, pod) in self.solo_pods() {
            let metadata = &pod["metadata"];
            let owner = &metadata["ownerReferences"][0]["uid"];
            if owner.is_string() && metadata["labels"][names::TEMPLATE_HASH].is_null() {
                self.kube
                    .patch(
                        "pods",
                        &name,
                        &json!({"metadata": {"ownerReferences": null}}),
                    )
                    .unwrap();
            } else if *owner == uid {
                owned.push((
                    !is_ready(&pod),
                    text(&metadata["creationTimestamp"]).to_owned(),
                    name.clone(),
                ));
            } else if owner.is_string() {
                self.kube.delete("pods", &name, &Value::Null).unwrap();
            }
            if !is_ready(&pod) && self.solo.ready_at[&name] <= self.aws.now {
                self.kube
                    .patch(
                        "pods",
                        &name,
                        &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
                    )
                    .unwrap();
            }
        }
        owned.sort();
        for (.., surplus) in owned.iter().skip(1) {
            self.kube.delete("pods", surplus, &Value::Null).unwrap();
        }
        if owned.is_empty() {
            self.add_solo_pod(&uid);
        }
        self.note_excuses();
        if is_stormy {
            self.disturb_solo();
        }
    }

    /// Chance alone would seldom drain its node by choice, and more seldom call that off in time.
    fn disturb_solo(&mut self) {
        let Some((_, pod)) = self.solo_pods().into_iter().next() else {
            return;
        };
        let id = text(&pod["spec"]["nodeName"]);
        if !self.is_in_service(id) {
            return;
        }
        if is_surged(&pod) && self.random.u8(..12) == 0 {
            // Two limits that the docs state: deleting our own Retirement drops its warning, and an unmarked Node hides its surged pod.
            let is_order = self
                .kube
                .get("retirements", id)
                .is_some_and(|stored| stored["spec"]["origin"] != "Agent");
            let must_stay = (self.reclaims.contains_key(id) && !is_order)
                || self
                    .rude
                    .hinders(&[Write::NodePatch, Write::NodeAnnotation]);
            // After a freeze the drain goes on, so only a withdrawal shows a pod that is not put back.
            if self.random.bool() || must_stay {
                self.tell(format_args!("a freeze in the surge on {id}"));
                self.freeze(true);
            } else {
                self.tell(format_args!("a withdrawal in the surge on {id}"));
                let _ = self.kube.delete("retirements", id, &Value::Null);
                self.note_withdrawal(id);
            }
            self.faults.crashed |= !self.short_hooks && self.random.bool();
        } else if !self.doomed.contains_key(id) && self.random.u8(..30) == 0 {
            self.tell(format_args!("an order for {id}, the node of {APP}"));
            self.order(id);
        }
    }

    fn add_solo_pod(&mut self, replica_set: &str) {
        let nodes = self.kube.all("nodes");
        let open = nodes.filter(|(id, node)| {
            node["spec"]["unschedulable"] != true && self.is_usable(id) && !self.is_foreign(id)
        });
        let open = Vec::from_iter(open.map(|(id, _)| id.clone()));
        let Some(node) = self.random.choice(open) else {
            return;
        };
        let metadata = json!({
            "labels": {"app": APP, names::TEMPLATE_HASH: self.solo.revision.to_string()},
            "annotations": {names::SURGE: "true"},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set, "uid": replica_set, "controller": true}],
        });
        let name = format!("{APP}-{}", self.kube.version);
        let start = if self.solo.ready_at.is_empty() {
            0
        } else {
            self.random.i64(0..40_000)
        };
        self.solo
            .ready_at
            .insert(name.clone(), self.aws.now + start);
        self.kube
            .create(
                "pods",
                &name,
                json!({"metadata": metadata, "spec": {"nodeName": node}}),
            )
            .unwrap();
    }

    fn note_excuses(&mut self) {
        let pods = self.solo_pods();
        if pods.iter().filter(|(_, pod)| is_ready(pod)).count() != 1 {
            self.solo.last_excuse = self.aws.now;
        }
        if self.rude.hinders(&[Write::PodPatch]) {
            self.solo.last_trouble = self.aws.now;
        }
    }

    pub fn note_pod_patch(&mut self, body: &Value) {
        self.count(if is_surged(body) {
            "surges"
        } else {
            "surged pods put back"
        });
    }

    /// The agent is telling this pod to leave.
    pub fn check_successor_came_first(&mut self, name: &str, pod: &Value) {
        let id = text(&pod["spec"]["nodeName"]);
        if !name.starts_with(APP) || !is_ready(pod) || !self.is_running(id) {
            return;
        }
        self.note_excuses();
        let delay = if self.rude.admission.is_some() {
            SLOWEST_WRITE
        } else {
            0
        };
        let is_excused = self.aws.now - self.solo.last_excuse <= LAST_LOOK + delay;
        if is_excused && is_surged(pod) {
            self.count("evictions that a successor came before");
        }
        let could_not_patch =
            !is_surged(pod) && self.aws.now - self.solo.last_trouble <= SLOWEST_WRITE * 2;
        self.promise(
            is_excused
                || could_not_patch
                || self.has_run_out(id, 34_000)
                || self.choices.forced.contains(id),
            format_args!("{name} left {id} before its successor was Ready"),
        );
    }

    /// A pod that no ReplicaSet has.
    pub fn orphan(&self) -> Option<String> {
        let mut pods = self.solo_pods().into_iter();
        let (name, _) =
            pods.find(|(_, pod)| is_surged(pod) || pod["metadata"]["ownerReferences"].is_null())?;
        Some(format!("{name} is left without a controller"))
    }
}
