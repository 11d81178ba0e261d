use std::sync::Arc;

use serde_json::json;

use super::instance;
use super::instance::{Home, Interest};
use super::pair::Pair;
use crate::model::api::names::capi;
use crate::model::api::retirement::{Phase, Record};
use crate::model::facts::instance::{Address, Instance, InstanceState};
use crate::model::facts::instance_view::Membership;
use crate::model::facts::machine::AwsMachine;
use crate::model::facts::meta::Meta;
use crate::model::facts::tracked_pool::TrackedPool;
use crate::model::facts::workload::Node;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::target::Target;
use crate::model::time::secs;
use crate::plan::fixture::world::{Fixture, START, id, meta};

fn pair_of(world: &Fixture, more: &[Arc<AwsMachine>]) -> Pair {
    let mut aws_machines = more.to_vec();
    aws_machines.extend(world.object(Target::AwsMachine));
    Pair::choose(&aws_machines, Vec::new(), |_| {
        Vec::from_iter(world.object(Target::Machine))
    })
}

#[test]
fn our_aws_machine_is_preferred_and_a_control_plane_is_not_seen() {
    let capas = Arc::new(AwsMachine {
        meta: meta("web-abcde"),
        generated_name: true,
        ..AwsMachine::default()
    });
    let pair = pair_of(&Fixture::serving(), &[capas]);
    assert!(pair.has_twin && pair.has_our_marks() && pair.machine.is_some());
    assert_eq!(pair.aws_machine.unwrap().meta.key.name, "web-i-1");

    let lone = || Fixture::untouched().outside_pools();
    assert!(pair_of(&lone(), &[]).aws_machine.is_some() && !pair_of(&lone(), &[]).has_our_marks());
    let control_plane = lone().patch(
        Target::Machine,
        json!({"metadata": {"labels": {capi::CONTROL_PLANE: ""}}}),
    );
    for unseen in [control_plane, lone().without(Target::Machine)] {
        assert!(pair_of(&unseen, &[]).meta().is_none());
    }
}

#[test]
fn a_pair_outranks_a_groups_list_which_outranks_a_retirement() {
    let key = InstanceKey::new("fleet", &id());
    let named = |name| Some(Key::new("fleet", name));
    let pool = |name, cluster: &str| {
        Some(Home::Pool {
            pool: Key::new("fleet", name),
            cluster: cluster.into(),
        })
    };
    let mut record = Record::by_agent();
    record.spec.pool = Some("recorded".into());
    let (paired, none) = (pair_of(&Fixture::serving(), &[]), Pair::default());
    assert_eq!(
        instance::home(&key, &paired, named("web"), named("listed"), Some(&record)),
        pool("web", "demo")
    );
    assert_eq!(
        instance::home(&key, &paired, None, named("listed"), None),
        named("demo").map(Home::Machine)
    );
    assert_eq!(
        instance::home(&key, &none, None, named("listed"), Some(&record)),
        pool("listed", "")
    );
    assert_eq!(
        instance::home(
            &key,
            &none,
            None,
            Some(Key::new("theirs", "listed")),
            Some(&record)
        ),
        pool("recorded", "")
    );
    assert_eq!(
        instance::home(&key, &none, None, None, Some(&Record::default())),
        Some(Home::Nowhere)
    );
    assert_eq!(instance::home(&key, &none, None, None, None), None);
}

#[test]
fn an_unselected_instance_matters_only_while_something_of_ours_is_left() {
    let scope = Fixture::untouched().without(Target::Policy).scope();
    let mut finished = Record::default();
    finished.status.finish(Phase::Cancelled, "", START);
    let none = Pair::default();
    assert_eq!(instance::interest(&scope, &none, None), Interest::None);
    assert_eq!(
        instance::interest(&scope, &none, Some(&finished)),
        Interest::Past
    );
    assert_eq!(
        instance::interest(&scope, &none, Some(&Record::default())),
        Interest::Current
    );
    assert_eq!(
        instance::interest(&scope, &pair_of(&Fixture::serving(), &[]), None),
        Interest::Current
    );
}

#[test]
fn an_instance_is_in_no_pool_only_once_every_pool_is_read_without_it() {
    let without = |age| {
        Fixture {
            read_age: age,
            ..Fixture::untouched().unlisted()
        }
        .tracked()
    };
    let read_at = |pools: &[TrackedPool]| match instance::membership_of_none(pools.iter(), &id()) {
        Membership::Unlisted { read_at, .. } => Some(read_at),
        _ => None,
    };
    assert_eq!(
        read_at(&[without(Some(secs(1))), without(Some(secs(9)))]),
        Some(START - secs(9))
    );
    assert_eq!(read_at(&[without(Some(secs(1))), without(None)]), None);
    assert_eq!(
        read_at(&[Fixture::untouched().tracked()]),
        None,
        "a read has just shown it"
    );
}

#[test]
fn a_partial_listing_shows_members_and_rules_nobody_out() {
    let snapshot = Fixture::untouched().snapshot();
    let of = |id, settled_at| instance::membership(snapshot.as_deref(), settled_at, id);
    let (member, other) = (id(), InstanceId::parse("i-2").unwrap());
    assert!(matches!(of(&member, None), Membership::Listed { .. }));
    assert_eq!(of(&other, None), Membership::Unknown);
    assert!(matches!(
        of(&other, Some(START)),
        Membership::Unlisted { .. }
    ));
}

#[test]
fn a_node_is_found_by_its_name_only_while_its_instance_lives() {
    let node = |name, created| {
        Arc::new(Node {
            meta: Meta {
                created,
                ..meta(name)
            },
            ..Node::default()
        })
    };
    let found = |by_id, state| {
        let addresses = vec![Address {
            r#type: "InternalDNS".into(),
            address: "ip-1.ec2.internal".into(),
        }];
        let by_name = |name: &str| Vec::from_iter((name == "ip-1").then(|| node("ip-1", START)));
        instance::node(
            &id(),
            by_id,
            Some(&Instance {
                state,
                addresses,
                ..Instance::default()
            }),
            by_name,
        )
        .map(|node| node.meta.uid.clone())
    };
    assert_eq!(
        found(
            vec![node("new", START + secs(1)), node("old", START)],
            InstanceState::Running
        )
        .unwrap(),
        "new"
    );
    assert_eq!(found(Vec::new(), InstanceState::Running).unwrap(), "ip-1");
    assert_eq!(found(Vec::new(), InstanceState::Terminated), None);
}
