//! What a lifecycle hook's message sets off.

use super::disposal::Routing;
use crate::model::api::policy::Hooks;
use crate::model::facts::hook::{Hook, Transition, is_served_by_name};
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::lifecycle::{HookStep, Stage};
use crate::model::facts::queue_address::QueueAddress;

/// What to do first about the instance that a hook's message names.
#[derive(Debug, PartialEq)]
pub enum Follow {
    /// A read has shown the termination already.
    AlreadySeen,
    /// The cordon goes out on cached identity. Anything more waits for the read.
    NoteCause,
    ReadGroup,
}

pub fn follow(view: Option<&InstanceView>, transition: Transition) -> Follow {
    let Some(view) = view else {
        return Follow::ReadGroup;
    };
    if view.is_waiting() && view.is_terminating() {
        return Follow::AlreadySeen;
    }
    let is_known =
        view.member().is_some() || (view.membership == Membership::Unknown && view.has_pair());
    if transition == Transition::Terminating && is_known && !view.is_down() {
        Follow::NoteCause
    } else {
        Follow::ReadGroup
    }
}

/// Another's hook also tells us that the instance is leaving, but its message stays theirs.
pub fn routing(
    name: &str,
    defined: Option<&Hook>,
    settings: &Hooks,
    queues: &[QueueAddress],
) -> Routing {
    let is_served = match defined {
        Some(hook) => hook.is_served(settings, queues),
        None => is_served_by_name(name, settings),
    };
    if is_served {
        Routing::Handled
    } else {
        Routing::Foreign
    }
}

/// Whether a read has caught up with the message.
pub fn has_shown(view: &InstanceView, transition: Transition) -> bool {
    let Some(stage) = view.stage() else {
        return false;
    };
    match transition {
        Transition::Launching => {
            (view.is_waiting() && stage != Stage::ReplacingRootVolume)
                || stage == Stage::InService
                || stage.is_terminating()
        }
        Transition::Terminating => view.member().is_some_and(|member| {
            stage != Stage::Pending && member.reported.lifecycle.step != HookStep::Before
        }),
    }
}
