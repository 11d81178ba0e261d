//! Finds an instance's causes to leave, checks each against the world, and settles them into one response.

#[cfg(test)]
mod tests;

use crate::model::api::names::capi;
use crate::model::api::policy::Response;
use crate::model::api::retirement::{Cause, CauseKind, Origin, Phase, Record, Status};
use crate::model::facts::group::Stage;
use crate::model::facts::hook::{Hook, Transition};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::instance_view::{DETACH_CONFIRMATION, InstanceView, Membership};
use crate::model::facts::scope::PoolStage;
use crate::model::time::{Span, Time, hours, millis, mins, secs};
use crate::plan::Plan;

/// AWS's reads lag behind its events. A message is untrue only if a read this much later still denies it.
pub const LAG: Span = secs(10);
/// An interruption that has not happened this long after its deadline is not going to.
const LONG_PAST: Span = mins(5);
/// Covers a lost "closed" message.
const MAINTENANCE_WINDOW: Span = hours(24);
const EAGER: Span = millis(250);

/// What one cause asks for now.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub kind: CauseKind,
    pub response: Response,
    /// The phase and message to show while the response is less than a drain.
    pub phase: Phase,
    pub message: String,
    pub deadline: Option<Time>,
    pub since: Time,
    /// Could not be checked: nothing new is done, and nothing is undone.
    pub undecided: bool,
}

/// What all of them ask for together.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub lead: Demand,
    /// The nearest deadline, and when its clock began.
    pub deadline: Option<(Time, Time)>,
    pub undecided: bool,
    /// A two-minute notice, which waits for no other drain.
    pub urgent: bool,
    /// Terminate before the drain, because our hook will hold the instance.
    pub replace_early: bool,
    /// The instance will not come back.
    pub ending: bool,
}

/// Adds the causes that show in AWS and in Cluster API, so that none depends on a message.
pub fn observe(view: &InstanceView, record: &mut Record, now: Time) {
    let settings = &view.scope.settings.causes;
    let member = view.member();
    let began = member.and_then(|member| member.not_before).unwrap_or(now);
    let terminating = view.stage().is_some_and(Stage::is_terminating);
    let has_node = view.node.present().is_some();
    // New and returning instances wait in the same state. A long wait means that the launch hook was not the cause.
    let returning = member.is_some_and(|member| {
        let has_history = has_node || view.has_pair() || member.has_served;
        member.reported.lifecycle.stage == Stage::Warming
            && (has_history || (view.is_waiting() && now - member.since >= mins(1)))
    });
    let replacing = terminating || view.is_gone();
    let down = view.is_down()
        && !view.stage().is_some_and(Stage::is_warm)
        && (has_node || view.workload_failure.is_some());
    let unexplained = |record: &Record| {
        !record
            .spec
            .causes
            .iter()
            .any(|cause| !cause.withdrawn && ends_instance(cause.kind))
            || record.status.cordoned_at.is_none()
    };
    let seen = [
        (
            CauseKind::Termination,
            terminating && !(view.is_gone() && !view.is_waiting() && !has_node),
            began,
        ),
        (CauseKind::WarmPoolReturn, returning, began),
        (
            CauseKind::Standby,
            view.stage() == Some(Stage::Standby) && settings.standby != Response::Report,
            now,
        ),
        (
            CauseKind::Detached,
            view.is_ours() && view.is_detached(),
            now,
        ),
        (
            CauseKind::InstanceDown,
            view.is_ours()
                && down
                && !terminating
                && record.standing(CauseKind::Termination).is_none()
                && !(view.is_gone() && record.status.drained_at.is_some()),
            now,
        ),
        (
            CauseKind::MachineDeleted,
            is_deleted_by_person(view) && !replacing && unexplained(record),
            now,
        ),
        (
            CauseKind::Remediation,
            needs_remediation(view) && view.is_free() && !replacing,
            now,
        ),
        (
            CauseKind::Requested,
            record.spec.origin == Origin::User
                && record
                    .spec
                    .causes
                    .iter()
                    .all(|cause| cause.kind != CauseKind::Requested),
            now,
        ),
    ];
    for (kind, present, time) in seen {
        if present && record.standing(kind).is_none() {
            record.put(Cause::new(kind, time, now));
        }
    }
}

fn ends_instance(kind: CauseKind) -> bool {
    use CauseKind::*;
    matches!(
        kind,
        Termination | SpotInterruption | CapacityReservationInterruption
    )
}

fn is_deleted_by_person(view: &InstanceView) -> bool {
    let ours_to_drain = match view.membership {
        Membership::Ungrouped => view
            .machine
            .as_ref()
            .is_some_and(|machine| machine.has_our_hooks()),
        Membership::Listed { .. } => true,
        Membership::Unknown | Membership::Unlisted { .. } => false,
    };
    ours_to_drain && view.is_pair_deleted() && view.is_free()
}

