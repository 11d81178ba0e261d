//! One pass over a retirement: what it sees, and what it has decided so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::answers::Heartbeats;
use super::causes::Verdict;
use super::marks;
use super::marks::Marks;
use super::pods::Pods;
use super::turns::Turn;
use super::wait::{MARKS_REFUSED, Wait, missed_replacement};
use crate::model::api::names::node::EXCLUDE_FROM_LOAD_BALANCERS;
use crate::model::api::policy::Drain;
use crate::model::api::retirement::{Cause, CauseKind, Outcome, Phase, Record, Spec, Status};
use crate::model::facts::deployment::Deployment;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::scope::PoolStage;
use crate::model::facts::target_group::{TargetQuery, TargetRead};
use crate::model::facts::workload::{MarkPart, Node, Pod};
use crate::model::failure::Fallible;
use crate::model::ids::Key;
use crate::model::lane::Call;
use crate::model::text::line;
use crate::model::time::{Span, Time, secs};
use crate::plan::Plan;
use crate::plan::admission::departure::Application;
use crate::plan::admission::refusal::Refusal;
use crate::plan::admission::supply::Supply;
use crate::plan::retire::wait::SURGE_REFUSED;

/// A drain looks again at least this often, so a longer gap between passes is time in which we could not act.
pub const TICK: Span = secs(5);

/// How long a Node's marks may hold up its drain, without and with a two-minute notice.
const MARKS_PATIENCE: Span = secs(15);
const URGENT_MARKS_PATIENCE: Span = secs(2);

/// What a retirement sees beyond its own instance.
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// `None` until their list has been tried.
    pub pods: Option<Pods>,
    pub watching_pods: bool,
    /// The volumes of the pods that stay; `None` until looked up.
    pub staying_volumes: Option<Vec<String>>,
    pub turn: Turn,
    /// Why its pool's last admission has refused it.
    pub refusal: Option<Refusal>,
    pub is_admission_stored: bool,
    pub are_workloads_stored: bool,
    /// All pods of the controllers in `status.workloads`. `None` while they cannot be seen.
    pub workload_pods: Option<Vec<Arc<Pod>>>,
    /// What that admission has said of its replacement.
    pub supply: Option<Supply>,
    pub heartbeats: Heartbeats,
    /// A pod that the drain has displaced, or one under a budget that blocks it, has nowhere to go.
    pub has_unschedulable_pod: bool,
    /// When AWS last took a completion from this process.
    pub completed_at: Option<Time>,
    /// The agent runs on this node, other hooks depend on it, and no node could take a successor.
    pub is_last_agent: bool,
    /// Other nodes of the cluster are known to be leaving and are not cordoned yet.
    pub cordons_pending: bool,
    pub workloads: Workloads,
    pub targets: Option<TargetRead>,
    pub is_dry_run: bool,
}

/// What a pass wants watched beyond its node.
#[derive(Clone, Debug, Default)]
pub struct Watches {
    /// For all their pods.
    pub workloads: BTreeSet<Key>,
    pub deployments: BTreeSet<Key>,
}

/// What the last pass wanted watched. What has yet to be listed has no entry.
#[derive(Clone, Debug, Default)]
pub struct Workloads {
    pub pods: BTreeMap<Key, Fallible<Vec<Arc<Pod>>>>,
    pub deployments: BTreeMap<Key, Fallible<Option<Arc<Deployment>>>>,
    /// With any Deployment: the Nodes whose drain is running, this one included.
    pub draining: BTreeSet<String>,
    /// Those, and the cordoned ones that have a mark of ours, whoever has cordoned them.
    pub leaving: BTreeSet<String>,
}

