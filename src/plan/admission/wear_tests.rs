use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::departure::{Application, Departure, Purpose};
use super::wear::expires_at;
use super::{Outcome, plan};
use crate::model::facts::workload::Readiness;
use crate::model::ids::InstanceId;
use crate::model::time::{hours, mins};
use crate::plan::admission::view::{AdmissionView, Occupant};
use crate::plan::fixture::admission::member;
use crate::plan::fixture::world::{Fixture, START};

/// One letter for each member's zone. A capital is a member that is ill, and has applied for its repair.
fn pool(members: &str) -> AdmissionView {
    let world =
        Fixture::untouched().policy(json!({"repair": {}, "disruption": {"maxNodes": "100%"}}));
    let mut view = world.desired(members.len() as i32).admission_view();
    view.budgets[0].occupants.clear();
    for (number, letter) in members.chars().enumerate() {
        let mut occupant = Occupant {
            zone: letter.to_ascii_lowercase().into(),
            ..member(number)
        };
        if letter.is_uppercase() {
            Arc::make_mut(occupant.node.as_mut().unwrap()).conditions =
                vec![("KernelReady".into(), "False".into())];
            let application = Some(Application {
                purpose: Purpose::Repair,
                ..Application::default()
            });
            occupant.departure = Some(Departure {
                application,
                ..Departure::default()
            });
        }
        view.budgets[0].occupants.push(occupant);
    }
    view
}

#[test]
fn one_member_is_repaired_at_a_time_and_none_in_a_meltdown() {
    for (members, admitted) in [
        ("A", 1),
        ("Abc", 1),
        ("ABc", 0),
        ("AaaBbb", 1),
        ("AaBbCc", 0),
        ("AAabbbbbbb", 0),
        ("AAaabbbbbb", 1),
    ] {
        assert_eq!(
            plan(&pool(members), START).admitted.len(),
            admitted,
            "{members}"
        );
    }
}

#[test]
fn the_next_repair_waits_for_the_last_ones_replacement_unless_it_is_that() {
    let after_repair = |members: &str, new: usize| {
        let mut view = pool(members);
        let budget = &mut view.budgets[0];
        budget.repaired_at = Some(START - mins(5));
        budget.occupants[new] = budget.occupants[new]
            .clone()
            .joined(START - mins(1), Readiness::NotReady);
        plan(&view, START).admitted.len()
    };
    assert_eq!(
        [after_repair("Aaaaaa", 1), after_repair("Aaaaaa", 0)],
        [0, 1]
    );
}

#[test]
fn time_in_which_the_nodes_could_not_be_seen_does_not_count() {
    let mut view = pool("Aaaaa");
    let mut is_due = |minutes, is_blind: bool| {
        view.unseen = is_blind.then(|| "no answer".into());
        let Outcome { rulings, .. } = plan(&view, START + mins(minutes));
        view.memory = rulings.memory;
        rulings.wear.is_some_and(|wear| {
            wear.values()
                .any(|wear| wear.illness.as_ref().is_some_and(|illness| illness.is_due))
        })
    };
    let seen = [
        (0, false),
        (20, true),
        (40, true),
        (80, false),
        (89, false),
        (90, false),
    ];
    assert_eq!(
        seen.map(|(minutes, is_blind)| is_due(minutes, is_blind)),
        [false, false, false, false, false, true]
    );
}

#[test]
fn instances_that_were_launched_together_expire_over_the_last_tenth() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut by_hour = BTreeSet::new();
    for _ in 0..1000 {
        let id = InstanceId::parse(&format!("i-0{:016x}", random.u64(..))).unwrap();
        let age = expires_at(&id, START, hours(720)) - START;
        assert!((hours(648)..=hours(720)).contains(&age));
        by_hour.insert(age.whole_seconds() / 3600);
    }
    assert!(by_hour.len() > 70);
}

#[test]
fn a_repair_is_not_called_off_while_aws_has_not_answered() {
    for lacks_statuses in [false, true] {
        let mut view = pool("A");
        view.budgets[0].lacks_statuses = lacks_statuses;
        let wear = plan(&view, START).rulings.wear.unwrap();
        assert_eq!(
            Vec::from_iter(wear.values().map(|wear| wear.is_health_unread)),
            [lacks_statuses]
        );
    }
}