fn needs_remediation(view: &InstanceView) -> bool {
    let marked = view
        .machine
        .as_ref()
        .is_some_and(|machine| machine.needs_remediation);
    marked && view.scope.pool.is_some() && !view.machine_has(capi::SKIP_REMEDIATION)
}

/// Withdraws the causes that no longer hold. `None` when none is left.
pub fn settle(
    view: &InstanceView,
    record: &mut Record,
    remediation_turn: bool,
    plan: &mut Plan,
) -> Option<Verdict> {
    let judge = Judge {
        view,
        status: &record.status,
        origin: record.spec.origin,
        remediation_turn,
    };
    let mut demands = Vec::new();
    for cause in record
        .spec
        .causes
        .iter_mut()
        .filter(|cause| !cause.withdrawn)
    {
        match judge.judge(cause, plan) {
            Some(demand) => demands.push(demand),
            None => cause.withdrawn = true,
        }
    }
    let pressing = || {
        demands
            .iter()
            .filter(|demand| demand.response >= Response::Drain)
    };
    let interrupted = || {
        pressing()
            .filter(|demand| ends_instance(demand.kind) && demand.kind != CauseKind::Termination)
    };
    let is_interruption = |demand: &Demand| interrupted().any(|other| other.kind == demand.kind);
    // An interruption ends the instance by itself, so for the drain it counts as no more than that.
    let strength = |demand: &Demand| {
        if is_interruption(demand) {
            Response::Drain
        } else {
            demand.response
        }
    };
    let strongest = demands.iter().min_by_key(|demand| {
        (
            std::cmp::Reverse(strength(demand)),
            demand.deadline.unwrap_or(Time::NEVER),
        )
    })?;
    Some(Verdict {
        lead: Demand {
            response: strength(strongest),
            ..strongest.clone()
        },
        deadline: pressing()
            .filter_map(|demand| Some((demand.deadline?, demand.since)))
            .min(),
        undecided: demands.iter().any(|demand| demand.undecided),
        urgent: interrupted().next().is_some(),
        replace_early: interrupted().any(|demand| demand.response == Response::Replace),
        ending: pressing()
            .any(|demand| ends_instance(demand.kind) || demand.response == Response::Replace),
    })
}

struct Judge<'a> {
    view: &'a InstanceView,
    status: &'a Status,
    origin: Origin,
    remediation_turn: bool,
}

impl Demand {
    fn of(cause: &Cause, response: Response) -> Self {
        let (phase, message) = match response {
            Response::Report => (Phase::Reported, "the policy only reports this cause"),
            _ => (Phase::Cordoned, "the policy only cordons for this cause"),
        };
        Self {
            kind: cause.kind,
            response,
            phase,
            message: message.into(),
            deadline: None,
            since: cause.time,
            undecided: false,
        }
    }

    fn showing(self, phase: Phase, message: impl Into<String>) -> Self {
        Self {
            phase,
            message: message.into(),
            ..self
        }
    }

    /// The cheap step is taken at once, the costly ones after AWS agrees.
    fn unconfirmed(cause: &Cause, at_most: Response) -> Self {
        Self::of(cause, at_most.min(Response::Cordon))
            .showing(Phase::Pending, "confirming with AWS")
    }

    fn undecided(cause: &Cause, message: impl Into<String>) -> Self {
        Self {
            undecided: true,
            ..Self::of(cause, Response::Report).showing(Phase::Pending, message)
        }
    }
}

