//! The promises that concern a drain as a whole: that it ends, is in time, and does not go round in circles.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::cluster::APPS;
use crate::rudeness::{Action, Write};
use crate::scenario::{DRAIN_TIMEOUT, OUR_HOOK, Sim};
use crate::store::{is_deleting, text};

/// Every pod's.
const GRACE: i64 = 30_000;
/// What admission may add to the grace period, and the agent's margin.
const SLOWEST_DELETION: i64 = 38_000;
/// From the end of the storm until every watch and read has caught up.
const RECOVERY: i64 = 25_000;
/// From an empty node to its completed hook: a lagging read, the slowest poll and the slowest retry.
const RELEASE: i64 = 75_000;

/// What the agent that is now running has been told, and has done.
#[derive(Default)]
pub struct Life {
    /// When each instance's Spot warning reached it.
    warned: BTreeMap<String, i64>,
    /// By node and app: how many pods it has told to leave.
    told: BTreeMap<(String, String), usize>,
    /// By node: how often it has tried to cordon it.
    cordons: BTreeMap<String, usize>,
    /// The Nodes whose departure it has stopped, even if the uncordon has not landed.
    stopped: BTreeSet<String>,
    /// When each instance last waited for a replacement that the policy sets no time for.
    awaited: BTreeMap<String, i64>,
}

pub fn time(stamp: &Value) -> Option<i64> {
    Some(
        stamp
            .as_str()?
            .parse::<jiff::Timestamp>()
            .ok()?
            .as_millisecond(),
    )
}

fn place_of(pod: &Value) -> (String, String) {
    (
        text(&pod["spec"]["nodeName"]).into(),
        text(&pod["metadata"]["labels"]["app"]).into(),
    )
}

impl Sim {
    pub fn note_received(&mut self, body: &str) {
        if body.contains("Spot Instance Interruption")
            && let Some(id) = self.reclaims.keys().find(|id| body.contains(*id))
        {
            self.life.warned.entry(id.clone()).or_insert(self.aws.now);
        }
    }

    /// The cordon that this agent lifts may have been an earlier one's.
    pub fn note_uncordon_tried(&mut self, node: &str) {
        self.life.cordons.entry(node.to_owned()).or_insert(1);
        self.life.stopped.insert(node.to_owned());
    }

    /// A notice carries the drain on in a new Retirement, with a new count.
    pub fn note_withdrawal(&mut self, node: &str) {
        self.life.stopped.insert(node.to_owned());
    }

    /// In a pause a departure is stopped without an uncordon.
    pub fn note_stopped_departures(&mut self) {
        for (node, _) in self.life.told.keys() {
            let stored = self.kube.get("retirements", node);
            if stored.is_some_and(|stored| stored["status"]["phase"] == "Queued") {
                self.life.stopped.insert(node.clone());
            }
        }
    }

    pub fn note_cordon_tried(&mut self, node: &str) {
        *self.life.cordons.entry(node.to_owned()).or_default() += 1;
    }

    /// Whether the agent has cleared the node of this pod's app so often that it may give up.
    pub fn keeps_coming_back(&self, pod: &Value) -> bool {
        self.life
            .told
            .get(&place_of(pod))
            .is_some_and(|told| *told >= 3)
    }

    pub fn note_told(&mut self, pod: &Value) {
        let (node, app) = place_of(pod);
        if !self.is_running(&node) {
            return;
        }
        // An instance that lives on is drained anew each time.
        let drains = 1 + self.aws.instances.get(&node).map_or(0, |instance| {
            instance
                .history
                .iter()
                .filter(|(state, _)| *state == "InService" || state.ends_with("Retained"))
                .count()
        });
        let most = 3
            * APPS.iter().filter(|other| **other == app).count().max(1)
            * if self.returned.contains(&node) {
                drains
            } else {
                1
            };
        // The count begins again when a cordon lands late, or anew.
        let most = if self.life.cordons.get(&node) != Some(&1)
            || self.life.stopped.contains(&node)
            || self.rude.admission.is_some_and(|(write, _)| {
                matches!(
                    write,
                    Write::NodePatch | Write::NodeLabel | Write::NodeAnnotation
                )
            }) {
            most * self
                .life
                .cordons
                .get(&node)
                .map_or(2, |tries| (*tries).clamp(2, 4))
        } else {
            most
        };
        let told = self
            .life
            .told
            .entry((node.clone(), app.clone()))
            .or_default();
        *told += 1;
        let told = *told;
        if told == 3 && app == "sticky" {
            self.count("pods that kept coming back");
        }
        self.promise(
            told <= most,
            format_args!("{told} pods of {app} were told to leave {node}"),
        );
    }

