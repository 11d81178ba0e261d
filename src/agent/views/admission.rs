//! The view of one admission.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::instance::node_of;
use crate::agent::state::State;
use crate::agent::state::inventory::AwsFacts;
use crate::agent::state::retirements::ledger::Ledger;
use crate::k8s::store::Store;
use crate::k8s::workload::Workload;
use crate::model::api::names::capi;
use crate::model::api::names::standalone::NO_GROUP;
use crate::model::facts::group::Group;
use crate::model::facts::scope::{Owner, PoolStage, Scope};
use crate::model::facts::tracked_pool::{GroupProblem, TrackedPool};
use crate::model::facts::workload::Node;
use crate::model::ids::{AdmissionKey, InstanceId, Key};
use crate::plan::admission::view::{AdmissionView, Budget, Occupant};
use crate::plan::admission::wear_memory::WearMemory;
use crate::plan::select::node_group::node_group_of;

pub const NOT_ASKED: &str = "EKS has not been asked yet";

/// `None` if nothing may leave by our choice there.
pub fn admission_view(state: &State, key: &AdmissionKey, ledger: &Ledger) -> Option<AdmissionView> {
    let mut view = match key {
        AdmissionKey::Pool(pool) => of_pool(state, pool, ledger)?,
        AdmissionKey::Machines(cluster) => of_machines(state, cluster, ledger)?,
    };
    for budget in &mut view.budgets {
        for (_, record) in ledger.records() {
            budget.recall(record);
        }
    }
    view.drains = ledger.drains_in(&view.scope.cluster_key);
    view.memory = state.rulings.memory(key);
    Some(view)
}

/// Before the Nodes are counted, or half a list could pass for the whole.
fn begin(state: &State, scope: Scope, workload: &Workload) -> AdmissionView {
    let management = &state.management;
    let is_current = workload.nodes.health.borrow().is_current();
    let unseen = (!is_current).then(|| {
        let why = workload.failure().unwrap_or("connecting".into());
        format!("cannot see the workload cluster: {why}")
    });
    AdmissionView {
        scope,
        budgets: Vec::new(),
        unseen,
        is_unwatched: !management.policies.health.borrow().is_current()
            || !management.retirements.health.borrow().is_current(),
        members_read_at: None,
        drains: 0,
        memory: WearMemory::default(),
    }
}

fn of_pool(state: &State, pool: &Key, ledger: &Ledger) -> Option<AdmissionView> {
    let scope = state.scopes.of_pool(pool)?;
    if scope.stage == PoolStage::Orphaned {
        return None;
    }
    let workload = state.clusters.connect(&scope)?;
    let aws = state.inventory.of_pool(&scope);
    let mut view = begin(state, scope, &workload);
    let tracked = aws.tracked.as_deref();
    let (Some(tracked), Some(snapshot)) = (tracked, tracked.and_then(|one| one.snapshot.as_ref()))
    else {
        view.unseen = Some(match tracked.and_then(|one| one.group_problem.as_ref()) {
            Some(GroupProblem::Unreadable(failure)) => failure.to_string(),
            _ => "its group has not been read".into(),
        });
        return Some(view);
    };
    view.members_read_at = Some(snapshot.read_at);

    let is_standalone = view.scope.owner == Owner::Standalone;
    let mut budgets = BTreeMap::new();
    if is_standalone {
        for group in &snapshot.groups {
            let name = group.name.as_str();
            budgets.insert(name, budget(name, &view.scope, &[group], tracked, &aws));
        }
    } else {
        let groups = Vec::from_iter(&snapshot.groups);
        budgets.insert("", budget("", &view.scope, &groups, tracked, &aws));
    }
    let mut departures = ledger.departures();
    let node = |id| {
        let read = aws.instance_reads.get(id);
        node_of(
            &workload.nodes,
            id,
            read.and_then(|read| read.instance.as_ref()),
        )
    };
    let statuses = state.statuses.of(&view.scope);
    let lacks_statuses = state.statuses.is_awaited(&view.scope);
    for budget in budgets.values_mut() {
        budget.lacks_statuses = lacks_statuses;
    }
    for (id, member) in &snapshot.members {
        let read = aws.instance_reads.get(id);
        let status = statuses.as_ref().and_then(|read| read.by_instance.get(id));
        if let Some(budget) = budgets.get_mut(if is_standalone { &*member.group } else { "" }) {
            budget.occupants.push(Occupant {
                departure: departures.remove(id),
                launched: read.and_then(|read| Some(read.instance.as_ref()?.launched)),
                described_at: read.map(|read| read.read_at),
                impaired_since: status.and_then(|status| status.impaired_since),
                ..Occupant::of_member(member, node(id))
            });
        }
    }
    // Such as one that is detached, or that waits for its workloads. In standalone mode only an admission names its group.
    for (id, record) in ledger.records() {
        let admitted_in = record.status.admitted_in();
        let name = if is_standalone { admitted_in } else { Some("") };
        if let Some(budget) = name.and_then(|name| budgets.get_mut(name))
            && let Some(departure) = departures.remove(id)
        {
            budget.occupants.push(Occupant {
                departure: Some(departure),
                ..Occupant::unlisted(Some(id.clone()), None)
            });
        }
    }
    view.budgets = budgets.into_values().collect();
    Some(view)
}

