//! Who runs an AWSMachinePool: taking it over from CAPA, running it, handing it back and deleting it.

use serde_json::json;

use super::full::{capi_fields, desired, provision};
use super::rollout;
use super::view::PoolView;
use crate::model::action::ObjectWrite;
use crate::model::api::names::{self, capa, capi};
use crate::model::api::policy::Ownership;
use crate::model::api::policy_status::{self, Condition, RolloutPhase, RolloutReport};
use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::known::Known;
use crate::model::facts::launch_template::RefreshState;
use crate::model::facts::pool::MachinePool;
use crate::model::facts::scope::{Pairing, Pool, PoolStage, Scope};
use crate::model::provision::{Provision, Sizes};
use crate::model::target::Target;
use crate::model::time::{Span, Time, secs};
use crate::plan::Plan;
use crate::plan::hooks::declared;
use crate::plan::wake::{self, Wake};

/// Between tries of a write that AWS refused.
const RETRY: Span = secs(3);

#[derive(Default)]
pub struct Outcome {
    pub conditions: Vec<Condition>,
    pub rollout: Option<RolloutReport>,
}

/// Why a pool that a Full policy selects stays with CAPA.
fn refusal(pool: &Pool) -> Option<(&'static str, String)> {
    match pool.pairing {
        _ if pool.infra.managed => Some(("ManagedPool", "EKS runs a managed pool's group".into())),
        Pairing::Unsupported => Some((
            "ClusterAPITooOld",
            "Cluster API before 1.9 stops at paused objects".into(),
        )),
        _ => desired::supported(&pool.infra)
            .err()
            .map(|field| ("UnsupportedSpec", field)),
    }
}

pub fn is_wanted(scope: &Scope, pool: &Pool) -> bool {
    matches!(scope.stage, PoolStage::Active | PoolStage::WindingDown)
        && scope.settings.ownership == Ownership::Full
        && refusal(pool).is_none()
}

pub fn plan(
    view: &PoolView,
    hooks: &declared::Outcome,
    choosing: bool,
    plan: &mut Plan,
) -> Outcome {
    let (
        scope,
        Pool {
            infra,
            machine_pool,
            ..
        },
    ) = (&view.scope, &view.pool);
    let (wanted, held) = (is_wanted(scope, &view.pool), infra.is_held());
    let mut outcome = Outcome::default();
    if scope.settings.ownership == Ownership::Full {
        let (reason, message) =
            refusal(&view.pool).unwrap_or((if held { "Full" } else { "Pending" }, String::new()));
        outcome.conditions.push(Condition::new(
            policy_status::OWNED,
            wanted && held,
            reason,
            message,
        ));
    }
    let deleted = infra.meta.is_deleting() || machine_pool.meta.is_deleting();
    let cluster_going = scope
        .cluster
        .as_ref()
        .is_none_or(|cluster| cluster.meta.is_deleting());
    let past_saving = scope.aws_identity.is_err() && cluster_going;
    if held && deleted && scope.stage == PoolStage::WindingDown && !past_saving {
        capi_fields::members(view, plan);
        capi_fields::wake_owner(view, plan);
        delete(view, hooks, cluster_going, plan);
    } else if held && (!wanted || past_saving) {
        hand_back(view, plan);
    } else if wanted && scope.stage == PoolStage::Active {
        // The MachinePool names the cluster, so it has to outlast the drain of a deleted pool.
        let hold = infra
            .meta
            .edit()
            .set(capi::PAUSED, names::AGENT)
            .add_finalizer(names::FINALIZER);
        if !plan.edit(
            Target::MachinePool,
            machine_pool.meta.edit().add_finalizer(names::FINALIZER),
            "taking it over",
        ) && !plan.edit(Target::AwsMachinePool, hold, "taking it over")
        {
            run(view, hooks, choosing, &mut outcome, plan);
        }
    } else if !held {
        let keeps_wake =
            scope.stage == PoolStage::Active && !machine_pool.meta.has_finalizer(names::FINALIZER);
        if !keeps_wake {
            let_go(machine_pool, false, plan);
        }
        run(view, hooks, choosing, &mut outcome, plan);
    }
    outcome
}

/// Says whether AWS has been read since our last write, and a refused one may be tried again.
fn may_write(view: &PoolView, plan: &mut Plan) -> bool {
    let reads = [
        view.launch.as_ref().map(|facts| facts.read_at),
        view.snapshot.as_ref().map(|snapshot| snapshot.read_at),
    ];
    let [launch, group] = reads.map(|read_at| read_at > Some(view.written_at));
    plan.reads.launch |= !launch;
    plan.reads.group |= !group;
    launch
        && group
        && view
            .write_refusal
            .as_ref()
            .is_none_or(|(at, _)| plan.reached(*at + RETRY))
}

