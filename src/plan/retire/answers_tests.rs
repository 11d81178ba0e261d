use std::sync::Arc;

use super::answers::{self, Lesson};
use crate::model::action::{Action, AwsWrite, LifecycleAction, WorkloadWrite};
use crate::model::facts::hook::HookResult;
use crate::model::facts::milestone::Milestone;
use crate::model::facts::workload::Answer;
use crate::model::failure::{Class, Detail, Failure, Fallible};
use crate::plan::fixture::world::id;

fn failing(class: Class, detail: Detail) -> Fallible {
    Err(Failure {
        detail,
        ..Failure::new(class, "no")
    })
}

#[test]
fn only_a_cluster_that_did_not_answer_says_nothing_about_a_pod() {
    let evict = Action::from(WorkloadWrite::Evict {
        pod: Arc::default(),
        grace: None,
    });
    let refused = |budget: Option<&str>, reason: &str| Answer::Refused {
        budget: budget.map(str::to_owned),
        reason: reason.into(),
    };
    let budget = Detail::Budget {
        name: "db".into(),
        explanation: "db needs 2".into(),
    };
    for (result, expected) in [
        (Ok(()), Answer::Accepted),
        (
            failing(Class::Throttled, budget),
            refused(Some("db"), "the budget db needs 2"),
        ),
        (
            failing(Class::Throttled, Detail::UnnamedBudget),
            refused(None, "no"),
        ),
        (failing(Class::Denied, Detail::None), refused(None, "no")),
        (failing(Class::Invalid, Detail::None), refused(None, "no")),
        (
            failing(Class::Unavailable, Detail::None),
            Answer::Silent("no".into()),
        ),
    ] {
        let Ok(Some(Lesson::Eviction(_, answer))) = answers::lesson(&evict, result) else {
            panic!("{expected:?}")
        };
        assert_eq!(answer, expected);
    }
}

#[test]
fn a_hook_that_has_already_ended_counts_as_completed_and_a_failed_call_is_retried() {
    let action = LifecycleAction {
        group: "web".into(),
        hook: "drain".into(),
        instance: id(),
    };
    let complete = Action::from(AwsWrite::Complete(action, HookResult::Continue));
    for (result, is_learned, milestone) in [
        (Ok(()), true, Milestone::HookCompleted),
        (
            failing(Class::Gone, Detail::None),
            true,
            Milestone::HookCompleted,
        ),
        (
            failing(Class::Throttled, Detail::None),
            false,
            Milestone::CompletionFailed,
        ),
    ] {
        assert_eq!(answers::milestone(&complete, &result), Some(milestone));
        assert_eq!(
            matches!(
                answers::lesson(&complete, result),
                Ok(Some(Lesson::HookCompleted(_)))
            ),
            is_learned
        );
    }
}
