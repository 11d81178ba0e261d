//! The promise that no eviction precedes the replacement that it waits for.

use std::collections::{BTreeMap, BTreeSet};

use poolwarden::internals::{Class, Fallible};
use serde_json::json;

use crate::faults::Link;
use crate::fleet::Fleet;
use crate::rudeness::Action;
use crate::scenario::{STEP, Sim};

const LAUNCH_PATIENCE: i64 = 180_000;
/// A lagging read can show the desired capacity of this long ago.
const STALEST_READ: i64 = 20_000;
/// Until a launch whose messages are lost has been found.
const SLOWEST_FIND: i64 = 80_000;
/// A third of a long hook's timeout.
const HEARTBEAT_PACE: i64 = 50_000;
const PERSON_COMES: i64 = 900_000;

/// What has really happened to the terminating instances. Times are on the clusters' clock.
#[derive(Default)]
pub struct Replacements {
    held: BTreeMap<String, Held>,
    /// By group: the desired capacity, and when it was last lower or higher.
    desired: BTreeMap<String, (usize, i64)>,
    /// By group: when its desired capacity fell at no instance's cost, until the agent has read that.
    /// Seen in one read with a later termination, it looks like that termination's decrement.
    unread_falls: BTreeMap<String, i64>,
    /// By group: when it last had more members than it wants, as while protection holds a scale-in up. The next to leave is not replaced.
    oversized_at: BTreeMap<String, i64>,
    /// The agent may not have learned what a refresh or a launch was doing.
    pub was_blind: bool,
    /// The new Nodes that have ended a wait.
    taken: BTreeSet<String>,
    pub cancelled_refreshes: usize,
    /// The last failed refresh that a person has tried again.
    retried: String,
}

struct Held {
    group: String,
    since: i64,
    /// It needs no replacement or has had one, or its drain had begun.
    may_drain: bool,
    /// A refresh has been running for long enough to be seen, or until the agent's wait was over.
    is_refreshed: bool,
    /// Since when its group has been seen to launch for it, or to try to.
    launched_at: Option<i64>,
    /// The agent stopped waiting before it could know of that.
    is_untried: bool,
    heartbeats_fail_since: Option<i64>,
}

impl Sim {
    pub fn follow_replacements(&mut self) {
        let now = self.kube.now;
        let reads = [
            Action::Refreshes,
            Action::Template,
            Action::Activities,
            Action::Groups,
            Action::Tagged,
        ];
        self.replacements.was_blind |= self.rude.breaks(&reads);
        for group in self.fleet.groups() {
            let desired = self.aws.group(group).desired;
            if self.active(group).len() > desired {
                self.replacements
                    .oversized_at
                    .insert(group.to_string(), now);
            }
            let oversized_at = self.replacements.oversized_at.get(*group).copied();
            let was_resized = now - self.note_capacity(group) < STALEST_READ
                || oversized_at.is_some_and(|at| now - at <= STEP)
                || self.replacements.unread_falls.contains_key(*group);
            let mut terminating = self.aws.members(group, "Terminating");
            terminating.extend(self.aws.members(group, "Terminating:Wait"));
            let held = &mut self.replacements.held;
            held.retain(|id, held| held.group != *group || terminating.contains(id));
            for id in &terminating {
                self.follow_held(id, group);
            }
            let mut usable = self.active(group);
            usable.retain(|id| self.is_usable(id));
            let has_to_spare = terminating.len() > desired.saturating_sub(usable.len());
            for id in &terminating {
                self.replacements.held.get_mut(id).unwrap().may_drain |=
                    was_resized || has_to_spare;
            }
        }
    }

    /// Gives the time of the desired capacity's last change.
    pub fn note_capacity(&mut self, group: &str) -> i64 {
        let desired = self.aws.group(group).desired;
        let has_fallen = (self.replacements.desired.get(group)).is_some_and(|was| desired < was.0);
        if has_fallen && self.active(group).len() <= desired {
            let falls = &mut self.replacements.unread_falls;
            falls.insert(group.to_owned(), self.kube.now);
        }
        let known = self.replacements.desired.entry(group.to_owned());
        let known = known.or_insert((desired, 0));
        if known.0 != desired {
            *known = (desired, self.kube.now);
        }
        known.1
    }

    pub fn note_group_read(&mut self) {
        let now = self.kube.now;
        let falls = &mut self.replacements.unread_falls;
        falls.retain(|_, fell_at| now - *fell_at < STALEST_READ);
    }

    /// A hook whose heartbeats keep failing cannot be counted on, so its pods may leave.
    pub fn note_heartbeat(&mut self, id: &str, answer: &Fallible) {
        let Some(held) = self.replacements.held.get_mut(id) else {
            return;
        };
        match answer {
            Err(failure) if failure.class != Class::Gone => {
                held.heartbeats_fail_since.get_or_insert(self.kube.now);
            }
            _ => held.heartbeats_fail_since = None,
        }
    }

    /// A new standalone agent that cannot read the hooks does not count on one.
    fn may_lack_hooks(&self) -> bool {
        self.fleet == Fleet::Standalone
            && self.faults.crashes > 0
            && (self.faults.failing > 0.0 || self.faults.is_out(Link::Aws, self.aws.now))
    }

