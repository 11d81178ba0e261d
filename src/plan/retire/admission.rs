//! Whose turn it is, among the open retirements of a cluster.

use crate::model::api::retirement::{CauseKind, Phase, Record, Status};
use crate::model::facts::instance_view::InstanceView;
use crate::model::ids::InstanceId;
use crate::model::time::Time;

/// Whether a retirement may go on, as far as the others are concerned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    Now,
    Later,
}

/// A retirement of the same namespace.
#[derive(Clone, Debug)]
pub struct Peer {
    pub id: InstanceId,
    pub record: Record,
}

/// Whether the answers below depend on the peers, which are costly to gather in a burst.
pub fn needs_peers(view: &InstanceView) -> bool {
    let awaits_turn = view
        .open_record()
        .is_some_and(|own| own.status.drain_started_at.is_none());
    (awaits_turn && view.scope.settings.drain.max_concurrent.is_some()) || view.needs_remediation()
}

fn in_cluster<'a>(view: &'a InstanceView, peers: &'a [Peer]) -> impl Iterator<Item = &'a Peer> {
    peers.iter().filter(|peer| {
        peer.id != view.key.id
            && !peer.record.is_finished()
            && peer.record.spec.cluster.as_ref() == Some(&view.scope.cluster_key.name)
    })
}

/// A drain queues once it is cordoned, and a remediation before.
fn is_queued_to_drain(status: &Status) -> bool {
    status.phase == Phase::Queued && status.cordoned_at.is_some()
}

/// At most `drain.maxConcurrent` drains run. The nearest deadline goes next, and then the oldest cordon.
pub fn drain_turn(view: &InstanceView, peers: &[Peer]) -> Turn {
    let settings = &view.scope.settings.drain;
    let (Some(own), Some(limit)) = (view.open_record(), settings.max_concurrent) else {
        return Turn::Now;
    };
    let rank = |status: &Status| (status.deadline.unwrap_or(Time::NEVER), status.cordoned_at);
    let is_ahead = |peer: &&Peer| {
        let status = &peer.record.status;
        if status.drain_started_at.is_some() {
            // One that is held past its timeout must not keep its place for ever.
            return status.drained_at.is_none() && status.drain_time < Some(settings.timeout);
        }
        is_queued_to_drain(status) && (rank(status), &peer.id) < (rank(&own.status), &view.key.id)
    };
    if own.status.drain_started_at.is_some()
        || in_cluster(view, peers).filter(is_ahead).count() < limit.max(1) as usize
    {
        Turn::Now
    } else {
        Turn::Later
    }
}

/// One instance of a pool is remediated at a time, until its retirement has ended.
pub fn remediation_turn(view: &InstanceView, peers: &[Peer]) -> Turn {
    let has_begun = |record: &Record| {
        record.standing(CauseKind::Remediation).is_some()
            && (record.status.phase != Phase::Queued || is_queued_to_drain(&record.status))
    };
    let is_drained = |record: &Record| {
        record.status.drained_at.is_some()
            && record
                .spec
                .causes
                .iter()
                .any(|cause| cause.kind == CauseKind::Remediation)
    };
    let holds_turn = |peer: &Peer| {
        peer.record.spec.pool.as_deref() == view.scope.pool_name()
            && (has_begun(&peer.record) || is_drained(&peer.record))
    };
    if view.open_record().is_some_and(has_begun) || !in_cluster(view, peers).any(holds_turn) {
        Turn::Now
    } else {
        Turn::Later
    }
}
