//! The view of one instance.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::agent::state::State;
use crate::agent::state::retirements::Recorded;
use crate::agent::views::workloads::surged_on;
use crate::k8s::management::Management;
use crate::k8s::store::Store;
use crate::k8s::workload::{ANONYMOUS, NO_AWS_ID, alias_term};
use crate::model::api::retirement::Record;
use crate::model::facts::course::Course;
use crate::model::facts::findings::{Findings, InRollout};
use crate::model::facts::hook::Hook;
use crate::model::facts::instance::Instance;
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::known::Known;
use crate::model::facts::scope::{Owner, PoolStage, Scope};
use crate::model::facts::tracked_pool::TrackedPool;
use crate::model::facts::workload::Node;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::lane::Calls;
use crate::plan::hooks::assumed::assumed;
use crate::plan::select::instance as select;
use crate::plan::select::instance::{Home, Interest};
use crate::plan::select::pair::Pair;

/// `None` if nothing about the instance is any business of this agent's.
pub fn instance_view(state: &State, key: &InstanceKey) -> Option<InstanceView> {
    view_with_record(state, key, state.retirements.recorded(key))
}

pub fn view_with_record(
    state: &State,
    key: &InstanceKey,
    recorded: Recorded,
) -> Option<InstanceView> {
    let management = &state.management;
    let pair = pair(management, key);
    let Recorded { record, stored } = recorded;
    let pool_of_pair = pair.meta().and_then(|meta| management.pool_of(meta));
    let home = select::home(
        key,
        &pair,
        pool_of_pair,
        state.inventory.home(&key.id),
        record.as_ref(),
    )?;
    let scope = match &home {
        Home::Pool { pool, cluster } => state.scopes.of_named_pool(pool, cluster)?,
        Home::Machine(cluster) => state
            .scopes
            .of_machine(cluster.clone(), pair.machine.as_deref()),
        Home::Nowhere => state.scopes.of_stranger(&key.namespace),
    };
    // Without a pool to go by, the label on the pair or the Retirement says whose it is.
    let labelled = pair.meta().or(stored.as_ref().map(|stored| &stored.meta));
    if scope.pool().is_none() && labelled.is_some_and(|meta| !management.share.includes(meta)) {
        return None;
    }
    let workload = match select::interest(&scope, &pair, record.as_ref()) {
        Interest::None => return None,
        Interest::Past => state.clusters.get(&scope.cluster_key),
        Interest::Current => state.clusters.connect(&scope),
    };
    // Before the Nodes are looked at, or half a list could pass for the whole.
    let health = workload
        .as_ref()
        .map(|workload| workload.nodes.health.borrow().clone())
        .unwrap_or_default();

    let mut aws = state.inventory.of_instance(&scope, &key.id);
    let tracked = aws.tracked.as_deref();
    let membership = match home {
        Home::Pool { .. } => select::membership(
            tracked.and_then(|tracked| tracked.snapshot.as_deref()),
            tracked.and_then(|tracked| tracked.members_read_at),
            &key.id,
        ),
        Home::Machine(_) => Membership::Ungrouped,
        Home::Nowhere => {
            let pools = state
                .inventory
                .pools_where(|pool, _| pool.namespace == key.namespace);
            select::membership_of_none(pools.values().map(Arc::as_ref), &key.id)
        }
    };
    let mut view = InstanceView {
        key: key.clone(),
        findings: findings(state, &scope, &membership, record.as_ref(), &key.id),
        statuses: state.statuses.of(&scope),
        hooks: served_hooks(state, &scope, tracked, &membership, record.as_ref()),
        hooks_read_at: tracked.and_then(|tracked| Some(tracked.hooks.as_ref()?.read_at)),
        instance_read: aws.instance_reads.remove(&key.id),
        instance_reads_failing: aws.instance_reads_failing,
        aws_machine: pair.aws_machine,
        has_twin: pair.has_twin,
        machine: pair.machine,
        node: Known::Unknown,
        node_name_reused: false,
        deleted_node: None,
        surged: Some(Vec::new()),
        may_have_anonymous_node: false,
        calls: Calls::new(),
        nodes_listed_at: None,
        is_replacement: match scope.pool_key() {
            Some(_) if scope.stage == PoolStage::Active => state
                .rulings
                .is_replacement(&scope.admission_key(), &key.id),
            _ => Some(false),
        },
        workload_failure: match &workload {
            Some(workload) => workload.failure(),
            None => Some("the Cluster is gone".to_owned()),
        },
        has_unreadable_record: stored.is_some_and(|stored| stored.record.is_err()),
        scope,
        membership,
        record,
    };
    if let Some(workload) = workload
        && health.is_current()
    {
        view.nodes_listed_at = health.listed_at;
        add_node(&mut view, &workload.nodes);
        if let Known::Present(node) = &view.node {
            view.surged = surged_on(state, &workload, key, node);
        }
    }
    Some(view)
}

