//! What the answers to a retirement's writes mean. A refused eviction is no error.

use std::sync::Arc;

use super::pods::Pods;
use super::starved::BudgetSelectors;
use super::tries::Tries;
use crate::model::action::{Action, AwsWrite, WorkloadWrite};
use crate::model::api::retirement::{CauseKind, Record, Status};
use crate::model::facts::milestone::Milestone;
use crate::model::facts::target_group::TargetRead;
use crate::model::facts::workload::{Answer, Pod};
use crate::model::failure::{Class, Detail, Fallible};
use crate::model::time::Time;
use crate::plan::Plan;

/// What this process has learned during one drain. Losing it costs a few repeated calls at most.
#[derive(Clone, Debug, Default)]
pub struct DrainMemory {
    pub tries: Tries,
    /// The pods that have been told to leave.
    pub evicted: Vec<Arc<Pod>>,
    pub staying_volumes: Option<Vec<String>>,
    /// When AWS last took a completion.
    pub completed_at: Option<Time>,
    pub budgets: BudgetSelectors,
    pub heartbeats: Heartbeats,
    pub targets: Option<TargetRead>,
    has_started: bool,
    /// The causes for which the end of the drain has been announced.
    announced: Vec<CauseKind>,
}

/// How the heartbeats for an instance are going.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Heartbeats {
    #[default]
    Answered,
    FailingSince(Time),
    Denied,
}

/// What the next pass has to know of one write.
#[derive(Debug)]
pub enum Lesson {
    Eviction(Arc<Pod>, Answer),
    Deletion(Arc<Pod>, Answer),
    HookCompleted(String),
    TerminationRequested,
    StayingVolumes(Vec<String>),
    Budgets(BudgetSelectors),
    Targets(TargetRead),
    /// With the class of its failure.
    Heartbeat(Option<Class>),
}

/// Admission can answer with any status, so no status says that the cluster is away. Its watches say that.
fn answer(result: Fallible) -> Answer {
    let Err(failure) = result else {
        return Answer::Accepted;
    };
    match (&failure.detail, failure.class) {
        (Detail::Budget { name, explanation }, _) => Answer::Refused {
            budget: Some(name.clone()),
            reason: format!("the budget {explanation}"),
        },
        // The pod has gone, or has been replaced. If not, it is still listed and is tried again.
        (_, Class::Gone | Class::Conflict) => Answer::Accepted,
        _ => Answer::Refused {
            budget: None,
            reason: failure.to_string(),
        },
    }
}

/// `None` if what the write did shows in a cache. An error is retried.
pub fn lesson(action: &Action, result: Fallible) -> Fallible<Option<Lesson>> {
    Ok(Some(match action {
        Action::Workload(WorkloadWrite::Evict { pod, .. }) => {
            Lesson::Eviction(pod.clone(), answer(result))
        }
        Action::Workload(WorkloadWrite::DeletePod { pod, .. }) => {
            Lesson::Deletion(pod.clone(), answer(result))
        }
        // "No active action" may mean "not yet", so only the end of the wait stops the tries.
        Action::Aws(AwsWrite::Complete(action, _)) => {
            result.map(|()| Lesson::HookCompleted(action.hook.clone()))?
        }
        Action::Aws(AwsWrite::Terminate { .. }) => result.map(|()| Lesson::TerminationRequested)?,
        _ => return result.map(|()| None),
    }))
}

/// What listeners hear of a write that no status will tell them.
pub fn milestone(action: &Action, result: &Fallible) -> Option<Milestone> {
    let failed = result
        .as_ref()
        .is_err_and(|failure| !matches!(failure.class, Class::Gone | Class::Conflict));
    match action {
        Action::Aws(AwsWrite::Complete(..))
            if result
                .as_ref()
                .is_err_and(|failure| failure.class != Class::Gone) =>
        {
            Some(Milestone::CompletionFailed)
        }
        Action::Aws(AwsWrite::Complete(..)) if result.is_ok() => Some(Milestone::HookCompleted),
        _ if failed && action.is_cordon() => Some(Milestone::CordonFailed),
        _ => None,
    }
}

