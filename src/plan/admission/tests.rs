use serde_json::{Value, json};

use super::departure::{Application, Departure};
use super::supply::Progress;
use super::view::{AdmissionView, Occupant};
use super::{Outcome, plan};
use crate::model::api::retirement::{Admission, CauseKind, Phase, Status};
use crate::model::api::taint::Taint;
use crate::model::facts::workload::Readiness;
use crate::model::failure::{Class, Failure};
use crate::model::time::{Time, hours, mins, secs};
use crate::plan::fixture::admission::member;
use crate::plan::fixture::world::{Fixture, START};

const NOW: Time = Time(START.0 + 60_000);

fn pool(policy: Value, desired: i32, occupants: Vec<Occupant>) -> AdmissionView {
    let world = Fixture::untouched().policy(policy).desired(desired);
    let mut view = Fixture { now: NOW, ..world }.admission_view();
    view.budgets[0].occupants = occupants;
    view
}

fn budget(max_nodes: impl Into<Value>) -> Value {
    json!({"disruption": {"maxNodes": max_nodes.into()}})
}

fn with(occupant: Occupant, departure: Departure) -> Occupant {
    Occupant {
        departure: Some(departure),
        ..occupant
    }
}

fn applying(occupant: Occupant) -> Occupant {
    let application = Some(Application {
        since: START,
        drains: true,
        ..Application::default()
    });
    with(
        occupant,
        Departure {
            application,
            ..Departure::default()
        },
    )
}

fn admitted(number: usize) -> Occupant {
    let departure = Departure {
        is_admitted: true,
        has_begun: true,
        ..Departure::default()
    };
    with(member(number), departure)
}

fn held(number: usize) -> Occupant {
    let departure = Departure {
        has_begun: true,
        terminated_at: Some(START),
        awaits_replacement: true,
        has_replacement: true,
        ..Departure::default()
    };
    with(member(number).in_state("Terminating:Wait"), departure)
}

fn ours(mut occupant: Occupant) -> Occupant {
    occupant.departure.as_mut().unwrap().requested_at = Some(START);
    occupant
}

fn late(mut occupant: Occupant) -> Occupant {
    occupant.departure.as_mut().unwrap().terminated_at = Some(NOW);
    occupant
}

fn new(number: usize, readiness: Readiness) -> Occupant {
    member(number).joined(START + secs(30), readiness)
}

fn sick(number: usize) -> Occupant {
    member(number).joined(START - hours(1), Readiness::NotReady)
}

fn names(outcome: &Outcome) -> String {
    Vec::from_iter(outcome.admitted.keys().map(|id| id.as_str())).join(" ")
}

#[test]
fn what_is_leaving_unusable_or_missing_takes_a_place_and_a_departure_shares_one_with_its_replacement()
 {
    let tainted = || {
        let mut occupant = new(3, Readiness::Ready);
        let key = "node.cilium.io/agent-not-ready".to_owned();
        let node = std::sync::Arc::make_mut(occupant.node.as_mut().unwrap());
        node.taints.push(Taint {
            key,
            ..Taint::default()
        });
        occupant
    };
    let scaled_in = || Occupant {
        is_scaled_in: true,
        ..held(2)
    };
    let vacated = || {
        let mut occupant = held(2);
        occupant.departure.as_mut().unwrap().is_vacated = true;
        occupant
    };
    let heavy = |number| Occupant {
        weight: 4,
        ..member(number)
    };
    #[rustfmt::skip]
    let rows = [
        ("whole", 2, vec![member(1), member(2)], 0),
        ("admitted", 2, vec![member(1), admitted(2)], 1),
        ("held, and nothing is launched", 2, vec![member(1), held(2)], 1),
        ("held, and its replacement has no Node", 2, vec![member(1), held(2), member(3).without_node()], 1),
        ("held, and its replacement has a start-up taint", 2, vec![member(1), held(2), tainted()], 1),
        ("held, and its replacement is usable", 2, vec![member(1), held(2), new(3, Readiness::Ready)], 1),
        ("shutting down, and its replacement is usable", 2, vec![member(1), vacated(), new(3, Readiness::Ready)], 0),
        ("shutting down, and its replacement is not Ready", 2, vec![member(1), vacated(), new(3, Readiness::NotReady)], 1),
        ("shutting down, and nothing is launched", 2, vec![member(1), vacated()], 1),
        ("gone, and its replacement is not Ready", 2, vec![member(1), new(3, Readiness::NotReady)], 1),
        ("gone, and nothing is launched", 2, vec![member(1)], 1),
        ("replaced, beside one that is sick", 2, vec![sick(1), held(2), new(3, Readiness::Ready)], 2),
        ("scaled in, beside one that is starting", 1, vec![new(1, Readiness::NotReady), scaled_in()], 2),
        ("in standby or retained", 1, vec![member(1), member(2).in_state("Standby"), member(3).in_state("Terminating:Retained")], 0),
        ("a warm pool", 1, vec![member(1), member(2).in_state("Warmed:Stopped").without_node()], 0),
        ("weighted, and whole", 8, vec![heavy(1), heavy(2)], 0),
        ("weighted, and one short", 12, vec![heavy(1), heavy(2)], 1),
    ];
    for (name, desired, occupants, taken) in rows {
        let report = plan(&pool(budget(5), desired, occupants), NOW).report;
        assert_eq!(report.free_places, Some(5 - taken), "{name}");
    }
}

