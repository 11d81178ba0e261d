//! Our two hooks on a Machine, which keep Cluster API from draining or ending it.

use crate::model::api::names::{self, capi};
use crate::model::facts::machine::Machine;
use crate::model::facts::meta::Edit;
use crate::model::target::Target;
use crate::model::time::Span;
use crate::plan::Plan;
use crate::plan::wake::{self, Wake};

pub fn add(machine: &Machine) -> Edit {
    machine
        .meta
        .edit()
        .set(names::PRE_DRAIN_HOOK, names::AGENT)
        .set(names::PRE_TERMINATE_HOOK, names::AGENT)
}

pub fn remove(machine: &Machine) -> Edit {
    machine
        .meta
        .edit()
        .unset(names::PRE_DRAIN_HOOK)
        .unset(names::PRE_TERMINATE_HOOK)
}

/// Lets Cluster API finish deleting a Machine without a drain of its own.
pub fn let_go(machine: &Machine) -> Edit {
    let mut edit = remove(machine);
    for key in [capi::EXCLUDE_DRAIN, capi::EXCLUDE_VOLUME_WAIT] {
        if !machine.meta.has(key) {
            edit = edit.set(key, names::AGENT);
        }
    }
    edit
}

/// Wakes Cluster API once for each state of the AWSMachine, and again while it is `behind`.
pub fn wake(machine: &Machine, state: &str, behind: bool, plan: &mut Plan) {
    let behind = behind && machine.meta.has_finalizer(capi::MACHINE_FINALIZER);
    let wake = Wake {
        target: Target::Machine,
        object: &machine.meta,
        state,
        behind,
        debounce: Span::ZERO,
    };
    wake::plan(
        &wake,
        "Cluster API does not watch its paused AWSMachine",
        plan,
    );
}
