//! Whose a group is. CAPA names it after its pool alone, so the cluster's tag has to show that, and one pool has it at most.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::api::names::capa;
use crate::model::facts::group::Group;
use crate::model::facts::tracked_pool::{GroupProblem, Locator, Source, TrackedPool};
use crate::model::ids::Key;

/// How a pool's claim to a group ends.
#[derive(Debug, PartialEq)]
pub enum Claim {
    Granted,
    Refused(GroupProblem),
    /// Granted, and this younger pool loses the group.
    TakenFrom(Key, GroupProblem),
}

pub fn claim(
    pool: &Key,
    source: &Source,
    group: &Group,
    pools: &BTreeMap<Key, Arc<TrackedPool>>,
) -> Claim {
    // In standalone mode the instances' tags have decided already.
    if source.locator == Locator::Tagged {
        return Claim::Granted;
    }
    if !capa::is_owned(&group.tags, &source.aws_name) {
        let [_, tag] = capa::ownership_tags(&source.aws_name);
        return Claim::Refused(GroupProblem::NotOwned(format!(
            "group {} lacks the tag {tag}=owned, so it is left alone",
            group.name
        )));
    }
    for (rival, tracked) in pools {
        if rival == pool
            || !tracked
                .groups()
                .iter()
                .any(|held| held.arn == group.arn && held.name == group.name)
        {
            continue;
        }
        let taken = GroupProblem::NotOwned(format!(
            "group {} belongs to an older pool of the same name",
            group.name
        ));
        if (tracked.source.created, rival) < (source.created, pool) {
            return Claim::Refused(taken);
        }
        return Claim::TakenFrom(rival.clone(), taken);
    }
    Claim::Granted
}
