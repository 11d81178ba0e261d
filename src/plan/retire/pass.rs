//! One pass over a retirement: what it sees, and what it has decided so far.

use super::admission::Turns;
use super::causes::Verdict;
use super::marks;
use super::marks::Marks;
use super::pods::Pods;
use super::wait::{MARKS_REFUSED, Wait};
use crate::model::api::retirement::Outcome;
use crate::model::api::retirement::{Phase, Record, Spec, Status};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::workload::{MarkPart, Node};
use crate::model::ids::Key;
use crate::model::lane::{Call, Lane};
use crate::model::text::line;
use crate::model::time::{Span, Time, secs};
use crate::plan::Plan;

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
    pub turns: Turns,
    /// When AWS last took a completion from this process.
    pub completed_at: Option<Time>,
    /// The agent runs on this node, other hooks depend on it, and no node could take a successor.
    pub is_last_agent: bool,
    /// Other nodes of the cluster are known to be leaving and are not cordoned yet.
    pub cordons_pending: bool,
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
    pub claims_to_look_up: Vec<Key>,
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
            claims_to_look_up: Vec::new(),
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
        marks::for_drain(self.view, &self.spec.causes, self.status.outcome, self.now)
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
        let patience = if self.is_urgent {
            URGENT_MARKS_PATIENCE
        } else {
            MARKS_PATIENCE
        };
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
            None => self
                .plan
                .steps
                .iter()
                .any(|step| matches!(Lane::of(&step.action), Lane::Marks(_))),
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
