//! The loop that admits a pool's chosen departures.

use std::sync::Arc;

use super::execute::conclude;
use crate::agent::read;
use crate::agent::state::State;
use crate::agent::state::cordons::Expectation;
use crate::agent::views::admission::{NOT_ASKED, admission_view};
use crate::agent::wakes::Change;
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
        let awaits_eks = view
            .budgets
            .iter()
            .any(|budget| budget.eks_repairs == Some(Err(NOT_ASKED.into())));
        Some((view.scope, outcome, awaits_eks))
    });
    let Some((scope, outcome, awaits_eks)) = decided else {
        state.rulings.forget(&key);
        return Ok(None);
    };
    if let AdmissionKey::Pool(pool) = &key {
        state.pools.set_disruption(pool, outcome.report.clone());
        read::request_for_pool(&state, &outcome.plan, &scope, pool);
    }
    state.rulings.set(&key, outcome.rulings, outcome.report);
    if let AdmissionKey::Pool(pool) = &key
        && state.rollouts.is_under_way(pool)
    {
        state.wakes.on(Change::Rollout(pool));
    }
    if let (true, Ok(identity)) = (awaits_eks, &scope.aws_identity) {
        state.wakes.on(Change::StatusDue(identity));
    }
    conclude(&state, &outcome.plan, [])
}