    fn follow_held(&mut self, id: &str, group: &str) {
        let now = self.kube.now;
        let has_begun = self.kube.get("retirements", id).is_some_and(|stored| {
            stored["status"]["admission"].is_object()
                && ((self.doomed.contains_key(id) && !self.terms.replaces_first)
                    || self.is_due_for_repair(id))
        });
        let stored = self.kube.get("retirements", id);
        let has_gone_on =
            stored.is_some_and(|stored| stored["status"]["replacement"] == "NotTried");
        let fail_since = self
            .replacements
            .held
            .get(id)
            .and_then(|held| held.heartbeats_fail_since);
        let may_lack_hook = self.may_lack_hooks()
            || fail_since.is_some_and(|since| now - since >= HEARTBEAT_PACE - 1000);
        if may_lack_hook {
            self.note_unhooked(id);
        }
        let is_exempt = self.is_exempt(id) || may_lack_hook;
        let is_worn = self.is_expired(id) || self.is_due_for_repair(id);
        let known = self.aws.group(group);
        let is_refreshed =
            known.refreshes.iter().any(|one| one.is_active()) || self.rolled.contains(id);
        let last_launch = known.launches.first().map(|launch| launch.started);
        let held = self.replacements.held.entry(id.into()).or_insert(Held {
            group: group.into(),
            since: now,
            may_drain: false,
            is_refreshed: !self.doomed.contains_key(id) && !is_worn,
            launched_at: None,
            is_untried: false,
            heartbeats_fail_since: None,
        });
        // An admission can be stored after a termination that the agent has yet to hear of.
        held.may_drain |= has_begun || is_exempt;
        held.is_refreshed &= is_refreshed || now - held.since > self.terms.wait_for_replacement;
        // Admission can keep the first eviction from showing until a later launch has come.
        held.is_untried |= has_gone_on
            && now - held.since + 1000 >= LAUNCH_PATIENCE
            && held.launched_at.is_none_or(|at| now - at <= SLOWEST_FIND);
        if last_launch.is_some_and(|started| started - self.aws_lead >= held.since - 1000) {
            held.launched_at.get_or_insert(now);
        }
        let is_overdue = now - held.since > self.terms.wait_for_replacement + 5000;
        if held.is_refreshed && is_overdue && !held.may_drain && self.terms.wait_for_replacement > 0
        {
            self.count("moments in which a rollout's node kept its pods");
        }
    }

    /// Each Node that has become usable since an instance was terminated can end one wait.
    fn takes_a_new_node(&mut self, id: &str) -> bool {
        let held = &self.replacements.held[id];
        let of_group = |new: &&String| {
            let instance = self.aws.instances.get(*new);
            instance
                .is_some_and(|one| one.tags.get("aws:autoscaling:groupName") == Some(&held.group))
        };
        let joins = self.choices.usable_since.iter();
        let free = joins.filter(|(new, since)| {
            **since >= held.since - 2000 && of_group(new) && !self.replacements.taken.contains(*new)
        });
        let first = free
            .min_by_key(|(_, since)| **since)
            .map(|(new, _)| new.clone());
        first.is_some_and(|new| self.replacements.taken.insert(new))
    }

    /// The agent is telling a pod on this instance to leave.
    pub fn check_replacement_came_first(&mut self, id: &str) {
        self.count_places();
        self.follow_replacements();
        // A repair drains first, and the order may have come to nothing.
        let is_ordered_first = self.terms.replaces_first
            && self.doomed.contains_key(id)
            && !self.is_due_for_repair(id);
        self.promise(
            !(is_ordered_first && self.is_in_service(id) && !self.is_exempt(id)),
            format_args!("{id} was drained before its replacement was started"),
        );
        let patience = self.terms.wait_for_replacement;
        let Some(held) = self.replacements.held.get_mut(id) else {
            return;
        };
        let waited = self.kube.now - held.since + 1000;
        let is_sure = !self.replacements.was_blind;
        let has_timed_out = waited >= patience && !(held.is_refreshed && is_sure);
        let was_tried = !held.is_untried
            && held
                .launched_at
                .is_some_and(|at| self.kube.now - at > SLOWEST_FIND);
        let was_not_tried = waited >= LAUNCH_PATIENCE && !(was_tried && is_sure);
        let had_to_wait = !std::mem::replace(&mut held.may_drain, true);
        if patience == 0 || self.may_lapse || self.is_releasing() {
            return;
        }
        if !had_to_wait || self.takes_a_new_node(id) {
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

    /// Plays the person who forces a drain where the group launches only afterwards, but another launch has hidden that.
    pub fn force_overdue_drains(&mut self) {
        let overdue = self.kube.all("retirements").filter(|(id, stored)| {
            let held = self.replacements.held.get(*id);
            stored["status"]["replacement"] == "Overdue"
                && stored["spec"]["force"] != true
                && held.is_some_and(|held| self.kube.now - held.since > PERSON_COMES)
        });
        let overdue = Vec::from_iter(overdue.map(|(id, _)| id.clone()));
        if self.aws.launches_after_hooks {
            for id in overdue {
                self.count("overdue drains that a person forced");
                self.order(&id);
                self.force(&id);
                self.replacements.held.get_mut(&id).unwrap().may_drain = true;
            }
        }
    }

    /// Plays the person who tries a failed rollout again, once whatever kept its replacement away has been mended.
    pub fn retry_failed_rollout(&mut self) {
        let Some(pool) = self.kube.get("awsmachinepools", "web") else {
            return;
        };
        let state = crate::store::text(&pool["metadata"]["annotations"]["poolwarden.dev/rollout"]);
        let state: serde_json::Value = serde_json::from_str(state).unwrap_or_default();
        let failed = crate::store::text(&state["failed"]["id"]);
        if failed == self.replacements.retried
            || self.fleet == Fleet::Standalone
            || self.revisions.is_the_story
        {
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
