use serde_json::json;

use crate::model::api::names::{self, capi};
use crate::model::facts::activity::LaunchTry;
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::troubles::DeniedCall;
use crate::model::target::Target;
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::Fixture;
use crate::plan::{pool, protection};

fn faults(world: &Fixture, view: &PoolView) -> String {
    let (_, report, _) = pool::plan(view, world.now);
    let faults = protection::of_pool(&report, world.object(Target::Policy).as_deref());
    Vec::from_iter(
        faults
            .iter()
            .map(|fault| format!("{:?} {}", fault.effect, fault.reason)),
    )
    .join(", ")
}

#[test]
fn whatever_keeps_a_policy_from_working_is_a_fault() {
    let short = || Fixture::serving().with(|world| world.group.as_mut().unwrap().desired = 2);
    let failing = |world: Fixture| {
        world.with(|world| {
            world.activities.read_at = Some(world.now);
            world.activities.launch = Some(LaunchTry {
                started: world.now,
                terminating_since: None,
                failure: Some("quota".into()),
            });
        })
    };
    let asking_for = |version: &str| {
        Fixture::serving()
            .with_node(|node| node.kubelet_version = "v1.33.9-eks-1".into())
            .patch(
                Target::MachinePool,
                json!({"spec": {"template": {"spec": {"version": version}}}}),
            )
    };
    check(
        |world| faults(&world, &world.pool_view()),
        [
            ("settled", Fixture::serving(), ""),
            ("a launch is on its way", short(), ""),
            (
                "launches fail",
                failing(short()),
                "Unprotected LaunchFailed",
            ),
            (
                "one failed, and nothing is missing",
                failing(Fixture::serving()),
                "",
            ),
            (
                "launches are suspended",
                short().with(|world| {
                    world.group.as_mut().unwrap().suspended = ["Launch".into()].into()
                }),
                "Unprotected LaunchFailed",
            ),
            (
                "Full is refused",
                Fixture::serving()
                    .pool_spec(json!({"novel": 1}))
                    .policy(json!({"ownership": "Full"})),
                "Unprotected UnsupportedSpec",
            ),
            (
                "released",
                Fixture::serving().annotate(Target::Policy, names::RELEASED, "true"),
                "Unprotected Released",
            ),
            ("the image has the version", asking_for("v1.33.9"), ""),
            (
                "the image lacks it",
                asking_for("v1.33.10"),
                "Unapplied VersionNotInImage",
            ),
            (
                "a marked Machine under Shared",
                Fixture::serving().annotate(Target::Machine, capi::DELETE_MACHINE, "yes"),
                "Advice NeedsFull",
            ),
        ],
    );
}

#[test]
fn a_denied_call_and_an_unreadable_queue_are_faults() {
    let world = Fixture::serving();
    for (call, expected) in [
        (DeniedCall::Completion, "Unprotected RefusedByAWS"),
        (DeniedCall::Heartbeat, "Unprotected RefusedByAWS"),
        (DeniedCall::Termination, "Unapplied TerminationRefused"),
    ] {
        let mut view = world.pool_view();
        view.troubles.denials.insert(call, "no".into());
        assert_eq!(faults(&world, &view), expected);
    }
    let mut view = world.pool_view();
    view.troubles.queue = Some("no such queue".into());
    assert_eq!(faults(&world, &view), "Unprotected Unreadable");
}
