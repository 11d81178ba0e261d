//! Which lifecycle hooks a pool's groups should have.

use std::collections::BTreeSet;

use crate::model::api::names;
use crate::model::facts::hook::{DeclaredHook, Hook, Transition, is_eks};
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::{Operator, PoolStage};
use crate::model::text::brief;
use crate::plan::pool::held_deletion;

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
                Ok(hook) if is_eks(&hook.name) && view.pool.operator == Operator::Eks => wanted
                    .errors
                    .push(format!("hook {}: the name belongs to EKS", hook.name)),
                Ok(hook) => wanted.valid.push(hook),
                Err(error) => wanted.errors.push(error),
            }
        }
        if needs_no_declaring(view) && view.scope.stage != PoolStage::Releasing {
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

/// CAPA deletes no hook of a pool that it does not run or is deleting, nor before it has the field for them.
fn needs_no_declaring(view: &PoolView) -> bool {
    let infra = &view.pool.infra;
    // After a restart, until the spec has been tried again.
    let was_refused = view.injections == 0
        && infra.meta.has(names::OWNED_HOOKS)
        && !infra.meta.has(names::INJECTED_HOOK)
        && view.pool.operator == Operator::Capa;
    view.pool.operator.leaves_hooks_to_us()
        || held_deletion::holds_deletion(view)
        || (infra.hooks.is_none() && (view.spec_refused_at.is_some() || was_refused))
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
