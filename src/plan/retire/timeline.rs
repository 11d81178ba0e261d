//! A Retirement's times, in order and in words.

use serde::Serialize;

use crate::model::api::retirement::Record;
use crate::model::time::Time;

/// One line of a node's story.
#[derive(Debug, PartialEq, Serialize)]
pub struct Moment {
    pub time: Time,
    pub what: String,
}

pub fn timeline(Record { spec, status }: &Record) -> Vec<Moment> {
    let mut moments = Vec::new();
    for cause in &spec.causes {
        let mut what = format!("noticed {:?}", cause.kind);
        if let Some(id) = &cause.id {
            what += &format!(" ({id})");
        }
        if cause.withdrawn {
            what += ", which has gone since";
        }
        moments.push(Moment {
            time: cause.noticed_at,
            what,
        });
    }
    let outcome = status.outcome.map(|outcome| format!(": {outcome:?}"));
    let mut end = format!("{:?}", status.phase);
    if !status.completed_hooks.is_empty() {
        end += &format!(", after completing {}", status.completed_hooks.join(", "));
    }
    if let Some(successor) = &status.replaced_by {
        end += &format!("; {successor} has replaced it");
    }
    for (time, what) in [
        (status.admitted_at(), "admitted"),
        (status.cordoned_at, "cordoned"),
        (status.drain_started_at, "the drain began"),
        (status.out_of_time_at, "forced by order"),
        (
            status.drained_at,
            &format!("the drain ended{}", outcome.unwrap_or_default()),
        ),
        (
            status.termination_requested_at,
            "asked its group to terminate it",
        ),
        (
            status.deadline.filter(|_| status.finished_at.is_none()),
            "deadline: AWS acts, drained or not",
        ),
        (status.finished_at, &end),
    ] {
        moments.extend(time.map(|time| Moment {
            time,
            what: what.to_owned(),
        }));
    }
    moments.sort_by_key(|moment| moment.time);
    moments
}
