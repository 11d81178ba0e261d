//! EKS rolls a managed pool by pinning a new template version on its group. That is only reported.

use super::counts::{Counts, Progress, bad_ending};
use super::staleness;
use crate::model::api::policy_status::{RolloutPhase, RolloutReport};
use crate::model::facts::course::Age;
use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::launch_template::{LaunchFacts, RefreshState};
use crate::model::facts::pool_view::PoolView;
use crate::model::time::secs;
use crate::plan::Plan;
use crate::plan::pool::rollout::roster::Entry;

pub fn report(
    view: &PoolView,
    facts: &LaunchFacts,
    snapshot: &GroupSnapshot,
    plan: &mut Plan,
) -> RolloutReport {
    let mut counts = Counts::default();
    for member in staleness::staying(snapshot) {
        let group = snapshot
            .groups
            .iter()
            .find(|group| *group.name == *member.group);
        let wanted = group.and_then(|group| group.shape.template.as_ref());
        let is_pinned = wanted.is_some_and(|wanted| !wanted.version.starts_with('$'));
        let is_stale = is_pinned && wanted != member.reported.template.as_ref();
        let age = if is_stale { Age::Stale } else { Age::Current };
        counts.add(&Entry::new(member, age, None, &view.scope, &view.rollout));
    }
    let progress = match facts.refreshes.first() {
        Some(update) if let Some(instance) = view.overdue(&update.id) => Some(Progress::new(
            RolloutPhase::Failed,
            &format!(
                "the replacement of {instance} has no usable Node, and EKS update {} cannot be cancelled",
                update.id
            ),
        )),
        Some(update) if update.is_active() => {
            plan.reads.launch |= plan.reached(facts.read_at + secs(15));
            Some(Progress::new(
                RolloutPhase::Rolling,
                &format!("EKS update {} is running", update.id),
            ))
        }
        Some(update) if update.state != RefreshState::Succeeded => Some(Progress::new(
            RolloutPhase::Failed,
            &format!("EKS update {}", bad_ending(update)),
        )),
        _ if counts.stale > 0 => Some(Progress::pending("EKS has no update running")),
        _ => None,
    };
    counts.pool_report(view, snapshot, progress)
}
