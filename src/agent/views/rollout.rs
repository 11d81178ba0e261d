//! What a pool's rollout sees of its Nodes and its departures.

use crate::agent::state::State;
use crate::agent::state::inventory::AwsFacts;
use crate::agent::views::instance::node_of;
use crate::k8s::management::Management;
use crate::k8s::store::pool_term;
use crate::model::api::policy_status::{PoolReport, RolloutReport};
use crate::model::facts::rollout_facts::RolloutFacts;
use crate::model::facts::scope::Scope;
use crate::model::ids::{AdmissionKey, Key};
use crate::plan::Plan;
use crate::plan::pool::rollout::receipt;
use crate::plan::pool::rollout::receipt::Item;

pub fn rollout_facts(state: &State, scope: &Scope, pool: &Key, aws: &AwsFacts) -> RolloutFacts {
    let admission = AdmissionKey::Pool(pool.clone());
    let mut facts = RolloutFacts {
        last: state.rollouts.courses(pool).unwrap_or_default(),
        // Before the departures, so that a place which one of ours has just taken never seems to be another's.
        places: state.rulings.report(&admission),
        ..RolloutFacts::default()
    };
    state.retirements.admit(&admission, |ledger| {
        for (id, record) in ledger.records() {
            if record.holds_up_rollout() {
                facts.add_departure(id, record);
            }
        }
    });
    add_pauses(&mut facts, &state.management, pool);
    let Some(tracked) = &aws.tracked else {
        return facts;
    };
    facts.blocked.clone_from(&tracked.blocked);
    facts.activities.clone_from(&tracked.activities);
    let Some(workload) = state.clusters.connect(scope) else {
        return facts;
    };
    // Before the Nodes are looked at, or half a list could pass for the whole.
    let health = workload.nodes.health.borrow().clone();
    facts.nodes_listed_at = health.listed_at.filter(|_| health.is_current());
    for id in tracked
        .snapshot
        .iter()
        .flat_map(|snapshot| snapshot.members.keys())
    {
        let instance = aws
            .instance_reads
            .get(id)
            .and_then(|read| read.instance.as_ref());
        facts
            .nodes
            .extend(node_of(&workload.nodes, id, instance).map(|node| (id.clone(), node)));
    }
    facts
}

fn add_pauses(facts: &mut RolloutFacts, management: &Management, pool: &Key) {
    let term = pool_term(pool);
    for machine in management.machines.find(&term) {
        if machine.meta.is_paused_by_user() {
            facts
                .paused
                .extend(management.instance_of(&machine).map(|key| key.id));
        }
    }
    for aws in management.aws_machines.find(&term) {
        if aws.meta.is_paused_by_user() {
            facts.paused.extend(aws.instance.clone());
        }
    }
}

/// Gives the report its receipts.
pub fn add_receipts(
    state: &State,
    scope: &Scope,
    pool: &Key,
    report: &mut PoolReport,
    plan: &mut Plan,
) {
    let Some(rollout) = &mut report.rollout else {
        return;
    };
    let items = state
        .retirements
        .admit(&AdmissionKey::Pool(pool.clone()), |ledger| {
            Vec::from_iter(ledger.records().filter_map(|(_, record)| Item::of(record)))
        });
    let stored = || stored_rollout(state, scope, &report.name);
    state.rollouts.with_last_report(pool, stored, |last| {
        receipt::follow(rollout, last, &items, plan);
        last.clone_from(rollout);
    });
}

/// As the policy's status has it, which a new agent goes on from.
pub fn stored_rollout(state: &State, scope: &Scope, pool: &str) -> Option<RolloutReport> {
    let policy = state.management.policy_of(scope)?;
    let mut pools = policy.status.pools.iter();
    pools.find(|one| one.name == pool)?.rollout.clone()
}
