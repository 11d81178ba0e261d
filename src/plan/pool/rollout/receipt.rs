//! Adds the receipts of a rollout's Retirements up, whoever rolls the pool. The sum is kept in the policy's status.

use crate::model::api::policy_status::{RolloutPhase, RolloutReport};
use crate::model::api::receipt::Outage;
use crate::model::api::receipt::{Carried, Receipt, RolloutReceipt};
use crate::model::api::retirement::{CauseKind, Record};
use crate::model::time::{Span, Time, mins, secs};
use crate::plan::Plan;

/// A Retirement's receipt is final by then, and the object is still there.
const CARRIED_AFTER: Span = mins(30);
/// Nothing wakes a pool when the last Retirement of its rollout ends.
const POLL: Span = secs(1);

/// What a rollout's receipt takes from one Retirement.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Item {
    pub receipt: Receipt,
    /// The standalone group that has admitted it.
    pub group: String,
    pub finished_at: Option<Time>,
    /// Its figures may still change.
    pub is_open: bool,
}

impl Item {
    /// `None` unless a rollout takes the instance. A refresh's terminations cannot be told from the group's other ones.
    pub fn of(record: &Record) -> Option<Self> {
        let status = &record.status;
        let is_groups_doing = record.standing(CauseKind::Termination).is_some()
            && status.termination_requested_at.is_none();
        let mut receipt = status.receipt.unwrap_or_default();
        // A running outage would have the policy's status written each second.
        if status.outages.iter().any(Outage::is_confirmed) {
            (receipt.downtime, receipt.incomplete) = (Span::ZERO, true);
        }
        (record.rolling_since().is_some() || is_groups_doing).then(|| Self {
            receipt,
            group: status.admitted_in().unwrap_or_default().to_owned(),
            finished_at: status.finished_at,
            is_open: !status.is_closed(),
        })
    }
}

/// Gives the report and each of its groups a receipt, which goes on from the one in `last`.
pub fn follow(report: &mut RolloutReport, last: &RolloutReport, items: &[Item], plan: &mut Plan) {
    report.receipt = next(last.receipt.clone(), &report.phase, items.iter(), plan);
    for group in &mut report.groups {
        let before = last.groups.iter().find(|known| known.name == group.name);
        let own = items.iter().filter(|item| item.group == group.name);
        group.receipt = next(
            before.and_then(|known| known.receipt.clone()),
            &group.phase,
            own,
            plan,
        );
    }
}

fn next<'a>(
    last: Option<RolloutReceipt>,
    phase: &RolloutPhase,
    items: impl Iterator<Item = &'a Item>,
    plan: &mut Plan,
) -> Option<RolloutReceipt> {
    let mut receipt = match last {
        Some(running) if running.ended_at.is_none() => running,
        _ if *phase == RolloutPhase::Rolling => RolloutReceipt {
            started_at: plan.now,
            ..RolloutReceipt::default()
        },
        ended => return ended,
    };
    let mut carried = receipt.carried.unwrap_or(Carried {
        until: receipt.started_at,
        ..Carried::default()
    });
    let (counted_to, mut is_open) = (carried.until, false);
    receipt.total = carried.total;
    for item in items.filter(|item| item.finished_at.is_none_or(|end| end > counted_to)) {
        receipt.total.add(item.receipt);
        is_open |= item.is_open;
        if let Some(end) = item
            .finished_at
            .filter(|end| *end < plan.now - CARRIED_AFTER)
        {
            carried.total.add(item.receipt);
            carried.until = carried.until.max(end);
            receipt.carried = Some(carried);
        }
    }
    if matches!(phase, RolloutPhase::Done | RolloutPhase::Failed) && !is_open {
        (receipt.ended_at, receipt.carried) = (Some(plan.now), None);
    } else if *phase == RolloutPhase::Done {
        plan.wake_at(plan.now + POLL);
    }
    Some(receipt)
}