fn findings(
    state: &State,
    scope: &Scope,
    membership: &Membership,
    record: Option<&Record>,
    id: &InstanceId,
) -> Findings {
    let budget = match membership {
        _ if scope.owner != Owner::Standalone => "",
        Membership::Listed { member, .. } => &member.group,
        _ => record
            .and_then(|record| record.status.admitted_in())
            .unwrap_or_default(),
    };
    let courses = match scope.pool_key() {
        Some(pool) => state.rollouts.courses(&pool),
        None => Some(Arc::default()),
    };
    Findings {
        rollout: courses
            .map(|courses| InRollout::of(courses.get(budget).unwrap_or(&Course::idle()), id)),
        ..state.rulings.findings(&scope.admission_key(), budget, id)
    }
}

/// Given the instance, a Node without an AWS id is found too.
pub fn node_of(
    nodes: &Store<Node>,
    id: &InstanceId,
    instance: Option<&Instance>,
) -> Option<Arc<Node>> {
    select::node(id, nodes.find(id.as_str()), instance, |alias| {
        nodes.find(&alias_term(alias))
    })
}

/// Every instance that the pool has, lately had, or has objects for.
pub fn instances_of(state: &State, pool: &Key) -> BTreeSet<InstanceKey> {
    let mut keys = state.management.instances_with_objects(pool);
    if let Some(tracked) = state.inventory.pool(pool)
        && let Some(snapshot) = &tracked.snapshot
    {
        for id in snapshot.members.keys().chain(snapshot.departed.keys()) {
            keys.insert(InstanceKey::new(&pool.namespace, id));
        }
    }
    keys
}

fn pair(management: &Management, key: &InstanceKey) -> Pair {
    let mut aws_machines = management.aws_machines.find(key.id.as_str());
    aws_machines.retain(|aws| aws.meta.key.namespace == key.namespace);
    let mut machines = management.machines.find(key.id.as_str());
    machines.retain(|machine| machine.meta.key.namespace == key.namespace);
    Pair::choose(&aws_machines, machines, |aws| {
        management.machines_referring_to(&aws.meta.key)
    })
}

fn served_hooks(
    state: &State,
    scope: &Scope,
    tracked: Option<&TrackedPool>,
    membership: &Membership,
    record: Option<&Record>,
) -> Option<Vec<Hook>> {
    let Membership::Listed { member, .. } = membership else {
        return None;
    };
    let tracked = tracked?;
    let mut hooks = match tracked
        .hooks
        .as_ref()
        .and_then(|hooks| hooks.by_group.get(&*member.group))
    {
        Some(hooks) => hooks.clone(),
        // Only once it waits: an instance is never ended on the strength of a hook that may not be there.
        None if tracked.hooks_failure.is_some() && member.reported.lifecycle.is_waiting() => {
            assumed(scope, record)
        }
        None => return None,
    };
    hooks.retain(|hook| hook.is_served(&scope.settings.hooks, &state.config.queues));
    Some(hooks)
}

fn add_node(view: &mut InstanceView, nodes: &Store<Node>) {
    view.node = match node_of(nodes, &view.key.id, view.instance()) {
        Some(node) => Known::Present(node),
        // Only EC2 can tell whether one of those is this instance's.
        None if view.instance_read.is_none() && nodes.has(NO_AWS_ID) => Known::Unknown,
        None => Known::Absent,
    };
    let named_by_machine = view
        .machine
        .as_ref()
        .and_then(|machine| machine.node.as_ref());
    if let Some(namesake) = named_by_machine.and_then(|name| nodes.get(&Key::global(name))) {
        view.node_name_reused = namesake.instance.as_ref() != Some(&view.key.id);
    }
    if view.node == Known::Absent {
        let last_name = view
            .open_record()
            .and_then(|record| record.status.node.as_ref())
            .or(named_by_machine);
        view.deleted_node = last_name
            .filter(|name| nodes.get(&Key::global(*name)).is_none())
            .cloned();
        view.may_have_anonymous_node = nodes.has(ANONYMOUS);
    }
}
