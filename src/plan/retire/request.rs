//! Who has asked for a departure, and why.

use super::causes::table::{Asker, rules};
use super::pass::Pass;
use crate::model::api::retirement::{CauseKind, Origin, Request};
use crate::model::text::line;

/// Follows the leading cause, but an order stays its giver's.
pub fn note(pass: &mut Pass) {
    let is_order = pass.spec.origin == Origin::User;
    let Some(kind) = is_order
        .then_some(CauseKind::Requested)
        .or(pass.status.cause)
    else {
        return;
    };
    let (by, why) = match rules(kind).asker {
        (Asker::Notice(who) | Asker::Other(who), why) => (who.to_owned(), why),
        (Asker::Policy, why) => (
            format!(
                "PoolPolicy {}",
                pass.view.scope.policy.as_deref().unwrap_or_default()
            ),
            why,
        ),
        (Asker::Order, why) => (
            pass.spec.requested_by.clone().unwrap_or("a user".into()),
            pass.spec
                .reason
                .as_deref()
                .filter(|reason| !reason.is_empty())
                .unwrap_or(why),
        ),
    };
    let is_scaled_in = pass.view.member().is_some_and(|member| member.is_scaled_in);
    let detail = match (kind, &pass.status.refresh) {
        (CauseKind::Termination, Some(refresh)) => Some(format!("for {refresh}")),
        (CauseKind::Termination, None) if is_scaled_in => Some("in a scale-in".into()),
        (CauseKind::Termination, None) => None,
        _ => pass.standing(kind).and_then(|cause| cause.id.clone()),
    };
    // What an earlier pass knew of the same cause may no longer show.
    let known = pass.status.request.as_ref();
    if !is_order && detail.is_none() && known.is_some_and(|known| known.why.starts_with(why)) {
        return;
    }
    let why = detail.map_or(why.to_owned(), |detail| format!("{why}: {detail}"));
    pass.status.request = Some(Request {
        by: line(&by, 253),
        why: line(&why, 500),
    });
}
