//! Which pods leave a node now, and how.

use super::pods::{Pods, Treatment};
use crate::model::action::WorkloadWrite;
use crate::model::api::drain_options::DrainOptions;
use crate::model::api::policy::{AtDeadline, Drain};
use crate::model::api::retirement::Blocker;
use crate::model::facts::workload::{Answer, Pod};
use crate::model::text::line;
use crate::model::time::{Span, Time, mins, secs};
use crate::plan::Plan;

/// Room for the delete call, and for the kubelet to report a pod's end.
const MARGIN: Span = secs(3);
const UNREACHABLE_GRACE: Span = secs(1);
const MOST_BLOCKERS: usize = 10;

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

/// What bounds one round of evictions.
pub struct Limits<'a> {
    pub settings: &'a Drain,
    pub drain_options: &'a DrainOptions,
    pub deadline: Option<Deadline>,
    pub timed_out: bool,
    pub evict: Evict,
    /// The kubelet has stopped reporting, and will never say that a pod has ended.
    pub unreachable: bool,
}

/// How a node stands after one round. An accepted eviction is not a gone pod.
#[derive(Debug, Default, PartialEq)]
pub struct Progress {
    pub remaining: i32,
    pub blockers: Vec<Blocker>,
    pub forced: bool,
}

impl Limits<'_> {
    fn may_force(&self) -> bool {
        self.settings.at_deadline == AtDeadline::DeletePods
    }

    /// The drain has timed out, or the pod's grace period would no longer fit before the deadline.
    fn is_overdue(&self, pod: &Pod, plan: &mut Plan) -> bool {
        self.timed_out
            || self
                .deadline
                .is_some_and(|deadline| plan.reached(last_moment(pod, deadline)))
    }

    /// Whether to stop waiting for a pod whose grace period ends at `end`.
    fn gives_up_on(&self, pod: &Pod, end: Time, plan: &mut Plan) -> bool {
        if self.unreachable {
            return plan.reached(end.min(end - pod.grace + UNREACHABLE_GRACE) + UNREACHABLE_GRACE);
        }
        self.timed_out && self.may_force() && plan.reached(end + MARGIN)
    }
}

impl Progress {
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

pub fn plan(pods: &Pods, limits: &Limits, plan: &mut Plan) -> Progress {
    let mut progress = Progress::default();
    let mut leaving = Vec::new();
    for pod in &pods.list {
        let treatment = pods.treatment(pod, limits.settings, limits.drain_options);
        match pod.meta.deletion {
            _ if treatment == Treatment::Skip => {}
            Some(end) if limits.gives_up_on(pod, end, plan) => {
                progress.forced |= !limits.unreachable
            }
            _ => leaving.push((pod, treatment)),
        }
    }
    leaving.sort_by_key(|(pod, treatment)| (treatment.order(), &pod.meta.key));
    let current_order = leaving.first().map(|(_, treatment)| treatment.order());
    let grace = if limits.unreachable {
        Some(UNREACHABLE_GRACE)
    } else {
        limits.drain_options.pod_grace
    };

    for (pod, treatment) in leaving {
        progress.remaining += 1;
        if let Some(end) = pod.meta.deletion {
            if plan.reached(end + MARGIN) {
                progress.block(pod, None, "still there after its grace period");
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
        let attempt = pods.attempts.get(&pod.meta.uid);
        match attempt.map(|attempt| &attempt.answer) {
            Some(Answer::Refused { budget, reason }) => progress.block(pod, budget.clone(), reason),
            Some(Answer::Silent(reason)) => progress.block(pod, None, reason),
            Some(Answer::Accepted) | None => {}
        }
        let has_its_turn =
            limits.evict == Evict::InOrder && Some(treatment.order()) == current_order;
        match attempt {
            Some(last) if is_forced && last.was_deletion && !plan.reached(pods.next_try(pod)) => {}
            // An eviction is always tried first.
            Some(last)
                if is_forced
                    && (last.was_deletion || matches!(last.answer, Answer::Refused { .. })) =>
            {
                progress.forced = true;
                plan.act(
                    WorkloadWrite::DeletePod {
                        pod: pod.clone(),
                        grace,
                    },
                    "out of time",
                );
            }
            _ if (is_overdue || has_its_turn) && plan.reached(pods.next_try(pod)) => {
                progress.forced |= matches!(treatment, Treatment::Await(_)) && !limits.unreachable;
                plan.act(
                    WorkloadWrite::Evict {
                        pod: pod.clone(),
                        grace,
                    },
                    "draining",
                );
            }
            _ => {}
        }
    }
    progress
}
