//! The lifecycle hooks of one pool: the drain hook in its spec, and the definitions on its groups.

use std::collections::BTreeSet;

use serde_json::json;

use crate::model::action::{AwsWrite, ObjectWrite};
use crate::model::api::names;
use crate::model::api::policy_status::{Condition, LIFECYCLE_HOOK_READY};
use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::hook::{self, DRAIN_HOOK, DeclaredHook, Hook, Transition};
use crate::model::facts::scope::PoolStage;
use crate::model::text::brief;
use crate::plan::pool::ownership;
use crate::plan::pool::view::PoolView;
use crate::plan::{FRESH, Plan};

/// Something that keeps removing our hook from the spec wins after this many rounds.
const MOST_INJECTIONS: u32 = 3;

const LINES_TO_ADD: &str =
    "no terminate hook is served, so instances leave undrained; add this to spec.lifecycleHooks:
- name: poolwarden-drain
  lifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
  heartbeatTimeout: 15m
  defaultResult: CONTINUE";

pub struct Outcome {
    pub condition: Condition,
    /// When releasing: nothing of ours is left in the spec or on the groups.
    pub released: bool,
    pub wanted: Vec<Hook>,
    /// Every hook is on the group, or AWS has refused it.
    pub settled: bool,
    /// An instance that we end will be held for its drain, or the policy wants no drain hook.
    pub may_end_instances: bool,
}

struct Wanted {
    valid: Vec<Hook>,
    /// Invalid entries too: a typo must not delete a working hook.
    names: BTreeSet<String>,
    errors: Vec<String>,
}

fn wanted(view: &PoolView) -> Wanted {
    let (infra, settings) = (&view.pool.infra, &view.scope.settings.hooks);
    let mut wanted = Wanted {
        valid: Vec::new(),
        names: BTreeSet::new(),
        errors: Vec::new(),
    };
    for declared in infra.hooks.iter().flatten() {
        let checked = match wanted.names.insert(declared.name.clone()) {
            true => declared.validate(),
            false => Err(format!("hook {}: declared twice", brief(&declared.name))),
        };
        match checked {
            Ok(hook) => wanted.valid.push(hook),
            Err(error) => wanted.errors.push(error),
        }
    }
    // Where the definitions are ours, the drain hook needs no place in the spec.
    let add =
        view.owns_hooks() && settings.add_drain_hook && view.scope.stage != PoolStage::Releasing;
    if add
        && !wanted.valid.iter().any(|hook| drains(view, hook))
        && wanted.names.insert(DRAIN_HOOK.to_owned())
    {
        wanted.valid.extend(DeclaredHook::drain().validate());
    }
    wanted
}

fn drains(view: &PoolView, hook: &Hook) -> bool {
    hook.transition == Transition::Terminating
        && hook.is_served(&view.scope.settings.hooks, &view.queues)
}

pub fn owned(view: &PoolView) -> BTreeSet<String> {
    view.pool
        .infra
        .meta
        .annotation(names::OWNED_HOOKS)
        .unwrap_or_default()
        .split_terminator(',')
        .map(str::to_owned)
        .collect()
}

fn is_waiting(snapshot: &GroupSnapshot, group: &str, transition: Transition) -> bool {
    snapshot
        .members
        .values()
        .filter(|member| &*member.group == group && member.reported.lifecycle.waiting)
        .any(|member| {
            let stage = member.reported.lifecycle.stage;
            stage.is_warm() || stage.is_terminating() == (transition == Transition::Terminating)
        })
}