impl DrainMemory {
    /// What is stored of a drain that has ended, an earlier agent has announced.
    pub fn resume(stored: Option<&Record>) -> Self {
        let ended = stored.filter(|record| record.status.outcome.is_some());
        Self {
            announced: ended
                .iter()
                .flat_map(|record| &record.spec.causes)
                .map(|cause| cause.kind)
                .collect(),
            ..Self::default()
        }
    }

    /// The causes, besides the one that led the drain, for which its end is yet to be announced. Each is given once.
    pub fn further_causes(
        &mut self,
        before: &Status,
        status: &Status,
        acting: &[CauseKind],
    ) -> Vec<CauseKind> {
        if status.outcome.is_none() || status.node.is_none() {
            if status.cordoned_at.is_none() || before.outcome.is_some() {
                self.announced.clear();
            }
            // A cause that asks for a cordon alone has been announced with that.
            if status.is_cordon_only() && !before.is_cordon_only() {
                self.announced.extend(status.cause);
            }
            return Vec::new();
        }
        if before.outcome.is_none() {
            self.announced.extend(status.cause);
        }
        let mut further = Vec::new();
        for kind in acting {
            if !self.announced.contains(kind) {
                self.announced.push(*kind);
                further.push(*kind);
            }
        }
        further
    }

    pub fn learn(&mut self, lesson: Lesson, status: &mut Status, now: Time) {
        let (attempts, pod, answer) = match lesson {
            Lesson::Eviction(pod, answer) => (&mut self.tries.evictions, pod, answer),
            Lesson::Deletion(pod, answer) => (&mut self.tries.deletions, pod, answer),
            Lesson::HookCompleted(hook) => {
                self.completed_at = Some(now);
                if !status.completed_hooks.contains(&hook) {
                    status.completed_hooks.push(hook);
                }
                return;
            }
            Lesson::TerminationRequested => return status.termination_requested_at = Some(now),
            Lesson::StayingVolumes(handles) => return self.staying_volumes = Some(handles),
            Lesson::Budgets(selectors) => return self.budgets.extend(selectors),
            Lesson::Targets(read) => return self.targets = Some(read),
            Lesson::Heartbeat(failure) => {
                self.heartbeats = match (failure, self.heartbeats) {
                    // "No active action" says that the wait has ended, or has yet to begin.
                    (None | Some(Class::Gone), _) => Heartbeats::Answered,
                    (Some(Class::Denied), _) => Heartbeats::Denied,
                    (Some(_), Heartbeats::Answered) => Heartbeats::FailingSince(now),
                    (Some(_), failing) => failing,
                };
                return;
            }
        };
        if answer == Answer::Accepted
            && !self
                .evicted
                .iter()
                .any(|known| known.meta.uid == pod.meta.uid)
        {
            self.evicted.push(pod.clone());
        }
        if let Some(attempt) = attempts.get_mut(&pod.meta.uid) {
            attempt.answered(answer, now);
        }
    }

    /// Takes in what a pass has seen and decided. A drain that was called off starts afresh.
    pub fn follow(&mut self, status: &Status, pods: Option<&Pods>, plan: &Plan) {
        let had_started = std::mem::replace(
            &mut self.has_started,
            status.drain_time.is_some() || status.outcome.is_some(),
        );
        if had_started && !self.has_started {
            self.tries = Tries::default();
        }
        self.tries.follow_cordon(status.cordoned_at);
        if let Some(pods) = pods {
            self.tries.forget_departures(&pods.list);
        }
        if let Some(pods) = pods.filter(|pods| pods.failure.is_none()) {
            self.tries.see(&pods.list);
        }
        for step in &plan.steps {
            self.tries.note(&step.action, plan.now);
        }
    }
}
