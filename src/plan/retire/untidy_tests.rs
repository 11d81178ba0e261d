use serde_json::json;

use crate::model::api::retirement::{CauseKind, Record};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::known::Known;
use crate::model::facts::workload::{MarkPart, Pod};
use crate::model::failure::{Class, Failure};
use crate::model::lane::{Call, Lane};
use crate::model::target::Target;
use crate::model::time::{Span, hours, mins, secs};
use crate::plan::fixture::run::{check, describe, retires, retires_within};
use crate::plan::fixture::views::first_seen;
use crate::plan::fixture::world::{Fixture, START, object, read};
use crate::plan::retire;
use crate::plan::retire::causes::signs;

fn leaving() -> Fixture {
    Fixture::serving().terminating()
}

#[test]
fn a_pod_is_protected_only_while_it_has_work_and_has_asked_for_time() {
    let with = |wish: &str, status: serde_json::Value| {
        let rest = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": wish}}, "status": status});
        leaving().pod_with("job", |pod| {
            *pod = Pod::clone(&read(&object("Pod", "job", rest)))
        })
    };
    let waiting = |reason: &str| json!([{"state": {"waiting": {"reason": reason}}}]);
    let begun = |state: &str| json!({"phase": "Pending", "initContainerStatuses": [{"state": {state: {}}}], "containerStatuses": waiting("PodInitializing")});
    let is_evicted = |world: Fixture| {
        world
            .retire()
            .actions
            .contains(&"evict job".to_owned())
            .to_string()
    };
    check(
        is_evicted,
        [
            (
                "running",
                with("true", json!({"phase": "Running"})),
                "false",
            ),
            (
                "never started",
                with("true", json!({"phase": "Pending"})),
                "true",
            ),
            (
                "crashing",
                with(
                    "true",
                    json!({"phase": "Running", "containerStatuses": waiting("CrashLoopBackOff")}),
                ),
                "true",
            ),
            ("initialising", with("true", begun("running")), "false"),
            (
                "between two containers",
                with("true", begun("terminated")),
                "false",
            ),
            (
                "within its time",
                with("30m", json!({"startTime": START - mins(29)})),
                "false",
            ),
            (
                "past its time",
                with("30m", json!({"startTime": START - mins(30)})),
                "true",
            ),
            (
                "no duration",
                with("soon", json!({"startTime": START})),
                "true",
            ),
        ],
    );
}

#[test]
fn the_timeout_is_the_machines_or_the_pools_or_the_policys() {
    let pool = |spec| {
        Fixture::serving().patch(
            Target::MachinePool,
            json!({"spec": {"template": {"spec": spec}}}),
        )
    };
    let seconds = |count: i32| json!({"deletion": {"nodeDrainTimeoutSeconds": count}});
    for (world, expected) in [
        (Fixture::serving(), hours(1)),
        (pool(seconds(14_400)), hours(4)),
        (pool(json!({"nodeDrainTimeout": "4h0m0s"})), hours(4)),
        (pool(seconds(0)), Span::ENDLESS),
        (
            pool(seconds(0)).patch(Target::Machine, json!({"spec": seconds(60)})),
            mins(1),
        ),
    ] {
        assert_eq!(world.instance_view().drain_timeout(), expected);
    }
}

#[test]
fn refused_marks_are_tried_one_by_one_and_hold_up_a_drain_only_briefly() {
    let refused_for = |world: Fixture, span: Span| {
        let call = Call {
            since: world.now - span,
            in_flight: false,
            failure: Some(Failure::new(Class::Denied, "no")),
            failed_at: world.now,
            retry_at: world.now,
        };
        world
            .pod("app")
            .with(|world| drop(world.calls.insert(Lane::Marks(MarkPart::All), call)))
    };
    let one_pass = |world: Fixture| {
        let decision = retire::plan(&world.instance_view(), &world.context(), world.now);
        assert!(
            decision
                .draft
                .unwrap()
                .record
                .status
                .message
                .ends_with("marks are refused: no")
        );
        Vec::from_iter(decision.plan.steps.iter().map(describe)).join(", ")
    };
    let ordered = || Fixture::serving().admitted();
    let parts = "cordon Node, mark Node, mark Node, cordon Node";
    check(
        one_pass,
        [
            ("at first", refused_for(ordered(), secs(14)), parts),
            (
                "for too long",
                refused_for(ordered(), secs(15)),
                &format!("{parts}, evict app"),
            ),
            (
                "cordoned at least",
                refused_for(ordered().with_node(|node| node.cordoned = true), secs(0)),
                "mark Node, mark Node, mark Node, evict app",
            ),
            (
                "never coming back, so also unrecorded",
                refused_for(leaving(), secs(1)),
                &format!("{parts}, cordon Node"),
            ),
        ],
    );
}

#[test]
fn the_agent_completes_its_hook_before_it_leaves_and_the_others_before_that() {
    let replica = |pod: &mut Pod| {
        drop(
            pod.meta
                .labels
                .insert("app.kubernetes.io/name".into(), "poolwarden".into()),
        )
    };
    check(
        retires,
        [
            (
                "itself",
                leaving().pod("ourselves").pod("app"),
                "cordon Node, evict app, complete hook poolwarden-drain with CONTINUE, evict ourselves => Terminating (Drained)",
            ),
            (
                "a replica that its budget keeps",
                leaving().pod_with("guarded", replica),
                "cordon Node, evict guarded, complete hook poolwarden-drain with CONTINUE => Terminating (Drained)",
            ),
            (
                "the last agent",
                leaving()
                    .pod("ourselves")
                    .with(|world| world.is_last_agent = true),
                "cordon Node => Drained (Drained)",
            ),
        ],
    );
}

