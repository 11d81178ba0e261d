//! What the gauges say about a running agent.

use std::collections::BTreeMap;

use super::state::State;
use super::views::instance::node_of;
use crate::model::api::condition::ConditionType;
use crate::model::api::policy_status::{DisruptionReport, PoolReport, RolloutPhase};
use crate::model::api::retirement::Phase;
use crate::model::ids::{AdmissionKey, Key};
use crate::plan::protection::{self, Effect};
use crate::plan::retire::causes;
use crate::telemetry::metrics;

pub fn measure(state: &State) {
    let all = metrics();
    for gauge in [
        &all.members,
        &all.pairs,
        &all.pool_protected,
        &all.pool_faults,
        &all.policy_ready,
        &all.rollout_in_progress,
        &all.rollout_failed,
        &all.rollout_held,
        &all.unhealthy_nodes,
        &all.repair_stopped,
        &all.rollout_percent,
        &all.rollout_up_to_date,
        &all.cluster_reachable,
        &all.open_retirements,
        &all.blocked_drains,
        &all.workloads_down,
        &all.hook_headroom,
        &all.places,
        &all.free_places,
        &all.frozen,
        &all.window_open,
        &all.missing_nodes,
        &all.departures_queued,
        &all.work_without_window,
        &all.replacement_wait,
    ] {
        gauge.reset();
    }
    let tasks = tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks();
    all.tasks.with_label_values::<&str>(&[]).set(tasks as i64);
    for (key, workload) in state.clusters.all() {
        all.cluster_reachable
            .with_label_values(&[&key.namespace, &key.name])
            .set(workload.failure().is_none().into());
    }
    for (key, report) in state.pools.reports() {
        measure_pool(&key, &report);
        measure_protection(state, &key, &report);
    }
    if !state.management.api.fence.has_lapsed() {
        measure_policies(state);
    }
    for (key, report) in state.rulings.reports() {
        measure_admission(&key, &report);
    }
    measure_retirements(state);
}

/// The Machines outside pools of a namespace's clusters share their series.
fn measure_admission(key: &AdmissionKey, report: &DisruptionReport) {
    let all = metrics();
    let labels = match key {
        AdmissionKey::Pool(pool) => [key.namespace(), &pool.name],
        AdmissionKey::Machines(_) => [key.namespace(), ""],
    };
    for (gauge, count) in [
        (&all.places, report.places),
        (&all.free_places, report.free_places),
        (&all.missing_nodes, Some(report.missing_nodes)),
        (&all.departures_queued, Some(report.queued)),
        (&all.work_without_window, Some(report.without_window)),
        (&all.replacement_wait, Some(0)),
        (&all.unhealthy_nodes, report.unhealthy_nodes),
        (
            &all.repair_stopped,
            report.unhealthy_nodes.map(|_| report.repair_stopped.into()),
        ),
    ] {
        if let Some(count) = count {
            gauge.with_label_values(&labels).add(count.into());
        }
    }
    all.frozen
        .with_label_values(&labels)
        .set(report.frozen.into());
    all.window_open
        .with_label_values(&labels)
        .set(report.window_open.into());
}

fn measure_policies(state: &State) {
    for policy in state.management.policies.all() {
        let key = &policy.meta.key;
        if let Some(ready) = policy.status.condition(&ConditionType::Ready) {
            metrics()
                .policy_ready
                .with_label_values(&[&key.namespace, &key.name, &ready.reason.to_string()])
                .set(ready.holds().into());
        }
    }
}

fn measure_protection(state: &State, key: &Key, report: &PoolReport) {
    let policy = state
        .scopes
        .of_pool(key)
        .and_then(|scope| state.management.policy_of(&scope));
    let faults = protection::of_pool(report, policy.as_deref());
    metrics()
        .pool_protected
        .with_label_values(&[&key.namespace, &key.name])
        .set(protection::is_protected(&faults).into());
    for fault in faults {
        let effect = match fault.effect {
            Effect::Unprotected => "unprotected",
            Effect::Unapplied => "unapplied",
            Effect::Advice => continue,
        };
        metrics()
            .pool_faults
            .with_label_values(&[&key.namespace, &key.name, effect, &fault.reason.to_string()])
            .set(1);
    }
}

