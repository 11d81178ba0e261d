//! Everyone else in the clusters: kubelets, the scheduler, budgets, and Cluster API's Machine controller.

use lab::kube::items;
use poolwarden::internals::names::node::STARTUP_TAINTS;
use poolwarden::internals::names::{OUTDATED, capi};
use poolwarden::internals::{Class, Detail, Failure, Fallible, Request, Verb};
use serde_json::{Value, json};

use crate::revisions::Flaw;
use crate::scenario::{Sim, WARMED_UP};
use crate::store::{is_deleting, text};

/// Each is also its pods' app: one that may lose a pod at a time, one that may lose none, a job, and one without a budget.
pub const APPS: [&str; 7] = ["shop", "shop", "shop", "db", "job", "free", "free"];

/// One tolerates every taint and likes its node, one is marked do-not-disrupt and never starts, and one has a finalizer.
pub const ODD_APPS: [&str; 3] = ["sticky", "stuck", "zombie"];
/// How long the pods of a deleted Node outlive it.
const POD_COLLECTION: i64 = 60_000;
/// A rollout's pods wait for this. Otherwise they would all be on the first Node, and a canary would have none.
const ALL_JOINED: i64 = WARMED_UP - 10_000;

fn has_annotation(object: &Value, prefix: &str) -> bool {
    object["metadata"]["annotations"]
        .as_object()
        .is_some_and(|annotations| annotations.keys().any(|key| key.starts_with(prefix)))
}

impl Sim {
    /// Nodes are named after their instances.
    pub fn is_running(&self, id: &str) -> bool {
        self.aws
            .instances
            .get(id)
            .is_some_and(|instance| instance.power == "running")
    }

    fn available(&self, app: &str) -> usize {
        let serving = self
            .kube
            .all("pods")
            .filter(|(_, pod)| pod["metadata"]["labels"]["app"] == app && !is_deleting(pod));
        serving.count()
    }

    pub fn remove_pod(&mut self, request: &Request) -> Fallible<Value> {
        let name = &request.key.name;
        let pod = self
            .kube
            .get("pods", name)
            .filter(|pod| !is_deleting(pod))
            .cloned();
        if let Some(pod) = &pod {
            self.check_successor_came_first(name, pod);
        }
        let answer = match request.verb {
            Verb::Create => self.evict(name, &request.body["deleteOptions"])?,
            _ => self.kube.delete("pods", name, &request.body)?,
        };
        if let Some(pod) = pod {
            self.note_told(&pod);
            self.note_moved_pod(&pod);
        }
        Ok(answer)
    }

    fn evict(&mut self, name: &str, options: &Value) -> Fallible<Value> {
        let app = self
            .kube
            .get("pods", name)
            .filter(|pod| !is_deleting(pod))
            .map(|pod| text(&pod["metadata"]["labels"]["app"]));
        if let Some(app) = app.filter(|app| {
            self.budgets_hold && (*app == "db" || (*app == "shop" && self.available(app) < 3))
        }) {
            let detail = Detail::Budget {
                name: app.into(),
                explanation: format!("{app} needs more healthy pods"),
            };
            let refusal = Failure {
                detail,
                ..Failure::new(Class::Throttled, "too many requests")
            };
            self.count("refused evictions");
            return Err(refusal);
        }
        self.kube.delete("pods", name, options).map(|_| json!({}))
    }

    fn add_pod(&mut self, app: &str, node: &str) {
        let annotations =
            json!({"karpenter.sh/do-not-disrupt": (app == "job" || app == "stuck").to_string()});
        let owners = json!([{"apiVersion": "apps/v1", "kind": if app == "daemon" { "DaemonSet" } else { "ReplicaSet" }, "name": app, "uid": app, "controller": true}]);
        let mut pod = json!({"metadata": {"labels": {"app": app}, "annotations": annotations, "ownerReferences": owners}, "spec": {"nodeName": node}});
        let is_broken = self.flaw_of(node) == Some(Flaw::BreaksPods);
        pod["status"] = json!({"conditions": [{"type": "Ready", "status": if is_broken { "False" } else { "True" }}]});
        if is_broken {
            self.note_broken_pod(app);
        }
        self.note_scheduled(app);
        match app {
            "zombie" => pod["metadata"]["finalizers"] = json!(["example.com/hold"]),
            "stuck" => pod["status"] = json!({"phase": "Pending"}),
            _ => {}
        }
        self.kube
            .create("pods", &format!("{app}-{}", self.kube.version), pod)
            .unwrap();
    }

