use super::memory::Memory;
use crate::model::action::{AwsWrite, LifecycleAction};
use crate::model::facts::hook::HookResult;
use crate::model::facts::known::Known;
use crate::model::failure::{Class, Failure};
use crate::model::time::secs;
use crate::plan::Step;
use crate::plan::fixture::world::{Fixture, START, id};

#[test]
fn memory_lasts_for_one_wait_and_its_clocks_stop_when_the_node_does() {
    let world = Fixture::serving().lifecycle("Pending:Wait");
    let resume = |memory: &Memory, world: &Fixture| {
        Memory::resume(
            Some(memory.clone()),
            &world.instance_view(),
            START + secs(9),
        )
        .unwrap()
    };
    let first = Memory::resume(None, &world.instance_view(), START).unwrap();
    assert_eq!(resume(&first, &world), first);
    let blind = resume(
        &first,
        &Fixture {
            node: Known::Unknown,
            ..world.clone()
        },
    );
    assert_eq!((blind.watching_since, blind.ready_since), (None, None));
    assert_eq!(
        resume(&first, &world.lifecycle("InService")).ready_since,
        Some(START + secs(9))
    );
}

#[test]
fn a_completion_that_finds_no_action_is_retried_and_a_heartbeat_asks_for_a_read() {
    let action = || LifecycleAction {
        group: "web".into(),
        hook: "join".into(),
        instance: id(),
    };
    let heartbeat = || AwsWrite::Heartbeat(action());
    let abandon = || AwsWrite::Complete(action(), HookResult::Abandon);
    for (write, failure, expected) in [
        (heartbeat(), None, "remembered"),
        (heartbeat(), Some(Class::Denied), "remembered"),
        (heartbeat(), Some(Class::Gone), "remembered, read"),
        (heartbeat(), Some(Class::Unavailable), "retried"),
        (
            AwsWrite::Complete(action(), HookResult::Continue),
            None,
            "remembered, read, Launched",
        ),
        (abandon(), None, "remembered, read, LaunchAbandoned"),
        (abandon(), Some(Class::Gone), "retried"),
        (abandon(), Some(Class::Denied), "retried"),
    ] {
        let mut memory = Memory::default();
        let step = Step {
            action: write.into(),
            reason: "",
        };
        let learned = memory.learn(
            &step,
            failure.map_or(Ok(()), |class| Err(Failure::new(class, ""))),
            START,
        );
        let mut told = vec![
            if memory == Memory::default() {
                "retried"
            } else {
                "remembered"
            }
            .to_owned(),
        ];
        assert_eq!(learned.is_err(), told == ["retried"]);
        let sequel = learned.unwrap_or_default();
        told.extend(sequel.read_group.then(|| "read".into()));
        told.extend(sequel.milestone.map(|milestone| format!("{milestone:?}")));
        told.extend(sequel.event.map(|event| event.reason.into()));
        assert_eq!(told.join(", "), expected, "{} {failure:?}", step.action);
    }
}
