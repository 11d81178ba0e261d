use super::answers::{Answers, PoolMemory, Writes};
use crate::model::action::{Action, AwsWrite};
use crate::model::failure::{Class, Failure};
use crate::model::provision::Provision;
use crate::model::time::{mins, secs};
use crate::plan::Step;
use crate::plan::fixture::world::{Fixture, START};

fn answers(write: impl Into<Action>, failure: Option<Class>) -> Answers {
    let result = failure.map_or(Ok(()), |class| Err(Failure::new(class, "no")));
    Answers::of(
        &[Step {
            action: write.into(),
            reason: "",
        }],
        vec![result],
    )
}

#[test]
fn a_refused_hook_is_reported_and_a_call_without_an_answer_may_have_landed() {
    let delete = || AwsWrite::DeleteHook {
        group: "web".into(),
        name: "old".into(),
    };
    for (failure, hooks, wrote, is_retried) in [
        (None, Writes::Accepted, true, false),
        (Some(Class::Gone), Writes::Accepted, true, false),
        (Some(Class::Unavailable), Writes::Accepted, true, true),
        (
            Some(Class::Denied),
            Writes::Refused("hook old: no".into()),
            false,
            true,
        ),
    ] {
        let answers = answers(delete(), failure);
        assert_eq!(
            (
                answers.hooks,
                answers.wrote_to_aws,
                answers.failure.is_some()
            ),
            (hooks, wrote, is_retried),
            "{failure:?}"
        );
    }
}

#[test]
fn a_refresh_may_have_started_unless_aws_refused_it() {
    for (failure, may_have_started) in [
        (None, true),
        (Some(Class::Unavailable), true),
        (Some(Class::Denied), false),
    ] {
        let start = Provision::StartRefresh {
            group: "web".into(),
            preferences: Default::default(),
        };
        let (answers, mut tracked) = (answers(start, failure), Fixture::untouched().tracked());
        answers.apply(&mut tracked, START);
        assert_eq!(
            (tracked.refresh_asked_at == START, tracked.written_at),
            (may_have_started, START)
        );
        assert_eq!(answers.failure.map(|failure| failure.class), failure);
    }
}

#[test]
fn injections_count_for_an_hour_and_a_replica_count_keeps_its_first_sighting() {
    let mut memory = PoolMemory::default();
    memory.learn(
        &Answers {
            injected_hook: true,
            ..Answers::default()
        },
        START,
    );
    assert_eq!(
        [59, 60].map(|after| memory.recent_injections(START + mins(after))),
        [1, 0]
    );
    let seen = [(3, 0), (3, 1), (2, 2)]
        .map(|(replicas, at)| memory.see_replicas(Some(replicas), START + secs(at)));
    assert_eq!(seen, [START, START, START + secs(2)]);
}
