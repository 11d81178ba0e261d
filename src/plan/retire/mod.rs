//! Carries one instance from its first cause to its end.

pub mod causes;
mod down;
pub mod end;
#[cfg(test)]
mod end_tests;
pub mod evictions;
#[cfg(test)]
mod evictions_tests;
pub mod marks;
#[cfg(test)]
mod marks_tests;
pub mod steps;
#[cfg(test)]
mod steps_tests;

use self::causes::Verdict;
use self::evictions::Pods;
use self::marks::Marks;
use super::Plan;
use crate::model::action::WorkloadWrite;
use crate::model::api::names;
use crate::model::api::policy::Response;
use crate::model::api::retirement::{CauseKind, Origin, Outcome, Phase, Record, Status};
use crate::model::facts::group::Stage;
use crate::model::facts::hook::Transition;
use crate::model::facts::instance::InstanceState;
use crate::model::facts::instance_view::{DETACH_CONFIRMATION, InstanceView, Membership};
use crate::model::facts::scope::PoolStage;
use crate::model::facts::workload::{Node, Readiness};
use crate::model::time::{Span, Time, secs};

pub use down::CLEARING;

/// A drain looks again at least this often, so a longer gap between passes is time in which we could not act.
const TICK: Span = secs(5);

/// What a retirement sees beyond its own instance.
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// `None` until the pods are listed, and while their watch is failing.
    pub pods: Option<Pods>,
    pub watching_pods: bool,
    /// The volumes of the pods that stay; `None` until looked up.
    pub staying_volumes: Option<Vec<String>>,
    pub drain_turn: bool,
    pub remediation_turn: bool,
    /// Other nodes of the cluster are known to be leaving and are not cordoned yet.
    pub cordons_pending: bool,
}

#[derive(Debug)]
pub struct Decision {
    pub plan: Plan,
    pub record: Option<Record>,
    /// The record begins a new retirement in place of a finished one.
    pub renewed: bool,
    pub watch_pods_on: Option<String>,
    pub look_up_volumes: bool,
}

pub fn plan(view: &InstanceView, context: &Context, now: Time) -> Decision {
    let mut plan = Plan::new(now);
    look_for_trouble(view, &mut plan);
    let finished = view.record.as_ref().filter(|record| record.is_finished());
    let mut record = match finished {
        Some(finished) => finished.successor(),
        None => view.record.clone().unwrap_or_else(Record::by_agent),
    };
    if view.scope.stage != PoolStage::Orphaned || record.spec.origin == Origin::User {
        causes::observe(view, &mut record, now);
    }
    let is_new = view.record.is_none() || finished.is_some();
    let already_handled = |kind| {
        finished.is_some_and(|done| match kind {
            CauseKind::Detached => done.standing(kind).is_some(),
            // The listing still shows the wait that this retirement ended.
            CauseKind::Termination => {
                view.is_gone()
                    && view.node.present().is_none()
                    && view
                        .served(Transition::Terminating)
                        .all(|hook| done.status.completed_hooks.contains(&hook.name))
            }
            _ => false,
        })
    };
    if is_new
        && record
            .spec
            .causes
            .iter()
            .all(|cause| cause.withdrawn || already_handled(cause.kind))
    {
        let completed = finished.is_some_and(|record| record.status.phase == Phase::Completed);
        let back = match view.membership {
            _ if view.scope.stage == PoolStage::Orphaned => !completed,
            Membership::Ungrouped => view.has_pair() && !view.is_pair_deleted(),
            _ => view
                .stage()
                .is_some_and(|stage| stage.is_serving() || (stage == Stage::Other && !completed)),
        };
        if back && !view.is_down() {
            mark(view, &Marks::default(), "its cause has gone", &mut plan);
        }
        return Decision {
            plan,
            record: view.record.clone(),
            renewed: false,
            watch_pods_on: None,
            look_up_volumes: false,
        };
    }
    if view.is_ours() {
        record.spec.cluster = Some(view.scope.cluster_key.name.clone());
        record.spec.pool.clone_from(&view.scope.pool_name);
    }
    let mut pass = Pass {
        view,
        context,
        plan,
        record,
        watch_pods: false,
        look_up_volumes: false,
    };
    pass.run();
    let Pass {
        plan,
        record,
        watch_pods,
        look_up_volumes,
        ..
    } = pass;
    let watch_pods_on = record.status.node.clone().filter(|_| watch_pods);
    Decision {
        plan,
        record: Some(record),
        renewed: finished.is_some(),
        watch_pods_on,
        look_up_volumes,
    }
}

