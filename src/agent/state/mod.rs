//! The owners of what the agent knows. Each keeps its lock to itself, and announces its own changes.
//!
//! Locks are taken in this order: `Retirements`, then any other owner, then `Cordons` and the work queues.

pub mod clusters;
pub mod cordons;
pub mod heard_hooks;
pub mod inventory;
pub mod node_watch;
pub mod pools;
pub mod retirements;
pub mod rollouts;
#[cfg(test)]
mod rollouts_tests;
pub mod rulings;
pub mod scopes;
pub mod setbacks;
pub mod statuses;
pub mod strangers;
pub mod tagged;
pub mod targets;

use std::sync::Arc;

use crate::agent::config::Config;
use crate::agent::state::clusters::Clusters;
use crate::agent::state::cordons::Cordons;
use crate::agent::state::heard_hooks::HeardHooks;
use crate::agent::state::inventory::Inventory;
use crate::agent::state::pools::Pools;
use crate::agent::state::retirements::Retirements;
use crate::agent::state::rollouts::Rollouts;
use crate::agent::state::rulings::LastRulings;
use crate::agent::state::scopes::Scopes;
use crate::agent::state::setbacks::Setbacks;
use crate::agent::state::statuses::Statuses;
use crate::agent::state::strangers::Strangers;
use crate::agent::state::tagged::Tagged;
use crate::agent::state::targets::Targets;
use crate::agent::wakes::{Change, Wakes};
use crate::aws::Cloud;
use crate::k8s::management::Management;
use crate::model::ids::{InstanceKey, Key};
use crate::runtime::{BurstDamper, Clock, Lanes};

/// The owners and the two edges, for the loops to use. It has no behaviour of its own.
pub struct State {
    pub config: Config,
    pub management: Arc<Management>,
    pub cloud: Arc<dyn Cloud>,
    pub clock: Clock,
    pub wakes: Arc<Wakes>,
    pub damper: Arc<BurstDamper>,
    pub scopes: Scopes,
    pub inventory: Arc<Inventory>,
    pub clusters: Clusters,
    pub retirements: Retirements,
    pub rulings: LastRulings,
    pub rollouts: Rollouts,
    pub setbacks: Setbacks,
    pub statuses: Statuses,
    pub targets: Targets,
    pub cordons: Arc<Cordons>,
    pub pools: Pools,
    pub tagged: Tagged,
    pub heard_hooks: HeardHooks,
    pub strangers: Arc<Strangers>,
    /// The writes in flight of the loops that must never wait for one.
    pub drain_lanes: Arc<Lanes<InstanceKey>>,
    pub hook_lanes: Arc<Lanes<InstanceKey>>,
    pub pool_lanes: Arc<Lanes<Key>>,
}

impl State {
    pub fn new(config: Config, management: Management, cloud: Arc<dyn Cloud>) -> Self {
        let management = Arc::new(management);
        let api = &management.api;
        let wakes = Arc::new(Wakes::new());
        let cordons = Arc::new(Cordons::default());
        let damper = Arc::new(BurstDamper::default());
        let inventory = Arc::new(Inventory::new(wakes.clone(), cordons.clone()));
        let strangers = Arc::new(Strangers::default());
        let [for_drains, for_hooks, for_pools] = [(); 3].map(|()| wakes.clone());
        Self {
            clock: api.clock,

            drain_lanes: Lanes::new("retire", api.clock, move |key| {
                for_drains.on(Change::Drain(key))
            }),
            hook_lanes: Lanes::new("lifecycle", api.clock, move |key| {
                for_hooks.on(Change::HookAnswered(key))
            }),
            pool_lanes: Lanes::new("pool", api.clock, move |key| {
                for_pools.on(Change::PoolFacts(key))
            }),
            scopes: Scopes::new(
                management.clone(),
                config.mode.clone(),
                cloud.default_region(),
            ),
            clusters: Clusters::new(
                api.clone(),
                config.mode.clone(),
                inventory.clone(),
                strangers.clone(),
                wakes.clone(),
            ),
            retirements: Retirements::new(
                management.retirements.clone(),
                cordons.clone(),
                damper.clone(),
                wakes.clone(),
            ),
            pools: Pools::new(api.clone(), wakes.clone()),
            rulings: LastRulings::new(wakes.clone()),
            rollouts: Rollouts::new(config.rollout_scope, wakes.clone()),
            setbacks: Setbacks::new(wakes.clone()),
            statuses: Statuses::default(),
            targets: Targets::new(wakes.clone()),
            tagged: Tagged::default(),
            heard_hooks: HeardHooks::new(wakes.clone()),
            config,
            management,
            cloud,
            wakes,
            damper,
            inventory,
            cordons,
            strangers,
        }
    }
}
