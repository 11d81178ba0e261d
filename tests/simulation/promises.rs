//! The promises, checked against what is true in the world and not against what the agent believes.

use std::collections::BTreeMap;

use poolwarden::internals::{AwsWrite, HookResult, Provision, Request, Verb, names};
use serde_json::Value;

use crate::scenario::{DRAIN_TIMEOUT, OUR_HOOK, Sim};
use crate::store::{is_deleting, text};

pub type Tally = BTreeMap<&'static str, u64>;

/// A run in which one of these never happened would prove nothing about it.
pub const EXERCISED: [&str; 7] = [
    "completions",
    "terminations",
    "refreshes",
    "refused evictions",
    "pods deleted",
    "Nodes deleted",
    "crashes",
];

impl Sim {
    fn promise(&mut self, kept: bool, what: std::fmt::Arguments) {
        if !kept && self.broken.is_none() {
            self.tell(format_args!("BROKEN: {what}"));
            self.broken = Some(what.to_string());
        }
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    fn is_foreign(&self, id: &str) -> bool {
        self.aws.instances.get(id).is_some_and(|instance| {
            instance
                .tags
                .get("aws:autoscaling:groupName")
                .is_some_and(|group| group == "foreign")
        })
    }

    fn is_terminated(&self, id: &str) -> bool {
        self.aws
            .instances
            .get(id)
            .is_none_or(|instance| instance.power == "terminated")
    }

    fn has_pods(&self, id: &str) -> bool {
        self.is_running(id)
            && self
                .kube
                .all("pods")
                .any(|(name, pod)| pod["spec"]["nodeName"] == id && !name.starts_with("daemon"))
    }

    /// The timeout has passed, or a Spot deadline is no more than `lead` away. Events give whole seconds.
    fn is_out_of_time(&self, id: &str, lead: i64) -> bool {
        let passed = |since: Option<&i64>, limit: i64| {
            since.is_some_and(|since| self.aws.now >= since + limit)
        };
        !self.holds
            && (passed(self.leaving.get(id), DRAIN_TIMEOUT)
                || passed(self.reclaims.get(id), 119_000 - lead))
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
        match (request.verb, request.kind.plural) {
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
                let detached = self
                    .aws
                    .instances
                    .get(id)
                    .is_some_and(|instance| instance.group.is_none());
                self.promise(
                    self.is_terminated(id) || detached || self.is_releasing(),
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
                let ends = action.hook == OUR_HOOK
                    && self.aws.instances[id]
                        .actions
                        .iter()
                        .any(|pending| pending.hook == OUR_HOOK);
                self.promise(
                    !ends || !self.has_pods(id) || self.is_out_of_time(id, 0),
                    format_args!("the hook of {id} was completed while it had pods"),
                );
                self.promise(
                    *result == HookResult::Continue,
                    format_args!("the healthy launch of {id} was abandoned"),
                );
            }
            AwsWrite::Terminate { instance, .. } => {
                let id = instance.as_str();
                self.count("terminations");
                self.promise(
                    self.doomed.contains_key(id),
                    format_args!("the healthy {id} was terminated"),
                );
                self.promise(
                    !self.has_pods(id)
                        || self.reclaims.contains_key(id)
                        || self.is_out_of_time(id, 0),
                    format_args!("{id} was terminated while it had pods"),
                );
            }
            AwsWrite::PutHook { group, .. } | AwsWrite::DeleteHook { group, .. } => self.promise(
                group == "web",
                format_args!("the foreign group's hooks were touched"),
            ),
            AwsWrite::Provision(write) if matches!(**write, Provision::StartRefresh { .. }) => {
                self.count("refreshes")
            }
            AwsWrite::Provision(_) => {
                self.promise(self.full, format_args!("a Shared pool was provisioned"))
            }
        }
    }

    fn note_leavers(&mut self) {
        let gone = self.aws.instances.values().filter(|instance| {
            instance.group.is_none()
                || instance.lifecycle.starts_with("Terminating")
                || !matches!(instance.power, "pending" | "running")
        });
        for instance in gone
            .filter(|instance| !self.leaving.contains_key(&instance.id))
            .collect::<Vec<_>>()
        {
            self.leaving.insert(instance.id.clone(), self.aws.now);
        }
    }

    pub fn check_world(&mut self) {
        self.note_leavers();
        for ending in std::mem::take(&mut self.aws.endings) {
            let lapsed = ending.timed_out
                && ending.hook.starts_with("poolwarden")
                && !self.is_foreign(&ending.instance);
            self.promise(
                !lapsed,
                format_args!("the hook {} of {} lapsed", ending.hook, ending.instance),
            );
        }
        let refreshes = self.aws.group("web").refreshes.len();
        let changes = self.changes;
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

    /// What still differs from a settled fleet.
    pub fn unconverged(&self) -> Option<String> {
        let members: Vec<_> = self
            .aws
            .instances
            .values()
            .filter(|instance| instance.group.as_deref() == Some("web"))
            .collect();
        for instance in &members {
            let (id, pair) = (&instance.id, format!("web-{}", instance.id));
            let is_sound = |plural, name: &str| {
                self.kube.get(plural, name).is_some_and(|object| {
                    !is_deleting(object) && object["spec"]["unschedulable"] != true
                })
            };
            let problem = match () {
                () if instance.lifecycle != "InService" => instance.lifecycle,
                () if !is_sound("machines", &pair) || !is_sound("awsmachines", &pair) => {
                    "not paired"
                }
                () if !is_sound("nodes", id) => "cordoned, or has no Node",
                () if instance
                    .template
                    .as_ref()
                    .is_some_and(|(.., data)| data["ImageId"] != self.image) =>
                {
                    "out of date"
                }
                () if instance.tags.get("at").map(String::as_str) != self.wanted_tag() => {
                    "not tagged"
                }
                () => continue,
            };
            return Some(format!("{id} is {problem}"));
        }
        let stray = ["machines", "awsmachines"]
            .into_iter()
            .any(|plural| self.kube.all(plural).count() != members.len());
        let was_member = |id: &&String| {
            self.aws
                .instances
                .get(*id)
                .is_none_or(|instance| instance.lifecycle != "InService")
        };
        let dead_node = self
            .kube
            .all("nodes")
            .map(|(id, _)| id)
            .filter(was_member)
            .find(|id| self.is_terminated(id) && !self.is_foreign(id) && self.was_seen(id));
        let open = self
            .kube
            .all("retirements")
            .find(|(_, retirement)| retirement["status"]["finishedAt"].is_null());
        (stray.then(|| "a pair has no member".to_owned()))
            .or(dead_node.map(|id| format!("the Node of {id} is left")))
            .or(open.map(|(id, retirement)| {
                format!("Retirement {id} is open: {}", retirement["status"])
            }))
    }

    /// An instance that came and went while the agent was blind leaves nothing that shows its Node to be ours.
    fn was_seen(&self, id: &str) -> bool {
        self.kube.get("retirements", id).is_some_and(|retirement| {
            retirement["status"]["phase"] == "Completed" && retirement["status"]["node"].is_string()
        })
    }

    pub fn unreleased(&self) -> Option<String> {
        let kinds = [
            "poolpolicies",
            "machines",
            "awsmachines",
            "awsmachinepools",
            "machinepools",
        ]
        .into_iter();
        let mut objects = kinds.flat_map(|plural| {
            self.kube
                .all(plural)
                .map(move |(name, object)| (plural, name, &object["metadata"]))
        });
        let marked = objects.find(|(.., metadata)| {
            let mut annotations = metadata["annotations"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, _)| *key != names::RESTARTED_AT);
            metadata["finalizers"].to_string().contains(names::AGENT)
                || annotations
                    .any(|(key, value)| key.contains(names::AGENT) || value == names::AGENT)
        });
        marked.map(|(plural, name, metadata)| format!("{plural}/{name} is left with {metadata}"))
    }
}