fn run(
    view: &PoolView,
    hooks: &declared::Outcome,
    choosing: bool,
    outcome: &mut Outcome,
    plan: &mut Plan,
) {
    let infra = &view.pool.infra;
    let spec = desired::supported(infra).ok().filter(|_| infra.is_held());
    spec.iter().for_each(|_| capi_fields::members(view, plan));
    let (Some(facts), Some(snapshot), PoolStage::Active) =
        (&view.launch, &view.snapshot, view.scope.stage)
    else {
        let unknown = |message| RolloutReport {
            phase: RolloutPhase::Unknown,
            message,
            ..RolloutReport::default()
        };
        outcome.rollout = view.launch_failure.clone().map(unknown);
        let unreadable = view.launch_failure.as_ref().filter(|_| spec.is_some());
        outcome.conditions.extend(
            unreadable.map(|error| {
                Condition::new(policy_status::PROVISIONED, false, "Unreadable", error)
            }),
        );
        return;
    };
    if infra.managed {
        outcome.rollout = Some(rollout::of_managed(view, facts, snapshot, plan));
        return;
    }
    let stored = RolloutState::of(&infra.meta);
    let restart = view
        .pool
        .machine_pool
        .meta
        .annotation(names::RESTARTED_AT)
        .map(str::to_owned);
    let mut rollout_state = stored.clone().unwrap_or(RolloutState {
        noticed_at: plan.now,
        restart,
        ..RolloutState::default()
    });
    if spec.is_none() {
        rollout_state.full = None;
    }
    let mut writes = Plan::new(plan.now);
    let mut made = spec.map(|spec| {
        provision::plan(
            &provision::Inputs {
                view,
                spec,
                facts,
                snapshot,
                hooks,
                choosing,
            },
            &mut rollout_state,
            &mut writes,
        )
    });
    if let Some(made) = &mut made {
        let refused = view
            .write_refusal
            .clone()
            .filter(|_| !writes.steps.is_empty())
            .map(|(_, refusal)| ("RefusedByAWS", refusal));
        let unmade = |exists: bool, what: &str| {
            (!exists).then(|| {
                refused
                    .clone()
                    .unwrap_or(("Pending", format!("creating the {what}")))
            })
        };
        made.template = made
            .template
            .take()
            .or(unmade(facts.template.is_some(), "launch template"));
        made.group = made
            .group
            .take()
            .or(unmade(!snapshot.groups.is_empty(), "group"));
        let obstacle = made.template.clone().or(made.group.clone()).or(refused);
        let (reason, message) = obstacle.clone().unwrap_or(("AsDeclared", String::new()));
        outcome.conditions.push(Condition::new(
            policy_status::PROVISIONED,
            obstacle.is_none(),
            reason,
            message,
        ));
    }
    let revision = made.as_ref().and_then(|made| made.revision.clone());
    let obstacle = made
        .as_ref()
        .and_then(|made| made.template.clone().map(|(_, message)| message));
    let inputs = rollout::Inputs {
        view,
        facts,
        snapshot,
        revision,
        obstacle,
        may_end_instances: hooks.may_end_instances,
    };
    // Until the takeover is recorded, the rules of Shared would judge a pool that CAPA no longer runs.
    if spec.is_none() || rollout_state.full.is_some() {
        outcome.rollout = Some(rollout::plan(&inputs, &mut rollout_state, &mut writes));
    }
    let steps = std::mem::take(&mut writes.steps);
    plan.absorb(writes);
    if !may_write(view, plan) {
        return;
    }
    // Any write to the pool wakes CAPA, which would drop a draining instance from the list.
    if stored.as_ref() != Some(&rollout_state)
        && (spec.is_some() || view.unlisted_draining.is_empty())
    {
        let body =
            json!({"metadata": {"annotations": {names::ROLLOUT_STATE: rollout_state.text()}}});
        plan.act(
            ObjectWrite::Patch {
                target: infra.target(),
                of: infra.meta.clone(),
                body,
            },
            "recording its rollout",
        );
    } else if stored.as_ref() == Some(&rollout_state) {
        plan.steps.extend(steps);
    }
    if let Some(made) = made.filter(|_| view.bootstrap != Known::Unknown) {
        record_tags_for_capa(view, plan);
        capi_fields::status(view, &made, plan);
    }
}

/// CAPA rolls a pool whose tags differ from this annotation. Says whether it planned a write.
fn record_tags_for_capa(view: &PoolView, plan: &mut Plan) -> bool {
    let (infra, tags) = (&view.pool.infra, desired::additional_tags(view));
    let (applied, all) = (infra.last_applied_tags(), desired::tags(view));
    let on_template = view
        .launch
        .as_ref()
        .and_then(|facts| facts.template.as_ref())
        .map(|template| &template.latest.tags);
    let arrived = on_template.is_some_and(|held| {
        tags.keys()
            .chain(applied.keys())
            .all(|key| held.get(key) == all.get(key))
    });
    let edit = infra
        .meta
        .edit()
        .set(capa::LAST_APPLIED_TAGS, &json!(tags).to_string());
    arrived
        && applied != tags
        && plan.edit(
            infra.target(),
            edit,
            "so that handing it back rolls nothing",
        )
}

