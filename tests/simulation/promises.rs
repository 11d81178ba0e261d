//! The promises, checked against what is true in the world and not against what the agent believes.

use std::collections::BTreeMap;

use poolwarden::internals::{AwsWrite, HeldInstances, HookResult, Provision, Request, Verb, names};
use serde_json::Value;

use crate::fleet::Fleet;
use crate::revisions::Flaw;
use crate::rudeness::Action;
use crate::scenario::{DRAIN_TIMEOUT, OUR_HOOK, Sim};
use crate::store::text;

pub type Tally = BTreeMap<&'static str, u64>;

/// How far behind a watch can be: a silent connection, until its ping.
pub const LAST_LOOK: i64 = 12_000;

/// A run in which one of these never happened would prove nothing about it.
pub const EXERCISED: &[&str] = &[
    "Shared pools deleted",
    "crashes in a pool's deletion",
    "surges",
    "surged pods put back",
    "evictions that a successor came before",
    "departures that load balancers were ready for",
    "outdated instances retired",
    "unusable outdated instances retired",
    "canaries of a bad revision",
    "pods that a bad revision broke",
    "evictions for a bad revision where the group launches afterwards",
    "bad revisions that were reported",
    "reverts",
    "crashes while a canary is replaced",
    "crashes in a soak",
    "crashes after a canary",
    "repairs",
    "expired instances admitted",
    "scheduled changes without a message",
    "moments in which a rollout's node kept its pods",
    "admissions",
    "places given back early",
    "shared lists of pods",
    "chosen departures",
    "moments deep in a freeze",
    "Spot drains in a freeze or without a place",
    "evictions that their replacement came before",
    "drains that went on for a group that launches afterwards",
    "terminations ahead of the drain",
    "refreshes cancelled",
    "writes that admission hindered",
    "pods that kept coming back",
    "two-minute deadlines",
    "drains past their timeout",
    "root volumes replaced",
    "Nodes deleted in mid-drain",
    "standalone completions",
    "completions in a second pool",
    "EKS completions",
    "warm pool completions",
    "failed health checks",
    "completions",
    "terminations",
    "refreshes",
    "refused evictions",
    "pods deleted",
    "Nodes deleted",
    "crashes",
];