/// Asks AWS about an instance that shows signs of having left, in case every message about it was lost.
fn look_for_trouble(view: &InstanceView, plan: &mut Plan) {
    if !view.is_ours() || view.is_gone() || view.scope.stage == PoolStage::Orphaned {
        return;
    }
    if let Membership::Unlisted { since, .. } = view.membership {
        if !view.is_detached() {
            plan.poll_instance(view, since, secs(1));
            if view
                .instance_state()
                .is_some_and(|state| !state.is_irreversible())
            {
                plan.poll_group(view, since + DETACH_CONFIRMATION, secs(1));
            }
        }
        return;
    }
    let unhealthy = view.member().is_some_and(|member| !member.reported.healthy);
    let silent = view
        .node
        .present()
        .is_some_and(|node| node.readiness == Readiness::Unreachable);
    if (unhealthy || silent) && !view.stage().is_some_and(Stage::is_warm) {
        plan.reads.instance |= view
            .instance_read_at()
            .is_none_or(|last| plan.reached(last + secs(30)));
    }
    if let Some(member) = view
        .member()
        .filter(|member| member.reported.lifecycle.stage == Stage::Warming)
    {
        plan.reached(member.since + secs(60));
    }
}

/// Says whether the Node already has the marks.
fn mark(view: &InstanceView, wanted: &Marks, reason: &'static str, plan: &mut Plan) -> bool {
    let edit = view
        .node
        .present()
        .and_then(|node| marks::edit(node, wanted));
    edit.map(|edit| plan.act(WorkloadWrite::EditNode(edit), reason))
        .is_none()
}

struct Pass<'a> {
    view: &'a InstanceView,
    context: &'a Context,
    plan: Plan,
    record: Record,
    watch_pods: bool,
    look_up_volumes: bool,
}

