//! Where an instance belongs, and how much it concerns us.

use std::sync::Arc;

use super::pair::Pair;
use crate::model::api::retirement::Record;
use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::instance::{Address, Instance};
use crate::model::facts::instance_view::Membership;
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::facts::tracked_pool::TrackedPool;
use crate::model::facts::workload::Node;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::Time;

/// What an instance is part of, within its namespace.
#[derive(Debug, PartialEq)]
pub enum Home {
    /// The cluster's name is for when the MachinePool is gone.
    Pool { pool: Key, cluster: String },
    /// A Machine outside pools, of this Cluster.
    Machine(Key),
    /// Only a Retirement names it.
    Nowhere,
}

/// How much there is to do for an instance.
#[derive(Debug, PartialEq)]
pub enum Interest {
    None,
    /// Only a finished Retirement is left, which is not worth a connection to its cluster.
    Past,
    Current,
}

/// A pair outranks a group's list, which outranks a Retirement. `None` if nothing names the instance.
pub fn home(
    key: &InstanceKey,
    pair: &Pair,
    pool_of_pair: Option<Key>,
    listed_in: Option<Key>,
    record: Option<&Record>,
) -> Option<Home> {
    let within = |name: &str| Key::new(&key.namespace, name);
    let spec = record.map(|record| &record.spec);
    let pool = match listed_in {
        _ if pair.meta().is_some() => pool_of_pair,
        Some(pool) if pool.namespace == key.namespace => Some(pool),
        _ => spec.and_then(|spec| spec.pool.as_deref()).map(within),
    };
    let cluster = pair
        .cluster()
        .or(spec.and_then(|spec| spec.cluster.as_deref()));
    match (pool, cluster) {
        (Some(pool), _) => Some(Home::Pool {
            pool,
            cluster: cluster.unwrap_or_default().to_owned(),
        }),
        (None, Some(cluster)) => Some(Home::Machine(within(cluster))),
        (None, None) if record.is_some() => Some(Home::Nowhere),
        (None, None) => None,
    }
}

pub fn interest(scope: &Scope, pair: &Pair, record: Option<&Record>) -> Interest {
    if scope.stage != PoolStage::Orphaned || pair.has_our_marks() {
        return Interest::Current;
    }
    match record {
        Some(record) if record.is_finished() => Interest::Past,
        Some(_) => Interest::Current,
        None => Interest::None,
    }
}

/// `members_read_at` is that of the [`TrackedPool`].
pub fn membership(
    snapshot: Option<&GroupSnapshot>,
    members_read_at: Option<Time>,
    id: &InstanceId,
) -> Membership {
    let Some(snapshot) = snapshot else {
        return Membership::Unknown;
    };
    if let Some(member) = snapshot.members.get(id) {
        return Membership::Listed {
            member: member.clone(),
            read_at: snapshot.read_at,
        };
    }
    let departed = snapshot.departed.get(id).copied();
    // Until a listing by tag has worked, the snapshot has only the instances that Nodes have led to.
    if departed.is_none() && members_read_at.is_none() {
        return Membership::Unknown;
    }
    Membership::Unlisted {
        since: departed.unwrap_or(snapshot.first_read_at),
        read_at: snapshot.read_at,
        was_member: departed.is_some(),
        group_exists: snapshot.groups.iter().any(|group| !group.deleting),
    }
}

/// An instance is in none of these pools as of the oldest read of their members.
pub fn membership_of_none<'a>(
    pools: impl Iterator<Item = &'a TrackedPool>,
    id: &InstanceId,
) -> Membership {
    let mut oldest = Time::NEVER;
    for tracked in pools {
        let has_just_shown = tracked
            .snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.members.contains_key(id));
        match tracked.members_read_at {
            Some(read_at) if !has_just_shown => oldest = oldest.min(read_at),
            _ => return Membership::Unknown,
        }
    }
    Membership::Unlisted {
        since: oldest,
        read_at: oldest,
        was_member: false,
        group_exists: false,
    }
}

/// The newest Node with the instance's provider id. One without an AWS id is found by the instance's name or address.
pub fn node(
    id: &InstanceId,
    by_id: Vec<Arc<Node>>,
    instance: Option<&Instance>,
    by_alias: impl Fn(&str) -> Vec<Arc<Node>>,
) -> Option<Arc<Node>> {
    if let Some(node) = newest(by_id).or_else(|| newest(by_alias(id.as_str()))) {
        return Some(node);
    }
    // The name of an instance that has ended may be another's by now.
    let alive = instance.filter(|instance| !instance.state.is_irreversible())?;
    let mut aliases = Vec::new();
    for Address { r#type, address } in &alive.addresses {
        match r#type.as_str() {
            "InternalDNS" => {
                aliases.extend([address, address.split('.').next().unwrap_or_default()])
            }
            "InternalIP" => aliases.push(address),
            _ => {}
        }
    }
    aliases
        .into_iter()
        .find_map(|alias| newest(by_alias(alias)))
}

/// A Node that is being deleted still has its pods.
fn newest(nodes: Vec<Arc<Node>>) -> Option<Arc<Node>> {
    nodes
        .into_iter()
        .max_by_key(|node| (!node.meta.is_deleting(), node.meta.created))
}