fn measure_pool(key: &Key, report: &PoolReport) {
    let all = metrics();
    let pool = [&key.namespace, &key.name];
    all.members
        .with_label_values(&pool)
        .set(report.members.into());
    all.pairs.with_label_values(&pool).set(report.pairs.into());

    all.blocked_drains.with_label_values(&pool).set(0);
    all.workloads_down.with_label_values(&pool).set(0);
    if let Some(rollout) = &report.rollout
        && rollout.phase != RolloutPhase::Unknown
    {
        let is_in_progress = matches!(rollout.phase, RolloutPhase::Pending | RolloutPhase::Rolling);
        all.rollout_in_progress
            .with_label_values(&pool)
            .set(is_in_progress.into());
        all.rollout_failed
            .with_label_values(&pool)
            .set((rollout.phase == RolloutPhase::Failed).into());
        all.rollout_held
            .with_label_values(&pool)
            .set((rollout.phase == RolloutPhase::Held).into());
        let gets_no_window = report
            .disruption
            .as_ref()
            .is_some_and(|disruption| !disruption.window_open && disruption.next_window.is_none());
        all.work_without_window
            .with_label_values(&pool)
            .add((rollout.phase == RolloutPhase::Held && gets_no_window).into());
        all.rollout_percent
            .with_label_values(&pool)
            .set(rollout.percent.into());
        all.rollout_up_to_date
            .with_label_values(&pool)
            .set(rollout.up_to_date.into());
    }
}

fn measure_retirements(state: &State) {
    let all = metrics();
    let mut least_headroom = BTreeMap::new();
    for key in state.retirements.keys() {
        let Some(record) = state.retirements.recorded(&key).record else {
            continue;
        };
        let status = &record.status;
        let pool = [key.namespace, record.spec.pool.clone().unwrap_or_default()];
        let down = status.outages.iter().filter(|outage| outage.is_confirmed());
        all.workloads_down
            .with_label_values(&pool)
            .add(down.count() as i64);
        if record.is_finished() {
            continue;
        }
        let held = causes::held_by_hook(&record);
        if status.phase == Phase::WaitingForReplacement {
            let admitted_at = status.admitted_at();
            let since = held.map(|cause| cause.noticed_at).or(admitted_at);
            let waited = since.map_or(0, |since| (state.clock.now() - since).whole_seconds());
            let longest = all.replacement_wait.with_label_values(&pool);
            longest.set(longest.get().max(waited));
        }
        all.open_retirements
            .with_label_values(&[format!("{:?}", status.phase)])
            .inc();
        all.blocked_drains
            .with_label_values(&pool)
            .add((!status.blockers.is_empty() && status.drained_at.is_none()).into());
        if held.is_some()
            && status.completed_hooks.is_empty()
            && let Some(deadline) = status.deadline
        {
            let left = (deadline - state.clock.now()).whole_seconds();
            let least = least_headroom.entry(pool).or_insert(left);
            *least = left.min(*least);
        }
    }
    for (pool, seconds) in least_headroom {
        all.hook_headroom.with_label_values(&pool).set(seconds);
    }
}

/// Standalone: how many running instances carry the tag, and how many of them have a Node here.
pub fn tagged_counts(state: &State) -> (usize, usize) {
    let workload = state
        .config
        .mode
        .standalone()
        .and_then(|standalone| state.clusters.get(&standalone.cluster()));
    let (mut running, mut joined) = (0, 0);
    for (id, instance) in &state.tagged.listing().instances {
        if instance.state.is_up() {
            running += 1;
            if workload
                .as_ref()
                .is_some_and(|workload| node_of(&workload.nodes, id, Some(instance)).is_some())
            {
                joined += 1;
            }
        }
    }
    (running, joined)
}