pub fn plan(view: &PoolView, plan: &mut Plan) -> Outcome {
    // A deleted pool of ours still needs its drain hook.
    let draining = view.scope.stage == PoolStage::WindingDown && view.pool.infra.is_held();
    let may_write = !view.scope.paused
        && (draining || matches!(view.scope.stage, PoolStage::Active | PoolStage::Releasing));
    let wanted = wanted(view);
    let spec_settled = !may_write || draining || !plan_spec(view, plan);
    let mut differences = Vec::new();
    let mut scratch = Plan::new(plan.now);
    let groups_settled = plan_groups(
        view,
        &wanted,
        &mut differences,
        if may_write && spec_settled {
            plan
        } else {
            &mut scratch
        },
    );
    let served = |hooks: &[Hook]| hooks.iter().any(|hook| drains(view, hook));
    let served_by_all = view.hooks.as_ref().is_some_and(|set| {
        !set.by_group.is_empty() && set.by_group.values().all(|hooks| served(hooks))
    });
    let failing =
        |reason, message: String| Condition::new(LIFECYCLE_HOOK_READY, false, reason, message);
    let settled = view
        .hooks
        .as_ref()
        .is_some_and(|set| !set.by_group.is_empty())
        && (differences.is_empty() || view.hook_refusal.is_some());
    let condition = if !wanted.errors.is_empty() {
        failing("InvalidHook", wanted.errors.join("; "))
    } else if let Some(refusal) = view
        .hook_refusal
        .as_ref()
        .filter(|_| !differences.is_empty() || view.hooks.is_none())
    {
        failing("RefusedByAWS", refusal.clone())
    } else if spec_settled && !(served(&wanted.valid) || (view.owns_hooks() && served_by_all)) {
        failing("DrainHookMissing", LINES_TO_ADD.to_owned())
    } else if !differences.is_empty() || !served_by_all {
        differences.extend((!served_by_all).then(|| "no group has the drain hook yet".to_owned()));
        failing("Pending", differences.join("; "))
    } else {
        Condition::new(LIFECYCLE_HOOK_READY, true, "InPlace", "")
    };
    Outcome {
        released: spec_settled && groups_settled && !view.pool.infra.meta.has(names::INJECTED_HOOK),
        may_end_instances: served_by_all || !view.scope.settings.hooks.add_drain_hook,
        wanted: wanted.valid,
        condition,
        settled,
    }
}

/// Adds our hook to a spec that declares none, or withdraws it. Says whether it planned a write.
fn plan_spec(view: &PoolView, plan: &mut Plan) -> bool {
    let infra = &view.pool.infra;
    let wanted = view.scope.stage == PoolStage::Active
        && view.scope.settings.hooks.add_drain_hook
        && !infra.managed;
    if wanted
        && infra.hooks.is_none()
        && !view.owns_hooks()
        && !ownership::is_wanted(&view.scope, &view.pool)
        && view.injections < MOST_INJECTIONS
    {
        let metadata = json!({"name": infra.meta.key.name, "uid": infra.meta.uid, "annotations": {names::INJECTED_HOOK: DRAIN_HOOK}});
        let body =
            json!({"metadata": metadata, "spec": {"lifecycleHooks": [DeclaredHook::drain()]}});
        plan.act(
            ObjectWrite::Apply {
                target: infra.target(),
                key: infra.meta.key.clone(),
                body,
            },
            "the pool declares no lifecycle hook",
        );
        return true;
    }
    if wanted || !infra.meta.has(names::INJECTED_HOOK) {
        return false;
    }
    let mut body = json!({"metadata": {"annotations": {names::INJECTED_HOOK: null}}});
    if !infra.hooks_claimed
        && infra
            .hooks
            .iter()
            .flatten()
            .all(|hook| hook.name == DRAIN_HOOK)
    {
        // CAPA deletes the hook as soon as it is withdrawn, which would release the instances that it holds.
        if let Some(snapshot) = &view.snapshot {
            let holding = snapshot
                .groups
                .iter()
                .any(|group| is_waiting(snapshot, &group.name, Transition::Terminating));
            if !plan.group_is_fresh(Some(snapshot.read_at), view.written_at) || holding {
                return false;
            }
        } else if !view.is_out_of_reach() {
            return false;
        }
        body["spec"] = json!({"lifecycleHooks": null});
    }
    plan.act(
        ObjectWrite::Patch {
            target: infra.target(),
            of: infra.meta.clone(),
            body,
        },
        "withdrawing the drain hook",
    );
    true
}