    pub fn run_nodes(&mut self) {
        for id in std::mem::take(&mut self.aws.changed) {
            let ready = if self.is_running(&id) {
                "True"
            } else {
                "Unknown"
            };
            let _ = self.kube.patch(
                "nodes",
                &id,
                &json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}}),
            );
            let delay = self.random.i64(0..20_000);
            self.joins.entry(id).or_insert(self.aws.now + delay);
        }
        let due: Vec<String> = self
            .joins
            .iter()
            .filter(|(id, at)| **at <= self.aws.now && self.is_running(id))
            .filter(|(id, _)| !self.aws.instances[*id].lifecycle.starts_with("Warmed"))
            .filter(|(id, _)| self.flaw_of(id) != Some(Flaw::NeverJoins))
            .map(|(id, _)| id.clone())
            .collect();
        for id in due {
            let provider_id = if self.has_foreign_ids {
                format!("k3s://{id}")
            } else {
                self.aws.instances[&id].provider_id()
            };
            let mut node = json!({"spec": {"providerID": provider_id}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
            let keeps_taint = self.flaw_of(&id) == Some(Flaw::KeepsTaint);
            if keeps_taint
                || self.rude.has_bad_image
                || (self.aws.now > WARMED_UP && self.random.bool())
            {
                node["spec"]["taints"] =
                    json!([{"key": STARTUP_TAINTS[2], "effect": "NoSchedule"}]);
                let delay = self.random.i64(0..15_000);
                if !keeps_taint {
                    self.start_ups.insert(id.clone(), self.aws.now + delay);
                }
            }
            self.kube.create("nodes", &id, node).unwrap();
            self.add_pod("daemon", &id);
            self.joins.insert(id, i64::MAX);
        }
        let now = if self.rude.has_bad_image {
            0
        } else {
            self.aws.now
        };
        for (id, _) in self.start_ups.extract_if(.., |_, at| *at <= now) {
            let node = self.kube.get("nodes", &id).cloned().unwrap_or_default();
            let others = Vec::from_iter(
                items(&node["spec"]["taints"])
                    .iter()
                    .filter(|taint| taint["key"] != STARTUP_TAINTS[2]),
            );
            let _ = self
                .kube
                .patch("nodes", &id, &json!({"spec": {"taints": others}}));
        }
    }

    pub fn run_pods(&mut self) {
        if self.revisions.is_the_story && self.kube.now < ALL_JOINED {
            return;
        }
        let ends = |sim: &mut Self, pod: &Value| {
            let (node, app) = (
                text(&pod["spec"]["nodeName"]),
                text(&pod["metadata"]["labels"]["app"]),
            );
            let overdue = text(&pod["metadata"]["deletionTimestamp"]) <= sim.kube.stamp(0).as_str();
            let exits = if is_deleting(pod) {
                overdue || sim.random.u8(..4) == 0
            } else {
                app == "job" && (!sim.budgets_hold || sim.random.u8(..60) == 0)
            };
            let is_collected = sim.kube.get("nodes", node).is_none()
                && sim
                    .deleted_nodes
                    .get(node)
                    .is_none_or(|at| sim.aws.now > at + POD_COLLECTION);
            pod["metadata"]["deletionGracePeriodSeconds"] != 0
                && (is_collected || (sim.is_running(node) && exits))
        };
        let candidates = self.kube.all("pods").filter(|(name, pod)| {
            let node = text(&pod["spec"]["nodeName"]);
            name.starts_with("job")
                || is_deleting(pod)
                || (!node.is_empty() && self.kube.get("nodes", node).is_none())
        });
        for (name, pod) in candidates
            .map(|(name, pod)| (name.clone(), pod.clone()))
            .collect::<Vec<_>>()
        {
            if ends(self, &pod) {
                self.kube
                    .delete("pods", &name, &json!({"gracePeriodSeconds": 0}))
                    .unwrap();
            }
        }
        let chosen = APPS[self.random.usize(..APPS.len())];
        for app in APPS {
            // A rollout takes a controller that makes no pod for long to have been scaled down.
            if self.revisions.is_the_story || (self.budgets_hold && app == chosen) {
                self.schedule(app, APPS.iter().filter(|other| **other == app).count());
            }
        }
        for app in self.rude.odd_apps.clone() {
            self.schedule(app, 1);
        }
    }

    fn schedule(&mut self, app: &str, replicas: usize) {
        if self.available(app) >= replicas {
            return;
        }
        let home = self.sticky_node.clone().filter(|id| {
            app == "sticky" && self.is_running(id) && self.kube.get("nodes", id).is_some()
        });
        let open = self
            .kube
            .all("nodes")
            .filter(|(id, node)| node["spec"]["unschedulable"] != true && self.is_usable(id));
        let mut open: Vec<String> = open.map(|(id, _)| id.clone()).collect();
        let is_preferred = |id: &String| !self.has_taint(id, OUTDATED) && !self.is_foreign(id);
        if self.revisions.is_the_story && open.iter().any(is_preferred) {
            open.retain(is_preferred);
        }
        if app == "shop" {
            self.show_unschedulable(open.iter().all(|id| self.is_foreign(id)));
        }
        if let Some(node) = home.or_else(|| self.random.choice(open)) {
            self.add_pod(app, &node);
            if app == "sticky" {
                self.sticky_node = Some(node);
            }
        }
    }

    /// One more pod of `shop`, which fits on no other cluster's node.
    fn show_unschedulable(&mut self, is_full: bool) {
        if !is_full {
            let _ = self
                .kube
                .delete("pods", "unscheduled", &json!({"gracePeriodSeconds": 0}));
            return;
        }
        self.was_full = true;
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "shop", "uid": "shop", "controller": true});
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        let pod = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": ""}, "status": {"phase": "Pending", "conditions": [condition]}});
        let _ = self.kube.create("pods", "unscheduled", pod);
    }

    /// Like the real one, it deletes a deleted Machine's Node by name.
    pub fn run_machines(&mut self) {
        let is_due = |machine: &Value| {
            !self.paused
                && !has_annotation(machine, capi::PAUSED)
                && (is_deleting(machine) || machine["status"]["nodeRef"].is_null())
        };
        let due: Vec<_> = self
            .kube
            .all("machines")
            .filter(|(_, machine)| is_due(machine))
            .map(|(name, machine)| (name.clone(), machine.clone()))
            .collect();
        for (name, machine) in due {
            let infra = self.kube.get("awsmachines", &name).cloned();
            if !is_deleting(&machine) {
                let provider_id = infra
                    .filter(|infra| infra["status"]["ready"] == true)
                    .map(|infra| infra["spec"]["providerID"].clone())
                    .unwrap_or_default();
                let node = text(&provider_id)
                    .rsplit('/')
                    .next()
                    .filter(|id| self.kube.get("nodes", id).is_some());
                let status = json!({"infrastructureReady": provider_id.is_string(), "nodeRef": node.map(|name| json!({"name": name}))});
                let patch = json!({"metadata": {"finalizers": [capi::MACHINE_FINALIZER]}, "spec": {"providerID": provider_id}, "status": status});
                self.kube.patch("machines", &name, &patch).unwrap();
            } else if has_annotation(&machine, capi::PRE_DRAIN_PREFIX)
                || has_annotation(&machine, capi::PRE_TERMINATE_PREFIX)
            {
                continue;
            } else if infra.is_some() {
                self.kube
                    .delete("awsmachines", &name, &Value::Null)
                    .unwrap();
            } else {
                let node = text(&machine["status"]["nodeRef"]["name"]);
                if self.kube.delete("nodes", node, &Value::Null).is_ok() {
                    self.check_node_deletion(node);
                }
                self.kube
                    .patch(
                        "machines",
                        &name,
                        &json!({"metadata": {"finalizers": null}}),
                    )
                    .unwrap();
            }
        }
    }
}
