//! What concerns a pool as a whole: our marks on it, waking CAPA, the chosen scale-in, and its report.

pub mod full;
pub mod ownership;
pub mod report;
pub mod rollout;
#[cfg(test)]
mod stored_tests;
#[cfg(test)]
mod tests;
pub mod view;

use std::collections::BTreeSet;

use serde_json::json;

use self::full::capi_fields;
use self::view::PoolView;
use super::Plan;
use super::hooks::declared;
use super::wake::{self, Wake};
use crate::model::action::{Action, AwsWrite, ObjectWrite};
use crate::model::api::names::{self, capa};
use crate::model::api::policy_status::PoolReport;
use crate::model::facts::group::Stage;
use crate::model::facts::hook::Transition;
use crate::model::facts::scope::{Pairing, PoolStage};
use crate::model::ids::InstanceId;
use crate::model::text::digest;
use crate::model::time::{Time, secs};

pub fn plan(view: &PoolView, now: Time) -> (Plan, PoolReport) {
    let mut plan = Plan::new(now);
    let (scope, infra) = (&view.scope, &view.pool.infra);
    let claim = infra
        .meta
        .edit()
        .annotate(names::POLICY, scope.policy.as_deref());
    // The claim goes on first and comes off last, so that a release can always tell what is left to undo.
    let claiming = scope.is_free() && plan.edit(infra.target(), claim, "a policy selects it");
    let mut deferred = Plan::new(now);
    let hooks = declared::plan(view, if claiming { &mut deferred } else { &mut plan });
    let acting = !scope.paused && !claiming;
    let choosing = acting && scope.stage == PoolStage::Active && scale_in_chosen(view, &mut plan);
    let owner = ownership::plan(
        view,
        &hooks,
        choosing,
        if acting { &mut plan } else { &mut deferred },
    );
    plan.instances_to_read
        .append(&mut deferred.instances_to_read);
    match scope.stage {
        PoolStage::Active if acting => {
            machine_kind(view, &mut plan);
            wake_capa(view, &mut plan);
            capi_fields::wake_owner(view, &mut plan);
        }
        PoolStage::Releasing | PoolStage::Orphaned if acting => release(
            view,
            hooks.released || scope.stage == PoolStage::Orphaned,
            &mut plan,
        ),
        _ => {}
    }
    // A second write to one object would conflict with the first, whose result wakes the next pass anyway.
    let mut written = Vec::new();
    plan.steps.retain(|step| match &step.action {
        Action::Object(write) if written.contains(&write.target()) => false,
        Action::Object(write) => {
            written.push(write.target());
            true
        }
        _ => true,
    });
    (plan, report::report(view, hooks.condition, owner))
}

fn has_our_machine_kind(view: &PoolView) -> bool {
    view.pool.infra.has_machine_kind && !view.pool.infra.machine_kind_claimed
}

fn set_machine_kind(view: &PoolView, kind: Option<&str>, reason: &'static str, plan: &mut Plan) {
    let (infra, status) = (&view.pool.infra, json!({"infrastructureMachineKind": kind}));
    plan.act(
        ObjectWrite::PatchStatus {
            target: infra.target(),
            of: infra.meta.clone(),
            status,
        },
        reason,
    );
}

/// Once the kind is set, Cluster API counts ready replicas from the Machines, so they have to be there first.
fn machine_kind(view: &PoolView, plan: &mut Plan) {
    let infra = &view.pool.infra;
    match view.pool.pairing {
        Pairing::Create if !infra.managed && !infra.has_machine_kind && !view.paired.is_empty() => {
            let Some(snapshot) = &view.snapshot else {
                return;
            };
            let mut in_service = snapshot
                .listed()
                .filter(|member| member.reported.lifecycle.stage == Stage::InService);
            if in_service.all(|member| view.paired.contains(&member.reported.id)) {
                set_machine_kind(view, Some("AWSMachine"), "its Machines are there", plan);
            }
        }
        Pairing::Off if has_our_machine_kind(view) => {
            set_machine_kind(view, None, "it has no pairs", plan)
        }
        _ => {}
    }
}

