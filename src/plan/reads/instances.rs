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
    let new = InstanceRead {
        read_at,
        since: read_at,
        instance,
    };
    match old {
        // Termination is final, whatever a lagging read says, and also once EC2 has forgotten the id.
        Some(old) if old.instance_state() == Some(InstanceState::Terminated) => InstanceRead {
            read_at,
            ..old.clone()
        },
        Some(old) if old.instance_state() == new.instance_state() => InstanceRead {
            since: old.since,
            ..new
        },
        _ => new,
    }
}

/// After a listing by tag. `None` if it says nothing new.
pub fn after_listing(
    old: Option<&InstanceRead>,
    instance: &Instance,
    read_at: Time,
) -> Option<InstanceRead> {
    if let Some(old) = old {
        let is_settled = old
            .instance_state()
            .is_some_and(|state| state == instance.state || state.is_irreversible());
        if is_settled || old.read_at >= read_at {
            return None;
        }
    }
    Some(InstanceRead {
        read_at,
        since: read_at,
        instance: Some(instance.clone()),
    })
}

/// Whether an old read of an instance that is in no group still has a use.
pub fn is_still_needed(view: &InstanceView) -> bool {
    view.has_pair() || view.open_record().is_some()
}
