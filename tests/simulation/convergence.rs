//! What must be true once the faults have stopped, and once the policies are deleted.

use lab::aws::Instance;
use poolwarden::internals::names;

use crate::fleet::{Fleet, pool_of};
use crate::scenario::Sim;
use crate::store::{is_deleting, text};

impl Sim {
    /// What still differs from a settled fleet.
    pub fn unconverged(&self) -> Option<String> {
        let mut pairs = 0;
        for instance in self.aws.instances.values() {
            let Some(group) = instance.group.as_deref() else {
                continue;
            };
            if !self.fleet.groups().contains(&group) || instance.lifecycle == "Warmed:Stopped" {
                continue;
            }
            if let Some(problem) = self.problem_of(instance, pool_of(group)) {
                return Some(format!("{} is {problem}", instance.id));
            }
            pairs += usize::from(self.fleet != Fleet::Standalone);
        }
        if ["machines", "awsmachines"]
            .iter()
            .any(|plural| self.kube.all(plural).count() != pairs)
        {
            return Some("a pair has no member".into());
        }
        for (id, _) in self.kube.all("nodes") {
            if self.is_terminated(id) && !self.is_foreign(id) && self.was_seen(id) {
                return Some(format!("the Node of {id} is left"));
            }
        }
        for (id, retirement) in self.kube.all("retirements") {
            if retirement["status"]["finishedAt"].is_null() && !self.is_tagged_in_no_group(id) {
                return Some(format!("Retirement {id} is open: {}", retirement["status"]));
            }
        }
        self.orphan()
    }

    fn problem_of(&self, member: &Instance, pool: &str) -> Option<&'static str> {
        let pair = format!("{pool}-{}", member.id);
        let is_sound = |plural, name: &str| {
            self.kube.get(plural, name).is_some_and(|object| {
                !is_deleting(object) && object["spec"]["unschedulable"] != true
            })
        };
        if member.lifecycle != "InService" {
            return Some(member.lifecycle);
        }
        if !is_sound("nodes", &member.id) {
            return Some("cordoned, or has no Node");
        }
        if self
            .image_of(&member.id)
            .is_some_and(|image| image != self.image || self.flaw().is_some())
        {
            return Some("out of date, or of a bad image");
        }
        if self.has_taint(&member.id, names::OUTDATED) {
            return Some("tainted as outdated");
        }
        if self.is_ill(&member.id) || !member.events.is_empty() {
            return Some("not repaired, or still has maintenance ahead");
        }
        if self.fleet == Fleet::Standalone {
            return None;
        }
        if !is_sound("machines", &pair) || !is_sound("awsmachines", &pair) {
            return Some("not paired");
        }
        if self.kube.get("machines", &pair)?["status"]["conditions"].is_array() {
            return Some("not remediated");
        }
        if pool != "web" {
            return None;
        }
        let wanted =
            text(&self.kube.get("awsmachinepools", "web")?["spec"]["additionalTags"]["at"]);
        (member.tags.get("at").map_or("", String::as_str) != wanted).then_some("not tagged")
    }

    /// An object that still has a mark of ours.
    pub fn unreleased(&self) -> Option<String> {
        for plural in [
            "poolpolicies",
            "machines",
            "awsmachines",
            "awsmachinepools",
            "awsmanagedmachinepools",
            "machinepools",
        ] {
            for (name, object) in self.kube.all(plural) {
                let metadata = &object["metadata"];
                let mut annotations = metadata["annotations"].as_object().into_iter().flatten();
                let is_annotated = annotations.any(|(key, value)| {
                    key != names::RESTARTED_AT
                        && (key.contains(names::AGENT) || value == names::AGENT)
                });
                if is_annotated || metadata["finalizers"].to_string().contains(names::AGENT) {
                    return Some(format!("{plural}/{name} is left with {metadata}"));
                }
            }
        }
        self.orphan()
    }

    /// An instance that came and went while the agent was blind leaves nothing that shows its Node to be ours,
    /// and a detached one is no longer ours.
    fn was_seen(&self, id: &str) -> bool {
        self.kube.get("retirements", id).is_some_and(|retirement| {
            let status = &retirement["status"];
            status["phase"] == "Completed"
                && status["node"].is_string()
                && status["cause"] != "Detached"
        })
    }

    /// A standalone agent that has restarted takes a detached instance for a member in no group, which it never replaces.
    fn is_tagged_in_no_group(&self, id: &str) -> bool {
        self.fleet == Fleet::Standalone
            && self.is_running(id)
            && self.aws.instances[id].group.is_none()
    }
}
