//! What the results of a pool's writes say, and what is remembered between its passes.

use crate::model::action::{Action, AwsWrite, ObjectWrite};
use crate::model::facts::tracked_pool::TrackedPool;
use crate::model::failure::{Class, Failure, Fallible, unless_gone};
use crate::model::provision::Provision;
use crate::model::time::{Span, Time, hours};
use crate::plan::Step;

/// How long an addition of our hook to the spec counts against the next.
const INJECTION_MEMORY: Span = hours(1);

/// What this process has seen of a pool. Losing it costs a read or one more write.
#[derive(Clone, Debug, Default)]
pub struct PoolMemory {
    injections: Vec<Time>,
    /// The replica count, and when it was first seen.
    replicas: Option<(Option<i32>, Time)>,
}

/// How one kind of write went in a pass.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Writes {
    #[default]
    NoneMade,
    Accepted,
    Refused(String),
}

/// The results of one lane's writes, taken together.
#[derive(Debug, Default, PartialEq)]
pub struct Answers {
    /// An instance refresh has started, or may have.
    pub asked_for_refresh: bool,
    pub asked_for_group: bool,
    pub hooks: Writes,
    /// Something in AWS may have changed: a call that got no answer may have landed too.
    pub wrote_to_aws: bool,
    pub injected_hook: bool,
    /// The first failure that calls for a retry.
    pub failure: Option<Failure>,
}

impl Answers {
    pub fn of(steps: &[Step], results: Vec<Fallible>) -> Self {
        let mut answers = Self::default();
        for (step, result) in steps.iter().zip(results) {
            if let Action::Aws(AwsWrite::Provision(write)) = &step.action {
                answers.provided(write, result);
                continue;
            }
            let failure = unless_gone(result).err();
            match &step.action {
                Action::Aws(AwsWrite::PutHook { hook, .. }) => {
                    answers.wrote_hook(&hook.name, failure.as_ref())
                }
                Action::Aws(AwsWrite::DeleteHook { name, .. }) => {
                    answers.wrote_hook(name, failure.as_ref())
                }
                Action::Aws(_) => answers.wrote_to_aws = true,
                Action::Object(ObjectWrite::Apply { .. }) => {
                    answers.injected_hook = failure.is_none()
                }
                _ => {}
            }
            answers.failure = answers.failure.or(failure);
        }
        answers
    }

    fn provided(&mut self, write: &Provision, result: Fallible) {
        self.wrote_to_aws = true;
        let may_have_landed = result
            .as_ref()
            .err()
            .is_none_or(|failure| failure.class == Class::Unavailable);
        self.asked_for_refresh |=
            may_have_landed && matches!(write, Provision::StartRefresh { .. });
        self.asked_for_group |= may_have_landed && matches!(write, Provision::CreateGroup { .. });
        if let Err(failure) = result {
            self.failure
                .get_or_insert(failure.during(format_args!("cannot {write}")));
        }
    }

    fn wrote_hook(&mut self, name: &str, failure: Option<&Failure>) {
        if let Some(failure) = failure
            && failure.class != Class::Unavailable
        {
            self.hooks = Writes::Refused(match &self.hooks {
                Writes::Refused(earlier) => format!("{earlier}; hook {name}: {failure}"),
                _ => format!("hook {name}: {failure}"),
            });
            return;
        }
        self.wrote_to_aws = true;
        if self.hooks == Writes::NoneMade {
            self.hooks = Writes::Accepted;
        }
    }

    pub fn apply(&self, tracked: &mut TrackedPool, now: Time) {
        if self.wrote_to_aws {
            tracked.written_at = now;
        }
        if self.asked_for_group {
            tracked.group_asked_at = now;
        }
        if self.asked_for_refresh {
            tracked.refresh_asked_at = now;
        }
        match &self.hooks {
            Writes::NoneMade => {}
            Writes::Accepted => tracked.hook_refusal = None,
            Writes::Refused(why) => tracked.hook_refusal = Some(why.clone()),
        }
    }
}

impl PoolMemory {
    pub fn note_injection(&mut self, now: Time) {
        self.injections.retain(|at| now - *at < INJECTION_MEMORY);
        self.injections.push(now);
    }

    pub fn recent_injections(&self, now: Time) -> usize {
        self.injections
            .iter()
            .filter(|at| now - **at < INJECTION_MEMORY)
            .count()
    }

    /// When this replica count was first seen.
    pub fn see_replicas(&mut self, replicas: Option<i32>, now: Time) -> Time {
        if let Some((seen, since)) = self.replicas
            && seen == replicas
        {
            return since;
        }
        self.replicas = Some((replicas, now));
        now
    }
}
