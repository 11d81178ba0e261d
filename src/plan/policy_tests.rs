use serde_json::json;

use super::Plan;
use super::fixture::world::{Fixture, standalone};
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::policy_status::PoolReport;
use crate::model::facts::mode::Mode;
use crate::model::facts::objects::Policy;
use crate::model::facts::scope::Scope;
use crate::model::target::Target;
use crate::plan::fixture::run::{Run, check};
use crate::plan::fixture::world::read;
use crate::plan::policy;
use crate::plan::policy::PolicyView;
use crate::plan::protection;

fn settle(
    world: Fixture,
    mode: &Mode,
    pools: impl Fn(&Fixture) -> Vec<(Scope, Option<PoolReport>)>,
) -> Run {
    world.settle(|world| {
        let Some(policy) = world.object::<Policy>(Target::Policy) else {
            return Plan::new(world.now);
        };
        policy::plan(
            &PolicyView {
                policy: &policy,
                mode,
                pools: &pools(world),
                marked: Vec::new(),
                lease: None,
                machines: Vec::new(),
                machine_winners: [].into(),
                strays: Vec::new(),
            },
            world.now,
        )
    })
}

fn own_pool(world: &Fixture) -> Vec<(Scope, Option<PoolReport>)> {
    vec![(world.scope(), Some(world.report()))]
}

/// Whether it has its finalizer, and the reasons of Ready and Conflict.
fn stands(run: Run) -> String {
    let Some(policy) = run.world.object::<Policy>(Target::Policy) else {
        return "gone".into();
    };
    let mut words = vec![
        if policy.meta.has_finalizer(names::FINALIZER) {
            "held"
        } else {
            "free"
        }
        .to_owned(),
    ];
    words.extend(
        policy
            .status
            .conditions
            .iter()
            .map(|condition| condition.reason.to_string()),
    );
    words.join(" ")
}

#[test]
fn a_policy_keeps_its_finalizer_until_its_pools_are_released() {
    let released = |world: Fixture| world.annotate(Target::Policy, names::RELEASED, "true");
    check(
        |world| stands(settle(world, &Mode::ClusterApi, own_pool)),
        [
            ("protected", Fixture::serving(), "held Protected None"),
            (
                "without a hook",
                Fixture::untouched(),
                "held PoolsNotProtected None",
            ),
            (
                "from a later version",
                Fixture::serving().policy(json!({"pairs": "Later"})),
                "held InvalidSpec None",
            ),
            (
                "deleted, with a pool still claimed",
                Fixture::serving().releasing(),
                "held Releasing None",
            ),
            (
                "deleted, with nothing claimed",
                Fixture::untouched().releasing(),
                "gone",
            ),
            (
                "released, with a pool still claimed",
                released(Fixture::serving()),
                "held Releasing None",
            ),
            (
                "released",
                released(Fixture::untouched()),
                "free Released None",
            ),
            (
                "being moved",
                Fixture::serving().annotate(Target::Policy, capi::DELETE_FOR_MOVE, ""),
                "free",
            ),
        ],
    );
}

#[test]
fn the_status_waits_for_every_pools_report_and_names_the_policy_that_won() {
    let unreported = |world: &Fixture| vec![(world.scope(), None)];
    assert_eq!(
        stands(settle(Fixture::serving(), &Mode::ClusterApi, unreported)),
        "held"
    );
    let anothers = |world: &Fixture| {
        vec![(
            Scope {
                policy: Some("older".into()),
                ..world.scope()
            },
            None,
        )]
    };
    assert_eq!(
        stands(settle(Fixture::serving(), &Mode::ClusterApi, anothers)),
        "held Superseded OlderPolicyWins"
    );
}

#[test]
fn a_standalone_policy_has_no_finalizer() {
    let mode = Mode::Standalone(standalone());
    assert_eq!(
        stands(settle(Fixture::serving(), &mode, own_pool)),
        "free Protected None"
    );
    assert_eq!(
        stands(settle(Fixture::serving().releasing(), &mode, own_pool)),
        "gone"
    );
}

