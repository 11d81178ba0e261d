//! The promises about rollouts: what a bad revision may cost, that it is reported, and that only outdated instances are replaced.

use std::collections::BTreeSet;

use lab::kube::items;
use poolwarden::internals::names;
use serde_json::{Value, json};

use crate::drains::time;
use crate::fleet::Fleet;
use crate::revisions::Flaw;
use crate::scenario::Sim;
use crate::store::text;

/// For how long a departure can still begin on what was known before a change: a read that is young enough and lags, and a slow write.
const LAST_DEPARTURE: i64 = 70_000;
/// Longer than any failure takes to show, in a group that launches only after the hook too.
const PERSON_COMES: i64 = 1_200_000;

/// What the last change or restart has cost. Times are on AWS's clock.
#[derive(Default)]
pub struct Try {
    since: i64,
    /// Until then, the departures of an earlier rollout may begin.
    overlap_until: i64,
    /// The usable instances that the agent has ended for it.
    ended: BTreeSet<String>,
    /// Those that it has ended, or that a refresh has taken, whose pods have been told to leave.
    drained: BTreeSet<String>,
    /// By node and app: the pods that have left and have no successor yet.
    moving: BTreeSet<(String, String)>,
    /// Those whose hooks a new standalone agent may not have known.
    unhooked: BTreeSet<String>,
    /// A pod that has moved from its first node cannot start.
    is_exposed: bool,
    /// A node has left while it was not clear for which change, and may have been the canary.
    has_unknown_canary: bool,
    /// Since when a policy's status has said that it has failed.
    failed_since: Option<i64>,
}

impl Sim {
    pub fn begin_try(&mut self, image: &str) {
        let now = self.aws.now;
        let mut members = self
            .rolled_groups()
            .iter()
            .flat_map(|group| self.active(group));
        let was_rolling =
            members.any(|id| self.is_outdated(&id)) || now < self.last_try.overlap_until;
        self.tell(format_args!("a new try at {image}"));
        self.last_try = Try {
            since: now,
            overlap_until: now + if was_rolling { LAST_DEPARTURE } else { 0 },
            ..Try::default()
        };
    }

    /// It has, or lately had, another image than its pool, or a restart may be owed for it.
    pub fn is_outdated(&self, id: &str) -> bool {
        let Some(image) = self.image_of(id) else {
            return false;
        };
        let history = &self.revisions.history;
        let oldest = self.aws.now - LAST_DEPARTURE;
        let current = history
            .iter()
            .rposition(|(_, since)| *since < oldest)
            .unwrap_or(0);
        // A restart takes in every instance that is there when the agent hears of it.
        // Under Refresh that is by the agent's clock.
        let ahead = if self.revisions.retires {
            0
        } else {
            (self.kube.now - self.aws.now).max(0)
        };
        let is_restarted = self.revisions.restarted_at.is_some_and(|at| {
            self.aws.instances[id].launched <= at.max(self.restart_noted_at) + ahead
        });
        // Nothing tells any more what a version had that was pruned before the agent could store it.
        let instance = &self.aws.instances[id];
        let overtaken_at = instance
            .group
            .as_deref()
            .and_then(|group| self.revisions.overtaken_at.get(group));
        let is_forgotten =
            self.revisions.retires && overtaken_at.is_some_and(|at| instance.launched <= *at);
        is_restarted || is_forgotten || history[current..].iter().any(|(wanted, _)| wanted != image)
    }

    fn is_on_bad_try(&self) -> bool {
        self.revisions.is_the_story
            && self.flaw().is_some()
            && self.aws.now >= self.last_try.overlap_until
    }

