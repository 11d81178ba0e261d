//! A retirement that does not drain: its response is less than that, or its causes have gone.

use super::causes::Verdict;
use super::causes::demand::Certainty;
use super::causes::table::{AfterDrain, Pressure, rules};
use super::marks;
use super::marks::Marks;
use super::pass::Pass;
use super::put_back;
use super::wait::Wait;
use crate::model::api::policy::Response;
use crate::model::api::retirement::{Origin, Phase, Status};
use crate::model::time::secs;

/// The response is to report or to cordon.
pub fn hold(pass: &mut Pass, verdict: &Verdict) {
    let view = pass.view;
    let lead = &verdict.lead;
    if rules(lead.kind).after_drain == AfterDrain::LeftRunning
        && lead.certainty != Certainty::Undecided
    {
        return pass.finish(
            Phase::Completed,
            "detached; the policy leaves its pods alone",
        );
    }
    let cordon = lead.response == Response::Cordon;
    let unconfirmed = cordon && lead.certainty == Certainty::Unconfirmed;
    let in_doubt = verdict.undecided || unconfirmed;
    if !in_doubt {
        // Whatever an earlier cause had begun is over.
        let Status {
            node,
            request,
            cause,
            deadline,
            admission,
            cordoned_at,
            receipt,
            outages,
            ..
        } = std::mem::take(&mut pass.status);
        pass.status = Status {
            node,
            request,
            cause,
            deadline,
            admission,
            receipt,
            outages,
            ..Status::default()
        };
        if cordon {
            pass.status.cordoned_at = cordoned_at;
        }
    }
    // These can last for ever, so the drain gives up its turn and queues again afterwards.
    if matches!(lead.wait, Wait::Pause | Wait::NotInService) && pass.status.drained_at.is_none() {
        pass.status.drain_started_at = None;
        pass.status.admission = None;
    }
    if matches!(lead.wait, Wait::Admission { .. }) {
        pass.status.drain_started_at = None;
        pass.status.cordoned_at = None;
    }
    if !in_doubt || matches!(lead.wait, Wait::Pause | Wait::NotInService) {
        put_back::all(view, &mut pass.plan);
    }
    let node = view.node.present();
    let keeps_marks =
        in_doubt && (!cordon || node.is_some_and(|node| node.is_marked() && node.cordoned));
    if !keeps_marks {
        let wanted = if unconfirmed && rules(lead.kind).pressure == Pressure::HeldByHook {
            // A hook's message is nearly always true, and one patch saves a round trip. A taint can evict, so it waits.
            Marks {
                taints: Vec::new(),
                ..pass.marks()
            }
        } else {
            Marks {
                cordon,
                ..Marks::default()
            }
        };
        marks::set(view, &wanted, &mut pass.plan);
    }
    if cordon && node.is_some_and(|node| node.cordoned) {
        pass.status.cordoned_at.get_or_insert(pass.now);
        // The list of pods is then ready when AWS confirms.
        pass.watch_pods =
            unconfirmed && (pass.context.watching_pods || !pass.context.cordons_pending);
    }
    pass.show(lead.wait.clone());
}

/// No cause is left.
pub fn cancel(pass: &mut Pass) {
    if pass.spec.origin == Origin::User
        && pass.status.cordoned_at.is_none()
        && pass.view.member().is_none()
    {
        return pass.finish(
            Phase::Rejected,
            "not a member of a pool, or a Machine, that a policy in this namespace selects",
        );
    }
    let has_returned = pass.status.drained_at.is_some()
        && pass
            .spec
            .causes
            .iter()
            .any(|cause| rules(cause.kind).after_drain == AfterDrain::ComesBack);
    let is_unmarked = marks::set(pass.view, &Marks::default(), &mut pass.plan);
    if !put_back::all(pass.view, &mut pass.plan) {
        pass.show(Wait::PutBack(put_back::refusal(pass.view)));
    } else if is_unmarked {
        pass.finish(
            if has_returned {
                Phase::Completed
            } else {
                Phase::Cancelled
            },
            "no cause is left",
        );
    }
}

/// The pool, Cluster or policy is gone. If the instance is going too, its Node has yet to be removed.
pub fn abandon(pass: &mut Pass) {
    let view = pass.view;
    let can_ask = view.scope.aws_identity.is_ok()
        && !view.instance_reads_failing
        && pass.spec.cluster.is_some()
        && view.scope.has_cluster();
    if can_ask && !view.is_known_alive(pass.now) {
        pass.plan.reads.instance = pass
            .plan
            .reached(view.instance_read_at().unwrap_or_default() + secs(2));
        return;
    }
    for cause in &mut pass.spec.causes {
        cause.withdrawn = true;
    }
    cancel(pass);
}
