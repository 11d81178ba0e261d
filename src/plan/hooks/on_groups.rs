//! Brings the hooks on a pool's groups in line with those that it should have.

use std::collections::BTreeSet;

use super::wanted::WantedHooks;
use crate::model::action::AwsWrite;
use crate::model::api::names;
use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::hook;
use crate::model::facts::hook::Hook;
use crate::model::facts::pool_view::PoolView;
use crate::plan::{FRESH, Plan};

/// How the groups' hooks differ from the wanted ones.
#[derive(Default)]
pub struct Comparison {
    /// For the condition's message.
    pub differences: Vec<String>,
    /// A hook is left to delete, or may be.
    pub has_leftovers: bool,
    /// The hooks that are ours, or are about to be.
    ours: BTreeSet<String>,
    writes: Vec<AwsWrite>,
}

/// One group of a pool, with its hooks.
struct GroupHooks<'a> {
    view: &'a PoolView,
    snapshot: &'a GroupSnapshot,
    name: &'a str,
    hooks: &'a [Hook],
    /// The hooks that the pool's annotation records as ours.
    recorded: &'a BTreeSet<String>,
}

pub fn plan(view: &PoolView, wanted: &WantedHooks, plan: &mut Plan) -> Comparison {
    let mut comparison = Comparison::default();
    let (Some(snapshot), Some(actual)) = (&view.snapshot, &view.hooks) else {
        comparison.has_leftovers = !view.is_out_of_reach();
        return comparison;
    };
    let infra = &view.pool.infra;
    let recorded = &infra.meta.list(names::OWNED_HOOKS);
    for (name, hooks) in &actual.by_group {
        let group = GroupHooks {
            view,
            snapshot,
            name,
            hooks,
            recorded,
        };
        if view.scope.stage.is_selected() {
            for hook in &wanted.valid {
                comparison.want(&group, hook);
            }
        }
        for hook in hooks
            .iter()
            .filter(|hook| !hook::is_eks(&hook.name) || recorded.contains(&hook.name))
        {
            comparison.keep_or_delete(&group, hook, wanted);
        }
    }
    if actual.read_at <= view.written_at {
        plan.reads.hooks = true;
        comparison.has_leftovers = true;
        return comparison;
    }

    // Recorded before it is made, so that no hook of ours is ever unaccounted for.
    let record = infra
        .meta
        .edit()
        .list(names::OWNED_HOOKS, comparison.ours.clone());
    if plan.edit(infra.target(), record, "recording the hooks that are ours") {
        return comparison;
    }
    for write in comparison.writes.drain(..) {
        if !matches!(write, AwsWrite::DeleteHook { .. }) {
            plan.act(write, "it is declared");
        } else if plan.group_is_fresh(
            Some(snapshot.read_at),
            actual.read_at.max(plan.now - FRESH / 5),
        ) {
            plan.act(write, "it is not declared like this");
        }
    }
    comparison
}

/// A role without a target cannot be cleared, and does nothing.
fn is_same(actual: &Hook, wanted: &Hook) -> bool {
    let mut actual = actual.clone();
    if actual.target.is_none() {
        actual.role = None;
    }
    actual == *wanted
}

impl Comparison {
    fn want(&mut self, group: &GroupHooks, hook: &Hook) {
        let present = group.hooks.iter().find(|present| present.name == hook.name);
        let is_ours = group.view.pool.operator.leaves_hooks_to_us()
            || present.is_none()
            || group.recorded.contains(&hook.name);
        if is_ours {
            self.ours.insert(hook.name.clone());
        }
        let difference = match present {
            Some(present) if is_same(present, hook) => return,
            Some(_) => "differs on",
            None => "is missing from",
        };
        self.differences
            .push(format!("{} {difference} group {}", hook.name, group.name));
        if !is_ours {
            return;
        }
        // AWS cannot clear metadata, and a changed transition would strand the actions that wait.
        if let Some(old) = present
            && ((old.metadata.is_some() && hook.metadata.is_none())
                || old.transition != hook.transition)
        {
            return self.delete_when_idle(group, old);
        }
        let clear_target =
            hook.target.is_none() && present.is_some_and(|present| present.target.is_some());
        self.writes.push(AwsWrite::PutHook {
            group: group.name.to_owned(),
            hook: hook.clone(),
            clear_target,
        });
    }

    fn keep_or_delete(&mut self, group: &GroupHooks, hook: &Hook, wanted: &WantedHooks) {
        let view = group.view;
        let is_ours = group.recorded.contains(&hook.name);
        if is_ours {
            self.ours.insert(hook.name.clone());
        }
        let is_pruned = view.scope.stage.is_selected() && view.scope.settings.hooks.prune;
        if wanted.names.contains(&hook.name) || !(is_ours || is_pruned) {
            return;
        }
        self.has_leftovers = true;
        self.differences.push(format!(
            "{} is to be deleted from group {} once no action waits on it",
            hook.name, group.name
        ));
        // Its successor goes on first, so that the group is never without a drain hook.
        let is_missing = |next: &Hook| {
            view.drains_with(next) && group.hooks.iter().all(|present| present.name != next.name)
        };
        let awaits_successor = view.scope.stage.is_selected()
            && view.drains_with(hook)
            && wanted.valid.iter().any(is_missing);
        if !awaits_successor {
            self.delete_when_idle(group, hook);
        }
    }

    fn delete_when_idle(&mut self, group: &GroupHooks, hook: &Hook) {
        if !group.snapshot.has_waiting(group.name, hook.transition) {
            self.writes.push(AwsWrite::DeleteHook {
                group: group.name.to_owned(),
                name: hook.name.clone(),
            });
        }
    }
}
