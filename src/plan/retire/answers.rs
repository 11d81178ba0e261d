//! What the answers to a retirement's writes mean. A refused eviction and an action that has already ended are no errors.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::action::{Action, AwsWrite, WorkloadWrite};
use crate::model::api::retirement::Status;
use crate::model::facts::milestone::Milestone;
use crate::model::facts::workload::{Answer, Attempt, Pod};
use crate::model::failure::{Class, Detail, Fallible, unless_gone};
use crate::model::time::Time;

/// What this process has learned during one drain. Losing it costs a repeated call at most.
#[derive(Clone, Debug, Default)]
pub struct DrainMemory {
    /// By pod UID.
    pub attempts: HashMap<String, Attempt>,
    /// The pods that have been told to leave.
    pub evicted: Vec<Arc<Pod>>,
    pub staying_volumes: Option<Vec<String>>,
}

/// What the next pass has to know of one write.
#[derive(Debug)]
pub enum Lesson {
    Eviction(Arc<Pod>, Answer),
    Deletion(Arc<Pod>, Answer),
    HookCompleted(String),
    TerminationRequested,
    StayingVolumes(Vec<String>),
}

fn answer(result: Fallible) -> Answer {
    let Err(failure) = result else {
        return Answer::Accepted;
    };
    match (&failure.detail, failure.class) {
        (Detail::Budget { name, explanation }, _) => Answer::Refused {
            budget: Some(name.clone()),
            reason: format!("the budget {explanation}"),
        },
        (Detail::UnnamedBudget, _) | (_, Class::Invalid | Class::Denied) => Answer::Refused {
            budget: None,
            reason: failure.to_string(),
        },
        _ => Answer::Silent(failure.to_string()),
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
        Action::Aws(AwsWrite::Complete(action, _)) => {
            unless_gone(result)?;
            Lesson::HookCompleted(action.hook.clone())
        }
        Action::Aws(AwsWrite::Terminate { .. }) => {
            result?;
            Lesson::TerminationRequested
        }
        _ => return result.map(|()| None),
    }))
}

/// What listeners hear of a write that no status will tell them.
pub fn milestone(action: &Action, result: &Fallible) -> Option<Milestone> {
    let failed = result
        .as_ref()
        .is_err_and(|failure| !matches!(failure.class, Class::Gone | Class::Conflict));
    match action {
        Action::Aws(AwsWrite::Complete(..)) if failed => Some(Milestone::CompletionFailed),
        Action::Aws(AwsWrite::Complete(..)) => Some(Milestone::HookCompleted),
        _ if failed && action.is_cordon() => Some(Milestone::CordonFailed),
        _ => None,
    }
}

impl DrainMemory {
    pub fn learn(&mut self, lesson: Lesson, status: &mut Status, now: Time) {
        let was_deletion = matches!(lesson, Lesson::Deletion(..));
        match lesson {
            Lesson::Eviction(pod, answer) | Lesson::Deletion(pod, answer) => {
                let count = self
                    .attempts
                    .get(&pod.meta.uid)
                    .map_or(0, |attempt| attempt.count)
                    + 1;
                if answer == Answer::Accepted {
                    self.evicted.push(pod.clone());
                }
                self.attempts.insert(
                    pod.meta.uid.clone(),
                    Attempt {
                        at: now,
                        count,
                        was_deletion,
                        answer,
                    },
                );
            }
            Lesson::HookCompleted(hook) => status.completed_hooks.push(hook),
            Lesson::TerminationRequested => status.termination_requested_at = Some(now),
            Lesson::StayingVolumes(handles) => self.staying_volumes = Some(handles),
        }
    }

    /// A drain that was called off starts afresh.
    pub fn follow(&mut self, status: &Status) {
        if status.drain_started_at.is_none() && status.outcome.is_none() {
            self.attempts.clear();
        }
    }
}
