//! Merges the scheduled events that EC2 lists into those that Health messages have told of. Their ids differ, so this goes by times.

use crate::model::api::retirement::{Cause, CauseKind, Record};
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::lag;
use crate::model::facts::scope::PoolStage;
use crate::model::time::{Span, Time, mins};
use crate::plan::retire::causes::chosen::MAINTENANCE_WINDOW;

/// The id of the one cause that no message has told of.
const POLLED: &str = "DescribeInstanceStatus";
/// EC2 and Health may give one event's start this differently.
const SAME_START: Span = mins(10);
/// For how long EC2 may list as open what has been closed.
const CLOSING_LAG: Span = mins(10);

fn is_polled(cause: &Cause) -> bool {
    cause.id.as_deref() == Some(POLLED)
}

fn starts_at(cause: &Cause, start: Time) -> bool {
    cause
        .deadline
        .is_some_and(|own| (start - SAME_START..=start + SAME_START).contains(&own))
}

pub fn merge(view: &InstanceView, record: &mut Record, now: Time) {
    // EC2 lists only running instances.
    let is_running = view.is_ours() && !(view.is_terminating() || view.is_down() || view.is_warm());
    let is_listed = matches!(
        view.membership,
        Membership::Listed { .. } | Membership::Ungrouped
    );
    let (Some(read), PoolStage::Active, true) =
        (&view.statuses, view.scope.stage, is_running && is_listed)
    else {
        return;
    };
    let events = read
        .by_instance
        .get(&view.key.id)
        .map_or(&[][..], |status| &status.events);
    let scheduled = || {
        record
            .spec
            .causes
            .iter()
            .filter(|cause| cause.kind == CauseKind::ScheduledChange)
    };
    let was_just_closed = |start| {
        scheduled().any(|cause| {
            cause.withdrawn
                && starts_at(cause, start)
                && read.read_at < cause.noticed_at + CLOSING_LAG
        })
    };
    let open = events
        .iter()
        .filter(|event| !event.is_closed)
        .map(|event| event.start);
    let open = Vec::from_iter(open.filter(|start| now < *start + MAINTENANCE_WINDOW));
    let next = open
        .iter()
        .copied()
        .filter(|start| !was_just_closed(*start))
        .min();
    let standing = Vec::from_iter(scheduled().filter(|cause| !cause.withdrawn).cloned());
    let has_message = standing.iter().any(|cause| !is_polled(cause));

    if let (Some(start), []) = (next, standing.as_slice()) {
        let found = Cause::new(CauseKind::ScheduledChange, now, now);
        return record.put(Cause {
            id: Some(POLLED.into()),
            deadline: Some(start),
            ..found
        });
    }
    for cause in &standing {
        let is_firm = lag::shows(Some(read.read_at), cause.noticed_at);
        let is_closed = events
            .iter()
            .any(|event| event.is_closed && starts_at(cause, event.start));
        match next {
            _ if is_polled(cause) && has_message => {
                record.spec.causes.retain(|known| !is_polled(known))
            }
            // It has been moved. A later event than a message has told of may be another one.
            Some(start)
                if standing.len() == 1
                    && !starts_at(cause, start)
                    && (is_polled(cause) || (is_firm && Some(start) < cause.deadline)) =>
            {
                record.put(Cause {
                    deadline: Some(start),
                    ..cause.clone()
                });
            }
            // EC2 does not list every kind of change that Health tells of, so only its own word ends one of those.
            None if (is_closed && read.read_at > cause.noticed_at)
                || (is_polled(cause) && (is_firm || !open.is_empty())) =>
            {
                record.put(Cause {
                    withdrawn: true,
                    noticed_at: now,
                    ..cause.clone()
                });
            }
            _ => {}
        }
    }
}