impl Pass<'_> {
    fn status(&mut self) -> &mut Status {
        &mut self.record.status
    }

    fn run(&mut self) {
        let (view, now) = (self.view, self.plan.now);
        let counted_to = self.status().counted_to.take();
        self.status().blockers.clear();
        if let Some(node) = view.node.present().filter(|_| view.is_ours()) {
            self.status().node = Some(node.meta.key.name.clone());
        }
        let was_ours = view.is_ours() || self.record.spec.cluster.is_some();
        if view.is_gone() && was_ours {
            return self.clean_up();
        }
        if view.scope.stage == PoolStage::Orphaned {
            return self.abandon();
        }
        if was_ours
            && !view.is_ours()
            && view.instance_read.is_none()
            && view.scope.aws_identity.is_ok()
        {
            // Its pair ended while no agent was looking; EC2 tells whether a Node is left to remove.
            self.plan.reads.instance = true;
            return;
        }
        let Some(verdict) = causes::settle(
            view,
            &mut self.record,
            self.context.remediation_turn,
            &mut self.plan,
        ) else {
            return self.cancel();
        };
        // The termination that we asked for is not a new reason.
        if self.status().termination_requested_at.is_none()
            || verdict.lead.kind != CauseKind::Termination
        {
            self.status().cause = Some(verdict.lead.kind);
        }
        self.status().deadline = verdict.deadline.map(|(at, _)| at).or(verdict.lead.deadline);
        if verdict.lead.response < Response::Drain {
            return self.hold_short_of_a_drain(&verdict);
        }
        if view.is_free() {
            self.act_early(&verdict);
        }
        if self.is_released() {
            return self.await_end(&verdict);
        }
        let ready = if view.is_down() {
            self.clear()
        } else {
            self.drain(&verdict, counted_to)
        };
        if ready && self.machine_hooks_allow(&verdict) {
            self.status().drained_at.get_or_insert(now);
            self.release(&verdict);
        }
    }

    fn cancel(&mut self) {
        let (view, now) = (self.view, self.plan.now);
        if self.record.spec.origin == Origin::User
            && self.status().cordoned_at.is_none()
            && view.member().is_none()
        {
            let message =
                "not a member of a pool, or a Machine, that a policy in this namespace selects";
            return self.status().finish(Phase::Rejected, message, now);
        }
        let reused = self.status().drained_at.is_some()
            && self
                .record
                .spec
                .causes
                .iter()
                .any(|cause| cause.kind == CauseKind::WarmPoolReturn);
        if mark(
            view,
            &Marks::default(),
            "its cause has gone",
            &mut self.plan,
        ) {
            self.status().finish(
                if reused {
                    Phase::Completed
                } else {
                    Phase::Cancelled
                },
                "no cause is left",
                now,
            );
        }
    }

    /// The pool, Cluster or policy is gone.
    fn abandon(&mut self) {
        let view = self.view;
        let can_ask = view.scope.aws_identity.is_ok()
            && !view.instance_reads_failing
            && self.record.spec.cluster.is_some();
        let asked = view
            .instance_read_at()
            .is_some_and(|at| self.plan.now - at < TICK);
        if can_ask
            && view.scope.cluster.is_some()
            && (!asked || view.instance_state() == Some(InstanceState::ShuttingDown))
        {
            let since = view.instance_read_at().unwrap_or_default();
            self.plan.reads.instance = self.plan.reached(since + secs(2));
            return;
        }
        self.record
            .spec
            .causes
            .iter_mut()
            .for_each(|cause| cause.withdrawn = true);
        self.cancel();
    }

    /// The response is less than a drain.
    fn hold_short_of_a_drain(&mut self, verdict: &Verdict) {
        let (view, now, lead) = (self.view, self.plan.now, &verdict.lead);
        let cordon = lead.response == Response::Cordon;
        let unconfirmed = cordon && lead.phase == Phase::Pending;
        if lead.kind == CauseKind::Detached && !lead.undecided {
            return self.status().finish(
                Phase::Completed,
                "detached; the policy leaves its pods alone",
                now,
            );
        }
        let undecided = verdict.undecided || unconfirmed;
        if !undecided {
            let Status {
                node,
                cause,
                deadline,
                cordoned_at,
                ..
            } = std::mem::take(self.status());
            *self.status() = Status {
                node,
                cause,
                deadline,
                cordoned_at: cordoned_at.filter(|_| cordon),
                ..Status::default()
            };
        }
        let keep = undecided
            && view
                .node
                .present()
                .is_some_and(|node| node.is_marked() && node.cordoned);
        if !keep && (cordon || !undecided) {
            // A hook's message is nearly always true, and one patch saves a round trip. A taint can evict, so it waits.
            let expected = unconfirmed
                && matches!(
                    lead.kind,
                    CauseKind::Termination | CauseKind::WarmPoolReturn
                );
            mark(
                view,
                &if expected {
                    Marks {
                        taints: Vec::new(),
                        ..self.marks()
                    }
                } else {
                    Marks {
                        cordon,
                        ..Marks::default()
                    }
                },
                if cordon {
                    "it is leaving"
                } else {
                    "its cause has gone"
                },
                &mut self.plan,
            );
        }
        if cordon && view.node.present().is_some_and(|node| node.cordoned) {
            self.status().cordoned_at.get_or_insert(now);
            // The list of pods is then ready when AWS confirms.
            self.watch_pods =
                unconfirmed && (self.context.watching_pods || !self.context.cordons_pending);
        }
        self.status().enter(lead.phase, &lead.message);
    }

    fn marks(&self) -> Marks {
        let (view, settings) = (self.view, &self.view.scope.settings);
        let drain_options = &settings.drain_options;
        let off = view.is_gone() || view.instance_state().is_some_and(InstanceState::is_off);
        let drained = drain_options.out_of_service_when_drained
            && self.record.status.outcome == Some(Outcome::Drained);
        let by_cause = self.record.spec.causes.iter().filter(|cause| {
            !cause.withdrawn
                && cause.deadline.is_none_or(|start| {
                    cause.kind != CauseKind::ScheduledChange
                        || start - settings.causes.scheduled_change_lead_time <= self.plan.now
                })
        });
        let mut taints: Vec<_> = by_cause
            .filter_map(|cause| drain_options.taint(cause, &view.key.id))
            .collect();
        taints.extend(
            (drained || (off && settings.causes.out_of_service_taint)).then(marks::out_of_service),
        );
        let value = || {
            drain_options
                .exclusion_value
                .unwrap_or(names::AGENT)
                .to_owned()
        };
        Marks {
            cordon: true,
            exclusion: settings.drain.exclude_from_load_balancers.then(value),
            taints,
        }
    }

    /// Says whether the Node is cordoned and has the other marks.
    fn cordon(&mut self, node: &Node) -> bool {
        let now = self.plan.now;
        if node.cordoned {
            let cordoned_at = *self.status().cordoned_at.get_or_insert(now);
            // Listing pods would slow the cordons that every eviction is waiting for.
            self.watch_pods = self.context.watching_pods
                || !self.context.cordons_pending
                || self.plan.reached(cordoned_at + secs(1));
        }
        mark(self.view, &self.marks(), "it is leaving", &mut self.plan)
    }
}
