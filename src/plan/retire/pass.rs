//! One pass over a retirement: what it sees, and what it has decided so far.

use super::admission::Peer;
use super::causes::Verdict;
use super::marks::{self, Marks};
use super::pods::Pods;
use super::wait::Wait;
use crate::model::api::retirement::{Phase, Record, Spec, Status};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::workload::Node;
use crate::model::ids::Key;
use crate::model::time::{Span, Time, secs};
use crate::plan::Plan;

/// A drain looks again at least this often, so a longer gap between passes is time in which we could not act.
pub const TICK: Span = secs(5);

/// What a retirement sees beyond its own instance.
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// `None` until the pods are listed, and while their watch is failing.
    pub pods: Option<Pods>,
    pub watching_pods: bool,
    /// The volumes of the pods that stay; `None` until looked up.
    pub staying_volumes: Option<Vec<String>>,
    /// Empty unless `admission::needs_peers`.
    pub peers: Vec<Peer>,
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
    pub claims_to_look_up: Vec<Key>,
}

impl<'a> Pass<'a> {
    pub fn new(view: &'a InstanceView, context: &'a Context, record: Record, plan: Plan) -> Self {
        let Record { spec, mut status } = record;
        status.blockers.clear();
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

    /// Says whether the Node already is cordoned and has the other marks.
    pub fn cordon(&mut self, node: &Node) -> bool {
        if node.cordoned {
            let cordoned_at = *self.status.cordoned_at.get_or_insert(self.now);
            // Listing pods would slow the cordons that every eviction is waiting for.
            self.watch_pods = self.context.watching_pods
                || !self.context.cordons_pending
                || self.plan.reached(cordoned_at + secs(1));
        }
        marks::set(self.view, &self.marks(), &mut self.plan)
    }

    /// Whether the verdict's deadline has come. If not, the plan wakes then.
    pub fn is_at_deadline(&mut self, verdict: &Verdict) -> bool {
        verdict
            .deadline
            .is_some_and(|deadline| self.plan.reached(deadline.at))
    }
}
