//! What an admission needs to know of one open retirement.

use crate::model::api::retirement::{CauseKind, Record, Replacement};
use crate::model::time::Time;

/// What a chosen departure asks to be admitted for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Application {
    /// When its cause was noticed.
    pub since: Time,
    /// When it will go on without admission.
    pub forced_at: Option<Time>,
    pub needs_window: bool,
    /// It seems to have no Node, and the cluster has one that could be its own.
    pub may_have_hidden_node: bool,
    /// It counts under `drain.maxConcurrent`.
    pub drains: bool,
    pub purpose: Purpose,
}

/// What an application is for, where that has rules of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Purpose {
    #[default]
    Other,
    Remediation,
    Repair,
    Expiry,
}

impl Purpose {
    /// A pool has one turn for these.
    pub fn repairs(self) -> bool {
        matches!(self, Self::Remediation | Self::Repair)
    }
}

/// Whether a retirement is, or has been, a repair or a remediation.
pub fn is_repair(record: &Record) -> bool {
    record.spec.causes.iter().any(|cause| {
        matches!(cause.kind, CauseKind::Remediation | CauseKind::Unhealthy)
            && (!cause.withdrawn || record.status.termination_requested_at.is_some())
    })
}

/// An open retirement. A change to it calls for another admission, so it has nothing that changes with each pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Departure {
    pub application: Option<Application>,
    pub is_admitted: bool,
    /// It is admitted, or forced and under way.
    pub has_begun: bool,
    pub is_drained: bool,
    /// It only has to shut down.
    pub is_vacated: bool,
    /// It keeps its place until the pods that it has moved are Ready.
    pub awaits_workloads: bool,
    /// It holds the pool's one turn to repair or remediate.
    pub remediates: bool,
    /// When its group was first seen to terminate it.
    pub terminated_at: Option<Time>,
    /// When we asked for that.
    pub requested_at: Option<Time>,
    pub awaits_replacement: bool,
    /// Its pods are to move to a new Node, or are moving there.
    pub has_replacement: bool,
}

impl Departure {
    /// `None` if the retirement has ended.
    pub fn of(record: &Record, application: Option<&Application>) -> Option<Self> {
        let status = &record.status;
        let is_admitted = status.admission.is_some();
        let termination = record.standing(CauseKind::Termination);
        let terminated_at = termination.map(|cause| cause.noticed_at);
        (!record.is_finished()).then(|| Self {
            application: application.cloned(),
            is_admitted,
            has_begun: is_admitted
                || status.cordoned_at.is_some()
                || status.drain_started_at.is_some()
                || status.outcome.is_some(),
            is_drained: status.drained_at.is_some(),
            is_vacated: status.vacated_at.is_some(),
            awaits_workloads: status.awaits_workloads(),
            remediates: is_repair(record) && (is_admitted || status.drain_started_at.is_some()),
            terminated_at,
            requested_at: status.termination_requested_at,
            awaits_replacement: status.may_await_replacement(terminated_at),
            has_replacement: status
                .replacement
                .is_some_and(|state| state.is_awaited() || state == Replacement::Usable),
        })
    }

    /// An admission that has been given up still holds its place until that is stored, or a crash would bring it back.
    pub fn with_stored(mut self, stored: &Record) -> Self {
        self.is_admitted |= stored.status.admission.is_some() && !stored.is_finished();
        self.has_begun |= self.is_admitted;
        self
    }
}
