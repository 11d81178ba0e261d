//! Which pods leave a node now, and how.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::pods::{Pods, Treatment};
use super::tries::{Attempt, Tries, is_due};
use crate::model::action::WorkloadWrite;
use crate::model::api::drain_options::DrainOptions;
use crate::model::api::policy::{AtDeadline, Drain};
use crate::model::api::retirement::Blocker;
use crate::model::facts::workload::{Answer, Pod};
use crate::model::text::line;
use crate::model::time::{Span, Time, mins, secs};
use crate::plan::Plan;

/// Room for the delete call, and for the kubelet to report a pod's end.
pub const MARGIN: Span = secs(3);
const UNREACHABLE_GRACE: Span = secs(1);
const MOST_BLOCKERS: usize = 10;

/// How long an eviction may take to work before a pod that is out of time is deleted.
const EVICTION_PATIENCE: Span = secs(2);
/// Admission may hold a deletion for this long before the grace period begins.
const SLOWEST_ADMISSION: Span = secs(35);
/// A controller that has put its pods back this often is left alone until they are out of time, and then asked once more.
const ROUNDS: usize = 2;
const COMES_BACK: &str =
    "its controller keeps putting pods on the node; does it tolerate the cordon?";

/// When AWS will act, drained or not. The nearer of two is the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline {
    pub at: Time,
    /// When its clock began.
    pub since: Time,
}

/// Which pods may be told to leave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evict {
    InOrder,
    /// Something else goes first.
    OverdueOnly,
}

/// By UID: the pods that stay for a surge until they are out of time, with the reason if it is worth telling.
pub type Held = BTreeMap<String, Option<String>>;

/// What bounds one round of evictions.
pub struct Limits<'a> {
    pub settings: &'a Drain,
    pub drain_options: &'a DrainOptions,
    pub deadline: Option<Deadline>,
    /// How long ago the drain timed out, on its own clock.
    pub overtime: Option<Span>,
    pub evict: Evict,
    /// The kubelet has stopped reporting, and will never say that a pod has ended.
    pub unreachable: bool,
}

/// How a node stands after one round. An accepted eviction is not a gone pod.
#[derive(Debug, Default, PartialEq)]
pub struct Progress {
    pub remaining: i32,
    /// Those that hold the drain up, or that it has given up on.
    pub blockers: Vec<Blocker>,
    pub forced: bool,
    /// Why there may be more pods than these.
    pub unseen: Option<String>,
}

impl Limits<'_> {
    fn may_force(&self) -> bool {
        self.settings.at_deadline == AtDeadline::DeletePods
    }

    /// The drain has timed out, or the pod's grace period would no longer fit before the deadline.
    pub fn is_overdue(&self, pod: &Pod, plan: &mut Plan) -> bool {
        self.overtime.is_some()
            || self
                .deadline
                .is_some_and(|deadline| plan.reached(last_moment(pod, deadline)))
    }

    /// Nobody will say that such a pod has ended.
    fn is_past_reporting(&self, pod: &Pod, plan: &mut Plan) -> bool {
        self.unreachable
            && pod.meta.deletion.is_some_and(|end| {
                plan.reached(end.min(end - pod.grace + UNREACHABLE_GRACE) + UNREACHABLE_GRACE)
            })
    }

    /// The timeout ends the drain: whatever a pod does, it is waited for only until its grace period has passed too.
    fn gives_up_on(&self, pod: &Pod, tries: &Tries, plan: &mut Plan) -> bool {
        let Some(overtime) = self.overtime else {
            return false;
        };
        // Under Hold too: no budget has kept such a pod, and no wait will end its coming back.
        if !pod.meta.is_deleting() && tries.rounds_before(pod) > ROUNDS {
            return true;
        }
        if !self.may_force() {
            return false;
        }
        let grace_ends =
            plan.now - overtime + self.drain_options.pod_grace.unwrap_or(pod.grace) + MARGIN;
        let is_hopeless = match pod.meta.deletion {
            Some(end) => plan.reached(end + MARGIN),

            None => {
                tries
                    .deletions
                    .get(&pod.meta.uid)
                    .is_some_and(|deletion| deletion.answer.is_some())
                    && plan.reached(grace_ends)
            }
        };
        // A pod that has only just come is still asked once.
        let was_asked = pod.meta.is_deleting() || tries.evictions.contains_key(&pod.meta.uid);
        is_hopeless || (was_asked && plan.reached(grace_ends + SLOWEST_ADMISSION))
    }

    fn grace(&self) -> Option<Span> {
        if self.unreachable {
            Some(UNREACHABLE_GRACE)
        } else {
            self.drain_options.pod_grace
        }
    }
}

