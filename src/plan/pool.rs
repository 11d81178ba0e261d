//! What concerns a pool as a whole: our marks on it, waking CAPA, the chosen scale-in, and its report.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::wake::{self, Wake};
use super::{Plan, contract, hooks, ownership};
use crate::model::access::QueueAddress;
use crate::model::action::{Action, AwsWrite, ObjectWrite};
use crate::model::cloud::{HookSet, Inspection, Roster, Stage};
use crate::model::failure::{Class, Failure};
use crate::model::hook::Transition;
use crate::model::ids::InstanceId;
use crate::model::launch::{Bootstrap, ClusterDefaults};
use crate::model::names::{self, capa};
use crate::model::provision::LaunchFacts;
use crate::model::report::{self, Condition, PoolReport};
use crate::model::text::digest;
use crate::model::time::{Time, secs};
use crate::model::view::{Known, Mode, Pairing, Pool, Scope};

#[derive(Clone, Debug)]
pub struct PoolView {
    pub scope: Scope,
    pub pool: Pool,
    pub roster: Option<Arc<Roster>>,
    /// Why the last read of the groups failed or was refused.
    pub group_failure: Option<Failure>,
    pub hooks: Option<Arc<HookSet>>,
    pub hook_refusal: Option<String>,
    /// Our last write to the groups. A read made before it justifies no other.
    pub written_at: Time,
    pub queues: Arc<[QueueAddress]>,
    /// How often our hook has had to be added to the spec lately.
    pub injections: u32,
    pub workload_failure: Option<String>,
    /// Instances with both halves of a pair.
    pub paired: BTreeSet<InstanceId>,
    pub ready_machines: i32,
    /// Objects of this pool that still carry a mark of ours, and its open Retirements.
    pub leftovers: usize,
    pub marked_for_deletion: Vec<InstanceId>,
    pub replicas_seen_at: Time,
    /// Instances in `providerIDList` that have left the group, and may have pods to lose.
    pub unlisted_draining: BTreeSet<InstanceId>,
    pub cluster: Arc<ClusterDefaults>,
    pub bootstrap: Known<Bootstrap>,
    pub launch: Option<Arc<LaunchFacts>>,
    pub launch_failure: Option<String>,
    /// When and why AWS last refused a write to the template, the group or a refresh.
    pub write_refusal: Option<(Time, String)>,
    pub inspections: BTreeMap<InstanceId, Arc<Inspection>>,
    /// Members with a Ready Node.
    pub ready: BTreeSet<InstanceId>,
}

impl PoolView {
    pub fn owns_hooks(&self) -> bool {
        self.pool.infra.managed
            || (self.pool.infra.is_held() && ownership::is_wanted(&self.scope, &self.pool))
    }

    /// There is no group that we could clean up, however long we waited.
    pub fn is_out_of_reach(&self) -> bool {
        self.scope.access.is_err()
            || self
                .group_failure
                .as_ref()
                .is_some_and(|failure| matches!(failure.class, Class::Invalid | Class::Gone))
    }
}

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
    let hooks = hooks::plan(view, if claiming { &mut deferred } else { &mut plan });
    let acting = !scope.paused && !claiming;
    let choosing = acting && scope.mode == Mode::Active && scale_in_chosen(view, &mut plan);
    let owner = ownership::plan(
        view,
        &hooks,
        choosing,
        if acting { &mut plan } else { &mut deferred },
    );
    plan.inspect.append(&mut deferred.inspect);
    match scope.mode {
        Mode::Active if acting => {
            machine_kind(view, &mut plan);
            wake_capa(view, &mut plan);
            contract::wake_owner(view, &mut plan);
        }
        Mode::Releasing | Mode::Orphaned if acting => release(
            view,
            hooks.released || scope.mode == Mode::Orphaned,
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
    (plan, report(view, hooks.condition, owner))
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
            let Some(roster) = &view.roster else { return };
            let mut in_service = roster
                .listed()
                .filter(|member| member.listing.lifecycle.stage == Stage::InService);
            if in_service.all(|member| view.paired.contains(&member.listing.id)) {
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
            names::LEDGER,
        ]
        .into_iter()
        .fold(infra.meta.edit(), |edit, key| edit.unset(key));
        plan.edit(infra.target(), edit, "it is no longer selected");
    }
}