#[test]
fn one_admission_serves_all_applicants_as_far_as_the_limits_go() {
    let thirty = || Vec::from_iter((10..40).map(|number| applying(member(number))));
    let with_sick = || vec![applying(member(1)), applying(sick(2))];
    let one_drain = || json!({"drain": {"maxConcurrent": 1}});
    #[rustfmt::skip]
    let rows = [
        ("a tenth by default", json!({}), thirty(), "i-10 i-11 i-12"),
        ("a number", budget(2), thirty(), "i-10 i-11"),
        ("the cluster's limit", one_drain(), thirty(), "i-10"),
        ("one that is not usable needs no place", budget(1), with_sick(), "i-2"),
        ("but zero stops it too", budget(0), with_sick(), ""),
    ];
    for (name, policy, occupants, expected) in rows {
        let count = occupants.len();
        let outcome = plan(&pool(policy, count as i32, occupants), NOW);
        assert_eq!(names(&outcome), expected, "{name}");
        assert_eq!(
            outcome.rulings.refusals.len(),
            count - outcome.admitted.len()
        );
    }
    assert_eq!(
        plan(&pool(budget("100%"), 30, thirty()), NOW)
            .admitted
            .len(),
        30
    );
}

#[test]
fn nothing_is_admitted_on_what_is_old_or_unknown() {
    let whole = || pool(budget(1), 1, vec![applying(member(1))]);
    assert_eq!(names(&plan(&whole(), NOW)), "i-1");
    let stale = plan(&whole(), NOW + secs(16));
    assert!(stale.admitted.is_empty() && stale.plan.reads.group);
    let unseen = AdmissionView {
        unseen: Some("no answer".into()),
        ..whole()
    };
    assert_eq!(names(&plan(&unseen, NOW)), "");
    for (class, expected) in [(Class::Unavailable, ""), (Class::Denied, "i-1")] {
        let mut view = whole();
        view.budgets[0].desired = Err(Some(Failure::new(class, "no")));
        assert_eq!(names(&plan(&view, NOW)), expected, "{class:?}");
    }
}

#[test]
fn without_a_desired_capacity_a_place_comes_back_with_the_capacity_that_was_there() {
    let status = Status {
        phase: Phase::Completed,
        finished_at: Some(START),
        admission: Some(Admission {
            capacity: 2,
            ..Admission::default()
        }),
        ..Status::default()
    };
    let gone = Fixture::untouched().peer(CauseKind::Requested, status);
    for (occupants, now, free) in [
        (vec![member(1)], NOW, 0),
        (vec![member(1), new(2, Readiness::Ready)], NOW, 1),
        (vec![member(1)], START + mins(15), 1),
    ] {
        let mut view = pool(budget(1), 0, occupants);
        view.budgets[0].desired = Err(None);
        view.budgets[0].recall(&gone.peers[0]);
        assert_eq!(plan(&view, now).report.free_places, Some(free));
    }
}

