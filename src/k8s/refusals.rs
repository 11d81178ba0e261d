//! Turns the API server's refusals, and the client's errors, into failures.

use kube::core::Status;

use crate::model::failure::{Class, Detail, Failure, root_cause};

pub fn refusal(status: &Status) -> Failure {
    let class = match status.code {
        401 => Class::Unauthenticated,
        403 => Class::Denied,
        404 | 410 => Class::Gone,
        409 => Class::Conflict,
        // What a merge patch gets when it names the UID of an object that has been replaced.
        422 if status.message.contains("metadata.uid") => Class::Conflict,
        429 => Class::Throttled,
        400..500 => Class::Invalid,

        _ => Class::Unavailable,
    };
    let mut text = status.message.clone();
    for cause in status.details.iter().flat_map(|details| &details.causes) {
        if !status.message.contains(&cause.message) {
            text = format!("{text} {}", cause.message);
        }
    }
    let failure = Failure::new(class, text);
    Failure {
        // Server-side apply answers that with a plain 500, so only the text tells.
        detail: if status.message.contains("field not declared in schema") {
            Detail::UnknownField
        } else {
            budget_in(&failure)
        },
        ..failure
    }
}

pub fn failure(error: kube::Error) -> Failure {
    match error {
        kube::Error::Api(status) => refusal(&status),
        other => Failure::new(Class::Unavailable, root_cause(&other)),
    }
}

/// The API server names the budget only in its text. The name is shown, and decides nothing.
fn budget_in(failure: &Failure) -> Detail {
    match failure.problem.split_once("The disruption budget ") {
        Some((_, explanation)) => Detail::Budget {
            name: explanation.split(' ').next().unwrap_or_default().to_owned(),
            explanation: explanation.to_owned(),
        },

        None => Detail::None,
    }
}