/// When replicas fall, the Machines marked for deletion leave, unless CAPA has already lowered the capacity.
/// Says whether one is about to.
fn scale_in_chosen(view: &PoolView, plan: &mut Plan) -> bool {
    let (Some(roster), Some(hooks), Some(replicas)) =
        (&view.roster, &view.hooks, view.pool.machine_pool.replicas)
    else {
        return false;
    };
    let [group] = roster.groups.as_slice() else {
        return false;
    };
    let mut on_group = hooks.by_group.values().flatten();
    let drains = on_group.any(|hook| {
        hook.transition == Transition::Terminating
            && hook.is_served(&view.scope.settings.hooks, &view.queues)
    });
    let in_service = |id: &&InstanceId| {
        roster
            .members
            .get(*id)
            .is_some_and(|member| member.listing.lifecycle.stage == Stage::InService)
    };
    let Some(instance) = view.marked_for_deletion.iter().find(in_service) else {
        return false;
    };
    let ours_to_size = !view.pool.infra.managed && !view.pool.machine_pool.is_autoscaled();
    // CAPA is racing for the same decrement, so the read has to be as young as it can be.
    let choosing = drains && ours_to_size && group.desired > replicas.max(group.min);
    if choosing
        && plan.group_is_fresh(
            Some(roster.read_at),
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
    let (Some(roster), infra) = (&view.roster, &view.pool.infra) else {
        return;
    };
    let members: BTreeSet<InstanceId> = roster
        .listed()
        .map(|member| member.listing.id.clone())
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

fn report(view: &PoolView, hooks: Condition, owner: ownership::Outcome) -> PoolReport {
    let (scope, roster) = (&view.scope, view.roster.as_deref());
    let group = match (&scope.access, &view.group_failure, roster) {
        (Err(error), ..) => Condition::new(report::GROUP_READY, false, "NoAccess", error),
        (_, Some(failure), _) if failure.class == Class::Invalid => {
            Condition::new(report::GROUP_READY, false, "NotOwned", &failure.message)
        }
        (_, Some(failure), _) => {
            Condition::new(report::GROUP_READY, false, "Unreadable", &failure.message)
        }
        (.., Some(roster)) if !roster.groups.is_empty() => {
            Condition::new(report::GROUP_READY, true, "Found", "")
        }
        _ => Condition::new(
            report::GROUP_READY,
            false,
            "NotFound",
            "the pool has no Auto Scaling group",
        ),
    };
    let workload = match &view.workload_failure {
        Some(failure) if scope.paused => {
            let message = format!(
                "protection is lost: {failure}. The EKS token of a paused cluster expires after 15 minutes; unpause it"
            );
            Condition::new(report::WORKLOAD_REACHABLE, false, "ProtectionLost", message)
        }
        Some(failure) => Condition::new(report::WORKLOAD_REACHABLE, false, "Unreachable", failure),
        None => Condition::new(report::WORKLOAD_REACHABLE, true, "Connected", ""),
    };
    let (managed, reason, message) = match view.pool.pairing {
        Pairing::Create => (true, "Created", ""),
        Pairing::Adopt => (
            true,
            "Adopted",
            "CAPA makes this pool's pairs; if its MachinePoolMachines gate is off again, set spec.pairs to Create",
        ),
        Pairing::Off => (false, "Off", ""),
        Pairing::Unsupported => (
            false,
            "ClusterAPITooOld",
            "Cluster API before 1.9 stops at paused objects, so nodes are drained but get no pairs",
        ),
    };
    let mut conditions = vec![
        group,
        workload,
        hooks,
        Condition::new(report::PAIRS_MANAGED, managed, reason, message),
    ];
    conditions.push(Condition::new(
        report::PAUSED,
        scope.paused,
        if scope.paused { "Paused" } else { "NotPaused" },
        "",
    ));
    conditions.extend(owner.conditions);
    if view.pool.infra.is_held() {
        conditions.push(Condition::new(
            report::DRAINS_ON_DELETION,
            true,
            "FullOwnership",
            "",
        ));
    } else if !view.pool.infra.managed {
        let message = "CAPA force-deletes the group of a deleted pool, which runs no hook; scale to zero first";
        conditions.push(Condition::new(
            report::DRAINS_ON_DELETION,
            false,
            "SharedOwnership",
            message,
        ));
    }
    let members: Vec<_> = roster.into_iter().flat_map(Roster::listed).collect();
    PoolReport {
        name: view.pool.machine_pool.meta.key.name.clone(),
        cluster: scope.cluster_key.name.clone(),
        members: members.len() as i32,
        pairs: members
            .iter()
            .filter(|member| view.paired.contains(&member.listing.id))
            .count() as i32,
        rollout: owner.rollout,
        conditions,
    }
}
