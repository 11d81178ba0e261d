use super::Plan;
use super::fixture::world::{START, meta};
use super::wake::{self, Wake};
use crate::model::action::{Action, ObjectWrite};
use crate::model::api::names;
use crate::model::target::Target;
use crate::model::time::secs;

/// The seconds at which the Machine is woken within a minute.
fn wakes(state: &str, behind: bool) -> Vec<i64> {
    let mut machine = meta("web-i-1");
    machine
        .annotations
        .insert(names::WAKE.into(), wake::value("old", 0, START));
    let mut times = Vec::new();
    // Twice a second, because planning again must change nothing.
    for second in (0..60).flat_map(|second| [second; 2]) {
        let mut plan = Plan::new(START + secs(second));
        wake::plan(
            &Wake {
                target: Target::Machine,
                object: &machine,
                state,
                behind,
                debounce: secs(2),
            },
            "",
            &mut plan,
        );
        for step in plan.steps {
            let Action::Object(ObjectWrite::Edit(_, edit)) = step.action else {
                panic!("{}", step.action)
            };
            edit.apply(&mut machine);
            times.push(second);
        }
    }
    times
}

#[test]
fn a_change_wakes_once_and_a_controller_that_stays_behind_gets_three_more() {
    assert!(wakes("old", false).is_empty());
    assert_eq!(wakes("new", false), [2]);
    assert_eq!(wakes("new", true), [2, 3, 7, 23]);
}
