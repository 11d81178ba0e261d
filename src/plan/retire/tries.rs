//! What a drain has asked of each pod, and of each controller that puts pods on its node.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::model::action::{Action, WorkloadWrite};
use crate::model::facts::workload::{Answer, Pod};
use crate::model::time::{Span, Time, secs};
use crate::plan::Plan;

const SLOWEST_RETRY: Span = secs(5);
/// Every call has ended by then, and every accepted one shows.
const LONGEST_CALL: Span = secs(60);

/// So many controllers that had no pod here at first have one evicted at once. More than that is a loop under changing names.
const MOST_LATE_MAKERS: usize = 3;

/// The tries at removing the pods of one node.
#[derive(Clone, Debug, Default)]
pub struct Tries {
    /// By pod UID.
    pub evictions: HashMap<String, Attempt>,
    pub deletions: HashMap<String, Attempt>,
    makers: HashMap<String, Maker>,
    /// The pods that have been asked to leave and are not on the receipt yet, by UID.
    uncounted: BTreeMap<String, Arc<Pod>>,
    has_seen_pods: bool,
    cordoned_at: Option<Time>,
}

/// The tries at removing one pod in one way.
#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub first_at: Time,
    pub retry_at: Time,
    pub count: i64,
    /// The last one. `None` while the first is awaited.
    pub answer: Option<Answer>,
}

/// The pods of one controller.
#[derive(Clone, Debug, Default)]
struct Maker {
    most_at_once: usize,
    /// It had no pod in the first list.
    came_late: bool,
    /// The UIDs of those that we have asked to leave.
    asked: HashSet<String>,
}

impl Attempt {
    /// Even an accepted one is tried again, for as long as the pod is not terminating.
    pub fn answered(&mut self, answer: Answer, now: Time) {
        self.retry_at = now
            + if answer == Answer::Accepted {
                SLOWEST_RETRY
            } else {
                secs(self.count).min(SLOWEST_RETRY)
            };
        self.answer = Some(answer);
    }

    pub fn is_refused(&self) -> bool {
        matches!(self.answer, Some(Answer::Refused { .. }))
    }
}

/// Whether the list has the pod, and it is not terminating.
pub fn stays(pod: &Pod, pods: &[Arc<Pod>]) -> bool {
    pods.iter()
        .any(|listed| listed.meta.uid == pod.meta.uid && !listed.meta.is_deleting())
}

/// Whether a first try, or another, may be made now.
pub fn is_due(attempt: Option<&Attempt>, plan: &mut Plan) -> bool {
    attempt.is_none_or(|attempt| plan.reached(attempt.retry_at))
}

impl Tries {
    /// Pods that came back to a Node which could not be cordoned say nothing about their controllers.
    pub fn follow_cordon(&mut self, cordoned_at: Option<Time>) {
        if std::mem::replace(&mut self.cordoned_at, cordoned_at) != cordoned_at {
            self.makers.clear();
            self.has_seen_pods = false;
        }
    }

    /// The pods that were asked to leave, and that this list is the first to show leaving.
    pub fn departures(&self, pods: &[Arc<Pod>]) -> impl Iterator<Item = &Arc<Pod>> {
        self.uncounted
            .values()
            .filter(move |asked| !stays(asked, pods))
    }

    /// For after the pass that has counted those.
    pub fn forget_departures(&mut self, pods: &[Arc<Pod>]) {
        self.uncounted.retain(|_, asked| stays(asked, pods));
    }

    pub fn see(&mut self, pods: &[Arc<Pod>]) {
        // A surged pod and its successor are one replica, so the surged ones are counted apart.
        let mut counts: HashMap<(&str, bool), usize> = HashMap::new();
        for pod in pods
            .iter()
            .filter(|pod| !pod.meta.is_deleting() && !pod.finished)
        {
            *counts
                .entry((&pod.maker, pod.surged.is_some()))
                .or_default() += 1;
        }
        for ((name, _), count) in counts {
            let maker = self.makers.entry(name.to_owned()).or_insert(Maker {
                came_late: self.has_seen_pods,
                ..Maker::default()
            });
            maker.most_at_once = maker.most_at_once.max(count);
        }
        self.has_seen_pods = true;
    }

    pub fn note(&mut self, action: &Action, now: Time) {
        let (attempts, pod) = match action {
            Action::Workload(WorkloadWrite::Evict { pod, .. }) => (&mut self.evictions, pod),
            Action::Workload(WorkloadWrite::DeletePod { pod, .. }) => (&mut self.deletions, pod),
            _ => return,
        };
        let attempt = attempts.entry(pod.meta.uid.clone()).or_insert(Attempt {
            first_at: now,
            retry_at: now,
            count: 0,
            answer: None,
        });
        attempt.count += 1;
        attempt.retry_at = now + LONGEST_CALL;
        if !pod.meta.is_deleting() {
            self.uncounted.insert(pod.meta.uid.clone(), pod.clone());
        }
        self.makers
            .entry(pod.maker.clone())
            .or_default()
            .asked
            .insert(pod.meta.uid.clone());
    }

    /// Whether a pod of this controller has been asked to leave.
    pub fn has_asked(&self, maker: &str) -> bool {
        self.makers
            .get(maker)
            .is_some_and(|maker| !maker.asked.is_empty())
    }

    /// Whether ever new controllers are putting pods on the node, as when each pod has a Job of its own.
    pub fn is_one_of_a_stream(&self, pod: &Pod) -> bool {
        let is_new = self
            .makers
            .get(&pod.maker)
            .is_none_or(|maker| maker.came_late && maker.asked.is_empty());
        is_new
            && self
                .makers
                .values()
                .filter(|maker| maker.came_late && !maker.asked.is_empty())
                .count()
                >= MOST_LATE_MAKERS
    }

    /// How often the node has been cleared of this pod's controller before it came. Zero once it has been asked itself.
    pub fn rounds_before(&self, pod: &Pod) -> usize {
        match self.makers.get(&pod.maker) {
            Some(maker) if !maker.asked.contains(&pod.meta.uid) => {
                maker.asked.len() / maker.most_at_once.max(1)
            }
            _ => 0,
        }
    }
}
