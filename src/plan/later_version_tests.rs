//! What the planners do with objects that a later version has written, as after a rollback.

use serde_json::{Value, json};

use super::fixture::world::{Fixture, START};
use super::retire::marks::Marks;
use super::select::scope::Surroundings;
use crate::model::api::retirement::{CauseKind, Record};
use crate::model::api::taint::Taint;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::instance::InstanceState;
use crate::model::facts::machine::Machine;
use crate::model::facts::objects::{Policy, Retirement};
use crate::model::facts::scope::PoolStage;
use crate::model::facts::workload::MarkPart;
use crate::model::target::Target;
use crate::model::time::secs;
use crate::plan::fixture::run::{check, retires, retires_within};
use crate::plan::fixture::world::{object, read, standalone};
use crate::plan::retire::marks;
use crate::plan::select::scope;

fn unreadable_policies() -> [Value; 4] {
    [
        json!({"ownership": "Later"}),
        json!({"pairs": "Later"}),
        json!({"causes": {"rebalance": "Later"}}),
        json!({"drain": {"atDeadline": "Later"}}),
    ]
}

#[test]
fn an_unreadable_policy_releases_nothing_and_selects_nothing_new() {
    let lone = || Fixture::untouched().outside_pools().pair().world;
    for spec in unreadable_policies() {
        for world in [Fixture::serving(), Fixture::full(), Fixture::untouched()] {
            let world = world.policy(spec.clone());
            assert_eq!(world.clone().pool().actions, [""; 0], "{spec}");
            assert_eq!(world.pair().actions, [""; 0], "{spec}");
        }
        assert_eq!(
            lone().policy(spec.clone()).pair().actions,
            [""; 0],
            "{spec}"
        );
        assert_eq!(lone().policy(spec).scope().stage, PoolStage::Active);
    }
}

#[test]
fn under_an_unreadable_policy_forced_drains_go_on_by_its_readable_fields() {
    let under = |drain: Value| {
        Fixture::serving()
            .policy(json!({"pairs": "Later", "drain": drain}))
            .pod("guarded")
            .terminating()
    };
    let deletes = |world: Fixture| {
        retires_within(secs(15))(world)
            .contains("delete")
            .to_string()
    };
    check(
        deletes,
        [
            ("within the default timeout", under(json!({})), "false"),
            (
                "past its own timeout",
                under(json!({"timeout": "5s"})),
                "true",
            ),
            (
                "it holds",
                under(json!({"timeout": "5s", "atDeadline": "Hold"})),
                "false",
            ),
            (
                "an unknown choice",
                under(json!({"timeout": "5s", "atDeadline": "Later"})),
                "false",
            ),
        ],
    );
    let unread = Fixture::serving().policy(json!({"pairs": "Later"}));
    assert_eq!(
        retires(unread.clone().terminating()),
        retires(Fixture::serving().terminating())
    );
    assert_eq!(unread.ordered().retire().actions, [""; 0]);
}

#[test]
fn a_standalone_agent_pauses_under_an_unreadable_policy() {
    let policy = read(&object(
        "PoolPolicy",
        "default",
        json!({"spec": {"pairs": "Later", "drain": {"timeout": "5s"}}}),
    ));
    let scope = scope::of_standalone(&standalone(), None, &[policy], Ok(AwsIdentity::default()));
    assert!(scope.paused);
    assert_eq!(scope.settings.drain.timeout, secs(5));
}

#[test]
fn an_unknown_value_anywhere_in_a_retirement_makes_it_unreadable() {
    let cause = json!({"kind": "Later", "time": START, "noticedAt": START});
    for later in [
        json!({"spec": {"origin": "Later"}}),
        json!({"spec": {"causes": [cause]}}),
        json!({"status": {"phase": "Later"}}),
        json!({"status": {"cause": "Later"}}),
        json!({"status": {"outcome": "Later"}}),
    ] {
        let stored = read::<Retirement>(&object("Retirement", "i-1", later.clone()));
        assert!(
            stored
                .record
                .as_ref()
                .is_err_and(|unreadable| unreadable.error.contains("Later")),
            "{later}"
        );
    }
    assert_eq!(
        read::<Retirement>(&object("Retirement", "i-1", json!({}))).record,
        Ok(Record::default())
    );
}

