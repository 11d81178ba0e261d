//! What the results of a pool's writes say, and what is remembered between its passes.

use crate::model::action::{Action, AwsWrite, ObjectWrite};
use crate::model::facts::group::DeletionProtection;
use crate::model::facts::pool::InfraPool;
use crate::model::facts::tracked_pool::TrackedPool;
use crate::model::failure::{Class, Detail, Failure, Fallible, unless_gone};
use crate::model::ignition::S3Object;
use crate::model::provision::Provision;
use crate::model::time::{Span, Time, hours};
use crate::plan::Step;

/// How long an addition of our hook to the spec counts against the next.
const INJECTION_MEMORY: Span = hours(1);

/// What this process has seen of a pool. Losing it costs a read or one more write.
#[derive(Clone, Debug, Default)]
pub struct PoolMemory {
    injections: Vec<Time>,
    /// When the API server last said that the spec has no field for hooks.
    pub spec_refused_at: Option<Time>,
    /// How often `infrastructureMachineKind` has been written and has not shown.
    machine_kind_tries: usize,
    /// When a policy of its namespace was last seen to be deleted.
    pub policy_deleted_at: Option<Time>,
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
    pub spec_lacks_hooks: bool,
    pub set_machine_kind: bool,
    /// The protection that AWS has set, or may have.
    pub protection: Option<DeletionProtection>,
    pub stored_object: Option<S3Object>,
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
                Action::Object(ObjectWrite::Apply { .. })
                    if failure
                        .as_ref()
                        .is_some_and(|failure| failure.detail == Detail::UnknownField) =>
                {
                    answers.spec_lacks_hooks = true;
                    continue;
                }
                Action::Object(ObjectWrite::Apply { .. }) => {
                    answers.injected_hook = failure.is_none()
                }
                Action::Object(ObjectWrite::PatchStatus { status, .. }) => {
                    answers.set_machine_kind =
                        failure.is_none() && status["infrastructureMachineKind"].is_string();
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
        match write {
            Provision::SetProtection { protection, .. }
                if result.is_ok()
                    || (may_have_landed && *protection != DeletionProtection::None) =>
            {
                self.protection = Some(*protection)
            }
            Provision::StoreObject { object, .. } if result.is_ok() => {
                self.stored_object = Some(object.clone())
            }
            // The bucket's own rule removes what is left.
            Provision::DeleteObject(_) => return,
            _ => {}
        }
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
        match self.protection {
            Some(DeletionProtection::None) => tracked.protection_asked_at = Time::default(),
            Some(_) => tracked.protection_asked_at = now,
            None => {}
        }
        if let Some(object) = &self.stored_object {
            tracked.stored_object = Some((object.clone(), now));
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
    pub fn learn(&mut self, answers: &Answers, now: Time) {
        if answers.injected_hook {
            self.injections.retain(|at| now - *at < INJECTION_MEMORY);
            self.injections.push(now);
            self.spec_refused_at = None;
        }
        if answers.spec_lacks_hooks {
            self.spec_refused_at = Some(now);
        }
        self.machine_kind_tries += usize::from(answers.set_machine_kind);
    }

    pub fn see_machine_kind(&mut self, infra: &InfraPool) -> usize {
        if infra.has_machine_kind {
            self.machine_kind_tries = 0;
        }
        self.machine_kind_tries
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
