//! The promise that no eviction precedes the replacement that it waits for.

use std::collections::BTreeMap;

use serde_json::json;

use crate::fleet::Fleet;
use crate::rudeness::Action;
use crate::scenario::Sim;

const LAUNCH_PATIENCE: i64 = 180_000;
/// A lagging read can show the desired capacity of this long ago.
const STALEST_READ: i64 = 20_000;

/// What has really happened to the terminating instances. Times are on the clusters' clock.
#[derive(Default)]
pub struct Replacements {
    held: BTreeMap<String, Held>,
    /// By group: the desired capacity, and when it was last lower or higher.
    desired: BTreeMap<String, (usize, i64)>,
    /// The agent may not have learned what a refresh or a launch was doing.
    was_blind: bool,
    pub cancelled_refreshes: usize,
    /// The last failed refresh that a person has tried again.
    retried: String,
}

struct Held {
    since: i64,
    /// It needs no replacement or has had one, or its drain had begun.
    may_drain: bool,
    /// A refresh has been running all the while.
    is_refreshed: bool,
    launches_failed: bool,
}

impl Sim {
    pub fn follow_replacements(&mut self) {
        let now = self.kube.now;
        let reads = [
            Action::Refreshes,
            Action::Template,
            Action::Activities,
            Action::Groups,
        ];
        self.replacements.was_blind |= self.rude.breaks(&reads) || self.faults.failing > 0.0;
        for group in self.fleet.groups() {
            let desired = self.aws.group(group).desired;
            let is_refreshed = self
                .aws
                .group(group)
                .refreshes
                .iter()
                .any(|one| one.is_active());
            let known = self.replacements.desired.entry((*group).to_owned());
            let known = known.or_insert((desired, 0));
            if known.0 != desired {
                *known = (desired, now);
            }
            let was_resized = now - known.1 < STALEST_READ;
            let mut terminating = self.aws.members(group, "Terminating");
            terminating.extend(self.aws.members(group, "Terminating:Wait"));
            if terminating.is_empty() {
                continue;
            }
            let mut usable = self.active(group);
            usable.retain(|id| self.is_usable(id));
            let lacking = desired.saturating_sub(usable.len());
            let joins = usable
                .iter()
                .filter_map(|id| self.choices.usable_since.get(id));
            let last_join = joins.max().copied().unwrap_or(0);
            for id in &terminating {
                let has_begun = self.kube.get("retirements", id).is_some_and(|stored| {
                    stored["status"]["admission"].is_object() && !self.terms.replaces_first
                });
                let is_exempt = !self.is_usable(id)
                    || self.choices.excused.contains(id)
                    || self.returned.contains(id)
                    || self.reclaims.contains_key(id);
                let held = self.replacements.held.entry(id.clone()).or_insert(Held {
                    since: now,
                    may_drain: has_begun,
                    is_refreshed: !self.doomed.contains_key(id),
                    launches_failed: true,
                });
                held.is_refreshed &= is_refreshed;
                held.launches_failed &= self.aws.launches_fail && !self.aws.launches_after_hooks;
                held.may_drain |= is_exempt
                    || was_resized
                    || terminating.len() > lacking
                    || last_join >= held.since - 2000;
            }
        }
    }

    /// The agent is telling a pod on this instance to leave.
    pub fn check_replacement_came_first(&mut self, id: &str) {
        self.count_places();
        self.follow_replacements();
        let is_ordered = self.doomed.contains_key(id);
        let is_serving = self.aws.instances[id].lifecycle == "InService";
        let is_plain = self.is_usable(id)
            && !self.choices.excused.contains(id)
            && !self.returned.contains(id)
            && !self.reclaims.contains_key(id)
            && self.aws.instances[id].group.is_some();
        self.promise(
            !(self.terms.replaces_first && is_ordered && is_serving && is_plain),
            format_args!("{id} was drained before its replacement was started"),
        );
        let Some(held) = self.replacements.held.get_mut(id) else {
            return;
        };
        let (waited, patience) = (
            self.kube.now - held.since + 1000,
            self.terms.wait_for_replacement,
        );
        let is_sure = !self.replacements.was_blind;
        let has_timed_out = waited >= patience && !(held.is_refreshed && is_sure);
        let was_not_tried = waited >= LAUNCH_PATIENCE && !(held.launches_failed && is_sure);
        let had_to_wait = !std::mem::replace(&mut held.may_drain, true);
        if patience == 0 || self.may_lapse || self.is_releasing() {
            return;
        }
        if !had_to_wait {
            return self.count("evictions that their replacement came before");
        }
        self.count(if self.aws.launches_after_hooks {
            "drains that went on for a group that launches afterwards"
        } else {
            "drains that went on without their replacement"
        });
        self.promise(
            has_timed_out || was_not_tried,
            format_args!("a pod left {id} after {waited} ms, before its replacement was usable"),
        );
    }

    /// Plays the person who tries a failed rollout again, once whatever kept its replacement away has been mended.
    pub fn retry_failed_rollout(&mut self) {
        let Some(pool) = self.kube.get("awsmachinepools", "web") else {
            return;
        };
        let state = crate::store::text(&pool["metadata"]["annotations"]["poolwarden.dev/rollout"]);
        let state: serde_json::Value = serde_json::from_str(state).unwrap_or_default();
        let failed = crate::store::text(&state["failed"]["id"]);
        if failed == self.replacements.retried || self.fleet == Fleet::Standalone {
            return;
        }
        self.replacements.retried = failed.to_owned();
        self.count("rollouts that failed for lack of a replacement");
        // A group that launches only afterwards needs the time in which that shows.
        let drain = json!({"spec": {"drain": {"waitForReplacement": "240s"}}});
        self.kube.patch("poolpolicies", "web", &drain).unwrap();
        self.restart();
    }
}
