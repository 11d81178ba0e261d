use super::report::is_worth_writing;
use super::standalone;
use super::standalone::StandaloneView;
use crate::model::api::condition::Reason;
use crate::model::facts::hook::Transition;
use crate::model::facts::known::Known;
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::tracked_pool::{GroupProblem, TrackedPool};
use crate::model::facts::troubles::Troubles;
use crate::model::failure::{Class, Failure};
use crate::plan::fixture::world::{Fixture, START, hook};
use crate::plan::{Plan, pool, protection};

#[test]
fn a_report_waits_until_everything_has_been_tried() {
    type Change = fn(&mut PoolView);
    let rows: [(&str, Change, [bool; 2]); 6] = [
        ("all read", |_| {}, [true, true]),
        ("no hooks yet", |view| view.hooks = None, [false, false]),
        (
            "no Nodes yet",
            |view| view.nodes_listed = false,
            [false, false],
        ),
        (
            "no instances yet",
            |view| view.instance_reads.clear(),
            [false, true],
        ),
        (
            "no Secret yet",
            |view| view.bootstrap = Known::Unknown,
            [false, true],
        ),
        (
            "a read has failed",
            |view| {
                view.hooks = None;
                view.group_problem = Some(GroupProblem::NotOwned(String::new()));
            },
            [true, true],
        ),
    ];
    for (name, change, first_and_later) in rows {
        let world = Fixture::serving();
        let mut view = world.pool_view();
        change(&mut view);
        let (plan, report, _) = pool::plan(&view, world.now);
        assert_eq!(
            [None, Some(&report)].map(|last| is_worth_writing(&view, &plan, last)),
            first_and_later,
            "{name}"
        );
    }
}

#[test]
fn a_standalone_pool_is_protected_if_each_group_has_a_terminate_hook() {
    let scope = Fixture::untouched().scope();
    let reasons = |tracked: TrackedPool, hooks_denied| {
        let report = standalone::report(
            &StandaloneView {
                listing_failure: None,
                scope: &scope,
                tracked: Some(&tracked),
                workload_failure: None,
                hooks_denied,
                troubles: Troubles::default(),
                tag: None,
                nodes: Vec::new(),
            },
            &mut Plan::new(START),
        )?;
        Some(Vec::from_iter(
            protection::of_report(&report)
                .into_iter()
                .map(|fault| fault.reason),
        ))
    };
    let with_hook = |name| {
        Fixture::untouched()
            .with(|world| world.hooks.push(hook(name, Transition::Terminating)))
            .tracked()
    };
    let unread = |problem| TrackedPool {
        group_problem: Some(problem),
        hooks: None,
        ..with_hook("any")
    };
    assert_eq!(reasons(with_hook("any"), false), Some(vec![]));
    assert_eq!(
        reasons(with_hook("Terminate-LC-Hook"), false),
        Some(vec![Reason::DrainHookMissing])
    );
    assert_eq!(reasons(Fixture::untouched().tracked(), true), Some(vec![]));
    assert_eq!(reasons(unread(GroupProblem::NodesUnlisted), false), None);
    assert_eq!(
        reasons(
            unread(GroupProblem::Unreadable(Failure::new(Class::Denied, ""))),
            false
        ),
        Some(vec![Reason::Unreadable])
    );
}
