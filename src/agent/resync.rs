//! The reads and wakes that stand in for every lost event, and forgetting what is past.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::state::State;
use super::state::inventory::Trigger;
use super::views::instance::{instance_view, instances_of};
use super::wakes::{Change, Wakes};
use crate::agent::read::statuses;
use crate::model::ids::{AdmissionKey, InstanceKey};
use crate::model::time::mins;
use crate::plan::reads::groups::hooks_at_risk;
use crate::plan::reads::instances::is_still_needed;
use crate::plan::retire::causes::forced::NOTICE;

/// Half of a third of the shortest timeout that AWS allows a hook.
const HOOK_CHECK: Duration = Duration::from_secs(5);
const WATCH_CHECK: Duration = Duration::from_secs(5);
const UNHURRIED_READS: Duration = Duration::from_secs(15);
const WAKES_AT_ONCE: usize = 50;
const WAKE_PAUSE: Duration = Duration::from_millis(20);

pub async fn resync_periodically(state: Arc<State>) {
    let mut due = Instant::now();
    loop {
        due = Instant::now().max(due + state.config.resync.mul_f64(0.8 + fastrand::f64() / 5.0));
        tokio::time::sleep_until(due).await;
        forget_the_past(&state);
        let instances = resync(&state, Trigger::Resync);
        wake_in_turn(state.wakes.clone(), instances).await;
    }
}

/// A hook whose message is lost has to be found before it lapses, however long the resync period is.
/// A read that was doubted is repeated too.
pub async fn look_for_waiting_hooks(state: Arc<State>) {
    loop {
        tokio::time::sleep(HOOK_CHECK).await;
        for (pool, tracked) in state.inventory.pools() {
            if tracked
                .snapshot
                .as_ref()
                .is_some_and(|snapshot| snapshot.has_doubts)
            {
                state.inventory.want_groups(&pool, Trigger::Event, None);
            }
            let at_risk = hooks_at_risk(&tracked, state.clock.now());
            if !at_risk.is_empty()
                && let Some(scope) = state.scopes.of_pool(&pool)
                && at_risk
                    .iter()
                    .any(|hook| hook.is_served(&scope.settings.hooks, &state.config.queues))
            {
                state.inventory.want_groups(&pool, Trigger::Resync, None);
            }
        }
    }
}

/// In a burst, the reads that are in no hurry wait for this, and so share their calls.
pub async fn make_unhurried_reads(state: Arc<State>) {
    loop {
        tokio::time::sleep(UNHURRIED_READS).await;
        state.inventory.make_wanted_reads();
    }
}

/// A cluster at rest has no watch of pods.
pub async fn rest_watches(state: Arc<State>) {
    loop {
        tokio::time::sleep(WATCH_CHECK).await;
        for (_, workload) in state.clusters.all() {
            workload.rest_surge_watch();
        }
    }
}

/// Wakes everything but the instances, and gives those: first the ones that are leaving.
pub fn resync(state: &State, trigger: Trigger) -> Vec<InstanceKey> {
    let (management, wakes) = (&state.management, &state.wakes);
    let mut keys = BTreeSet::from_iter(state.retirements.keys());
    for pool in state.inventory.pools().keys() {
        state.inventory.want_everything(pool, trigger);
        keys.extend(instances_of(state, pool));
    }
    for identity in statuses::identities(state) {
        wakes.on(Change::StatusDue(&identity));
    }
    for template in management.machine_templates.all() {
        wakes.on(Change::Template(&template.meta.key));
    }
    for infra in management
        .aws_pools
        .all()
        .iter()
        .chain(&management.managed_pools.all())
    {
        if management.is_stray(infra) {
            wakes.on(Change::Stray(&infra.meta.key));
        }
    }
    for pool in state.scopes.pools() {
        wakes.on(Change::PoolObjects(&pool));
    }
    for cluster in management.clusters.all() {
        wakes.on(Change::Places(&AdmissionKey::Machines(
            cluster.meta.key.clone(),
        )));
    }
    for policy in management.policies.all() {
        wakes.on(Change::PolicyStatus(&policy.meta.key.namespace));
    }
    keys.extend(
        management
            .machines
            .all()
            .iter()
            .filter_map(|machine| management.instance_of(machine)),
    );
    keys.extend(
        management
            .aws_machines
            .all()
            .iter()
            .filter_map(|aws| aws.instance_key()),
    );
    for key in management
        .retirements
        .all()
        .iter()
        .filter_map(|stored| stored.instance_key())
    {
        wakes.on(Change::Draft(&key));
        keys.insert(key);
    }
    let mut keys = Vec::from_iter(keys);
    keys.sort_by_cached_key(|key| {
        state
            .retirements
            .stored(key)
            .is_none_or(|stored| stored.open_record().is_none())
    });
    keys
}

/// Thousands of passes, woken at once, would all wait in memory and ahead of any Spot warning.
pub async fn wake_in_turn(wakes: Arc<Wakes>, instances: Vec<InstanceKey>) {
    for batch in instances.chunks(WAKES_AT_ONCE) {
        for key in batch {
            wakes.on(Change::Instance(key));
        }
        tokio::time::sleep(WAKE_PAUSE).await;
    }
}

/// Drops what is cached about instances and clusters that are no longer ours.
fn forget_the_past(state: &State) {
    let horizon = state.clock.now() - (state.config.resync_period() * 3).max(mins(1));
    state.clusters.close_unused_since(horizon);
    state.cordons.forget_before(horizon);
    state.strangers.forget_before(state.clock.now() - NOTICE);
    state.drain_lanes.forget_the_past();
    state.hook_lanes.forget_the_past();
    state.pool_lanes.forget_the_past();
    for key in state.inventory.homeless_read_before(horizon) {
        if !instance_view(state, &key).is_some_and(|view| is_still_needed(&view)) {
            state.inventory.forget_instance(&key);
        }
    }
    state.scopes.forget_deleted_clusters();
}
