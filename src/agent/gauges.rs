//! What the gauges say about a running agent.

use std::collections::BTreeMap;

use super::state::State;
use super::views::instance::node_of;
use crate::model::api::policy_status::{PoolReport, RolloutPhase};
use crate::model::api::retirement::Record;
use crate::model::ids::Key;
use crate::plan::retire::causes::table::Pressure;
use crate::plan::retire::causes::table::rules;
use crate::telemetry::metrics;

pub fn measure(state: &State) {
    let all = metrics();
    for gauge in [
        &all.members,
        &all.pairs,
        &all.pool_protected,
        &all.rollout_in_progress,
        &all.rollout_failed,
        &all.rollout_percent,
        &all.rollout_up_to_date,
        &all.cluster_reachable,
        &all.open_retirements,
        &all.blocked_drains,
        &all.hook_headroom,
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
    }
    measure_retirements(state);
}

fn measure_pool(key: &Key, report: &PoolReport) {
    let all = metrics();
    let pool = [&key.namespace, &key.name];
    all.members
        .with_label_values(&pool)
        .set(report.members.into());
    all.pairs.with_label_values(&pool).set(report.pairs.into());
    all.pool_protected
        .with_label_values(&pool)
        .set(report.problems().next().is_none().into());
    all.blocked_drains.with_label_values(&pool).set(0);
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
        let Some(Record { spec, status }) = state
            .retirements
            .recorded(&key)
            .record
            .filter(|record| !record.is_finished())
        else {
            continue;
        };
        let pool = [key.namespace, spec.pool.unwrap_or_default()];
        all.open_retirements
            .with_label_values(&[format!("{:?}", status.phase)])
            .inc();
        all.blocked_drains
            .with_label_values(&pool)
            .add((!status.blockers.is_empty() && status.drained_at.is_none()).into());
        let is_held = status
            .cause
            .is_some_and(|kind| rules(kind).pressure == Pressure::HeldByHook);
        if is_held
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