    /// The agent is ending an instance for no reason but its rollout.
    pub fn check_rollout_may_end(&mut self, id: &str) {
        let is_usable = self.is_usable(id);
        let may_be_ended =
            self.is_outdated(id) && (self.revisions.retires || !is_usable || self.is_new(id));
        self.promise(
            may_be_ended,
            format_args!("the healthy {id} was terminated"),
        );
        self.promise(
            self.terms.window <= Some(self.kube.now),
            format_args!("{id} was rolled outside the window"),
        );
        self.rolled.insert(id.into());
        self.count(if is_usable {
            "outdated instances retired"
        } else {
            "unusable outdated instances retired"
        });
        self.last_try.has_unknown_canary |= self.aws.now < self.last_try.overlap_until;
        if !is_usable || !self.is_in_service(id) || !self.is_on_bad_try() || self.is_new(id) {
            return;
        }
        let is_first = self.last_try.ended.is_empty();
        let is_known = !self.last_try.ended.insert(id.into());
        // A node without pods, or whose pods have gone to good nodes, shows nothing of this flaw.
        let is_hidden = self.flaw() == Some(Flaw::BreaksPods) && !self.last_try.is_exposed;
        // A canary whose replacement comes out of a warm pool has tried nothing.
        let is_free = is_first || is_known || is_hidden || self.fleet == Fleet::WarmPool;
        self.promise(
            is_free,
            format_args!("a bad revision has cost a second node, {id}"),
        );
        self.count("canaries of a bad revision");
    }

    /// The agent is telling a pod on this instance to leave.
    pub fn check_rollout_may_evict(&mut self, id: &str) {
        let instance = &self.aws.instances[id];
        let is_taken = instance.lifecycle.starts_with("Terminating")
            && !self.doomed.contains_key(id)
            && !self.is_exempt(id);
        let began = self.leaving.get(id).copied().unwrap_or(self.aws.now);
        let is_its_own =
            is_taken && began >= self.last_try.overlap_until.max(self.last_try.since + 1000);
        // A good instance that was on its way when the image changed is somewhere to go.
        let has_place = self.choices.usable_since.iter().any(|(new, since)| {
            *since + self.aws_lead >= began - 2000 && self.flaw_of(new).is_none()
        });
        // So is one out of the warm pool.
        let has_place = has_place
            || (self.fleet == Fleet::WarmPool && instance.group.as_deref() == Some("batch"));
        let cannot_hold = self.last_try.unhooked.contains(id)
            || self.may_lapse
            || self.replacements.was_blind
            || self.is_releasing();
        if !self.is_on_bad_try()
            || self.flaw() == Some(Flaw::BreaksPods)
            || !is_its_own
            || has_place
            || cannot_hold
        {
            return;
        }
        self.last_try.drained.insert(id.into());
        let most = usize::from(self.aws.launches_after_hooks);
        self.promise(
            self.last_try.drained.len() <= most,
            format_args!("a bad revision has cost the pods of {id}"),
        );
        self.count("evictions for a bad revision where the group launches afterwards");
    }

    pub fn note_unhooked(&mut self, id: &str) {
        self.last_try.unhooked.insert(id.into());
    }

    /// A pod of this app has been made on a node that breaks it.
    pub fn note_broken_pod(&mut self, app: &str) {
        let [canary] = Vec::from_iter(&self.last_try.ended)[..] else {
            return;
        };
        let status = self
            .kube
            .get("retirements", canary)
            .map_or(&Value::Null, |stored| &stored["status"]);
        // Where the agent has recorded nothing, it should have.
        let workloads = items(&status["workloads"]);
        let has_moved = workloads.is_empty()
            || workloads
                .iter()
                .any(|workload| workload["controller"] == app && workload["notReady"] == 0);
        // An instance that is lost before its drain has shown the agent nothing.
        if has_moved
            && status["drainStartedAt"].is_string()
            && !self.last_try.has_unknown_canary
            && self
                .last_try
                .moving
                .contains(&(canary.clone(), app.to_owned()))
        {
            self.last_try.is_exposed = true;
            self.count("pods that a bad revision broke");
        }
    }

    /// Its successor is the next pod of that app.
    pub fn note_moved_pod(&mut self, pod: &Value) {
        let made = time(&pod["metadata"]["creationTimestamp"]);
        let was_settled = made < Some(self.last_try.since - self.aws_lead)
            && pod["status"]["conditions"][0]["status"] == "True";
        if was_settled {
            let (node, app) = (
                text(&pod["spec"]["nodeName"]),
                text(&pod["metadata"]["labels"]["app"]),
            );
            self.last_try.moving.insert((node.into(), app.into()));
        }
    }