impl Sim {
    pub fn promise(&mut self, kept: bool, what: std::fmt::Arguments) {
        if !kept && self.broken.is_none() {
            self.tell(format_args!("BROKEN: {what}"));
            let what = what.to_string();
            for instance in self.aws.instances.values() {
                let (id, usable) = (&instance.id, self.choices.usable_since.get(&instance.id));
                let status = self
                    .kube
                    .get("retirements", id)
                    .map_or(&Value::Null, |stored| &stored["status"]);
                self.tell(format_args!(
                    "{id} of {:?} is {}, usable since {usable:?}: {status}",
                    instance.group, instance.lifecycle
                ));
                if what.contains(&instance.id) {
                    self.tell(format_args!(
                        "launched at {}, it has left {:?}, and is {} at {}",
                        instance.launched, instance.history, instance.lifecycle, self.aws.now
                    ));
                }
            }
            self.broken = Some(what);
        }
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn is_foreign(&self, id: &str) -> bool {
        self.aws.instances.get(id).is_some_and(|instance| {
            instance
                .tags
                .get("aws:autoscaling:groupName")
                .is_some_and(|group| group == "foreign")
        })
    }

    pub fn is_terminated(&self, id: &str) -> bool {
        self.aws
            .instances
            .get(id)
            .is_none_or(|instance| instance.power == "terminated")
    }

    /// A pod that lands on a node in spite of us, after the agent's last look, is beyond any drain.
    pub fn has_pods(&self, id: &str) -> bool {
        let has_timed_out = self
            .leaving
            .get(id)
            .is_some_and(|since| self.aws.now >= since + DRAIN_TIMEOUT);
        let recently = self.kube.stamp(-LAST_LOOK);
        let is_open = self
            .kube
            .get("nodes", id)
            .is_none_or(|node| node["spec"]["unschedulable"] != true)
            || self.rude.admission.is_some();
        let slipped_in = |name: &str, pod: &Value| {
            (is_open || name.starts_with("sticky"))
                && text(&pod["metadata"]["creationTimestamp"]) >= recently.as_str()
        };
        self.is_running(id)
            && self.kube.all("pods").any(|(name, pod)| {
                let may_stay = || {
                    name.starts_with("daemon")
                        || slipped_in(name, pod)
                        || (has_timed_out && self.keeps_coming_back(pod))
                };
                pod["spec"]["nodeName"] == id && !may_stay()
            })
    }

    /// The timeout has passed, or a Spot deadline is no more than `lead` away. Events give whole seconds.
    pub fn has_run_out(&self, id: &str, lead: i64) -> bool {
        let passed = |since: Option<&i64>, limit: i64| {
            since.is_some_and(|since| self.aws.now >= since + limit)
        };
        passed(self.leaving.get(id), DRAIN_TIMEOUT) || passed(self.reclaims.get(id), 119_000 - lead)
    }

    /// Its pods may be deleted.
    fn is_out_of_time(&self, id: &str, lead: i64) -> bool {
        (self.has_run_out(id, lead) && !self.holds) || self.choices.forced.contains(id)
    }

    pub fn check_node_deletion(&mut self, id: &str) {
        self.count("Nodes deleted");
        self.promise(
            self.is_terminated(id),
            format_args!("the Node of the live instance {id} was deleted"),
        );
    }

    pub fn check_kubernetes_write(&mut self, request: &Request) {
        self.note_leavers();
        let name = request.key.name.as_str();
        let node = self
            .kube
            .get("pods", name)
            .map(|pod| text(&pod["spec"]["nodeName"]).to_owned());
        let id = node
            .as_deref()
            .or(name.find("i-").map(|at| &name[at..]))
            .unwrap_or_default();
        self.promise(
            !self.is_foreign(id),
            format_args!("the foreign instance {id} was touched"),
        );
        let puts_back = request.verb == Verb::Merge
            && request.body["metadata"]["labels"][names::SURGED].is_null();
        if node.is_some() && self.is_running(id) && !puts_back {
            self.check_target_is_not("healthy", id);
            self.note_choice(id);
            self.check_replacement_came_first(id);
            self.check_rollout_may_evict(id);
        }
        self.note_rollout_state(&request.body);
        if self.is_due_for_repair(id)
            && self
                .kube
                .get("retirements", id)
                .is_some_and(|stored| stored["status"]["admission"].is_object())
        {
            self.leaving.entry(id.into()).or_insert(self.aws.now);
        }
        match (request.verb, request.kind.plural) {
            (Verb::Merge, "retirements") => self.check_admission(id, &request.body["status"]),
            (Verb::Merge, "nodes") if request.body["spec"]["unschedulable"] == true => {
                self.count_places();
                self.note_choice(id)
            }
            (Verb::Delete, "nodes") => self.check_node_deletion(id),
            (Verb::Create, "pods") if node.is_some() => self.promise(
                self.leaving.contains_key(id),
                format_args!("{name} was evicted from the healthy {id}"),
            ),
            (Verb::Delete, "pods") if node.is_some() => {
                self.count("pods deleted");
                self.promise(
                    !self.is_running(id) || self.is_out_of_time(id, 34_000),
                    format_args!("{name} was deleted from {id} against its budget"),
                );
            }
            (Verb::Delete, "machines" | "awsmachines") => {
                let left_alive =
                    self.aws.instances.get(id).is_some_and(|instance| {
                        instance.group.is_none() || self.returned.contains(id)
                    });
                self.promise(
                    self.is_terminated(id) || left_alive || self.is_releasing(),
                    format_args!("the pair of the member {id} was deleted"),
                );
            }
            _ => {}
        }
    }

    pub fn check_aws_write(&mut self, write: &AwsWrite) {
        self.note_leavers();
        match write {
            AwsWrite::Heartbeat(action) | AwsWrite::Complete(action, _) => {
                let id = action.instance.as_str();
                self.promise(
                    !self.is_foreign(id) && action.hook.starts_with("poolwarden"),
                    format_args!("another's hook {} was touched for {id}", action.hook),
                );
                let AwsWrite::Complete(_, result) = write else {
                    return;
                };
                self.count("completions");
                let member = &self.aws.instances[id];
                match self.fleet {
                    Fleet::Standalone => self.count("standalone completions"),
                    _ if &*action.group == "web" || action.hook != OUR_HOOK => {}
                    Fleet::Eks => self.count("EKS completions"),
                    _ if member.lifecycle.starts_with("Warmed") => {
                        self.count("warm pool completions")
                    }
                    _ => self.count("completions in a second pool"),
                }
                let ends = action.hook == OUR_HOOK
                    && self.aws.instances[id]
                        .actions
                        .iter()
                        .any(|pending| pending.hook == OUR_HOOK);
                if ends {
                    self.check_target_is_not("draining", id);
                }
                self.promise(
                    !ends || !self.has_pods(id) || self.is_out_of_time(id, 0),
                    format_args!("the hook of {id} was completed while it had pods"),
                );
                self.promise(
                    *result == HookResult::Continue
                        || (self.is_outdated(id) && (self.is_new(id) || self.is_exempt(id)))
                        || self
                            .flaw_of(id)
                            .is_some_and(|flaw| flaw != Flaw::BreaksPods),
                    format_args!("the healthy launch of {id} was abandoned"),
                );
            }
            AwsWrite::Terminate { instance, .. } => {
                let id = instance.as_str();
                self.count("terminations");
                if !self.doomed.contains_key(id)
                    && !self.is_due_for_repair(id)
                    && !self.is_expired(id)
                    && !self.is_of_deleted_pool(id)
                {
                    self.check_rollout_may_end(id);
                }
                self.count_places();
                self.note_choice(id);
                let group = self.aws.instances[id].group.clone();
                let is_held =
                    group.is_some_and(|name| self.aws.group(&name).hooks.contains_key(OUR_HOOK));
                let goes_first = is_held
                    && (self.terms.replaces_first
                        || self.was_full
                        || self.is_of_deleted_pool(id)
                        || self.is_expired(id)
                        || self.is_outdated(id));
                if self.has_pods(id) && !self.reclaims.contains_key(id) && goes_first {
                    self.count("terminations ahead of the drain");
                }
                self.promise(
                    !self.has_pods(id)
                        || self.reclaims.contains_key(id)
                        || goes_first
                        || !self.is_in_service(id)
                        || self.is_out_of_time(id, 0),
                    format_args!("{id} was terminated while it had pods"),
                );
            }
            AwsWrite::PutHook { group, .. } | AwsWrite::DeleteHook { group, .. } => self.promise(
                group != "foreign",
                format_args!("the foreign group's hooks were touched"),
            ),
            AwsWrite::Provision(write) if matches!(**write, Provision::StartRefresh { .. }) => {
                self.count("refreshes");
                self.promise(
                    !self.revisions.retires,
                    format_args!("a refresh was started under Retire"),
                );
                let is_frozen = self.is_deep_in_freeze();
                self.promise(
                    !is_frozen,
                    format_args!("a refresh was started in a freeze"),
                );
                let is_closed = self.terms.window > Some(self.kube.now);
                self.promise(
                    !is_closed,
                    format_args!("a refresh was started outside the window"),
                );
            }
            AwsWrite::Provision(write) if self.is_stopping(write) => {
                if self
                    .aws
                    .group("web")
                    .refreshes
                    .iter()
                    .any(|refresh| refresh.is_active())
                {
                    self.count("refreshes cancelled");
                    self.replacements.cancelled_refreshes += 1;
                }
            }
            AwsWrite::Provision(write) if self.is_for_deletion(write) => {}
            AwsWrite::Provision(_) => {
                self.promise(self.full, format_args!("a Shared pool was provisioned"))
            }
        }
    }

    /// A cancellation that is not for a newer change, so that another refresh may follow it.
    fn is_stopping(&self, write: &Provision) -> bool {
        let Provision::CancelRefresh { held, .. } = write else {
            return false;
        };
        let was_stopped = self.choices.was_stopped || self.terms.freeze.is_some();
        *held == HeldInstances::Leave || (self.full && was_stopped)
    }

    pub fn note_leavers(&mut self) {
        for instance in self.aws.instances.values() {
            let returns = instance.lifecycle.starts_with("Warmed")
                && self.kube.get("nodes", &instance.id).is_some();
            let leaves = instance.group.is_none()
                || instance.lifecycle.starts_with("Terminating")
                || instance.lifecycle.contains("RootVolume")
                || (!matches!(instance.power, "pending" | "running")
                    && !instance.lifecycle.starts_with("Warmed"));
            if returns || leaves {
                self.leaving
                    .entry(instance.id.clone())
                    .or_insert(self.aws.now);
            }
            if instance
                .actions
                .iter()
                .any(|action| action.hook == OUR_HOOK)
                && !instance.lifecycle.starts_with("Terminating")
                || instance.lifecycle.ends_with("Retained")
            {
                self.returned.insert(instance.id.clone());
            }
        }
    }

    pub fn check_world(&mut self) {
        self.note_leavers();
        // A heartbeat needs that action, and a read that has shown the instance.
        self.may_lapse |= self.rude.breaks(&[Action::Heartbeat, Action::Groups])
            || (self.fleet == Fleet::Standalone
                && self.rude.breaks(&[Action::Tagged, Action::Hooks]));
        for ending in std::mem::take(&mut self.aws.endings) {
            let lapsed = ending.timed_out
                && ending.hook.starts_with("poolwarden")
                && !self.is_foreign(&ending.instance)
                && !self.may_lapse;
            self.promise(
                !lapsed,
                format_args!("the hook {} of {} lapsed", ending.hook, ending.instance),
            );
        }
        let refreshes = self.aws.refreshes_started;
        let changes = self.changes + self.replacements.cancelled_refreshes;
        self.promise(
            refreshes <= changes,
            format_args!("{refreshes} refreshes for {changes} changes"),
        );
        let paired: Vec<&Value> = self
            .kube
            .all("awsmachines")
            .map(|(_, aws)| &aws["spec"]["providerID"])
            .collect();
        let twice = paired
            .iter()
            .enumerate()
            .any(|(index, id)| paired[..index].contains(id));
        self.promise(!twice, format_args!("an instance has two pairs"));
    }
}
