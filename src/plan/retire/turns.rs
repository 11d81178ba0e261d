//! Whose turn it is to drain, under a cluster's `drain.maxConcurrent`.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::api::retirement::{Phase, Record, Replacement, Status};
use crate::model::facts::instance_view::InstanceView;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::{Span, Time};

/// So many are woken when a turn comes free. Each that starts wakes the next.
const NEXT_UP: usize = 4;

/// Whether a drain may start, as far as the others are concerned.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Turn {
    #[default]
    Now,
    Later,
}

/// The retirements that hold a turn or wait for one. It is kept as they change, so that no pass looks at them all.
#[derive(Debug, Default)]
pub struct Lines {
    /// With the cluster.
    seats: BTreeMap<InstanceKey, (Key, Seat)>,
    by_cluster: BTreeMap<Key, Line>,
}

/// Those whose turn may have come by a change.
#[derive(Debug, Default, PartialEq)]
pub struct NextUp {
    pub drains: Vec<InstanceKey>,
    /// The cluster, if it has departures that wait for admission.
    pub admissions: Option<Key>,
}

/// The nearest deadline goes first, and then the oldest cordon.
type Rank = (Time, Option<Time>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Seat {
    Draining,
    /// A forced drain queues once it is cordoned.
    Cordoned(Rank),
    /// A chosen one counts from its admission.
    Admitted,
    Unadmitted,
}

#[derive(Debug, Default)]
struct Line {
    draining: BTreeSet<InstanceId>,
    cordoned: BTreeSet<(Rank, InstanceId)>,
    admitted: BTreeSet<InstanceId>,
    unadmitted: BTreeSet<InstanceId>,
}

fn rank(status: &Status) -> Rank {
    (status.deadline.unwrap_or(Time::NEVER), status.cordoned_at)
}

impl Seat {
    fn of(record: &Record, timeout: Span) -> Option<Self> {
        let status = &record.status;
        match status.phase {
            _ if record.is_finished() || status.drained_at.is_some() => None,
            // One that is held past its timeout, or for a rollout that has failed, must not keep its turn for ever.
            _ if status.replacement == Some(Replacement::Overdue) => None,
            _ if status.drain_started_at.is_some() => {
                (status.drain_time < Some(timeout)).then_some(Self::Draining)
            }
            // AWS refuses its termination, which is no reason for other pools to wait.
            Phase::Queued if status.replacement == Some(Replacement::Awaited) => None,
            Phase::Queued if status.cordoned_at.is_some() => Some(Self::Cordoned(rank(status))),
            // Its response is only a cordon, or it has nothing to drain.
            Phase::Cordoned | Phase::WaitingForNode => None,
            _ if status.admission.is_some() && status.outcome.is_none() => Some(Self::Admitted),
            Phase::Queued => Some(Self::Unadmitted),
            _ => None,
        }
    }
}

impl Lines {
    /// Takes in a retirement as it now is.
    pub fn update(&mut self, key: &InstanceKey, record: Option<&Record>, timeout: Span) -> NextUp {
        let new = record.and_then(|record| {
            let cluster = Key::new(&key.namespace, record.spec.cluster.as_ref()?);
            Some((cluster, Seat::of(record, timeout)?))
        });
        if self.seats.get(key) == new.as_ref() {
            return NextUp::default();
        }
        let old = self.seats.remove(key);
        if let Some((cluster, seat)) = &old {
            self.line(cluster).leave(&key.id, *seat);
        }
        if let Some((cluster, seat)) = new {
            self.line(&cluster).join(&key.id, seat);
            self.seats.insert(key.clone(), (cluster, seat));
        }
        let Some((cluster, _)) = old.filter(|(_, seat)| *seat != Seat::Unadmitted) else {
            return NextUp::default();
        };
        let line = self.line(&cluster);
        let next = line.cordoned.iter().take(NEXT_UP).map(|(_, id)| id);
        NextUp {
            drains: next
                .filter(|id| **id != key.id)
                .map(|id| InstanceKey::new(&key.namespace, id))
                .collect(),
            admissions: (!line.unadmitted.is_empty()).then_some(cluster),
        }
    }

    fn line(&mut self, cluster: &Key) -> &mut Line {
        self.by_cluster.entry(cluster.clone()).or_default()
    }

    /// The drains that run, wait for their turn or have been admitted.
    pub fn drains_in(&self, cluster: &Key) -> usize {
        self.by_cluster.get(cluster).map_or(0, |line| {
            line.draining.len() + line.cordoned.len() + line.admitted.len()
        })
    }

    /// At most `drain.maxConcurrent` drains run.
    pub fn turn(&self, view: &InstanceView) -> Turn {
        let (Some(line), Some(own), Some(limit)) = (
            self.by_cluster.get(&view.scope.cluster_key),
            view.open_record(),
            view.scope.settings.drain.max_concurrent,
        ) else {
            return Turn::Now;
        };
        let free = (limit.max(1) as usize).saturating_sub(line.draining.len());
        let ahead = line
            .cordoned
            .range(..(rank(&own.status), view.key.id.clone()));
        if own.status.drain_started_at.is_some() || ahead.take(free).count() < free {
            Turn::Now
        } else {
            Turn::Later
        }
    }
}

impl Line {
    fn join(&mut self, id: &InstanceId, seat: Seat) {
        match seat {
            Seat::Draining => self.draining.insert(id.clone()),
            Seat::Cordoned(rank) => self.cordoned.insert((rank, id.clone())),
            Seat::Admitted => self.admitted.insert(id.clone()),
            Seat::Unadmitted => self.unadmitted.insert(id.clone()),
        };
    }

    fn leave(&mut self, id: &InstanceId, seat: Seat) {
        match seat {
            Seat::Draining => self.draining.remove(id),
            Seat::Cordoned(rank) => self.cordoned.remove(&(rank, id.clone())),
            Seat::Admitted => self.admitted.remove(id),
            Seat::Unadmitted => self.unadmitted.remove(id),
        };
    }
}
