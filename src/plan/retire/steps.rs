//! The drain of a live instance, as a list of steps.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use super::causes::Verdict;
use super::evictions;
use super::evictions::{Evict, Limits, Progress};
use super::load_balancers;
use super::pass::{Pass, TICK};
use super::replacement;
use super::surge;
use super::turns::Turn;
use super::wait::Wait;
use crate::model::api::names::capi;
use crate::model::api::policy::{AtDeadline, Response};
use crate::model::api::retirement::Outcome;
use crate::model::facts::known::Known;
use crate::model::time::{Span, Time, secs};
use crate::plan::retire::evictions::Held;
use crate::plan::retire::recovery;

/// Each pass runs these from the top until one stops it, so a step has to be safe to repeat.
/// A step between `take_turn` and `evict` needs no bound of its own: the timeout ends its wait.
const STEPS: &[fn(&mut Pass, &Verdict) -> ControlFlow<Stop>] = &[
    skip_if_kept_warm,
    find_node,
    start_replacement,
    cordon,
    skip_if_excluded,
    list_pods,
    note_workloads,
    await_replacement,
    take_turn,
    list_namespaces,
    store_workloads,
    gather_cordons,
    leave_load_balancers,
    await_no_connections,
    await_pre_drain_hooks,
    evict,
    detach_volumes,
    await_deregistration,
    set_last_marks,
];

/// How long a drain waits to learn whether a DaemonSet is gone.
const DAEMON_SETS_PATIENCE: Span = secs(3);

/// Why a pass gets no further.
enum Stop {
    For(Wait),
    /// There is nothing to drain, or we are not to drain it.
    Skip,
}

fn wait(reason: Wait) -> ControlFlow<Stop> {
    Break(Stop::For(reason))
}