/// The working state of one call of the planner.
pub struct Pass<'a> {
    pub view: &'a InstanceView,
    pub context: &'a Context,
    pub now: Time,
    pub plan: Plan,
    pub spec: Spec,
    pub status: Status,
    /// Where the last pass stopped the drain's clock. Only a pass that can act keeps it running.
    pub counted_to: Option<Time>,
    /// The node's pods, from when they are listed until their evictions are planned.
    pub unplanned_pods: Option<&'a Pods>,
    pub watch_pods: bool,
    /// A two-minute notice is among its causes.
    pub is_urgent: bool,
    pub replaces_first: bool,
    /// Neither we nor AWS will end the instance after its drain.
    pub is_left_running: bool,
    pub acting: Vec<CauseKind>,
    /// It is to be called off as soon as an unanswered termination proves not to have landed.
    pub is_stopping: bool,
    pub application: Option<Application>,
    pub watch_unscheduled: bool,
    pub claims_to_look_up: Vec<Key>,
    pub watches: Watches,
    pub targets_to_read: Option<TargetQuery>,
}

impl<'a> Pass<'a> {
    pub fn new(view: &'a InstanceView, context: &'a Context, record: Record, plan: Plan) -> Self {
        let Record { spec, mut status } = record;
        if status.outcome != Some(Outcome::Forced) {
            status.blockers.clear();
        }
        Self {
            view,
            context,
            now: plan.now,
            plan,
            spec,
            counted_to: status.counted_to.take(),
            status,
            unplanned_pods: None,
            watch_pods: false,
            is_urgent: false,
            replaces_first: false,
            is_left_running: false,
            acting: Vec::new(),
            is_stopping: false,
            application: None,
            watch_unscheduled: false,
            claims_to_look_up: Vec::new(),
            watches: Watches::default(),
            targets_to_read: None,
        }
    }

    pub fn show(&mut self, wait: Wait) {
        wait.show(&mut self.status);
    }

    pub fn finish(&mut self, phase: Phase, why: &str) {
        self.status.finish(phase, why, self.now);
    }

    /// All the marks of a Node that is being drained.
    pub fn marks(&self) -> Marks {
        let mut marks =
            marks::for_drain(self.view, &self.spec.causes, self.status.outcome, self.now);
        if !self.is_out_of_load_balancers() {
            marks.exclusion = None;
        }
        marks.may_be_removed = self.is_left_running && self.status.outcome.is_some();
        marks
    }

    /// A node leaves load balancers at its turn. Where nothing can come before that, one patch sets all marks.
    fn is_out_of_load_balancers(&self) -> bool {
        let has_its_turn = self.status.drain_started_at.is_some()
            || self.status.outcome.is_some()
            || self.is_urgent
            || self.view.is_down();
        let may_queue = self.view.scope.settings.drain.max_concurrent.is_some();
        has_its_turn || !(may_queue || self.may_await_replacement())
    }

    /// Whether evictions are held for a replacement, or may be once AWS has been read.
    fn may_await_replacement(&self) -> bool {
        let is_awaited = self.status.replacement.is_some() || self.is_replacement_worth_a_wait();
        self.replaces_first
            || (is_awaited && self.status.may_await_replacement(self.terminated_at()))
    }

    /// When its group was first seen or said to terminate the instance.
    pub fn terminated_at(&self) -> Option<Time> {
        Some(self.standing(CauseKind::Termination)?.noticed_at)
    }

    pub fn standing(&self, kind: CauseKind) -> Option<&Cause> {
        self.spec.standing(kind)
    }

    pub fn is_termination_ours(&self) -> bool {
        self.status.termination_requested_at.is_some() || self.view.termination_call().is_some()
    }

    /// An order for the replacement first is obeyed also where the policy waits for no other.
    pub fn replacement_patience(&self) -> Span {
        match self.view.scope.settings.drain.wait_for_replacement {
            Span::ZERO if self.status.replacement.is_some() => {
                Drain::default().wait_for_replacement
            }
            set => set,
        }
    }

