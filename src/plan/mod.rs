//! Pure decisions: `plan(observation, now)` gives actions with reasons, the reads it lacks and the next wake.

pub mod admission;
pub mod burst;
#[cfg(test)]
mod burst_tests;
#[cfg(test)]
pub mod fixture;
pub mod forecast;
pub mod hooks;
#[cfg(test)]
mod later_version_tests;
pub mod message;
pub mod pair;
pub mod policy;
#[cfg(test)]
mod policy_tests;
pub mod pool;
pub mod propagate;
pub mod protection;
pub mod queue_access;
pub mod reads;
pub mod retire;
pub mod select;
pub mod wake;
#[cfg(test)]
mod wake_tests;

use std::collections::BTreeSet;

use crate::model::action::{Action, ObjectWrite};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::lag::LAG;
use crate::model::facts::meta::Edit;
use crate::model::ids::InstanceId;
use crate::model::target::Target;
use crate::model::time::{Span, Time, millis, secs};

/// The oldest read that may justify ending an instance or deleting a hook.
pub const FRESH: Span = secs(15);
const POLL_GRID: Span = secs(2);
const SLOWEST_POLL: Span = secs(30);

/// One write, and the reason that the log gives for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    pub reason: &'static str,
}

/// Reads that the planner wants. Other loops make them, batched, and wake the planner again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reads {
    pub group: bool,
    pub hooks: bool,
    pub instance: bool,
    pub nodes: bool,
    pub launch: bool,
    /// The Nodes that a PodDisruptionBudget blocks.
    pub blocked: bool,
}

/// The steps of one plan do not depend on each other. One that needs another's result is planned once that shows.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub now: Time,
    pub steps: Vec<Step>,
    pub reads: Reads,
    /// Members that a pool's plan wants described.
    pub instances_to_read: Vec<InstanceId>,
    /// The groups whose scaling activities it wants.
    pub activities_to_read: BTreeSet<String>,
    pub wake: Option<Time>,
}

impl Plan {
    pub fn new(now: Time) -> Self {
        Self {
            now,
            steps: Vec::new(),
            reads: Reads::default(),
            instances_to_read: Vec::new(),
            activities_to_read: BTreeSet::new(),
            wake: None,
        }
    }

    pub fn absorb(&mut self, other: Self) {
        let (own, more) = (&mut self.reads, other.reads);
        *own = Reads {
            group: own.group | more.group,
            hooks: own.hooks | more.hooks,
            instance: own.instance | more.instance,
            nodes: own.nodes | more.nodes,
            launch: own.launch | more.launch,
            blocked: own.blocked | more.blocked,
        };
        self.steps.extend(other.steps);
        self.instances_to_read.extend(other.instances_to_read);
        self.activities_to_read.extend(other.activities_to_read);
        if let Some(wake) = other.wake {
            self.wake_at(wake);
        }
    }

    pub fn act(&mut self, action: impl Into<Action>, reason: &'static str) {
        self.steps.push(Step {
            action: action.into(),
            reason,
        });
    }

    /// Plans the edit if it changes anything, and says whether it did.
    pub fn edit(&mut self, target: Target, edit: Edit, reason: &'static str) -> bool {
        let Some(edit) = edit.needed() else {
            return false;
        };
        self.act(ObjectWrite::Edit(target, edit), reason);
        true
    }

    pub fn wake_at(&mut self, time: Time) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    /// Whether `time` has come. If not, the plan wakes then.
    pub fn reached(&mut self, time: Time) -> bool {
        if time > self.now && time != Time::NEVER {
            self.wake_at(time);
        }
        time <= self.now
    }

    /// Keeps reading the group for a change expected after `since`, ever less often.
    pub fn poll_group(&mut self, view: &InstanceView, since: Time, fastest: Span) {
        self.reads.group |= self.poll_due(view.group_read_at(), since, fastest);
    }

    pub fn poll_instance(&mut self, view: &InstanceView, since: Time, fastest: Span) {
        self.reads.instance |= self.poll_due(view.instance_read_at(), since, fastest);
    }

    /// Reads an instance that no group lists until it shows again, or its absence is firm.
    pub fn poll_absence(&mut self, view: &InstanceView) {
        let Some(firm) = view.absence_firm_from() else {
            return;
        };
        self.poll_group(view, firm - LAG, secs(2));
        if self.reached(firm + millis(1)) {
            self.reads.group |= view.group_read_at() <= Some(firm);
            self.reads.instance |= view.instance_read_at() <= Some(firm);
        }
    }

    fn poll_due(&mut self, last: Option<Time>, since: Time, fastest: Span) -> bool {
        let due = match last {
            Some(last) if last > since => last + ((last - since) / 2).clamp(fastest, SLOWEST_POLL),
            _ => since,
        };
        // Unhurried polls meet on a grid, so that a burst's share their calls.
        let grid = if fastest > POLL_GRID { POLL_GRID.0 } else { 1 };
        self.reached(Time(due.0.saturating_add(grid - 1) / grid * grid))
    }

    /// Whether the group was read just now, and after `since`. If not, the plan asks for a read.
    pub fn group_is_fresh(&mut self, read_at: Option<Time>, since: Time) -> bool {
        let fresh = read_at.is_some_and(|read_at| read_at > since && self.now - read_at <= FRESH);
        self.reads.group |= !fresh;
        fresh
    }

    /// A hung watch looks like a quiet one, so acting on what the Nodes lack needs a list made after `since`.
    pub fn nodes_are_fresh(&mut self, view: &InstanceView, since: Time) -> bool {
        let fresh = view.nodes_listed_at >= Some(since);
        self.reads.nodes |= !fresh;
        fresh
    }
}
