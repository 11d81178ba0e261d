//! What can wait while many nodes leave at once, and for how long.

use crate::model::api::retirement::{CauseKind, Record};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::notice::Event;
use crate::model::ids::InstanceId;
use crate::model::time::{Span, secs};

/// This many terminations at once are a burst.
pub const BURST: usize = 10;

/// How long a write may wait for a lull in cordons and evictions: within the time that a message is held,
pub const SHORT_WAIT: Span = secs(8);
/// or longer if it only reports on an instance that is leaving.
pub const LONG_WAIT: Span = secs(30);

/// Whether a message or a read may wait for others, to share their calls to AWS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Haste {
    Now,
    Unhurried,
}

/// Whether a queue message is held until a draft is stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Messages {
    Held,
    None,
}

/// A chosen departure is no part of one, because the next waits for its end.
fn is_unchosen_termination(record: &Record) -> bool {
    record.status.admission.is_none() && record.standing(CauseKind::Termination).is_some()
}

pub fn is_burst<'a>(drafts: impl Iterator<Item = &'a Record>, size: usize) -> bool {
    let leaving = drafts.filter(|draft| !draft.is_finished() && is_unchosen_termination(draft));
    leaving.take(size).count() == size
}

/// In a burst. Once an instance is drained and its group is ending it, news of it only serves to tidy up.
pub fn haste_of_news(view: &InstanceView) -> Haste {
    let is_drained = view.record.as_ref().is_some_and(|record| {
        record.status.drained_at.is_some() && is_unchosen_termination(record)
    });
    if is_drained && (view.is_terminating() || view.is_gone()) {
        Haste::Unhurried
    } else {
        Haste::Now
    }
}

/// The same for a read from EC2. While all is well with a drain, that only guards against a lost message.
pub fn haste_of_read(view: &InstanceView) -> Haste {
    let is_plain = view
        .open_record()
        .is_some_and(|record| record.spec.causes.len() == 1 && is_unchosen_termination(record));
    let is_well = view.instance_state() == Some(InstanceState::Running) && view.is_node_ready();
    if is_plain && is_well && view.is_terminating() {
        return Haste::Unhurried;
    }
    haste_of_news(view)
}

/// The instance whose end the event reports.
pub fn ended(event: &Event) -> Option<&InstanceId> {
    match event {
        Event::State {
            instance,
            state: InstanceState::ShuttingDown | InstanceState::Terminated,
        } => Some(instance),
        Event::Activity { terminated, .. } => terminated.as_ref(),
        _ => None,
    }
}

/// A drain waits until its admission and its workloads are stored, so those writes wait for nothing.
pub fn wait_to_store(draft: &Record, stored: Option<&Record>, messages: Messages) -> Span {
    let has_new_workloads = !draft.status.workloads.is_empty()
        && draft.status.drained_at.is_none()
        && stored.is_none_or(|stored| stored.status.workloads != draft.status.workloads);
    if draft.status.is_just_admitted() || has_new_workloads {
        Span::ZERO
    } else if messages == Messages::Held || !is_unchosen_termination(draft) {
        SHORT_WAIT
    } else {
        LONG_WAIT
    }
}