fn budget(
    name: &str,
    scope: &Scope,
    groups: &[&Group],
    tracked: &TrackedPool,
    aws: &AwsFacts,
) -> Budget {
    let mut budget = Budget::new(name, scope, groups);
    for group in groups.iter().filter(|group| group.name != NO_GROUP) {
        let activities = tracked.activities.get(&group.name).cloned();
        budget
            .activities
            .insert(group.name.clone(), activities.unwrap_or_default());
        if scope.settings.repair.is_some()
            && node_group_of(tracked, group, &aws.instance_reads).is_some()
        {
            let known = tracked.eks_repairs.get(&group.name).cloned();
            budget.eks_repairs = Some(known.unwrap_or(Err(NOT_ASKED.into())));
        }
    }
    if scope.owner != Owner::Standalone {
        let launch = tracked.launch.as_deref();
        let refreshes = launch.map(|facts| (facts.read_at, facts.refreshes.clone()));
        budget.refreshes = Some(refreshes.unwrap_or_default());
    }
    budget
}

/// Each MachineDeployment has a budget. So has each MachineSet without one, and the Machines with neither share another.
fn of_machines(state: &State, cluster: &Key, ledger: &Ledger) -> Option<AdmissionView> {
    let mut departures = ledger.departures();
    if departures.is_empty() {
        return None;
    }
    let scope = state.scopes.of_machine(cluster.clone(), None);
    let workload = state.clusters.connect(&scope)?;
    let mut view = begin(state, scope, &workload);
    let mut budgets = BTreeMap::new();
    for machine in state.management.machines.within(&cluster.namespace) {
        if machine.cluster != cluster.name || machine.meta.label(capi::POOL_NAME).is_some() {
            continue;
        }
        let scope = state.scopes.of_machine(cluster.clone(), Some(&machine));
        if scope.stage != PoolStage::Active {
            continue;
        }
        let owner = machine.meta.label(capi::DEPLOYMENT_NAME);
        let owner = owner.or(machine.meta.label(capi::SET_NAME)).unwrap_or("");
        let id = state.management.instance_of(&machine).map(|key| key.id);
        let departure = id.as_ref().and_then(|id| departures.remove(id));
        let node = id
            .as_ref()
            .and_then(|id| node(&workload.nodes, id, &machine.node));
        budgets
            .entry((scope.policy.clone(), owner.to_owned()))
            .or_insert_with(|| Budget::new(owner, &scope, &[]))
            .occupants
            .push(Occupant {
                id,
                ..Occupant::of_machine(&machine, node, departure)
            });
    }
    view.budgets = budgets.into_values().collect();
    Some(view)
}

fn node(
    nodes: &Store<Node>,
    id: &InstanceId,
    named_by_machine: &Option<String>,
) -> Option<Arc<Node>> {
    node_of(nodes, id, None).or_else(|| {
        let named = nodes.get(&Key::global(named_by_machine.as_ref()?))?;
        named.instance.is_none().then_some(named)
    })
}