#[test]
fn a_marked_machine_holds_its_policy_and_is_looked_at_again() {
    let world = Fixture::untouched().outside_pools().releasing();
    let policy = read::<Policy>(world.get(Target::Policy).unwrap());
    let view = PolicyView {
        policy: &policy,
        mode: &Mode::ClusterApi,
        pools: &[],
        marked: vec![world.scope()],
        lease: None,
        machines: Vec::new(),
        machine_winners: [].into(),
        strays: Vec::new(),
    };
    let plan = policy::plan(&view, world.now);
    assert!(plan.wake.is_some());
    let status = &world
        .apply(&plan.steps[0].action)
        .get(Target::Policy)
        .unwrap()["status"]
        .clone();
    assert_eq!(
        status["conditions"][0]["message"],
        "waiting for Machines of demo"
    );
}

#[test]
fn a_conditions_fix_is_stored_as_the_end_of_its_message() {
    let world = Fixture::serving()
        .pool_spec(json!({"lifecycleHooks": []}))
        .with(|world| world.hooks.clear());
    let policy = settle(world, &Mode::ClusterApi, own_pool)
        .world
        .object::<Policy>(Target::Policy)
        .unwrap();
    let problem = &protection::of_report(&policy.status.pools[0])[0];
    assert!(
        problem
            .message
            .contains("leave undrained; add this to spec.lifecycleHooks"),
        "{problem:?}"
    );
}

#[test]
fn a_policy_is_not_ready_if_its_selector_misses_every_pool_that_is_there() {
    let mistyped =
        || Fixture::untouched().policy(json!({"selector": {"matchLabels": {"poool": "web"}}}));
    assert_eq!(
        stands(settle(mistyped(), &Mode::ClusterApi, own_pool)),
        "held NoPoolSelected None"
    );
    assert_eq!(
        stands(settle(mistyped(), &Mode::ClusterApi, |_| Vec::new())),
        "held Protected None"
    );
}

#[test]
fn a_policy_that_loses_all_its_machines_is_not_ready() {
    let world = Fixture::untouched().outside_pools();
    let policy = read::<Policy>(world.get(Target::Policy).unwrap());
    for (winners, expected) in [
        (vec!["other"], "Superseded"),
        (vec!["other", "default"], "Protected"),
    ] {
        let view = PolicyView {
            policy: &policy,
            mode: &Mode::ClusterApi,
            lease: None,
            machines: Vec::new(),
            pools: &[],
            marked: Vec::new(),
            strays: Vec::new(),
            machine_winners: winners.into_iter().map(str::to_owned).collect(),
        };
        let status = policy::status(&view, world.now).unwrap();
        assert_eq!(status.conditions[0].reason.to_string(), expected);
    }
}

#[test]
fn machines_outside_pools_are_protected_only_while_a_pool_would_be() {
    let world = Fixture::untouched().outside_pools();
    let policy = read::<Policy>(world.get(Target::Policy).unwrap());
    let ready = |break_it: fn(&mut protection::LoneMachines)| {
        let mut machines = protection::LoneMachines {
            scope: world.scope(),
            is_cluster_tried: true,
            workload_failure: None,
            troubles: Default::default(),
        };
        break_it(&mut machines);
        let view = PolicyView {
            policy: &policy,
            mode: &Mode::ClusterApi,
            lease: None,
            pools: &[],
            marked: Vec::new(),
            strays: Vec::new(),
            machine_winners: ["default".to_owned()].into(),
            machines: vec![machines],
        };
        let Some(status) = policy::status(&view, world.now) else {
            return "not yet".to_owned();
        };
        let ready = &status.conditions[0];
        format!("{}: {}", ready.reason, ready.message)
    };
    assert_eq!(ready(|_| {}), "Protected: 0 pools");
    assert_eq!(
        ready(|machines| machines.is_cluster_tried = false),
        "not yet"
    );
    assert_eq!(
        ready(|machines| machines.workload_failure = Some("refused".into())),
        "MachinesNotProtected: Machines of demo: Unreachable: refused"
    );
    assert_eq!(
        ready(|machines| machines.scope.aws_identity = Err("no region".into())),
        "MachinesNotProtected: Machines of demo: NoAccess: no region"
    );
    assert_eq!(
        ready(|machines| machines.troubles.queue = Some("denied".into())),
        "MachinesNotProtected: Machines of demo: Unreadable: Spot warnings are missed: denied"
    );
}