    /// `calm_since` is when the links and the agent's life became steady. Admission and AWS may be as rude as ever.
    pub fn check_drains(&mut self, calm_since: i64) {
        let steady = self.aws.now - calm_since - RECOVERY;
        self.check_stops(steady);
        for (id, heard) in self.life.warned.clone() {
            let is_held = self
                .aws
                .instances
                .get(&id)
                .is_some_and(|one| one.lifecycle != "Terminating:Proceed");
            if steady >= 0
                && self.aws.now - heard > RECOVERY
                && self.aws.now % 5000 < 500
                && self.knows_members()
                && is_held
                && self.is_running(&id)
            {
                self.check_not_delayed(&id);
            }
        }
        if self.holds {
            return;
        }
        for (id, warned) in self.reclaims.clone() {
            if steady >= 0 && (1000..1500).contains(&(self.aws.now - (warned + 120_000 - GRACE))) {
                self.check_told_in_time(&id);
            }
        }
        if self.aws.now % 5000 < 500 && !self.rude.hinders(&[Write::Retirement]) {
            for id in self
                .kube
                .all("retirements")
                .map(|(id, _)| id.clone())
                .collect::<Vec<_>>()
            {
                self.check_ended(&id, steady);
            }
        }
    }

    fn knows_members(&self) -> bool {
        !(self.rude.breaks(&[Action::Groups, Action::Tagged])
            || (self.has_foreign_ids && self.rude.breaks(&[Action::Instances])))
    }

    fn check_told_in_time(&mut self, id: &str) {
        let is_stored = self.kube.get("retirements", id).is_some_and(|retirement| {
            retirement["spec"]["causes"]
                .to_string()
                .contains("SpotInterruption")
        });
        let was_heard = self
            .life
            .warned
            .get(id)
            .is_some_and(|at| self.aws.now - at > RECOVERY);
        let would_accept = !self.rude.hinders(&[Write::PodDeletion, Write::PodRemoval]);
        let is_held = self.aws.instances[id].lifecycle != "Terminating:Proceed";
        if !((is_stored || was_heard)
            && self.knows_members()
            && would_accept
            && is_held
            && self.is_running(id))
        {
            return;
        }
        self.count("two-minute deadlines");
        let is_late = |pod: &Value| {
            let place = place_of(pod);
            let is_new = time(&pod["metadata"]["creationTimestamp"]) > Some(self.kube.now - 8000);
            place.0 == id
                && place.1 != "daemon"
                && !is_deleting(pod)
                && !is_new
                && !self.keeps_coming_back(pod)
        };
        let late = self
            .kube
            .all("pods")
            .find(|(_, pod)| is_late(pod))
            .map(|(name, _)| name.clone());
        self.promise(
            late.is_none(),
            format_args!("{late:?} was not told to leave {id} in time"),
        );
    }

    fn check_ended(&mut self, id: &str, steady: i64) {
        let status = &self.kube.get("retirements", id).unwrap()["status"];
        if !status["finishedAt"].is_null() || !self.is_running(id) {
            return;
        }
        let age = |field: &str| time(&status[field]).map(|at| (self.kube.now - at).min(steady));
        let (mut started, drained) = (age("drainStartedAt"), age("drainedAt"));
        // A rollout waits also where the policy waits for no other.
        if self.terms.wait_for_replacement == 0 && status["replacement"] == "Awaited" {
            self.life.awaited.insert(id.into(), self.kube.now);
        }
        if let Some(at) = self.life.awaited.get(id) {
            started = started.min(Some(self.kube.now - at));
        }
        let is_held = self.aws.instances[id]
            .actions
            .iter()
            .any(|action| action.hook == OUR_HOOK && self.aws.now - action.begins > RELEASE);
        let is_undecided = status["phase"] == "Pending";
        // The clock of a drain that has begun stands while it waits for a replacement.
        let waited = match text(&status["replacement"]) {
            "" | "NotNeeded" => 0,
            "Overdue" => return,
            _ => self.terms.wait_for_replacement,
        };
        if started.is_some() && status["outcome"] == "Forced" {
            self.count("drains past their timeout");
        }
        let is_endless = drained.is_none()
            && !is_undecided
            && started > Some(DRAIN_TIMEOUT + GRACE + SLOWEST_DELETION + waited);
        self.promise(!is_endless, format_args!("the drain of {id} does not end"));
        let has_lost_sight = self.faults.crashes > 0 && self.rude.breaks(&[Action::Tagged]);
        let needed = [Action::Groups, Action::Complete, Action::Hooks];
        let can_complete = !has_lost_sight && !self.rude.breaks(&needed);
        self.promise(
            !(is_held && can_complete && drained > Some(RELEASE)),
            format_args!("the drained {id} is kept waiting"),
        );
    }
}