fn hand_back(view: &PoolView, plan: &mut Plan) {
    let infra = &view.pool.infra;
    let reachable = view.scope.stage != PoolStage::Orphaned
        && !view.is_out_of_reach()
        && view.launch_failure.is_none();
    // CAPA would delete a drain hook that the spec does not declare yet, and drop a draining instance from the list.
    if !plan.steps.is_empty()
        || (reachable && (!may_write(view, plan) || !view.unlisted_draining.is_empty()))
        || record_tags_for_capa(view, plan)
    {
        return;
    }
    let mut rollout_state = RolloutState {
        full: None,
        outdated: 0,
        ..RolloutState::of(&infra.meta).unwrap_or_default()
    };
    if let Some(template) = view
        .launch
        .as_ref()
        .and_then(|facts| facts.template.as_ref())
    {
        // What earlier versions differ in was applied in place.
        (rollout_state.template, rollout_state.baseline) =
            (template.id.clone(), template.latest.number);
    }
    let edit = infra
        .meta
        .edit()
        .unset(capi::PAUSED)
        .remove_finalizer(names::FINALIZER)
        .set(names::ROLLOUT_STATE, &rollout_state.text());
    plan.edit(infra.target(), edit, "handing it back to CAPA");
}

/// Scales to zero, so that every node is drained, before the group and the template go.
/// When the whole Cluster is being deleted its pods have nowhere to go, and as in Cluster API nothing is drained.
fn delete(view: &PoolView, hooks: &declared::Outcome, cluster_going: bool, plan: &mut Plan) {
    const REASON: &str = "its pool is deleted";
    let infra = &view.pool.infra;
    let finish = |plan: &mut Plan| {
        let edit = infra
            .meta
            .edit()
            .remove_finalizer(names::FINALIZER)
            .remove_finalizer(capa::POOL_FINALIZER);
        if !plan.edit(infra.target(), edit, "nothing of it is left in AWS") {
            let_go(&view.pool.machine_pool, false, plan);
        }
    };
    let (Some(snapshot), Some(facts)) = (&view.snapshot, &view.launch) else {
        // The group is another's, so nothing here is ours to delete.
        return if view.scope.aws_identity.is_ok() && view.is_out_of_reach() {
            finish(plan)
        };
    };
    if !may_write(view, plan) || !plan.group_is_fresh(Some(snapshot.read_at), plan.now - secs(2)) {
        return;
    }
    plan.wake_at(plan.now + secs(if snapshot.members.is_empty() { 2 } else { 5 }));
    let Some(group) = snapshot.groups.first() else {
        return match facts
            .template
            .as_ref()
            .filter(|template| provision::is_ours(view, template))
        {
            Some(template) => plan.act(
                Provision::DeleteTemplate {
                    template: template.id.clone(),
                },
                REASON,
            ),
            None => finish(plan),
        };
    };
    let name = || group.name.clone();
    let only_warm = snapshot.listed().next().is_none()
        && snapshot
            .members
            .values()
            .all(|member| !member.reported.lifecycle.waiting);
    if group.deleting {
        return;
    }
    if cluster_going || (group.max == 0 && only_warm) {
        plan.act(
            Provision::DeleteGroup {
                group: name(),
                force: cluster_going || !snapshot.members.is_empty(),
            },
            REASON,
        );
    } else if group.max > 0 && (hooks.may_end_instances || snapshot.members.is_empty()) {
        plan.act(
            Provision::Resize {
                group: name(),
                sizes: Sizes {
                    min: 0,
                    max: 0,
                    desired: Some(0),
                },
            },
            REASON,
        );
    } else if group.max == 0 {
        provision::processes(
            group,
            |process| process != "Terminate" && group.suspended.contains(process),
            plan,
        );
        if facts
            .refreshes
            .iter()
            .any(|refresh| refresh.state == RefreshState::Running)
        {
            plan.act(Provision::CancelRefresh { group: name() }, REASON);
        }
    }
}

/// Removes our marks from a MachinePool. Cluster API does not see a paused pool go, so its deletion may need waking.
fn let_go(pool: &MachinePool, infra_gone: bool, plan: &mut Plan) {
    let (meta, deleting) = (&pool.meta, pool.meta.is_deleting());
    let edit = meta.edit().remove_finalizer(names::FINALIZER);
    let edit = if deleting {
        edit
    } else {
        edit.unset(names::WAKE)
    };
    if !plan.edit(
        Target::MachinePool,
        edit,
        "its AWSMachinePool is no longer ours",
    ) && infra_gone
        && meta.has(names::WAKE)
    {
        let wake = Wake {
            target: Target::MachinePool,
            object: meta,
            state: "gone",
            behind: true,
            debounce: Span::ZERO,
        };
        wake::plan(&wake, "its paused AWSMachinePool is gone", plan);
    }
}

/// For a MachinePool whose infrastructure pool does not exist.
pub fn without_infrastructure(pool: &MachinePool, now: Time) -> Plan {
    let mut plan = Plan::new(now);
    let_go(pool, true, &mut plan);
    plan
}
