use std::sync::Arc;

use super::answers::{self, Lesson};
use crate::model::action::{Action, AwsWrite, LifecycleAction, WorkloadWrite};
use crate::model::api::retirement::CauseKind::{Rebalance, SpotInterruption};
use crate::model::facts::hook::HookResult;
use crate::model::facts::milestone::Milestone;
use crate::model::facts::workload::Answer;
use crate::model::failure::{Class, Detail, Failure, Fallible};
use crate::plan::fixture::world::Fixture;
use crate::plan::fixture::world::id;

fn failing(class: Class, detail: Detail) -> Fallible {
    Err(Failure {
        detail,
        ..Failure::new(class, "no")
    })
}

#[test]
fn any_status_is_a_refusal_unless_it_may_mean_that_the_pod_has_gone() {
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
        (failing(Class::Throttled, Detail::None), refused(None, "no")),
        (failing(Class::Denied, Detail::None), refused(None, "no")),
        (failing(Class::Invalid, Detail::None), refused(None, "no")),
        (
            failing(Class::Unavailable, Detail::None),
            refused(None, "no"),
        ),
        (
            failing(Class::Unauthenticated, Detail::None),
            refused(None, "no"),
        ),
        (failing(Class::Gone, Detail::None), Answer::Accepted),
    ] {
        let Ok(Some(Lesson::Eviction(_, answer))) = answers::lesson(&evict, result) else {
            panic!("{expected:?}")
        };
        assert_eq!(answer, expected);
    }
}

#[test]
fn only_a_completion_that_aws_has_taken_counts() {
    let action = LifecycleAction {
        group: "web".into(),
        hook: "drain".into(),
        instance: id(),
    };
    let complete = Action::from(AwsWrite::Complete(action, HookResult::Continue));
    for (result, is_learned, milestone) in [
        (Ok(()), true, Some(Milestone::HookCompleted)),
        (failing(Class::Gone, Detail::None), false, None),
        (
            failing(Class::Conflict, Detail::None),
            false,
            Some(Milestone::CompletionFailed),
        ),
        (
            failing(Class::Throttled, Detail::None),
            false,
            Some(Milestone::CompletionFailed),
        ),
    ] {
        assert_eq!(answers::milestone(&complete, &result), milestone);
        assert_eq!(
            matches!(
                answers::lesson(&complete, result),
                Ok(Some(Lesson::HookCompleted(_)))
            ),
            is_learned
        );
    }
}

#[test]
fn a_cause_that_was_announced_with_its_cordon_is_not_announced_again_by_a_later_drain() {
    let advised = Fixture::serving()
        .policy(serde_json::json!({"causes": {"rebalance": "Cordon"}}))
        .cause(Rebalance)
        .retire()
        .world;
    let drained = advised.clone().cause(SpotInterruption).retire().world;
    let mut memory = answers::DrainMemory::default();
    assert_eq!(
        memory.further_causes(&Default::default(), advised.status(), &[Rebalance]),
        []
    );
    assert!(drained.status().outcome.is_some());
    assert_eq!(
        memory.further_causes(
            advised.status(),
            drained.status(),
            &[Rebalance, SpotInterruption]
        ),
        []
    );
}
