//! Which lifecycle hooks a pool's groups should have.

use std::collections::BTreeSet;

use crate::model::facts::hook::{DeclaredHook, Hook, Transition};
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::PoolStage;
use crate::model::text::brief;

/// A pool's declared hooks, and our own where they need no declaring.
#[derive(Default)]
pub struct WantedHooks {
    pub valid: Vec<Hook>,
    /// Invalid entries too: a typo must not delete a working hook.
    pub names: BTreeSet<String>,
    pub errors: Vec<String>,
}

impl WantedHooks {
    pub fn of(view: &PoolView) -> Self {
        let mut wanted = Self::default();
        for declared in view.pool.infra.hooks.iter().flatten() {
            if !wanted.names.insert(declared.name.clone()) {
                wanted
                    .errors
                    .push(format!("hook {}: declared twice", brief(&declared.name)));
                continue;
            }
            match declared.validate() {
                Ok(hook) => wanted.valid.push(hook),
                Err(error) => wanted.errors.push(error),
            }
        }
        // Where the definitions are ours, our hooks need no place in the spec.
        if view.pool.operator.leaves_hooks_to_us() && view.scope.stage != PoolStage::Releasing {
            for own in own_hooks(view) {
                if let Ok(hook) = own.validate()
                    && !wanted.serves(hook.transition, view)
                    && wanted.names.insert(own.name)
                {
                    wanted.valid.push(hook);
                }
            }
        }
        wanted
    }

    pub fn serves(&self, transition: Transition, view: &PoolView) -> bool {
        self.valid.iter().any(|hook| view.serves(hook, transition))
    }
}

/// Those that the policy asks us to add.
pub fn own_hooks(view: &PoolView) -> Vec<DeclaredHook> {
    let settings = &view.scope.settings.hooks;
    let drain = settings.add_drain_hook.then(DeclaredHook::drain);
    drain
        .into_iter()
        .chain(settings.add_launch_hook.then(DeclaredHook::join))
        .collect()
}