    pub fn note_scheduled(&mut self, app: &str) {
        self.last_try.moving.retain(|(_, own)| own != app);
    }

    /// The agent is storing a rollout's state.
    pub fn note_rollout_state(&mut self, body: &Value) {
        let state = text(&body["metadata"]["annotations"][names::ROLLOUT_STATE]);
        let Some(asked) = self
            .revisions
            .restarted_at
            .filter(|asked| state.contains(&asked.to_string()))
        else {
            return;
        };
        let stored = ["awsmachinepools", "poolpolicies"]
            .iter()
            .flat_map(|plural| self.kube.all(plural));
        let mentions = |text: &str| text.matches(&asked.to_string()).count();
        let noted: usize = stored
            .map(|(_, object)| {
                mentions(text(
                    &object["metadata"]["annotations"][names::ROLLOUT_STATE],
                ))
            })
            .sum();
        if noted < self.rolled_groups().len() {
            self.restart_noted_at = self.aws.now;
        }
    }

    pub fn rollout_reports(&self) -> impl Iterator<Item = &Value> {
        let pools = self
            .kube
            .all("poolpolicies")
            .flat_map(|(_, policy)| items(&policy["status"]["pools"]));
        pools.map(|pool| &pool["rollout"])
    }

    pub fn canary_phase(&self) -> Option<&str> {
        let rolling = self
            .rollout_reports()
            .find(|report| report["phase"] == "Rolling");
        rolling.map(|report| text(&report["canary"]))
    }

    /// For the tally, which shows that crashes come at every step.
    pub fn count_crash(&mut self) {
        match self.canary_phase() {
            Some("Replacing") => self.count("crashes while a canary is replaced"),
            Some("Soaking") => self.count("crashes in a soak"),
            Some("Passed") => self.count("crashes after a canary"),
            _ => {}
        }
    }

    /// Plays the person who reverts a bad image once it is reported, and who tries a good one again once all else has been mended.
    pub fn mend_rollout(&mut self, calm_since: i64) {
        let now = self.aws.now;
        let is_failed = self.rollout_reports().any(|report| {
            report["phase"] == "Failed" || report["groups"].to_string().contains("no instance left")
        });
        self.last_try.failed_since = self
            .last_try
            .failed_since
            .or(Some(now))
            .filter(|_| is_failed);
        let has_failed = self
            .last_try
            .failed_since
            .is_some_and(|since| now - since > 60_000);
        if self.flaw().is_none() {
            if has_failed && (self.revisions.retires || self.revisions.is_the_story) {
                self.count("good revisions that were tried again");
                // A group that launches only afterwards needs the time in which that shows.
                self.change_policies(json!({"spec": {"drain": {"waitForReplacement": "240s"}}}));
                self.restart();
            }
            return;
        }
        let is_done = self
            .rollout_reports()
            .all(|report| report["phase"] == "Done");
        if has_failed {
            self.count("bad revisions that were reported");
        } else if now - calm_since.max(self.last_try.since) > PERSON_COMES {
            let is_serving = |id: &String| self.is_in_service(id);
            let has_cost = !self.last_try.ended.iter().all(is_serving)
                && (self.flaw() != Some(Flaw::BreaksPods) || self.last_try.is_exposed);
            let is_refreshed = self
                .aws
                .group("web")
                .refreshes
                .iter()
                .any(|refresh| refresh.is_active());
            self.promise(
                !has_cost && !is_refreshed,
                format_args!("a bad revision was not reported"),
            );
        } else if !is_done || now - self.last_try.since < 120_000 {
            return;
        }
        self.revert();
    }

    /// What a story's policies say beyond the others'.
    pub fn rollout_terms(&mut self) -> Value {
        let strategy = if self.revisions.retires {
            "Retire"
        } else {
            "Refresh"
        };
        let timeouts: &[&str] = if self.revisions.is_the_story {
            &["150s", "300s"]
        } else {
            &["15m"]
        };
        let timeout = self.random.choice(timeouts);
        json!({"rollout": {"strategy": strategy, "soak": "30s"}, "hooks": {"launchTimeout": timeout}})
    }
}
