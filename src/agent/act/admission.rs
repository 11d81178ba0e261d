//! The loop that admits a pool's chosen departures.

use std::sync::Arc;

use super::execute::conclude;
use crate::agent::read;
use crate::agent::state::State;
use crate::agent::state::cordons::Expectation;
use crate::agent::views::admission::admission_view;
use crate::agent::wakes::{Change, GroupOfPool};
use crate::model::ids::AdmissionKey;
use crate::plan::admission;
use crate::runtime::PassResult;

pub async fn pass(state: Arc<State>, key: AdmissionKey) -> PassResult {
    let decided = state.retirements.admit(&key, |ledger| {
        let view = admission_view(&state, &key, ledger)?;
        let outcome = admission::plan(&view, state.clock.now());
        for (id, admission) in &outcome.admitted {
            ledger.enter(id, admission);
            let cluster = &view.scope.cluster_key;
            state
                .cordons
                .expect(cluster, id, Expectation::Admitted, admission.time);
        }
        Some((view.scope, outcome))
    });
    let Some((scope, outcome)) = decided else {
        state.rulings.forget(&key);
        return Ok(None);
    };
    if let AdmissionKey::Pool(pool) = &key {
        state.pools.set_disruption(pool, outcome.report.clone());
        read::request(&state, outcome.plan.reads, &scope, None);
        for group in outcome.activities_to_read {
            let group = GroupOfPool {
                pool: pool.clone(),
                name: group,
            };
            state.wakes.on(Change::ActivitiesWanted(&group));
        }
    }
    state.rulings.set(&key, outcome.rulings, outcome.report);
    conclude(&state, &outcome.plan, [])
}
