//! What to believe of an instance after another answer from EC2.

use crate::model::facts::instance::{Instance, InstanceRead, InstanceState};
use crate::model::facts::instance_view::InstanceView;
use crate::model::time::Time;

/// After a read of the instance itself. `instance` is `None` if EC2 does not know the id.
pub fn after_read(
    old: Option<&InstanceRead>,
    instance: Option<Instance>,
    read_at: Time,
) -> InstanceRead {
    let new = InstanceRead::first(instance, read_at);
    let Some(old) = old else { return new };
    let (before, now) = (old.instance_state(), new.instance_state());
    // Termination is final, whatever a lagging read says, and also once EC2 has forgotten the id.
    let undoes_termination = before == Some(InstanceState::Terminated)
        || (before == Some(InstanceState::ShuttingDown) && now.is_some() && now < before);
    if before == now {
        InstanceRead {
            since: old.since,
            left: old.left.clone(),
            ..new
        }
    } else if undoes_termination
        || old
            .sighting()
            .doubts(now, read_at, |before, now| before < now)
    {
        InstanceRead {
            read_at,
            is_doubted: !undoes_termination,
            ..old.clone()
        }
    } else {
        InstanceRead {
            left: old.left.and(before, read_at),
            ..new
        }
    }
}

/// After a listing by tag. `None` if it says nothing new.
pub fn after_listing(
    old: Option<&InstanceRead>,
    instance: &Instance,
    read_at: Time,
) -> Option<InstanceRead> {
    if old.is_some_and(|old| old.read_at >= read_at || old.instance_state() == Some(instance.state))
    {
        return None;
    }
    let new = after_read(old, Some(instance.clone()), read_at);
    (new.since == read_at).then_some(new)
}

/// Whether an old read of an instance that is in no group still has a use.
pub fn is_still_needed(view: &InstanceView) -> bool {
    view.has_pair() || view.open_record().is_some()
}
