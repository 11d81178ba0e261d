//! Which moments of a rollout are told in Events and webhooks.

use crate::model::api::policy_status::{CanaryPhase, GroupRollout, RolloutPhase, RolloutReport};
use crate::model::event::EventText;
use crate::model::facts::milestone::RolloutMilestone;

/// The report of each rollout that a pool's report stands for. A MachinePool's has no name.
pub fn parts(report: &RolloutReport) -> Vec<GroupRollout> {
    if !report.groups.is_empty() {
        return report.groups.clone();
    }
    vec![part("", report)]
}

pub fn part(name: &str, report: &RolloutReport) -> GroupRollout {
    GroupRollout {
        name: name.to_owned(),
        phase: report.phase.clone(),
        message: report.message.clone(),
        instances: report.instances,
        up_to_date: report.up_to_date,
        canary: report.canary,
        receipt: report.receipt.clone(),
    }
}

/// The other phases pass, and are compared with nothing.
pub fn is_told(rollout: &GroupRollout) -> bool {
    use RolloutPhase::{Done, Failed, Held, Rolling};
    matches!(rollout.phase, Rolling | Held | Failed | Done)
}

/// What has happened since the last report that was told, each with its text.
pub fn between(old: &GroupRollout, new: &GroupRollout) -> Vec<(RolloutMilestone, String)> {
    let has_passed = |rollout: &GroupRollout| rollout.canary == Some(CanaryPhase::Passed);
    let progress = format!(
        "{} of {} instances are up to date",
        new.up_to_date, new.instances
    );
    let receipt = new
        .receipt
        .as_ref()
        .map(|receipt| format!("; {}", receipt.total))
        .unwrap_or_default();
    let mut reached = Vec::new();
    let is_another = has_passed(old) && !has_passed(new);
    if new.phase == RolloutPhase::Rolling && (old.phase != new.phase || is_another) {
        let verb = if old.phase == RolloutPhase::Held {
            "goes on"
        } else {
            "has started"
        };
        reached.push((RolloutMilestone::Started, format!("{verb}; {progress}")));
    }
    if has_passed(new) && !has_passed(old) && old.phase != RolloutPhase::Done {
        reached.push((
            RolloutMilestone::CanaryPassed,
            format!("has passed its canary; {progress}"),
        ));
    }
    match new.phase {
        _ if new.phase == old.phase => {}
        RolloutPhase::Done => reached.push((
            RolloutMilestone::Completed,
            format!("has ended; {progress}{receipt}"),
        )),
        RolloutPhase::Held => {
            reached.push((RolloutMilestone::Held, format!("is held: {}", new.message)))
        }
        RolloutPhase::Failed => reached.push((
            RolloutMilestone::Failed,
            format!("has failed: {}", new.message),
        )),
        _ => {}
    }
    reached
}

/// `text` is a whole sentence.
pub fn event(milestone: RolloutMilestone, text: &str) -> EventText {
    match milestone {
        RolloutMilestone::Started => EventText::normal("RolloutStarted", text),
        RolloutMilestone::CanaryPassed => EventText::normal("RolloutCanaryPassed", text),
        RolloutMilestone::Completed => EventText::normal("RolloutCompleted", text),
        RolloutMilestone::Held => EventText::normal("RolloutHeld", text),
        RolloutMilestone::Failed => EventText::warning("RolloutFailed", text),
    }
}
