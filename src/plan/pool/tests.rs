use serde_json::json;

use crate::model::api::names::capi;
use crate::model::facts::known::Known;
use crate::model::facts::pool::InfraPool;
use crate::model::target::Target;
use crate::model::time::secs;
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::{Fixture, read};
use crate::plan::protection;

fn acts(world: Fixture) -> String {
    world.later(secs(1)).pool().actions.join(", ")
}

#[test]
fn a_shared_pool_is_claimed_first_and_released_last() {
    let claimed = "AwsMachinePool: a policy selects it, AwsMachinePool: the pool declares no lifecycle hook, \
        AwsMachinePool: recording the hooks that are ours, put hook poolwarden-drain, AwsMachinePool: recording its rollout";
    let withdrawn = "AwsMachinePool: withdrawing the drain hook, delete hook poolwarden-drain, AwsMachinePool: it is no longer selected, \
        AwsMachinePool: recording the hooks that are ours";
    check(
        acts,
        [
            ("new", Fixture::untouched(), claimed),
            ("settled", Fixture::serving(), ""),
            ("paused", Fixture::untouched().paused(), ""),
            (
                "released, with a pair left",
                Fixture::serving().releasing(),
                withdrawn,
            ),
            (
                "released",
                Fixture::serving().releasing().pair().world,
                &format!("{withdrawn}, AwsMachinePool: it is no longer selected"),
            ),
            (
                "its list is behind",
                Fixture::serving().unlisted(),
                "AwsMachinePool: its providerIDList or user data is behind",
            ),
        ],
    );
}

#[test]
fn a_marked_machine_takes_the_scale_in_of_a_full_pool() {
    let marked = || Fixture::full().annotate(Target::Machine, capi::DELETE_MACHINE, "yes");
    check(
        acts,
        [
            ("replicas stand", marked(), ""),
            (
                "CAPA sizes the group",
                Fixture::serving()
                    .annotate(Target::Machine, capi::DELETE_MACHINE, "yes")
                    .replicas(0),
                "",
            ),
            ("replicas fall", marked().replicas(0), "terminate"),
            (
                "an autoscaler sizes the group",
                marked()
                    .replicas(0)
                    .annotate(Target::MachinePool, capi::REPLICAS_MANAGED_BY, "x"),
                "MachinePool: an autoscaler sizes its group",
            ),
            (
                "on an old read",
                Fixture {
                    read_age: Some(secs(1)),
                    ..marked().replicas(0)
                },
                "",
            ),
        ],
    );
}

#[test]
fn a_pool_is_taken_over_only_if_all_of_it_is_understood_and_nothing_rolls_either_way() {
    let owns = |world: Fixture| {
        let world = world.pool_for(secs(40)).world;
        assert_eq!(world.refreshes, []);
        let held = read::<InfraPool>(
            world
                .get(Target::AwsMachinePool)
                .or(world.get(Target::AwsManagedMachinePool))
                .unwrap(),
        )
        .is_held();
        format!(
            "{} {} {}",
            if held { "poolwarden" } else { "not ours" },
            world.reason("Owned"),
            world.reason("Provisioned")
        )
    };
    let asking = |world: Fixture| world.policy(json!({"ownership": "Full"}));
    check(
        owns,
        [
            ("Shared", Fixture::serving(), "not ours - -"),
            (
                "Full",
                asking(Fixture::serving()),
                "poolwarden Full AsDeclared",
            ),
            (
                "paused",
                asking(Fixture::serving().paused()),
                "not ours Pending -",
            ),
            (
                "EKS",
                asking(Fixture::serving().eks()),
                "not ours ManagedPool -",
            ),
            (
                "an unknown field",
                asking(Fixture::serving().pool_spec(json!({"novel": 1}))),
                "not ours UnsupportedSpec -",
            ),
            (
                "no bootstrap data",
                Fixture {
                    bootstrap: Known::Absent,
                    ..Fixture::full()
                },
                "poolwarden Full WaitingForBootstrapData",
            ),
            (
                "sizes that cross",
                Fixture::full().pool_spec(json!({"minSize": 10})),
                "poolwarden Full InvalidSpec",
            ),
            (
                "another's template",
                Fixture::full().with(|world| world.template.as_mut().unwrap().latest.tags.clear()),
                "poolwarden Full NotOwned",
            ),
            (
                "handed back",
                Fixture::full().policy(json!({"ownership": "Shared"})),
                "not ours - -",
            ),
        ],
    );
}

#[test]
fn a_report_counts_members_and_pairs_and_names_what_is_wrong() {
    let reports = |world: Fixture| {
        let report = world.report();
        let problems = json!(Vec::from_iter(
            protection::of_report(&report)
                .into_iter()
                .map(|fault| fault.reason)
        ));
        format!("{} {} {problems}", report.members, report.pairs)
    };
    check(
        reports,
        [
            ("settled", Fixture::serving(), "1 1 []"),
            ("new", Fixture::untouched(), r#"1 0 ["Pending"]"#),
            (
                "a warm instance is no member",
                Fixture::serving().lifecycle("Warmed:Stopped"),
                "0 0 []",
            ),
            (
                "no group",
                Fixture {
                    group: None,
                    ..Fixture::serving()
                },
                r#"0 0 ["NotFound","Pending"]"#,
            ),
        ],
    );
}
