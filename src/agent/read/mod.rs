//! The loops that read AWS into the inventory. Those of groups, instances and hooks run on a standby too.

pub mod activities;
pub mod blocked;
pub mod group_templates;
pub mod groups;
pub mod heard_hooks;
pub mod hooks;
pub mod instances;
pub mod launch_templates;
pub mod statuses;
pub mod tag_listing;
pub mod tagged;
pub mod targets;
pub mod track;

use crate::agent::state::State;
use crate::agent::state::inventory::Trigger;
use crate::agent::views::burst::haste_of_read;
use crate::agent::wakes::{Change, GroupOfPool};
use crate::model::facts::scope::Scope;
use crate::model::ids::{InstanceKey, Key};
use crate::plan::burst::Haste;
use crate::plan::{Plan, Reads};

/// Passes on the reads that a plan wants. `asker` is woken when they are made.
pub fn request(state: &State, reads: Reads, scope: &Scope, asker: Option<&InstanceKey>) {
    // Taken apart, so that a new kind of read does not compile until it is passed on.
    let Reads {
        group,
        hooks,
        instance,
        nodes,
        launch,
        blocked,
    } = reads;
    if let Some(pool) = scope.pool_key() {
        if group {
            state.inventory.want_groups(&pool, Trigger::Event, asker);
        }
        if hooks {
            state.wakes.on(Change::HooksOutdated(&pool));
        }
        if launch {
            state.wakes.on(Change::LaunchOutdated(&pool));
        }
        if blocked {
            state.wakes.on(Change::BlockedWanted(&pool));
        }
    } else if group {
        for pool in state.scopes.pools_in(&scope.cluster_key.namespace) {
            state.inventory.want_groups(&pool, Trigger::Event, asker);
        }
    }
    if instance && let Some(key) = asker {
        let haste = haste_of_read(state, key);
        state.inventory.want_instance(scope, key, haste);
    }
    if nodes && let Some(workload) = state.clusters.get(&scope.cluster_key) {
        workload.relist();
    }
}

/// The same for all that the plan of a whole pool wants.
pub fn request_for_pool(state: &State, plan: &Plan, scope: &Scope, pool: &Key) {
    request(state, plan.reads, scope, None);
    for id in &plan.instances_to_read {
        state
            .inventory
            .want_instance(scope, &InstanceKey::new(&pool.namespace, id), Haste::Now);
    }
    for name in &plan.activities_to_read {
        let group = GroupOfPool {
            pool: pool.clone(),
            name: name.clone(),
        };
        state.wakes.on(Change::ActivitiesWanted(&group));
    }
}
