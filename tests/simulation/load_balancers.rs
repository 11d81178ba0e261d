//! A load balancer's controller, and the promises that neither pods nor instances leave while it still needs them.

use std::collections::BTreeMap;

use poolwarden::internals::names::node::EXCLUDE_FROM_LOAD_BALANCERS;

use crate::scenario::Sim;

pub const TARGET_GROUP: &str = "shop";
/// The policies' `drain.waitForLoadBalancers`, in the stories that have one.
pub const PATIENCE: i64 = 30_000;
/// A read that lags may not show a target that is younger.
const STALEST_READ: i64 = 20_000;

/// Times are on AWS's clock.
#[derive(Debug, Default)]
pub struct Balancer {
    pub exists: bool,
    /// From the exclusion label until the target drains, and from then until it is gone.
    pub delays: (i64, i64),
    registered_at: BTreeMap<String, i64>,
    excluded_at: BTreeMap<String, i64>,
}

impl Sim {
    pub fn run_balancer(&mut self) {
        if !self.balancer.exists {
            return;
        }
        let (now, (notice, drain)) = (self.aws.now, self.balancer.delays);
        let mut targets = BTreeMap::new();
        for (id, node) in self.kube.all("nodes") {
            if node["metadata"]["labels"][EXCLUDE_FROM_LOAD_BALANCERS].is_null() {
                if self.balancer.excluded_at.remove(id).is_some()
                    || !self.balancer.registered_at.contains_key(id)
                {
                    self.balancer.registered_at.insert(id.clone(), now);
                }
                targets.insert(id.clone(), "healthy");
                continue;
            }
            let age = now - *self.balancer.excluded_at.entry(id.clone()).or_insert(now);
            if age < notice + drain {
                targets.insert(
                    id.clone(),
                    if age < notice { "healthy" } else { "draining" },
                );
            }
        }
        self.aws.target_group(TARGET_GROUP).targets = targets;
    }

    /// The agent is doing something that has to wait while the instance's target is in this state.
    pub fn check_target_is_not(&mut self, state: &str, id: &str) {
        let is_hurried = self.reclaims.contains_key(id)
            || self.choices.forced.contains(id)
            || !self.is_running(id);
        let Some(registered_at) = self
            .balancer
            .registered_at
            .get(id)
            .copied()
            .filter(|_| !is_hurried)
        else {
            return;
        };
        let since = self.leaving.get(id).copied().unwrap_or(self.aws.now);
        let is_in_the_way = self.aws.target_group(TARGET_GROUP).targets.get(id) == Some(&state);
        if !is_in_the_way {
            return self.count("departures that load balancers were ready for");
        }
        self.promise(
            self.aws.now - since >= PATIENCE - 1000 || registered_at > since - STALEST_READ,
            format_args!("{id} was given up while its target was {state}"),
        );
    }
}
