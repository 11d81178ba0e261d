//! Our hooks in the spec of a pool that CAPA runs. CAPA deletes every hook that the spec does not declare.

use serde_json::json;

use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::facts::hook::{DRAIN_HOOK, DeclaredHook, JOIN_HOOK, Transition};
use crate::model::facts::pool::InfraPool;
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::{Operator, PoolStage};
use crate::model::lane::Lane;
use crate::model::time::secs;
use crate::plan::Plan;
use crate::plan::hooks::wanted::own_hooks;

/// Something that keeps removing our hook from the spec wins after this many rounds.
const MOST_INJECTIONS: usize = 3;

/// Adds our hooks to a spec that declares no others, or withdraws them. Says whether it planned a write.
pub fn plan(view: &PoolView, plan: &mut Plan) -> bool {
    let infra = &view.pool.infra;
    let wanted = own_hooks(view);
    if view.scope.stage != PoolStage::Active
        || view.pool.operator == Operator::Eks
        || wanted.is_empty()
    {
        return infra.meta.has(names::INJECTED_HOOK) && withdraw(view, plan);
    }
    let names_of = |hooks: &[DeclaredHook]| {
        Vec::from_iter(hooks.iter().map(|hook| hook.name.as_str())).join(",")
    };
    let is_due = match &infra.hooks {
        None => stays_with_capa(view) && may_have_the_field(view, &wanted),
        Some(declared) => {
            infra.meta.annotation(names::INJECTED_HOOK) == Some(&names_of(declared))
                && has_only_ours(infra)
                && names_of(declared) != names_of(&wanted)
                && may_drop_others(view, &wanted, plan)
        }
    };
    let is_contested = infra.hooks.is_none() && view.injections >= MOST_INJECTIONS;
    if !is_due || is_contested {
        return false;
    }
    let annotations = json!({names::INJECTED_HOOK: names_of(&wanted)});
    let metadata =
        json!({"name": infra.meta.key.name, "uid": infra.meta.uid, "annotations": annotations});
    let body = json!({"metadata": metadata, "spec": {"lifecycleHooks": wanted}});
    plan.act(
        ObjectWrite::Apply {
            target: infra.target(),
            key: infra.meta.key.clone(),
            body,
        },
        "the pool declares no lifecycle hook",
    );
    true
}

/// A takeover is a moment's work, unless S3 refuses what it needs.
fn stays_with_capa(view: &PoolView) -> bool {
    let is_refused = view
        .calls
        .get(&Lane::BootstrapObject)
        .is_some_and(|call| call.failure.is_some());
    !view.pool.operator.is_or_will_be_us()
        || (view.pool.operator == Operator::TakingOver && is_refused)
}

/// A CAPA without the field leaves the group's hooks alone. So one that has gone missing since may mean an upgrade.
fn may_have_the_field(view: &PoolView, wanted: &[DeclaredHook]) -> bool {
    let Some(refused_at) = view.spec_refused_at else {
        return true;
    };
    let later = view
        .hooks
        .iter()
        .filter(|set| set.read_at > refused_at + secs(2));
    let mut groups = later.flat_map(|set| set.by_group.values());
    groups.any(|held| {
        wanted
            .iter()
            .any(|hook| held.iter().all(|held| held.name != hook.name))
    })
}

fn withdraw(view: &PoolView, plan: &mut Plan) -> bool {
    let infra = &view.pool.infra;
    let mut body = json!({"metadata": {"annotations": {names::INJECTED_HOOK: null}}});
    if has_only_ours(infra) {
        if !may_drop_others(view, &[], plan) {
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

pub fn has_only_ours(infra: &InfraPool) -> bool {
    let mut declared = infra.hooks.iter().flatten();
    !infra.hooks_claimed
        && declared.all(|hook| [DRAIN_HOOK, JOIN_HOOK].contains(&hook.name.as_str()))
}

/// CAPA deletes a hook as soon as it is withdrawn, which lets a leaving instance go and abandons a launch.
fn may_drop_others(view: &PoolView, kept: &[DeclaredHook], plan: &mut Plan) -> bool {
    let declared = view.pool.infra.hooks.iter().flatten();
    let dropped = declared.filter(|hook| kept.iter().all(|other| other.name != hook.name));
    let dropped =
        Vec::from_iter(dropped.filter_map(|hook| Transition::parse(&hook.lifecycle_transition)));
    if dropped.is_empty() {
        return true;
    }
    let Some(snapshot) = &view.snapshot else {
        return view.is_out_of_reach();
    };
    let is_holding = snapshot.groups.iter().any(|group| {
        dropped
            .iter()
            .any(|transition| snapshot.has_waiting(&group.name, *transition))
    });
    plan.group_is_fresh(Some(snapshot.read_at), view.written_at) && !is_holding
}