#[test]
fn each_new_node_ends_one_wait() {
    let (ready, starting) = (
        |number| new(number, Readiness::Ready),
        |number| new(number, Readiness::NotReady),
    );
    #[rustfmt::skip]
    let rows = [
        ("nothing yet", 2, vec![held(1), held(2)], "wait wait"),
        ("both are starting", 2, vec![held(1), held(2), starting(3), starting(4)], "wait wait"),
        ("one has come", 2, vec![held(1), held(2), starting(3), ready(4)], "i-4 wait"),
        ("both have come", 2, vec![held(1), held(2), ready(3), ready(4)], "i-3 i-4"),
        ("one more, in a pool that is far short", 9, vec![held(1), held(2), ready(3)], "i-3 wait"),
        ("the new one is leaving too", 1, vec![held(1), admitted(2).joined(NOW, Readiness::Ready)], "wait"),
        ("it came before the other's termination", 2, vec![ours(held(1)), late(held(2)), ready(3)], "i-3 wait"),
        ("one launched first is leaving, never usable", 1, vec![held(1), admitted(2).joined(START - mins(5), Readiness::NotReady)], "wait"),
        ("one from the warm pool still has our cordon", 1, vec![held(1), admitted(2).in_state("Pending")], "wait"),
        ("a scale-in", 1, vec![held(1), member(2)], "go"),
        ("a scale-in beside one that has long been sick", 1, vec![held(1), sick(2)], "go"),
        ("a scale-in beside one that never joined", 1, vec![held(1), Occupant { since: START - hours(1), ..member(2).without_node() }], "go"),
        ("launched first, and not usable", 1, vec![held(1), member(2).joined(START - mins(5), Readiness::NotReady)], "wait"),
    ];
    let told = |view: &AdmissionView| {
        let supplies = plan(view, NOW).rulings.supplies.into_values();
        let words = supplies.map(|supply| match supply.progress {
            Progress::Usable(Some(id)) => id.to_string(),
            Progress::Usable(None) => "go".to_owned(),
            _ => "wait".to_owned(),
        });
        Vec::from_iter(words).join(" ")
    };
    for (name, desired, occupants, expected) in rows {
        assert_eq!(
            told(&pool(json!({}), desired, occupants)),
            expected,
            "{name}"
        );
    }
    let mut taken = pool(json!({}), 2, vec![held(2), ready(3)]);
    taken.budgets[0].claimed.insert("i-3".into());
    assert_eq!(told(&taken), "wait", "another has had that Node");
}

#[test]
fn a_launch_counts_although_the_termination_was_noticed_no_earlier() {
    for (name, waiter, entered_at, expected) in [
        ("before it", held(1), START - secs(1), false),
        ("after it", held(1), START + secs(1), true),
        ("in the same read", held(1), START, true),
        ("after our call", late(ours(held(1))), START + secs(1), true),
    ] {
        let new = Occupant {
            entered_at: Some(entered_at),
            ..member(2).without_node()
        };
        let outcome = plan(&pool(json!({}), 1, vec![waiter, new]), NOW);
        let supply = outcome.rulings.supplies.into_values().next().unwrap();
        assert_eq!(supply.has_launched, expected, "{name}");
    }
}

#[test]
fn a_new_node_is_kept_from_the_autoscaler_until_the_pods_have_moved() {
    let kept = |old: Occupant| {
        let view = pool(
            json!({}),
            2,
            vec![old, member(2), new(3, Readiness::NotReady)],
        );
        let kept = plan(&view, NOW).rulings.replacements.unwrap();
        Vec::from_iter(kept.iter().map(ToString::to_string))
    };
    assert_eq!(kept(held(1)), ["i-3"]);
    let mut drained = held(1);
    drained.departure.as_mut().unwrap().is_drained = true;
    assert_eq!(kept(drained), [""; 0]);
}

#[test]
fn no_mix_of_members_gets_more_admissions_than_the_pool_can_spare() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut admissions = 0;
    for _ in 0..2000 {
        let (places, desired) = (random.i32(0..4), random.i32(0..9));
        let (mut occupants, mut staying) = (Vec::new(), 0);
        for number in 0..random.usize(..9) {
            let kind = random.u8(..9);
            staying += i32::from(kind > 3);
            occupants.push(match kind {
                0 => admitted(number),
                1 => held(number),
                2 => sick(number),
                3 => member(number).without_node(),
                4 => new(number, Readiness::Ready),
                _ => applying(member(number)),
            });
        }
        let count = plan(&pool(budget(places), desired, occupants), NOW)
            .admitted
            .len() as i32;
        admissions += count;
        assert!(count <= places && (count == 0 || staying - count >= desired - places));
    }
    assert!(admissions > 200);
}
