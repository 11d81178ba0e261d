//! The loops that read AWS into the inventory. All but those of launch templates and activities run on a standby too.

pub mod activities;
pub mod groups;
pub mod heard_hooks;
pub mod hooks;
pub mod instances;
pub mod launch_templates;
pub mod tag_listing;
pub mod tagged;
pub mod track;

use crate::agent::state::State;
use crate::agent::state::inventory::Trigger;
use crate::agent::wakes::Change;
use crate::model::facts::scope::Scope;
use crate::model::ids::InstanceKey;
use crate::plan::Reads;

/// Passes on the reads that a plan wants. `asker` is woken when they are made.
pub fn request(state: &State, reads: Reads, scope: &Scope, asker: Option<&InstanceKey>) {
    // Taken apart, so that a new kind of read does not compile until it is passed on.
    let Reads {
        group,
        hooks,
        instance,
        nodes,
        launch,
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
    } else if group {
        for pool in state.scopes.pools_in(&scope.cluster_key.namespace) {
            state.inventory.want_groups(&pool, Trigger::Event, asker);
        }
    }
    if instance && let Some(key) = asker {
        state.inventory.want_instance(scope, key);
    }
    if nodes && let Some(workload) = state.clusters.get(&scope.cluster_key) {
        workload.relist();
    }
}