impl Judge<'_> {
    fn judge(&self, cause: &Cause, plan: &mut Plan) -> Option<Demand> {
        let (view, settings) = (self.view, &self.view.scope.settings.causes);
        if !view.is_ours() && self.status.drained_at.is_none() {
            // A read made after the cause was noticed must say so: the instance may be brand new.
            let denied = view.group_read_at() > Some(cause.noticed_at)
                || view.membership == Membership::Ungrouped;
            plan.reads.group |= !denied;
            return (!denied).then(|| {
                Demand::undecided(cause, "looking for the instance in the selected pools")
            });
        }
        match cause.kind {
            CauseKind::Termination => self.termination(cause, plan),
            CauseKind::WarmPoolReturn => self.warm_pool_return(cause, plan),
            CauseKind::SpotInterruption | CauseKind::CapacityReservationInterruption => {
                self.interruption(cause, plan)
            }
            CauseKind::InstanceDown => self.instance_down(cause, plan),
            CauseKind::Rebalance => self.rebalance(cause, plan),
            CauseKind::ScheduledChange => self.scheduled_change(cause, plan),
            CauseKind::Requested if self.origin == Origin::User => {
                self.chosen(cause, settings.request, plan)
            }
            CauseKind::MachineDeleted
                if view.membership == Membership::Ungrouped
                    && (view.is_pair_deleted() || !view.has_pair()) =>
            {
                self.chosen(cause, Response::Replace, plan)
            }
            CauseKind::MachineDeleted if view.is_pair_deleted() => {
                self.chosen(cause, settings.request, plan)
            }
            CauseKind::Remediation if needs_remediation(view) && !self.remediation_turn => {
                Some(Demand::of(cause, Response::Report).showing(
                    Phase::Queued,
                    "another instance of the pool is being remediated",
                ))
            }
            CauseKind::Remediation if needs_remediation(view) => {
                self.chosen(cause, settings.remediation, plan)
            }
            CauseKind::Standby | CauseKind::Detached if view.membership == Membership::Unknown => {
                Some(self.unreadable(cause, plan))
            }
            CauseKind::Standby if view.stage() == Some(Stage::Standby) => {
                self.chosen(cause, settings.standby, plan)
            }
            CauseKind::Detached if matches!(view.membership, Membership::Unlisted { .. }) => {
                Some(if view.is_detached() {
                    Demand::of(cause, settings.detach)
                } else {
                    self.unreadable(cause, plan)
                })
            }
            _ => None,
        }
    }

    fn unreadable(&self, cause: &Cause, plan: &mut Plan) -> Demand {
        plan.poll_group(self.view, cause.noticed_at, secs(1));
        plan.poll_instance(self.view, cause.noticed_at, secs(1));
        Demand::undecided(
            cause,
            self.view
                .scope
                .aws_identity
                .clone()
                .err()
                .unwrap_or_else(|| "waiting for AWS".into()),
        )
    }

    fn is_refuted(cause: &Cause, read_at: Option<Time>) -> bool {
        read_at > Some(cause.noticed_at.max(cause.time + LAG))
    }

    fn await_listing(&self, cause: &Cause, plan: &mut Plan) -> Option<Demand> {
        plan.poll_group(self.view, cause.noticed_at, EAGER);
        (!Self::is_refuted(cause, self.view.group_read_at()))
            .then(|| Demand::unconfirmed(cause, Response::Drain))
    }

    /// A drain that our hooks hold the instance for, up to AWS's cap.
    fn held(&self, cause: &Cause) -> Demand {
        let cap = self
            .view
            .served(Transition::Terminating)
            .map(Hook::longest_wait)
            .min()
            .filter(|_| self.view.is_waiting());
        Demand {
            deadline: cap.map(|cap| cause.time + cap),
            ..Demand::of(cause, Response::Drain)
        }
    }

    fn termination(&self, cause: &Cause, plan: &mut Plan) -> Option<Demand> {
        let view = self.view;
        match &view.membership {
            Membership::Listed { .. } if view.stage().is_some_and(Stage::is_terminating) => {
                Some(self.held(cause))
            }
            Membership::Listed { .. } if view.stage().is_some_and(Stage::is_warm) => None,
            Membership::Listed { .. } | Membership::Unknown => self.await_listing(cause, plan),
            Membership::Unlisted { .. } if view.is_detached() => None,
            Membership::Unlisted { .. } if view.is_down() || self.status.drained_at.is_some() => {
                Some(self.held(cause))
            }
            Membership::Unlisted { .. } => Some(self.unreadable(cause, plan)),
            Membership::Ungrouped => None,
        }
    }

    fn warm_pool_return(&self, cause: &Cause, plan: &mut Plan) -> Option<Demand> {
        match self.view.stage() {
            Some(Stage::Warming | Stage::Warm) => Some(self.held(cause)),
            Some(stage) if stage.is_terminating() => None,
            // Between the two listings it can be in neither.
            None if matches!(self.view.membership, Membership::Unlisted { .. })
                && !self.view.is_detached() =>
            {
                Some(self.unreadable(cause, plan))
            }
            _ => self.await_listing(cause, plan),
        }
    }

    /// `None` until EC2 has been asked.
    fn is_interruptible(&self, cause: &Cause, plan: &mut Plan) -> Option<bool> {
        let view = self.view;
        if view
            .aws_machine
            .as_ref()
            .is_some_and(|aws| aws.status.interruptible)
        {
            return Some(true);
        }
        let reserved = cause.kind == CauseKind::CapacityReservationInterruption;
        let known = view.instance().map(|instance| {
            instance.interruptible || (reserved && instance.in_capacity_reservation)
        });
        if known.is_none() {
            plan.poll_instance(view, cause.noticed_at, EAGER);
        }
        known
    }

    fn interruption(&self, cause: &Cause, plan: &mut Plan) -> Option<Demand> {
        let response = self.view.scope.settings.causes.interruption;
        let deadline = cause.time + mins(2);
        if plan.reached(deadline + LONG_PAST) {
            return None;
        }
        match self.is_interruptible(cause, plan) {
            Some(true) => Some(Demand {
                deadline: Some(deadline),
                ..Demand::of(cause, response)
            }),
            Some(false) => None,
            None => Some(Demand::unconfirmed(cause, response)),
        }
    }

    fn instance_down(&self, cause: &Cause, plan: &mut Plan) -> Option<Demand> {
        let (view, response) = (self.view, self.view.scope.settings.causes.instance_down);
        if view.stage().is_some_and(Stage::is_warm) {
            return None;
        }
        plan.poll_instance(
            view,
            cause.noticed_at,
            if view.is_down() { secs(2) } else { EAGER },
        );
        if view.is_down() {
            return Some(Demand::of(cause, response));
        }
        let restarted =
            self.status.outcome.is_some() && view.instance_state() == Some(InstanceState::Running);
        (!restarted && !Self::is_refuted(cause, view.instance_read_at()))
            .then(|| Demand::unconfirmed(cause, response))
    }

    fn rebalance(&self, cause: &Cause, plan: &mut Plan) -> Option<Demand> {
        let settings = &self.view.scope.settings.causes;
        let under_way =
            settings.rebalance == Response::Replace && self.status.drain_started_at.is_some();
        if !under_way && plan.reached(cause.time + settings.rebalance_expiry) {
            return None;
        }
        if settings.rebalance == Response::Report {
            return self.chosen(cause, Response::Report, plan);
        }
        match self.is_interruptible(cause, plan) {
            Some(true) => self.chosen(cause, settings.rebalance, plan),
            Some(false) => None,
            None => Some(Demand::undecided(cause, "confirming with AWS")),
        }
    }

    fn scheduled_change(&self, cause: &Cause, plan: &mut Plan) -> Option<Demand> {
        let settings = &self.view.scope.settings.causes;
        let start = cause.deadline?;
        let under_way = settings.scheduled_change == Response::Replace
            && self.status.drain_started_at.is_some();
        if !under_way && plan.reached(start + MAINTENANCE_WINDOW) {
            return None;
        }
        let begin = start - settings.scheduled_change_lead_time;
        if settings.scheduled_change != Response::Report && !plan.reached(begin) {
            let waiting = self.chosen(cause, Response::Report, plan)?;
            let message =
                format!("AWS starts maintenance at {start}; the response begins at {begin}");
            return Some(Demand {
                deadline: Some(start),
                ..waiting.showing(Phase::Scheduled, message)
            });
        }
        // A start that had passed before we heard of it is no reason to break a budget.
        let deadline = Some(start).filter(|start| *start > cause.noticed_at);
        let demand = self.chosen(cause, settings.scheduled_change, plan)?;
        Some(Demand {
            deadline,
            since: begin.max(cause.noticed_at),
            ..demand
        })
    }

    /// A response of our own choosing, as opposed to one that AWS forces.
    fn chosen(&self, cause: &Cause, response: Response, plan: &mut Plan) -> Option<Demand> {
        let view = self.view;
        // A deleted Machine outside pools is past recall, and its drain is ours until we let go of it.
        let past_recall =
            cause.kind == CauseKind::MachineDeleted && view.membership == Membership::Ungrouped;
        if view.scope.stage != PoolStage::Active
            && !(past_recall && view.scope.stage == PoolStage::Releasing)
        {
            return None;
        }
        if response == Response::Report && !view.is_detached() {
            return Some(Demand::of(cause, response));
        }
        match (&view.membership, view.stage()) {
            (_, Some(stage)) if stage.is_terminating() => Some(Demand::of(cause, Response::Report)),
            (_, Some(stage)) if stage.is_warm() => None,
            (Membership::Unlisted { .. }, _) if view.is_detached() => None,
            (Membership::Unlisted { since, .. }, _) => {
                plan.poll_group(view, *since + DETACH_CONFIRMATION, secs(1));
                Some(self.unreadable(cause, plan))
            }
            (Membership::Unknown, _) => Some(self.unreadable(cause, plan)),
            _ if view.is_paused() => Some(Demand::undecided(cause, "paused")),
            (_, Some(Stage::Standby | Stage::Detaching | Stage::Other))
                if response == Response::Replace =>
            {
                Some(Demand::undecided(
                    cause,
                    "the instance is not in service, and is never terminated in that state",
                ))
            }
            _ => Some(Demand::of(cause, response)),
        }
    }
}
