//! Which pods leave a node, in what order, and how.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::model::action::WorkloadWrite;
use crate::model::api::drain_options::DrainOptions;
use crate::model::api::names::capi;
use crate::model::api::policy::{self, AtDeadline};
use crate::model::api::retirement::Blocker;
use crate::model::api::selector::Labels;
use crate::model::facts::drain_rule::{DrainRule, RuleTerm};
use crate::model::facts::workload::{Answer, Attempt, Pod};
use crate::model::text::line;
use crate::model::time::{Span, Time, mins, secs};
use crate::plan::Plan;

/// Room for the delete call, and for the kubelet to report a pod's end.
const MARGIN: Span = secs(3);
const SLOWEST_RETRY: Span = secs(5);
const UNREACHABLE_GRACE: Span = secs(1);

/// The pods on a node and what decides about them.
#[derive(Clone, Debug, Default)]
pub struct Pods {
    pub list: Vec<Arc<Pod>>,
    /// By pod UID.
    pub attempts: HashMap<String, Attempt>,
    /// The rules that match the Machine, by name.
    pub rules: Vec<Arc<DrainRule>>,
    pub namespace_labels: BTreeMap<String, Labels>,
    pub own_pod_uid: Option<String>,
}

pub struct Limits<'a> {
    pub settings: &'a policy::Drain,
    pub drain_options: &'a DrainOptions,
    /// The deadline, and when its clock began.
    pub deadline: Option<(Time, Time)>,
    pub timed_out: bool,
    /// Something else goes first; only pods that are out of time leave.
    pub held: bool,
    pub unreachable: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Progress {
    pub remaining: i32,
    pub blockers: Vec<Blocker>,
    pub forced: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    Skip,
    Await(&'static str),
    Evict { order: i64 },
}

impl Pods {
    fn treatment(&self, pod: &Pod, respect_do_not_disrupt: bool) -> Treatment {
        if pod.bound_to_node || pod.finished {
            return Treatment::Skip;
        }
        let no_labels = Labels::new();
        let namespace = self
            .namespace_labels
            .get(&pod.meta.key.namespace)
            .unwrap_or(&no_labels);
        let rule = self
            .rules
            .iter()
            .find(|rule| RuleTerm::any_match(&rule.spec.pods, &pod.meta.labels, namespace));
        let rule = rule.map(|rule| &rule.spec.drain);
        let label = pod.meta.label(capi::DRAIN).map(str::to_ascii_lowercase);
        match (label.as_deref(), rule.map(|rule| rule.behavior.as_str())) {
            (Some("skip"), _) => Treatment::Skip,
            (Some("wait-completed"), _) => Treatment::Await("its drain label says wait-completed"),
            (_, Some("Skip")) => Treatment::Skip,
            (_, Some("WaitCompleted")) => Treatment::Await("a MachineDrainRule says WaitCompleted"),
            _ if self.own_pod_uid.as_ref() == Some(&pod.meta.uid) => {
                Treatment::Evict { order: i64::MAX }
            }
            _ if pod.do_not_disrupt && respect_do_not_disrupt => {
                Treatment::Await("it is marked not to be disrupted")
            }
            _ => Treatment::Evict {
                order: rule.map_or(0, |rule| rule.order.into()),
            },
        }
    }

    /// The pods that stay on the node, whose volumes will therefore not detach.
    pub fn staying(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.list
            .iter()
            .filter(|pod| !pod.finished && self.treatment(pod, false) == Treatment::Skip)
    }

    /// Evictions are getting no answer, so we cannot act.
    pub fn are_unanswered(&self) -> bool {
        let mut attempts = self
            .list
            .iter()
            .filter(|pod| !pod.meta.is_deleting())
            .filter_map(|pod| self.attempts.get(&pod.meta.uid));
        attempts.any(|attempt| matches!(attempt.answer, Answer::Silent(_)))
    }

    /// When the pod may be tried again: never after an acceptance, and ever later after refusals.
    fn next_try(&self, pod: &Pod) -> Time {
        match self.attempts.get(&pod.meta.uid) {
            None => Time::default(),
            Some(Attempt {
                answer: Answer::Accepted,
                ..
            }) => Time::NEVER,
            Some(attempt) => attempt.at + secs(attempt.count).min(SLOWEST_RETRY),
        }
    }
}

impl Treatment {
    /// As in Cluster API, a pod that is waited for holds up every order above zero.
    fn order(self) -> i64 {
        if let Self::Evict { order } = self {
            order
        } else {
            0
        }
    }
}

/// The latest time to delete a pod that is to have its whole grace period.
fn last_moment(pod: &Pod, deadline: Time, since: Time) -> Time {
    let window = deadline - since;
    // Where the grace period never fitted, the budget and the pod share the time; two minutes go to the pod alone.
    deadline
        - if pod.grace + MARGIN <= window {
            pod.grace + MARGIN
        } else {
            (window / 2).max(mins(2))
        }
}

pub fn plan(pods: &Pods, limits: &Limits, plan: &mut Plan) -> Progress {
    let mut progress = Progress::default();
    let may_force = limits.settings.at_deadline == AtDeadline::DeletePods;
    let grace = limits
        .unreachable
        .then_some(UNREACHABLE_GRACE)
        .or(limits.drain_options.pod_grace);
    let mut leaving = Vec::new();
    for pod in &pods.list {
        let treatment = match pods.treatment(pod, limits.settings.respect_do_not_disrupt) {
            Treatment::Skip
                if limits.drain_options.daemon_sets_block
                    && !pod.finished
                    && pod.meta.controller_kind.as_deref() == Some("DaemonSet") =>
            {
                Treatment::Await("DaemonSet pods are set to block drains")
            }
            Treatment::Evict { .. }
                if limits.drain_options.local_data_blocks && pod.has_local_data =>
            {
                Treatment::Await("it has local data, which is set to block drains")
            }
            other => other,
        };
        let given_up = |end: Time, plan: &mut Plan| match (
            limits.unreachable,
            limits.timed_out && may_force,
        ) {
            (true, _) => {
                plan.reached(end.min(end - pod.grace + UNREACHABLE_GRACE) + UNREACHABLE_GRACE)
            }
            (false, timed_out) => timed_out && plan.reached(end + MARGIN),
        };
        match pod.meta.deletion {
            _ if treatment == Treatment::Skip => {}
            Some(end) if given_up(end, plan) => progress.forced |= !limits.unreachable,
            _ => leaving.push((pod, treatment)),
        }
    }
    leaving.sort_by_key(|(pod, treatment)| (treatment.order(), &pod.meta.key));
    let current_order = leaving.first().map(|(_, treatment)| treatment.order());
    for (pod, treatment) in leaving {
        progress.remaining += 1;
        let mut block = |budget: Option<String>, reason: &str| {
            progress.blockers.push(Blocker {
                pod: pod.meta.key.to_string(),
                budget,
                reason: line(reason, 200),
            });
        };
        if let Some(end) = pod.meta.deletion {
            if plan.reached(end + MARGIN) {
                block(None, "still there after its grace period");
            }
            continue;
        }
        let attempt = pods.attempts.get(&pod.meta.uid);
        let out_of_time = limits.timed_out
            || limits
                .deadline
                .is_some_and(|(at, since)| plan.reached(last_moment(pod, at, since)));
        // A node that has stopped reporting will never say that a pod has finished.
        let awaited = match treatment {
            Treatment::Await(why) if !(limits.unreachable || (out_of_time && may_force)) => {
                Some(why)
            }
            _ => None,
        };
        match (attempt.map(|attempt| &attempt.answer), awaited) {
            (_, Some(why)) => {
                block(None, why);
                continue;
            }
            (Some(Answer::Refused { budget, reason }), _) => block(budget.clone(), reason),
            (Some(Answer::Silent(reason)), _) => block(None, reason),
            _ => {}
        }
        let refused = attempt.filter(|attempt| {
            attempt.was_deletion || matches!(attempt.answer, Answer::Refused { .. })
        });
        if let Some(last) = refused.filter(|_| out_of_time && may_force) {
            if !last.was_deletion || plan.reached(pods.next_try(pod)) {
                progress.forced = true;
                plan.act(
                    WorkloadWrite::DeletePod {
                        pod: pod.clone(),
                        grace,
                    },
                    "out of time",
                );
            }
        } else if (out_of_time || (!limits.held && Some(treatment.order()) == current_order))
            && plan.reached(pods.next_try(pod))
        {
            progress.forced |= matches!(treatment, Treatment::Await(_)) && !limits.unreachable;
            plan.act(
                WorkloadWrite::Evict {
                    pod: pod.clone(),
                    grace,
                },
                "draining",
            );
        }
    }
    progress.blockers.truncate(10);
    progress
}

/// Removes the pods of an instance that is going down, whatever their budgets: they are lost either way.
/// Only once nothing can be running are they removed without the kubelet's word. Returns how many are left to do.
pub fn clear(pods: &Pods, powered_off: bool, plan: &mut Plan) -> i32 {
    let mut remaining = 0;
    for pod in pods
        .list
        .iter()
        .filter(|pod| !pod.bound_to_node && !pod.finished)
    {
        let cleared = pod.meta.deletion.is_some() && (!powered_off || pod.grace == Span::ZERO);
        if cleared {
            continue;
        }
        remaining += 1;
        let last = pods
            .attempts
            .get(&pod.meta.uid)
            .filter(|attempt| attempt.was_deletion);
        if last.is_none_or(|last| plan.reached(last.at + secs(1))) {
            plan.act(
                WorkloadWrite::DeletePod {
                    pod: pod.clone(),
                    grace: powered_off.then_some(Span::ZERO),
                },
                "the instance is down",
            );
        }
    }
    remaining
}
