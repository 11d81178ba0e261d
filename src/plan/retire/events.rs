//! The Events of a Retirement, and of its Node.

use super::wait::{MARKS_REFUSED, missed_replacement};
use crate::model::api::retirement::{Blocker, Outcome, Phase, Replacement, Status};
use crate::model::event::{EventText, Severity};

/// The drain's beginning, its troubles and its end, for whoever sees only the workload cluster.
pub fn of_node(old: &Status, new: &Status) -> Vec<EventText> {
    let mut events = of_retirement(old, new);
    events.retain(|event| {
        event.severity == Severity::Warning
            || ["Cordoned", "Stopped", "Cancelled"].contains(&event.reason)
    });
    if let Some(request) = &new.request {
        for event in events.iter_mut().filter(|event| event.reason == "Cordoned") {
            event.message += &format!(", asked by {}: {}", request.by, request.why);
        }
    }
    if let (None, Some(outcome @ (Outcome::Drained | Outcome::Forced))) = (old.outcome, new.outcome)
    {
        let receipt = new.receipt.map(|receipt| format!("; {receipt}"));
        events.push(EventText::normal(
            "Drained",
            format!(
                "The drain has ended as {outcome:?}{}",
                receipt.unwrap_or_default()
            ),
        ));
    }
    events
}

/// The Events for one write of the status.
pub fn of_retirement(old: &Status, new: &Status) -> Vec<EventText> {
    let node = new.node.as_deref().unwrap_or("none");
    let cause = new
        .cause
        .map(|kind| format!("{kind:?}"))
        .unwrap_or_default();
    let entered = (new.phase != old.phase).then_some(new.phase);
    let is_blocked = |status: &Status| {
        status
            .blockers
            .iter()
            .any(|blocker| blocker.budget.is_some())
    };
    let mut events = Vec::new();
    if matches!(entered, Some(Phase::Reported | Phase::Scheduled)) {
        events.push(EventText::normal(
            "Noticed",
            format!("{cause}: {}", new.message),
        ));
    }
    if new.cordoned_at.is_some() && old.cordoned_at.is_none() {
        events.push(EventText::normal(
            "Cordoned",
            format!("Cordoned Node {node} because of {cause}"),
        ));
    }
    if old.admission.is_some() && new.admission.is_none() && new.phase == Phase::Queued {
        events.push(EventText::normal(
            "Stopped",
            format!("Stopped the departure of Node {node}: {}", new.message),
        ));
    }
    if new.replacement != old.replacement {
        let is_overdue = new.replacement == Some(Replacement::Overdue);
        if let Some(why) = missed_replacement(new).or(is_overdue.then_some(&new.message)) {
            events.push(EventText::warning(
                "ReplacementMissing",
                format!("Node {node}: {why}"),
            ));
        }
    }
    if is_blocked(new) && !is_blocked(old) {
        events.push(EventText::warning("DrainBlocked", &new.message));
    }
    if new.forced && !old.forced {
        events.push(EventText::warning(
            "PodsForced",
            format!("Out of time; deleting the remaining pods of Node {node}"),
        ));
    }
    if let Some((_, why)) = new.message.split_once(MARKS_REFUSED)
        && !old.message.contains(MARKS_REFUSED)
    {
        events.push(EventText::warning(
            "MarksRefused",
            format!("Cannot mark Node {node}{why}"),
        ));
    }
    if let (None, Some(why)) = (&old.surge_refusal, &new.surge_refusal) {
        events.push(EventText::warning(
            "SurgeRefused",
            format!("Evicting from Node {node} without a surge: {why}"),
        ));
    }
    for Blocker { pod, reason, .. } in new.surge_timeouts.iter().skip(old.surge_timeouts.len()) {
        events.push(EventText::warning(
            "SurgeTimedOut",
            format!("Out of time; evicting {pod} although {reason}"),
        ));
    }
    let overrun = |status: &Status| status.load_balancers.clone()?.message;
    if let Some(what) = overrun(new).filter(|_| overrun(new) != overrun(old)) {
        events.push(EventText::warning(
            "LoadBalancersTimedOut",
            format!("Node {node}: {what}"),
        ));
    }
    if let Some(pods) = left_behind(old, new) {
        events.push(EventText::warning(
            "PodsLeftBehind",
            format!("The drain of Node {node} has ended without {pods}"),
        ));
    }
    if new.completed_hooks.len() > old.completed_hooks.len() {
        events.push(EventText::normal(
            "HookCompleted",
            format!("Completed {}", new.completed_hooks.join(", ")),
        ));
    }
    match entered {
        Some(Phase::Completed) => {
            let receipt = new
                .receipt
                .map(|receipt| format!("; {receipt}"))
                .unwrap_or_default();
            events.push(EventText::normal(
                "Completed",
                format!("{}{receipt}", new.message),
            ));
        }
        Some(Phase::Cancelled) => events.push(EventText::normal("Cancelled", &new.message)),
        Some(Phase::Rejected) => events.push(EventText::warning("Rejected", &new.message)),
        _ => {}
    }
    events
}

/// The pods that a drain has just given up on, each with the reason.
pub fn left_behind(old: &Status, new: &Status) -> Option<String> {
    let has_just_ended = new.outcome == Some(Outcome::Forced) && old.outcome != new.outcome;
    let pods: Vec<_> = new
        .blockers
        .iter()
        .map(|blocker| format!("{} ({})", blocker.pod, blocker.reason))
        .collect();
    (has_just_ended && !pods.is_empty()).then(|| pods.join(", "))
}