    pub fn is_replacement_worth_a_wait(&self) -> bool {
        let view = self.view;
        let is_scaled_in = view.member().is_some_and(|member| member.is_scaled_in);
        self.replacement_patience() > Span::ZERO
            && view.scope.stage == PoolStage::Active
            && view.is_node_usable()
            && !self.is_urgent
            && !self.spec.is_forced_order()
            && self.status.drained_at.is_none()
            && (self.is_termination_ours() || !is_scaled_in)
    }

    /// Adds to the message that the drain has gone on without the replacement.
    pub fn show_missed_replacement(&mut self) {
        if let Some(note) = missed_replacement(&self.status)
            && !self.status.message.contains(note)
        {
            self.status.message = format!("{}; {note}", self.status.message);
        }
    }

    /// The same for a drain that could not surge.
    pub fn show_refused_surge(&mut self) {
        if let Some(why) = &self.status.surge_refusal
            && !self.status.message.contains(SURGE_REFUSED)
        {
            self.status.message = format!("{}; {SURGE_REFUSED}: {why}", self.status.message);
        }
    }

    /// Says whether to go on: the Node has its marks, or they have been waited for long enough.
    pub fn cordon(&mut self, node: &Node) -> bool {
        if node.cordoned {
            let cordoned_at = *self.status.cordoned_at.get_or_insert(self.now);
            // Listing pods would slow the cordons that every eviction is waiting for.
            self.watch_pods = self.context.watching_pods
                || !self.context.cordons_pending
                || self.plan.reached(cordoned_at + secs(1));
        }
        if marks::set(self.view, &self.marks(), &mut self.plan) {
            return true;
        }
        let pending = marks::pending(self.view);
        let patience = self.marks_patience();
        // Somebody may be undoing the cordon as fast as we set it.
        let undone_since = self.status.cordoned_at.filter(|_| !node.cordoned);
        let has_waited = self.plan.reached(
            undone_since
                .or(pending.map(|call| call.since))
                .unwrap_or(self.now)
                + patience,
        );
        self.watch_pods |= has_waited;
        has_waited || (node.cordoned && pending.and_then(Call::refusal).is_some())
    }

    fn marks_patience(&self) -> Span {
        if self.is_urgent {
            URGENT_MARKS_PATIENCE
        } else {
            MARKS_PATIENCE
        }
    }

    /// Says whether to go on: the Node has the label that was due at `turn`, or it is refused or has been waited for long enough.
    pub fn leave_load_balancers(&mut self, turn: Time) -> bool {
        let Some(node) = self.view.node.present() else {
            return true;
        };
        if node.meta.label(EXCLUDE_FROM_LOAD_BALANCERS).is_some() {
            return true;
        }
        if !marks::are_planned(&self.plan) {
            marks::set(self.view, &self.marks(), &mut self.plan);
        }
        let pending = marks::pending(self.view);
        let since = pending.map_or(turn, |call| call.since.min(turn));
        pending.and_then(Call::refusal).is_some()
            || self.plan.reached(since + self.marks_patience())
    }

    /// Adds to the message why the Node lacks marks that it should have.
    pub fn show_refused_marks(&mut self) {
        let (Some(node), Some(refusal)) = (
            self.view.node.present(),
            marks::pending(self.view).and_then(Call::refusal),
        ) else {
            return;
        };
        let are_wanted = match self.status.drained_at {
            Some(_) => marks::edit(node, &self.marks(), MarkPart::All).is_some(),
            None => marks::are_planned(&self.plan),
        };
        if are_wanted && !self.status.message.contains(MARKS_REFUSED) {
            self.status.message = format!(
                "{}; {MARKS_REFUSED}: {}",
                self.status.message,
                line(&refusal.to_string(), 300)
            );
        }
    }

    /// Whether the verdict's deadline has come. If not, the plan wakes then.
    pub fn is_at_deadline(&mut self, verdict: &Verdict) -> bool {
        verdict
            .deadline
            .is_some_and(|deadline| self.plan.reached(deadline.at))
    }
}