#[test]
fn a_later_versions_marks_stay_and_what_aws_forces_is_still_drained() {
    let taint = Taint {
        key: "later".into(),
        ..marks::out_of_service()
    };
    let marked = || {
        let wanted = Marks {
            has_surged_pods: false,
            cordon: true,
            keep: false,
            may_be_removed: false,
            exclusion: Some("later".into()),
            taints: vec![taint.clone()],
        };
        Fixture::serving()
            .with_node(|node| {
                marks::edit(node, &wanted, MarkPart::All)
                    .unwrap()
                    .apply(node)
            })
            .pod("web")
    };
    assert_eq!(
        marked().retire().actions,
        ["uncordon Node"],
        "without a Retirement the marks are undone"
    );
    assert_eq!(retires(marked().record_unreadable()), "=> no Retirement");
    assert_eq!(
        marked().record_unreadable().unhealthy().retire().actions,
        [""; 0]
    );

    let forced = marked().record_unreadable().terminating().retire();
    assert_eq!(
        forced.actions,
        ["evict", "complete hook poolwarden-drain with CONTINUE"]
    );
    assert_eq!(
        forced.world.node.present().unwrap().taints,
        std::slice::from_ref(&taint)
    );
    assert!(retires(marked().record_unreadable().terminated()).contains("delete Node"));
}

#[test]
fn unknown_words_in_a_policys_status_are_kept() {
    let mut pool = json!(Fixture::serving().report());
    pool["rollout"]["phase"] = "Later".into();
    pool["conditions"][0]["type"] = "Later".into();
    pool["conditions"][0]["reason"] = "Later".into();
    let policy = read::<Policy>(&object(
        "PoolPolicy",
        "default",
        json!({"status": {"pools": [pool]}}),
    ));
    assert_eq!(json!(policy.status.pools), json!([pool]));
    assert_eq!(
        policy.status.pools[0]
            .rollout
            .as_ref()
            .unwrap()
            .phase
            .to_string(),
        "Later"
    );
}

#[test]
fn an_unknown_response_takes_no_pod_that_aws_is_not_taking() {
    let under = |cause: &str| {
        Fixture::serving()
            .policy(json!({"causes": {cause: "Later"}}))
            .pod("app")
    };
    let takes_pod = |world: Fixture| {
        world
            .retire_for(secs(20))
            .world
            .pods
            .unwrap()
            .is_empty()
            .to_string()
    };
    check(
        takes_pod,
        [
            ("detached, by default", under("standby").unlisted(), "true"),
            ("detached", under("detach").unlisted(), "false"),
            (
                "stopped, by default",
                under("standby").state(InstanceState::Stopped),
                "true",
            ),
            (
                "stopped",
                under("instanceDown").state(InstanceState::Stopped),
                "false",
            ),
            (
                "interrupted",
                under("interruption").cause(CauseKind::SpotInterruption),
                "true",
            ),
        ],
    );
}

#[test]
fn an_unreadable_policy_keeps_its_machine_from_a_younger_one() {
    let world = Fixture::untouched().outside_pools().pair().world;
    let policy =
        |name, spec: Value| read::<Policy>(&object("PoolPolicy", name, json!({"spec": spec})));
    let chosen = |older: Value| {
        let policies = vec![
            policy("older", older),
            policy("younger", json!({"machines": {}})),
        ];
        scope::of_machine(
            Surroundings {
                policies,
                ..world.surroundings()
            },
            world.object::<Machine>(Target::Machine).as_deref(),
        )
        .policy
        .unwrap()
    };
    assert_eq!(chosen(json!({"pairs": "Later", "machines": {}})), "older");
    assert_eq!(chosen(json!({"pairs": "Later"})), "younger");
}

#[test]
fn an_unreadable_retirement_does_not_hold_up_a_release() {
    let releasing = || Fixture::serving().releasing().pool().world;
    let unpairing = releasing().pair().actions;
    assert!(!unpairing.is_empty());
    assert_eq!(releasing().record_unreadable().pair().actions, unpairing);
}
