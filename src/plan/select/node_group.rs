//! Which groups are EKS's.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::api::names;
use crate::model::facts::group::Group;
use crate::model::facts::instance::InstanceRead;
use crate::model::facts::tracked_pool::{Locator, TrackedPool};
use crate::model::ids::InstanceId;

/// The EKS cluster and managed node group that a group belongs to. In standalone mode its members' tags tell.
pub fn node_group_of<'a>(
    tracked: &'a TrackedPool,
    group: &Group,
    reads: &'a BTreeMap<InstanceId, Arc<InstanceRead>>,
) -> Option<(&'a str, &'a str)> {
    match &tracked.source.locator {
        Locator::Group(_) => None,
        Locator::NodeGroup(name) => Some((&tracked.source.aws_name, name)),
        Locator::Tagged => {
            let mut members = tracked
                .snapshot
                .as_ref()?
                .members
                .values()
                .filter(|member| *member.group == *group.name);
            let tags = members.find_map(|member| {
                Some(&reads.get(&member.reported.id)?.instance.as_ref()?.tags)
            })?;
            Some((
                tags.get(names::eks::CLUSTER)?,
                tags.get(names::eks::NODE_GROUP)?,
            ))
        }
    }
}
