//! Which lifecycle hooks a pool's groups should have.

use std::collections::BTreeSet;

use crate::model::facts::hook::{DRAIN_HOOK, DeclaredHook, Hook};
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::PoolStage;
use crate::model::text::brief;

/// A pool's declared hooks, and our drain hook where it needs no declaring.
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
        // Where the definitions are ours, the drain hook needs no place in the spec.
        let may_add = view.pool.operator.leaves_hooks_to_us()
            && view.scope.settings.hooks.add_drain_hook
            && view.scope.stage != PoolStage::Releasing;
        if may_add && !wanted.has_drain_hook(view) && wanted.names.insert(DRAIN_HOOK.to_owned()) {
            wanted.valid.extend(DeclaredHook::drain().validate());
        }
        wanted
    }

    pub fn has_drain_hook(&self, view: &PoolView) -> bool {
        self.valid.iter().any(|hook| view.drains_with(hook))
    }
}