fn release(view: &PoolView, hooks_released: bool, plan: &mut Plan) {
    let infra = &view.pool.infra;
    if !infra.meta.has(names::POLICY) {
        return;
    }
    if has_our_machine_kind(view) {
        set_machine_kind(view, None, "it is no longer selected", plan);
    } else if hooks_released && view.leftovers == 0 && !infra.is_held() && plan.steps.is_empty() {
        let edit = [
            names::POLICY,
            names::WAKE,
            names::OWNED_HOOKS,
            names::ROLLOUT_STATE,
        ]
        .into_iter()
        .fold(infra.meta.edit(), |edit, key| edit.unset(key));
        plan.edit(infra.target(), edit, "it is no longer selected");
    }
}

/// When replicas fall, the Machines marked for deletion leave, unless CAPA has already lowered the capacity.
/// Says whether one is about to.
fn scale_in_chosen(view: &PoolView, plan: &mut Plan) -> bool {
    let (Some(snapshot), Some(hooks), Some(replicas)) =
        (&view.snapshot, &view.hooks, view.pool.machine_pool.replicas)
    else {
        return false;
    };
    let [group] = snapshot.groups.as_slice() else {
        return false;
    };
    let mut on_group = hooks.by_group.values().flatten();
    let drains = on_group.any(|hook| {
        hook.transition == Transition::Terminating
            && hook.is_served(&view.scope.settings.hooks, &view.queues)
    });
    let in_service = |id: &&InstanceId| {
        snapshot
            .members
            .get(*id)
            .is_some_and(|member| member.reported.lifecycle.stage == Stage::InService)
    };
    let Some(instance) = view.marked_for_deletion.iter().find(in_service) else {
        return false;
    };
    let ours_to_size = !view.pool.infra.managed && !view.pool.machine_pool.is_autoscaled();
    // CAPA is racing for the same decrement, so the read has to be as young as it can be.
    let choosing = drains && ours_to_size && group.desired > replicas.max(group.min);
    if choosing
        && plan.group_is_fresh(
            Some(snapshot.read_at),
            view.written_at
                .max(view.replicas_seen_at)
                .max(plan.now - secs(1) / 2),
        )
    {
        plan.act(
            AwsWrite::Terminate {
                instance: instance.clone(),
                lower_capacity: true,
            },
            "replicas fell and its Machine is marked for deletion",
        );
    }
    choosing
}

fn wake_capa(view: &PoolView, plan: &mut Plan) {
    let (Some(snapshot), infra) = (&view.snapshot, &view.pool.infra) else {
        return;
    };
    let members: BTreeSet<InstanceId> = snapshot
        .listed()
        .map(|member| member.reported.id.clone())
        .collect();
    // CAPA does not watch bootstrap Secrets, so a rotated join token would wait for its resync.
    let latest = view
        .launch
        .as_ref()
        .and_then(|facts| facts.template.as_ref())
        .map(|template| &template.latest);
    let unapplied = view
        .bootstrap
        .present()
        .zip(latest)
        .filter(|(wanted, latest)| {
            *latest
                .tags
                .get(capa::BOOTSTRAP_HASH)
                .unwrap_or(&latest.user_data_hash)
                != wanted.hash
                || latest.secret().is_some_and(|held| held != wanted.secret)
        });
    // CAPA would drop the draining instance from the list, and Cluster API would then delete its Node.
    if (members == infra.listed && unapplied.is_none())
        || !view.unlisted_draining.is_empty()
        || infra.is_held()
    {
        return;
    }
    let state = digest(
        members
            .iter()
            .chain(&infra.listed)
            .map(InstanceId::as_str)
            .chain(unapplied.map(|(wanted, _)| wanted.hash.as_str()))
            .collect::<String>(),
    );
    let behind = [capa::POOL_FINALIZER, capa::MANAGED_POOL_FINALIZER]
        .iter()
        .any(|name| infra.meta.has_finalizer(name));
    let wake = Wake {
        target: infra.target(),
        object: &infra.meta,
        state: &state,
        behind,
        debounce: secs(1),
    };
    wake::plan(&wake, "its providerIDList or user data is behind", plan);
}
