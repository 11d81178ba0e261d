//! Whose turn it is, among the open retirements of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::api::retirement::{CauseKind, Phase, Record, Status};
use crate::model::facts::instance_view::InstanceView;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::{Span, Time};

/// So many are woken when a place comes free. Each that starts wakes the next.
const NEXT_UP: usize = 4;

/// Whether a retirement may go on, as far as the others are concerned.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Turn {
    #[default]
    Now,
    Later,
}

/// One retirement's answer under each limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turns {
    pub drain: Turn,
    pub remediation: Turn,
}

/// The retirements that hold a turn or wait for one. It is kept as they change, so that no pass looks at them all.
#[derive(Debug, Default)]
pub struct Lines {
    places: BTreeMap<InstanceKey, Place>,
    by_cluster: BTreeMap<Key, Line>,
}

/// The nearest deadline goes first, and then the oldest cordon.
type Rank = (Time, Option<Time>);

#[derive(Debug, PartialEq)]
struct Place {
    cluster: Key,
    seat: Option<Seat>,
    /// The pool whose turn to remediate it holds.
    remediates: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Seat {
    Draining,
    /// A drain queues once it is cordoned.
    Cordoned(Rank),
    /// A remediation queues before that.
    Uncordoned,
}

#[derive(Debug, Default)]
struct Line {
    draining: BTreeSet<InstanceId>,
    cordoned: BTreeSet<(Rank, InstanceId)>,
    uncordoned: BTreeSet<InstanceId>,
    remediating: BTreeMap<InstanceId, String>,
}

fn rank(status: &Status) -> Rank {
    (status.deadline.unwrap_or(Time::NEVER), status.cordoned_at)
}

fn is_remediating(record: &Record) -> bool {
    record.standing(CauseKind::Remediation).is_some()
        && (record.status.phase != Phase::Queued || record.status.cordoned_at.is_some())
}

impl Place {
    fn of(key: &InstanceKey, record: &Record, timeout: Span) -> Option<Self> {
        let status = &record.status;
        let seat = match status.phase {
            _ if record.is_finished() => return None,
            // One that is held past its timeout must not keep its place for ever.
            _ if status.drain_started_at.is_some() => (status.drained_at.is_none()
                && status.drain_time < Some(timeout))
            .then_some(Seat::Draining),
            Phase::Queued if status.cordoned_at.is_some() => Some(Seat::Cordoned(rank(status))),
            Phase::Queued => Some(Seat::Uncordoned),
            _ => None,
        };
        let was_remediated = status.drained_at.is_some()
            && record
                .spec
                .causes
                .iter()
                .any(|cause| cause.kind == CauseKind::Remediation);
        Some(Self {
            cluster: Key::new(&key.namespace, record.spec.cluster.as_ref()?),
            remediates: record
                .spec
                .pool
                .clone()
                .filter(|_| is_remediating(record) || was_remediated),
            seat,
        })
    }
}

impl Lines {
    /// Takes in a retirement as it now is. Gives those whose turn may have come by that.
    pub fn update(
        &mut self,
        key: &InstanceKey,
        record: Option<&Record>,
        timeout: Span,
    ) -> Vec<InstanceKey> {
        let new = record.and_then(|record| Place::of(key, record, timeout));
        if self.places.get(key) == new.as_ref() {
            return Vec::new();
        }
        let old = self.places.remove(key);
        if let Some(old) = &old {
            self.by_cluster
                .entry(old.cluster.clone())
                .or_default()
                .leave(&key.id, old);
        }
        if let Some(new) = new {
            self.by_cluster
                .entry(new.cluster.clone())
                .or_default()
                .join(&key.id, &new);
            self.places.insert(key.clone(), new);
        }
        let Some(old) = old else { return Vec::new() };
        let line = &self.by_cluster[&old.cluster];
        let mut next = Vec::new();
        if old.seat.is_some() {
            next.extend(line.cordoned.iter().take(NEXT_UP).map(|(_, id)| id));
        }
        if old.remediates.is_some() {
            next.extend(&line.uncordoned);
        }
        next.into_iter()
            .filter(|id| **id != key.id)
            .map(|id| InstanceKey::new(&key.namespace, id))
            .collect()
    }

    pub fn turns(&self, view: &InstanceView) -> Turns {
        match self.by_cluster.get(&view.scope.cluster_key) {
            Some(line) => Turns {
                drain: line.drain_turn(view),
                remediation: line.remediation_turn(view),
            },
            None => Turns::default(),
        }
    }
}

impl Line {
    fn join(&mut self, id: &InstanceId, place: &Place) {
        match place.seat {
            Some(Seat::Draining) => self.draining.insert(id.clone()),
            Some(Seat::Cordoned(rank)) => self.cordoned.insert((rank, id.clone())),
            Some(Seat::Uncordoned) => self.uncordoned.insert(id.clone()),
            None => false,
        };
        self.remediating
            .extend(place.remediates.clone().map(|pool| (id.clone(), pool)));
    }

    fn leave(&mut self, id: &InstanceId, place: &Place) {
        self.draining.remove(id);
        self.uncordoned.remove(id);
        self.remediating.remove(id);
        if let Some(Seat::Cordoned(rank)) = place.seat {
            self.cordoned.remove(&(rank, id.clone()));
        }
    }

    /// At most `drain.maxConcurrent` drains run.
    fn drain_turn(&self, view: &InstanceView) -> Turn {
        let (Some(own), Some(limit)) =
            (view.open_record(), view.scope.settings.drain.max_concurrent)
        else {
            return Turn::Now;
        };
        let free = (limit.max(1) as usize).saturating_sub(self.draining.len());
        let ahead = self
            .cordoned
            .range(..(rank(&own.status), view.key.id.clone()));
        if own.status.drain_started_at.is_some() || ahead.take(free).count() < free {
            Turn::Now
        } else {
            Turn::Later
        }
    }

    /// One instance of a pool is remediated at a time, until its retirement has ended.
    fn remediation_turn(&self, view: &InstanceView) -> Turn {
        let is_taken = self
            .remediating
            .iter()
            .any(|(id, pool)| *id != view.key.id && Some(pool.as_str()) == view.scope.pool_name());
        if !is_taken || view.open_record().is_some_and(is_remediating) {
            Turn::Now
        } else {
            Turn::Later
        }
    }
}
