//! What one cause asks for, and what it is judged by.

use crate::model::api::policy::{Causes, Response};
use crate::model::api::retirement::{Cause, CauseKind, Origin, Spec, Status};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::lag;
use crate::model::facts::lifecycle::Stage;
use crate::model::time::{Span, Time, millis, secs};
use crate::plan::Plan;
use crate::plan::retire::wait::Wait;

/// The pace of reads that a drain is waiting for.
pub const EAGER: Span = millis(250);

/// How far a cause has been checked against the world.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Certainty {
    Confirmed,
    /// Only a message says so. The cheap step is taken at once, the costly ones after AWS agrees.
    Unconfirmed,
    /// It could not be checked: nothing new is done, and nothing is undone.
    Undecided,
}

/// What one cause asks for now.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub kind: CauseKind,
    pub response: Response,
    pub certainty: Certainty,
    /// Shown while the response is less than a drain.
    pub wait: Wait,
    pub deadline: Option<Time>,
    pub since: Time,
    /// `None` if it is forced, and so needs no admission.
    pub choice: Option<Choice>,
}

/// What a chosen demand needs to be admitted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    pub noticed_at: Time,
    pub needs_window: bool,
    /// When it becomes forced.
    pub forced_at: Option<Time>,
}

/// What a person has asked for in a Retirement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    None,
    Plain,
    ReplaceFirst,
    Force,
}

impl Order {
    pub fn of(spec: &Spec) -> Self {
        match spec.origin {
            Origin::Agent => Self::None,
            Origin::User if spec.force => Self::Force,
            Origin::User if spec.replace_first => Self::ReplaceFirst,
            Origin::User => Self::Plain,
        }
    }
}

/// One standing cause, with all that it may be judged by.
pub struct Inquiry<'a> {
    pub cause: &'a Cause,
    pub view: &'a InstanceView,
    pub settings: &'a Causes,
    pub status: &'a Status,
    pub order: Order,
}

impl Inquiry<'_> {
    pub fn confirmed(&self, response: Response) -> Demand {
        Demand {
            kind: self.cause.kind,
            response,
            certainty: Certainty::Confirmed,
            wait: if response == Response::Report {
                Wait::PolicyOnlyReports
            } else {
                Wait::PolicyOnlyCordons
            },
            deadline: None,
            since: self.cause.time,
            choice: None,
        }
    }

    pub fn chosen(&self, response: Response) -> Demand {
        Demand {
            choice: Some(Choice {
                noticed_at: self.cause.noticed_at,
                needs_window: false,
                forced_at: None,
            }),
            ..self.confirmed(response)
        }
    }

    pub fn unconfirmed(&self, at_most: Response) -> Demand {
        Demand {
            certainty: Certainty::Unconfirmed,
            wait: Wait::Confirmation,
            ..self.confirmed(at_most.min(Response::Cordon))
        }
    }

    pub fn undecided(&self, wait: Wait) -> Demand {
        Demand {
            certainty: Certainty::Undecided,
            wait,
            ..self.confirmed(Response::Report)
        }
    }

    /// A fresh message is worth a cordon. An older cause that one read denies is neither acted on nor undone.
    pub fn denied_so_far(&self, read_at: Option<Time>, at_most: Response) -> Demand {
        if lag::shows(read_at, self.cause.noticed_at) {
            self.undecided(Wait::Confirmation)
        } else {
            self.unconfirmed(at_most)
        }
    }

    /// Undecided until AWS has been read, which the plan asks for.
    pub fn unread(&self, plan: &mut Plan) -> Demand {
        plan.poll_group(self.view, self.cause.noticed_at, secs(1));
        plan.poll_instance(self.view, self.cause.noticed_at, secs(1));
        self.undecided(Wait::Aws(self.view.scope.aws_identity.clone().err()))
    }

    /// Whether the member's state is newer than the cause, and more than one stale answer.
    pub fn is_group_read_firm(&self) -> bool {
        let read_at = self.view.group_read_at();
        lag::shows(read_at, self.cause.noticed_at)
            && self
                .view
                .member()
                .is_none_or(|member| member.is_firm(read_at))
    }

    /// The same for the instance's state in EC2.
    pub fn is_instance_read_firm(&self) -> bool {
        self.view.instance_read.as_ref().is_some_and(|read| {
            lag::shows(Some(read.read_at), self.cause.noticed_at)
                && read.read_at >= read.sighting().firm_from()
        })
    }

    /// Whether this process has seen the member leave such a stage.
    pub fn has_left(&self, is_meant: fn(Stage) -> bool) -> bool {
        self.view.member().is_some_and(|member| {
            member.since > self.cause.noticed_at
                && member.left.last().is_some_and(|left| is_meant(left.stage))
        })
    }

    /// `None` until EC2 has been asked.
    pub fn is_interruptible(&self, plan: &mut Plan) -> Option<bool> {
        if self
            .view
            .aws_machine
            .as_ref()
            .is_some_and(|aws| aws.status.interruptible)
        {
            return Some(true);
        }
        let Some(instance) = self.view.instance() else {
            plan.poll_instance(self.view, self.cause.noticed_at, EAGER);
            return None;
        };
        let reserved = self.cause.kind == CauseKind::CapacityReservationInterruption;
        Some(instance.interruptible || (reserved && instance.in_capacity_reservation))
    }
}