/// A role without a target cannot be cleared, and does nothing.
fn matches(actual: &Hook, wanted: &Hook) -> bool {
    *wanted
        == Hook {
            role: actual.role.clone().filter(|_| actual.target.is_some()),
            ..actual.clone()
        }
}

/// Says whether no hook is left to delete.
fn plan_groups(
    view: &PoolView,
    wanted: &Wanted,
    differences: &mut Vec<String>,
    plan: &mut Plan,
) -> bool {
    let (Some(snapshot), Some(actual)) = (&view.snapshot, &view.hooks) else {
        return view.is_out_of_reach();
    };
    let active = matches!(view.scope.stage, PoolStage::Active | PoolStage::WindingDown);
    let owned = owned(view);
    let mut to_own = BTreeSet::new();
    let mut writes = Vec::new();
    let mut deleting = false;
    for (group, hooks) in &actual.by_group {
        for hook in wanted.valid.iter().filter(|_| active) {
            let present = hooks.iter().find(|present| present.name == hook.name);
            let ours = view.owns_hooks() || present.is_none() || owned.contains(&hook.name);
            to_own.extend(ours.then(|| hook.name.clone()));
            if present.is_some_and(|present| matches(present, hook)) {
                continue;
            }
            differences.push(format!(
                "{} {} group {group}",
                hook.name,
                if present.is_some() {
                    "differs on"
                } else {
                    "is missing from"
                }
            ));
            // AWS cannot clear metadata, and a changed transition would strand the actions that wait.
            let must_go = present.filter(|present| {
                (present.metadata.is_some() && hook.metadata.is_none())
                    || present.transition != hook.transition
            });
            match must_go {
                _ if !ours => {}
                Some(old) if is_waiting(snapshot, group, old.transition) => {}
                Some(old) => writes.push(AwsWrite::DeleteHook {
                    group: group.clone(),
                    name: old.name.clone(),
                }),
                None => {
                    let clear_target = hook.target.is_none()
                        && present.is_some_and(|present| present.target.is_some());
                    writes.push(AwsWrite::PutHook {
                        group: group.clone(),
                        hook: hook.clone(),
                        clear_target,
                    });
                }
            }
        }
        for hook in hooks.iter().filter(|hook| !hook::is_eks(&hook.name)) {
            let ours = owned.contains(&hook.name);
            to_own.extend(ours.then(|| hook.name.clone()));
            if !wanted.names.contains(&hook.name)
                && (ours || (active && view.scope.settings.hooks.prune))
            {
                deleting = true;
                differences.push(format!(
                    "{} is to be deleted from group {group} once no action waits on it",
                    hook.name
                ));
                // Its successor goes on first, so that the group is never without a drain hook.
                let succeeded = wanted
                    .valid
                    .iter()
                    .filter(|next| active && drains(view, hook) && drains(view, next))
                    .all(|next| hooks.iter().any(|present| present.name == next.name));
                if succeeded && !is_waiting(snapshot, group, hook.transition) {
                    writes.push(AwsWrite::DeleteHook {
                        group: group.clone(),
                        name: hook.name.clone(),
                    });
                }
            }
        }
    }
    if actual.read_at <= view.written_at {
        plan.reads.hooks = true;
        return false;
    }
    // Recorded before it is made, so that no hook of ours is ever unaccounted for.
    let list = Vec::from_iter(to_own).join(",");
    let record = view.pool.infra.meta.edit().annotate(
        names::OWNED_HOOKS,
        Some(list.as_str()).filter(|list| !list.is_empty()),
    );
    if !plan.edit(
        view.pool.infra.target(),
        record,
        "recording the hooks that are ours",
    ) {
        for write in writes {
            match write {
                AwsWrite::DeleteHook { .. }
                    if !plan.group_is_fresh(
                        Some(snapshot.read_at),
                        actual.read_at.max(plan.now - FRESH / 5),
                    ) => {}
                AwsWrite::DeleteHook { .. } => plan.act(write, "it is not declared like this"),
                _ => plan.act(write, "it is declared"),
            }
        }
    }
    !deleting
}