/// Continues once the instance may go.
pub fn drain(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Wait> {
    for step in STEPS {
        match step(pass, verdict) {
            Continue(()) => {}
            Break(Stop::Skip) => {
                pass.status.outcome.get_or_insert(Outcome::Skipped);
                break;
            }
            Break(Stop::For(reason)) if pass.unplanned_pods.is_none() => return Break(reason),
            Break(Stop::For(_)) if overtime(pass).is_some() || must_give_up(pass, verdict) => {}
            Break(Stop::For(reason)) => {
                // No wait outlasts a deadline, so a pod whose grace period would no longer fit leaves now.
                let progress = plan_evictions(pass, verdict, Evict::OverdueOnly);
                keep_draining(pass, progress);
                return Break(reason);
            }
        }
    }
    Continue(())
}

fn skip_if_kept_warm(pass: &mut Pass, _: &Verdict) -> ControlFlow<Stop> {
    if pass.view.is_warm() && pass.view.scope.settings.causes.warm_pool_return == Response::Report {
        pass.status.outcome = Some(Outcome::Skipped);
        return Break(Stop::Skip);
    }
    Continue(())
}

fn find_node(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Stop> {
    let view = pass.view;
    // The instance may die under the drain without a message.
    let began = verdict
        .lead
        .since
        .max(pass.status.cordoned_at.unwrap_or(pass.now));
    pass.plan.poll_instance(view, began + TICK, TICK);
    match view.node {
        Known::Present(_) => return Continue(()),
        Known::Absent if view.deleted_node.is_some() => return Continue(()),
        Known::Unknown if view.nodes_listed_at.is_some() => return wait(Wait::Aws(None)),
        Known::Unknown => return wait(Wait::Cluster(view.workload_failure.clone())),
        Known::Absent => {}
    }
    // The replacement can start while the Node is waited for.
    start_replacement(pass, verdict)?;
    let of_lead = pass
        .spec
        .causes
        .iter()
        .filter(|cause| cause.kind == verdict.lead.kind);
    let mut until = of_lead
        .map(|cause| cause.noticed_at)
        .max()
        .unwrap_or_default();
    let has_joined = pass.status.node.is_some()
        || view
            .machine
            .as_ref()
            .is_some_and(|machine| machine.node.is_some());
    if !has_joined && !view.is_warm() {
        until = until + view.scope.settings.drain.join_wait;
    }
    if view.may_have_anonymous_node
        && !view.is_warm()
        && !pass.plan.reached(until + view.drain_timeout())
        && !pass.is_at_deadline(verdict)
    {
        return wait(Wait::AnonymousNode);
    }
    if pass.plan.reached(until) && pass.plan.nodes_are_fresh(view, until) {
        return Break(Stop::Skip);
    }
    wait(Wait::Join)
}

fn start_replacement(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Stop> {
    replacement::start_first(pass, verdict).map_break(Stop::For)
}

fn cordon(pass: &mut Pass, _: &Verdict) -> ControlFlow<Stop> {
    let is_marked = pass
        .view
        .node
        .present()
        .is_none_or(|node| pass.cordon(node));
    // A mark that is renewed in mid-drain holds up nothing.
    if !is_marked && pass.status.drain_started_at.is_none() {
        return wait(Wait::Marks);
    }
    pass.watch_pods |= pass.view.deleted_node.is_some() || pass.status.drain_started_at.is_some();
    Continue(())
}

fn skip_if_excluded(pass: &mut Pass, _: &Verdict) -> ControlFlow<Stop> {
    if pass.view.machine_has(capi::EXCLUDE_DRAIN)
        || pass.view.scope.settings.drain_options.cordon_only
    {
        return Break(Stop::Skip);
    }
    Continue(())
}

fn list_pods(pass: &mut Pass, _: &Verdict) -> ControlFlow<Stop> {
    pass.unplanned_pods = pass.context.pods.as_ref();
    if pass.unplanned_pods.is_none() {
        return wait(Wait::PodList);
    }
    Continue(())
}

fn note_workloads(pass: &mut Pass, _: &Verdict) -> ControlFlow<Stop> {
    if let Some(pods) = pass.unplanned_pods {
        recovery::note(pass, pods);
    }
    Continue(())
}

/// After a crash, the evicted pods could no longer tell whose they were.
fn store_workloads(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Stop> {
    if !pass.status.workloads.is_empty() && !pass.context.are_workloads_stored && !verdict.urgent {
        return wait(Wait::WorkloadsUnstored);
    }
    Continue(())
}

fn await_replacement(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Stop> {
    replacement::await_it(pass, verdict).map_break(Stop::For)
}

/// From its turn on, the drain's clock runs.
fn take_turn(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Stop> {
    if pass.spec.is_forced_order() {
        pass.status.out_of_time_at.get_or_insert(pass.now);
    } else {
        pass.status.out_of_time_at = None;
    }
    if verdict.urgent || pass.spec.is_forced_order() || pass.context.turn == Turn::Now {
        pass.status.drain_started_at.get_or_insert(pass.now);
    }
    if pass.status.drain_started_at.is_none() {
        return wait(Wait::DrainTurn);
    }
    let mut drain_time = pass.status.drain_time.unwrap_or_default();
    if let Some(last) = pass.counted_to {
        drain_time = drain_time + (pass.now - last).clamp(Span::ZERO, TICK * 3);
    }
    pass.status.drain_time = Some(drain_time);
    pass.status.counted_to = Some(pass.now);
    let left = pass.view.drain_timeout() - drain_time;
    pass.plan.wake_at(
        pass.now
            + if left > Span::ZERO {
                left.min(TICK)
            } else {
                TICK
            },
    );
    Continue(())
}

fn list_namespaces(pass: &mut Pass, _: &Verdict) -> ControlFlow<Stop> {
    if pass
        .unplanned_pods
        .is_some_and(|pods| pods.namespace_labels.is_none())
    {
        return wait(Wait::Namespaces);
    }
    Continue(())
}

/// An evicted pod should not land on a node that is about to leave too.
fn gather_cordons(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Stop> {
    let cordoned_at = pass.status.cordoned_at.unwrap_or(started_at(pass));
    if !verdict.urgent
        && !pass
            .plan
            .reached(cordoned_at + pass.view.scope.settings.drain.gather)
    {
        return wait(Wait::OtherCordons);
    }
    // Bounded, so that a node that cannot be cordoned holds up no other for long.
    let patience = if verdict.urgent { secs(1) } else { TICK };
    if pass.context.cordons_pending && !pass.plan.reached(started_at(pass) + patience) {
        return wait(Wait::OtherCordons);
    }
    Continue(())
}

fn leave_load_balancers(pass: &mut Pass, _: &Verdict) -> ControlFlow<Stop> {
    let settings = &pass.view.scope.settings.drain;
    if !settings.exclude_from_load_balancers {
        return Continue(());
    }
    if !pass.leave_load_balancers(started_at(pass))
        || !pass
            .plan
            .reached(started_at(pass) + settings.load_balancer_delay)
    {
        return wait(Wait::LoadBalancers);
    }
    Continue(())
}

fn await_no_connections(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Stop> {
    load_balancers::await_draining(pass, verdict).map_break(Stop::For)
}

/// Other controllers' hooks run only on a deleted Machine, and we delete it only if we are free to.
fn await_pre_drain_hooks(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Stop> {
    let Some(machine) = &pass.view.machine else {
        return Continue(());
    };
    let hooks = machine.foreign_hooks(capi::PRE_DRAIN_PREFIX);
    if verdict.ending && (pass.view.is_free() || machine.meta.is_deleting()) && !hooks.is_empty() {
        return wait(Wait::MachineHooks(hooks.join(", ")));
    }
    Continue(())
}

fn evict(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Stop> {
    let progress = plan_evictions(pass, verdict, Evict::InOrder);
    let is_empty = progress.remaining == 0 && progress.unseen.is_none();
    if !is_empty && !must_give_up(pass, verdict) {
        let reason = progress.unseen.clone().map_or(
            Wait::Pods(progress.blockers.first().cloned()),
            Wait::UnlistedPods,
        );
        keep_draining(pass, progress);
        return wait(reason);
    }
    let awaits_list = pass
        .context
        .pods
        .as_ref()
        .is_some_and(|pods| pods.awaits_daemon_sets);
    if awaits_list
        && pass.status.outcome.is_none()
        && !must_give_up(pass, verdict)
        && !pass.plan.reached(started_at(pass) + DAEMON_SETS_PATIENCE)
    {
        return wait(Wait::PodList);
    }
    let forced = pass.status.forced || !is_empty;
    pass.status.blockers = progress.blockers;
    pass.status.outcome = Some(if forced {
        Outcome::Forced
    } else {
        Outcome::Drained
    });
    pass.status.drained_at.get_or_insert(pass.now);
    Continue(())
}

fn detach_volumes(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Stop> {
    let view = pass.view;
    let attached = view
        .node
        .present()
        .map_or(&[][..], |node| &node.attached_volumes);
    let limit = pass.status.drained_at.unwrap_or(pass.now) + view.volume_detach_timeout();
    // The volumes of a pod that was left behind will not detach.
    if attached.is_empty()
        || !pass.status.blockers.is_empty()
        || view.is_node_unreachable()
        || view.machine_has(capi::EXCLUDE_VOLUME_WAIT)
        || pass.plan.reached(limit)
    {
        return Continue(());
    }
    if let (None, Some(pods)) = (&pass.context.staying_volumes, &pass.context.pods) {
        pass.claims_to_look_up = pods.staying_claims();
    }
    let staying = pass.context.staying_volumes.as_deref().unwrap_or_default();
    let leaving = attached
        .iter()
        .filter(|volume| !staying.iter().any(|handle| volume.ends_with(handle)))
        .count();
    if leaving > 0 && !pass.is_at_deadline(verdict) {
        return wait(Wait::Volumes(leaving));
    }
    Continue(())
}

fn await_deregistration(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Stop> {
    load_balancers::await_deregistration(pass, verdict).map_break(Stop::For)
}

/// Some marks depend on the outcome.
fn set_last_marks(pass: &mut Pass, _: &Verdict) -> ControlFlow<Stop> {
    if pass
        .view
        .node
        .present()
        .is_some_and(|node| !pass.cordon(node))
    {
        return wait(Wait::Marks);
    }
    Continue(())
}

fn started_at(pass: &Pass) -> Time {
    pass.status.drain_started_at.unwrap_or(pass.now)
}

/// `None` until the drain has timed out, or an order has put it out of time.
fn overtime(pass: &Pass) -> Option<Span> {
    pass.status.drain_started_at?;
    let by_timeout = pass.status.drain_time? - pass.view.drain_timeout();
    let by_order = pass.status.out_of_time_at.map(|time| pass.now - time);
    by_order.max(Some(by_timeout).filter(|over| *over >= Span::ZERO))
}

/// AWS takes the instance now, and the policy lets the drain end with whatever is left.
fn must_give_up(pass: &mut Pass, verdict: &Verdict) -> bool {
    pass.view.scope.settings.drain.at_deadline == AtDeadline::DeletePods
        && pass.is_at_deadline(verdict)
}

fn plan_evictions(pass: &mut Pass, verdict: &Verdict, evict: Evict) -> Progress {
    let pods = pass
        .unplanned_pods
        .take()
        .expect("list_pods comes before evict");
    let view = pass.view;
    let settings = &view.scope.settings;
    let mut drain = settings.drain.clone();
    if pass.spec.is_forced_order() {
        drain.at_deadline = AtDeadline::DeletePods;
    }
    let limits = Limits {
        settings: &drain,
        drain_options: &settings.drain_options,
        deadline: verdict.deadline,
        overtime: overtime(pass),
        evict,
        unreachable: pass.view.is_node_unreachable(),
    };
    // Under a two-minute notice, the successors cannot wait for whatever holds the evictions up.
    let held = if evict == Evict::InOrder || verdict.urgent {
        surge::hold(pass, pods, &limits)
    } else {
        Held::new()
    };
    let progress = evictions::plan(pods, &held, &limits, &mut pass.plan);
    pass.status.forced |= progress.forced;
    pass.status.pods_remaining = Some(progress.remaining);
    progress
}

/// A pod may have landed on a node that was empty already.
fn keep_draining(pass: &mut Pass, progress: Progress) {
    pass.status.blockers = progress.blockers;
    pass.status.drained_at = None;
    pass.status.outcome = None;
}
