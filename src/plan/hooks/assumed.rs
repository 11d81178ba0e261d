//! The hooks that an instance is taken to wait at while its group's hooks cannot be read.

use crate::model::api::retirement::Record;
use crate::model::facts::hook::{DRAIN_HOOK, Hook, Transition, is_served_by_name};
use crate::model::facts::scope::Scope;
use crate::plan::retire::causes;

/// The pool's declared hooks, our drain hook, and the one that a message has named. A call for one that is not there fails, and does no harm.
pub fn assumed(scope: &Scope, record: Option<&Record>) -> Vec<Hook> {
    let declared = scope.pool().and_then(|pool| pool.infra.hooks.as_ref());
    let mut hooks: Vec<Hook> = declared
        .into_iter()
        .flatten()
        .filter_map(|hook| hook.validate().ok())
        .collect();
    let named = record
        .and_then(causes::held_by_hook)
        .and_then(|cause| cause.id.as_deref());
    let has_drain_hook = hooks.iter().any(|hook| {
        hook.transition == Transition::Terminating
            && is_served_by_name(&hook.name, &scope.settings.hooks)
    });
    for name in named
        .into_iter()
        .chain((!has_drain_hook).then_some(DRAIN_HOOK))
    {
        if hooks.iter().all(|hook| hook.name != name) {
            hooks.push(Hook::assumed(name, Transition::Terminating));
        }
    }
    hooks
}
