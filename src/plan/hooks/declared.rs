//! The lifecycle hooks of one pool: the drain hook in its spec, and the definitions on its groups.

use super::wanted::WantedHooks;
use super::{in_spec, on_groups};
use crate::model::api::condition::{Condition, ConditionType, Reason};
use crate::model::api::names;
use crate::model::facts::hook::{Hook, Transition};
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::PoolStage;
use crate::plan::Plan;
use crate::plan::pool::held_deletion;

const LINES_TO_ADD: &str = "add this to spec.lifecycleHooks:
- name: poolwarden-drain
  lifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
  heartbeatTimeout: 15m
  defaultResult: CONTINUE";

const LAUNCH_LINES_TO_ADD: &str = "add this to spec.lifecycleHooks:
- name: poolwarden-join
  lifecycleTransition: autoscaling:EC2_INSTANCE_LAUNCHING
  heartbeatTimeout: 15m
  defaultResult: CONTINUE";

const WAY_TO_DECLARE: &str = "poolwarden has set spec.lifecycleHooks. To declare hooks yourself, keep poolwarden-drain among them, and apply with --force-conflicts once";

/// What the rest of a pool's plan has to know of its hooks.
pub struct Outcome {
    pub condition: Condition,
    /// Only with `addLaunchHook`.
    pub launch_condition: Option<Condition>,
    /// When releasing: nothing of ours is left in the spec or on the groups.
    pub released: bool,
    pub wanted: Vec<Hook>,
    /// Every hook is on the group, or AWS has refused it.
    pub settled: bool,
    /// An instance that we end will be held for its drain, or the policy wants no drain hook.
    pub may_end_instances: bool,
}

pub fn plan(view: &PoolView, plan: &mut Plan) -> Outcome {
    let scope = &view.scope;
    // A deleted pool that we drain still needs its drain hook.
    let is_draining = (scope.stage == PoolStage::WindingDown
        && view.pool.operator.keeps_capa_paused())
        || held_deletion::holds_deletion(view);
    let may_write = !scope.paused
        && (is_draining || matches!(scope.stage, PoolStage::Active | PoolStage::Releasing));
    let wanted = WantedHooks::of(view);
    let spec_changes = may_write && !is_draining && in_spec::plan(view, plan);
    let mut group_plan = Plan::new(plan.now);
    let comparison = on_groups::plan(view, &wanted, &mut group_plan);
    if may_write && !spec_changes {
        plan.absorb(group_plan);
    }

    let has_groups = view
        .hooks
        .as_ref()
        .is_some_and(|set| !set.by_group.is_empty());
    let all_drain = every_group_drains(view);
    let is_declared = wanted.serves(Transition::Terminating, view)
        || (view.pool.operator.leaves_hooks_to_us() && all_drain);
    let mut differences = comparison.differences;
    let settled = has_groups && (differences.is_empty() || view.hook_refusal.is_some());

    let unmet = |reason, message: &str| {
        Condition::unmet(ConditionType::LifecycleHookReady, reason, message)
    };
    let condition = if !wanted.errors.is_empty() {
        unmet(Reason::InvalidHook, &wanted.errors.join("; "))
    } else if let Some(refusal) = &view.hook_refusal
        && (!differences.is_empty() || view.hooks.is_none())
    {
        unmet(Reason::RefusedByAws, refusal)
    } else if !spec_changes && !is_declared {
        let problem = "no terminate hook is served, so instances leave undrained";
        unmet(Reason::DrainHookMissing, problem).with_fix(LINES_TO_ADD)
    } else if !differences.is_empty() || !all_drain {
        if !all_drain {
            differences.push("no group has the drain hook yet".into());
        }
        unmet(Reason::Pending, &differences.join("; "))
    } else {
        let is_injected = view.pool.infra.meta.has(names::INJECTED_HOOK)
            && in_spec::has_only_ours(&view.pool.infra);
        Condition::met(
            ConditionType::LifecycleHookReady,
            Reason::InPlace,
            if is_injected { WAY_TO_DECLARE } else { "" },
        )
    };
    Outcome {
        launch_condition: launch_condition(view, &wanted, spec_changes),
        released: !spec_changes
            && !comparison.has_leftovers
            && !view.pool.infra.meta.has(names::INJECTED_HOOK),
        may_end_instances: all_drain || !scope.settings.hooks.add_drain_hook,
        wanted: wanted.valid,
        condition,
        settled,
    }
}

fn launch_condition(
    view: &PoolView,
    wanted: &WantedHooks,
    is_being_added: bool,
) -> Option<Condition> {
    if !view.scope.settings.hooks.add_launch_hook {
        return None;
    }
    let kind = ConditionType::LaunchHookReady;
    Some(
        if !is_being_added && !wanted.serves(Transition::Launching, view) {
            let problem = "no launch hook is served, so AWS does not wait for new Nodes";
            Condition::unmet(kind, Reason::LaunchHookMissing, problem).with_fix(LAUNCH_LINES_TO_ADD)
        } else if view.has_served_hook(Transition::Launching) {
            Condition::met(kind, Reason::InPlace, "")
        } else {
            Condition::unmet(kind, Reason::Pending, "no group has the launch hook yet")
        },
    )
}

fn every_group_drains(view: &PoolView) -> bool {
    let Some(set) = &view.hooks else { return false };
    let drains = |hooks: &Vec<Hook>| hooks.iter().any(|hook| view.drains_with(hook));
    !set.by_group.is_empty() && set.by_group.values().all(drains)
}