#[test]
fn what_cannot_be_seen_is_not_taken_to_be_gone() {
    let draining = || leaving().pod("guarded").retire().world;
    check(
        retires_within(secs(10)),
        [
            (
                "its Node is deleted",
                Fixture {
                    node: Known::Absent,
                    ..draining()
                },
                "evict guarded => Draining",
            ),
            (
                "it is in no listing yet",
                Fixture::serving().pod("app").unlisted(),
                "=> no Retirement",
            ),
            (
                "and shows as stopped",
                Fixture::serving()
                    .pod("app")
                    .unlisted()
                    .state(InstanceState::Stopped),
                "=> no Retirement",
            ),
        ],
    );
}

#[test]
fn a_warning_is_believed_if_ec2_does_not_answer_and_ends_no_instance() {
    let world = Fixture::untouched()
        .pod("app")
        .cause(CauseKind::SpotInterruption);
    let drains_after = |wait: i64| {
        let world = world.clone().later(secs(wait));
        let mut view = world.instance_view();
        view.instance_read = None;
        view.node = Known::Present(std::sync::Arc::new(crate::model::facts::workload::Node {
            cordoned: true,
            ..Default::default()
        }));
        let decision = retire::plan(&view, &world.context(), world.now);
        assert!(
            decision
                .plan
                .steps
                .iter()
                .all(|step| !describe(step).contains("terminate"))
        );
        decision.draft.unwrap().record.status.message
    };
    assert_eq!(
        [4, 5].map(drains_after),
        ["confirming with AWS", "cordoning"]
    );
}

#[test]
fn pods_that_cannot_be_listed_never_make_a_node_empty_and_hold_it_only_until_the_timeout() {
    let after = |drain_time: Span| {
        let mut world = leaving()
            .pod("guarded")
            .retire()
            .world
            .with(|world| world.pods = Some(Vec::new()));
        world.record.as_mut().unwrap().status.drain_time = Some(drain_time);
        let mut context = world.context();
        context.pods.as_mut().unwrap().failure = Some("forbidden".into());
        retire::plan(&world.instance_view(), &context, world.now)
            .draft
            .unwrap()
            .record
            .status
            .message
    };
    assert_eq!(
        [mins(60), mins(61)].map(after),
        [
            "cannot see the node's pods: forbidden",
            "the drain ran out of time"
        ]
    );
}

#[test]
fn pods_that_keep_coming_under_any_name_are_evicted_only_a_few_times() {
    let evictions = |maker: fn(usize) -> String| {
        let mut world = leaving();
        let mut count = 0;
        for second in 0..29 {
            if world.pods.as_ref().unwrap().len() < 2 {
                world = world.pod_with(&format!("pod-{second}"), |pod| pod.maker = maker(second));
            }
            if second == 0 {
                world = world.pod("guarded");
            }
            let run = world.later(secs(1)).retire();
            count += run
                .actions
                .iter()
                .filter(|action| action.starts_with("evict pod"))
                .count();
            world = run.world;
        }
        count
    };
    assert_eq!(evictions(|_| "one".into()), 2);
    assert_eq!(evictions(|second| format!("job-{second}")), 4);
}

#[test]
fn a_drain_that_is_paused_gives_up_its_turn() {
    let draining = Fixture::serving().pod("guarded").ordered().retire().world;
    assert!(draining.status().drain_started_at.is_some());
    assert_eq!(
        draining.paused().retire().world.status().drain_started_at,
        None
    );
}

#[test]
fn a_node_that_is_newer_than_the_read_does_not_make_a_warming_instance_a_returning_one() {
    let is_returning = |state: &str, node_age: Span| {
        let world = Fixture::untouched()
            .lifecycle(state)
            .later(mins(5))
            .with_node(|node| node.meta.created = START + mins(5) - node_age);
        let mut view = world.instance_view();
        first_seen(&mut view);
        let scene = signs::Scene {
            view: &view,
            record: &Record::default(),
            now: world.now,
            is_ending: false,
        };
        signs::warm_pool_return(&scene).is_some()
    };
    assert!(is_returning("Warmed:Pending:Wait", secs(5)));
    assert!(!is_returning("Warmed:Pending:Wait", secs(-5)));
    assert!(is_returning("Warmed:Pending:Proceed", secs(20)));
    assert!(!is_returning("Warmed:Pending:Proceed", secs(5)));
}

#[test]
fn a_finished_retirement_that_cannot_be_stored_is_kept_while_its_instance_is_detached() {
    let detached = Fixture::serving().unlisted().later(secs(17)).retire().world;
    let is_dropped = |world: &Fixture| {
        let (record, refusal) = (world.record.as_ref(), Failure::new(Class::Denied, "no"));
        retire::record::may_go_unsaved(Some(&world.instance_view()), record.unwrap(), &refusal)
    };
    assert!(!is_dropped(&detached));
    assert!(is_dropped(&detached.terminated()));
}
