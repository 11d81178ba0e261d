//! What a pool's rollout sees of its Nodes and its departures.

use crate::agent::state::State;
use crate::agent::state::inventory::AwsFacts;
use crate::agent::views::instance::node_of;
use crate::k8s::management::Management;
use crate::k8s::store::pool_term;
use crate::model::facts::rollout_facts::RolloutFacts;
use crate::model::facts::scope::Scope;
use crate::model::ids::{AdmissionKey, Key};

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
            if !record.holds_up_rollout() {
                continue;
            }
            match record.status.finished_at {
                Some(end) => facts.last_finished = facts.last_finished.max(end),
                None => drop(facts.departures.insert(id.clone(), record.clone())),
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