impl Progress {
    /// Makes the pod a blocker if there is something to say about it.
    fn name(&mut self, pod: &Pod, tries: &Tries) {
        let uid = &pod.meta.uid;
        let deletion = tries
            .deletions
            .get(uid)
            .filter(|deletion| deletion.answer.is_some());
        match deletion.or(tries.evictions.get(uid)) {
            _ if pod.meta.is_deleting() => {
                self.block(pod, None, "still there after its grace period")
            }
            Some(Attempt {
                answer: Some(Answer::Refused { budget, reason }),
                ..
            }) => self.block(pod, budget.clone(), reason),
            Some(attempt) if attempt.count > 1 || tries.deletions.contains_key(uid) => self.block(
                pod,
                None,
                "it has been told to leave, and is not terminating",
            ),
            None if tries.rounds_before(pod) >= ROUNDS => self.block(pod, None, COMES_BACK),
            _ => {}
        }
    }
    fn block(&mut self, pod: &Pod, budget: Option<String>, reason: &str) {
        if self.blockers.len() < MOST_BLOCKERS {
            self.blockers.push(Blocker {
                pod: pod.meta.key.to_string(),
                budget,
                reason: line(reason, 200),
            });
        }
    }
}

/// The latest time to delete a pod that is to have its whole grace period.
fn last_moment(pod: &Pod, deadline: Deadline) -> Time {
    let window = deadline.at - deadline.since;
    if pod.grace + MARGIN <= window {
        return deadline.at - (pod.grace + MARGIN);
    }
    // Where the grace period never fitted, the budget and the pod share the time; two minutes go to the pod alone.
    deadline.at - (window / 2).max(mins(2))
}

pub fn plan(pods: &Pods, held: &Held, limits: &Limits, plan: &mut Plan) -> Progress {
    let mut progress = Progress::default();
    let mut leaving = Vec::new();
    let mut left_behind = Vec::new();
    for pod in &pods.list {
        match pods.treatment(pod, limits.settings, limits.drain_options, plan) {
            Treatment::Skip | Treatment::Ourselves => {}
            Treatment::OurReplica => {
                if limits.evict == Evict::InOrder
                    && !pod.meta.is_deleting()
                    && pods.tries.rounds_before(pod) < ROUNDS
                {
                    evict(pod, &pods.tries, limits.grace(), plan);
                }
            }
            _ if limits.is_past_reporting(pod, plan) => {}
            _ if limits.gives_up_on(pod, &pods.tries, plan) => left_behind.push(pod),
            treatment => leaving.push((pod, treatment)),
        }
    }
    leaving.sort_by_key(|(pod, treatment)| (treatment.order(), &pod.meta.key));
    // A controller whose pods keep coming back would hold up every later order.
    let current_order = leaving
        .iter()
        .find(|(pod, _)| pods.tries.rounds_before(pod) < ROUNDS)
        .map(|(_, treatment)| treatment.order());
    for (pod, treatment) in leaving {
        progress.remaining += 1;
        let has_its_turn =
            limits.evict == Evict::InOrder && Some(treatment.order()) == current_order;
        if let Some(end) = pod.meta.deletion {
            if plan.reached(end + MARGIN) {
                progress.name(pod, &pods.tries);
            }
            continue;
        }
        let is_overdue = limits.is_overdue(pod, plan);
        let is_forced = is_overdue && limits.may_force();
        if let Treatment::Await(why) = treatment
            && !is_forced
            && !limits.unreachable
        {
            progress.block(pod, None, why);
            continue;
        }
        if !is_overdue && let Some(reason) = held.get(&pod.meta.uid) {
            if let Some(reason) = reason {
                progress.block(pod, None, reason);
            }
            continue;
        }
        progress.name(pod, &pods.tries);
        if pods.tries.rounds_before(pod) >= ROUNDS + usize::from(is_overdue) {
            continue;
        }
        if !is_overdue && pods.tries.is_one_of_a_stream(pod) {
            progress.block(pod, None, COMES_BACK);
            continue;
        }
        if is_forced && has_eviction_failed(pod, &pods.tries, plan) {
            progress.forced = true;
            if is_due(pods.tries.deletions.get(&pod.meta.uid), plan) {
                plan.act(
                    WorkloadWrite::DeletePod {
                        pod: pod.clone(),
                        grace: limits.grace(),
                    },
                    "out of time",
                );
            }
        } else if is_overdue || has_its_turn {
            progress.forced |= matches!(treatment, Treatment::Await(_)) && !limits.unreachable;
            evict(pod, &pods.tries, limits.grace(), plan);
        }
    }
    if let Some(failure) = &pods.failure {
        let has_waited = limits.may_force()
            && limits
                .overtime
                .is_some_and(|overtime| plan.reached(plan.now - overtime + SLOWEST_ADMISSION));
        progress.forced |= has_waited;
        progress.unseen = (!has_waited).then(|| failure.clone());
    }
    for pod in left_behind {
        progress.forced = true;
        progress.name(pod, &pods.tries);
    }
    progress
}

pub fn evict(pod: &Arc<Pod>, tries: &Tries, grace: Option<Span>, plan: &mut Plan) {
    if is_due(tries.evictions.get(&pod.meta.uid), plan) {
        plan.act(
            WorkloadWrite::Evict {
                pod: pod.clone(),
                grace,
            },
            "draining",
        );
    }
}

/// An eviction is always tried first. Whatever its answer, it has failed if the pod is not terminating soon after.
fn has_eviction_failed(pod: &Pod, tries: &Tries, plan: &mut Plan) -> bool {
    match tries.evictions.get(&pod.meta.uid) {
        Some(eviction) => {
            eviction.is_refused() || plan.reached(eviction.first_at + EVICTION_PATIENCE)
        }
        None => {
            plan.wake_at(plan.now + EVICTION_PATIENCE);
            false
        }
    }
}
