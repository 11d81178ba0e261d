//! What has been read from AWS about one pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::activity::Activities;
use super::aws_identity::{AwsIdentity, arn_account};
use super::group::{Group, GroupSnapshot, HookSet};
use super::hook::Hook;
use super::launch_template::LaunchFacts;
use super::notice::Notice;
use super::pool::{InfraKind, InfraPool};
use super::scope::{Owner, Scope};
use crate::model::facts::launch_template::GroupTemplates;
use crate::model::facts::rollout_facts::BlockedNodes;
use crate::model::failure::Failure;
use crate::model::ids::Key;
use crate::model::ignition::S3Object;
use crate::model::time::Time;

/// Where a pool's groups are. When it changes, all that was read about the pool is void.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub aws_identity: AwsIdentity,
    pub locator: Locator,
    pub cluster: Key,
    pub aws_name: String,
    /// Of two pools that name one group, the older has it.
    pub created: Time,
}

/// How a pool's groups are found.
#[derive(Clone, Debug, PartialEq)]
pub enum Locator {
    Group(String),
    NodeGroup(String),
    /// Standalone: whichever groups the tagged instances are in.
    Tagged,
}

/// Why the last read gave no groups to go by.
#[derive(Clone, Debug, PartialEq)]
pub enum GroupProblem {
    /// The group is not this pool's, and no retry will change that.
    NotOwned(String),
    Unreadable(Failure),
    /// Standalone: members are told by their Nodes, whose first list has yet to come.
    NodesUnlisted,
}

/// The latest read of each kind about a pool, and how our latest writes to it went.
#[derive(Clone, Debug)]
pub struct TrackedPool {
    pub source: Source,
    /// `None` until EKS or the tagged instances have named them.
    pub group_names: Option<Arc<[String]>>,
    pub snapshot: Option<Arc<GroupSnapshot>>,
    /// The last read that settled who the members are, be it that there are none.
    pub members_read_at: Option<Time>,
    pub group_problem: Option<GroupProblem>,
    pub hooks: Option<Arc<HookSet>>,
    /// Why the last read of the hooks failed.
    pub hooks_failure: Option<String>,
    /// Why AWS refused the last write of a hook.
    pub hook_refusal: Option<String>,
    pub launch: Option<Arc<LaunchFacts>>,
    pub launch_failure: Option<String>,
    /// Standalone, under Retire.
    pub templates: Option<Arc<GroupTemplates>>,
    /// Under Retire.
    pub blocked: Option<Arc<BlockedNodes>>,
    /// With repair on, by the group of an EKS managed node group: whether EKS repairs it, or why that is unknown.
    pub eks_repairs: BTreeMap<String, Result<bool, String>>,
    /// By group.
    pub activities: BTreeMap<String, Activities>,
    /// When we last asked for an instance refresh, whatever came of it.
    pub refresh_asked_at: Time,
    /// The same for creating its group.
    pub group_asked_at: Time,
    /// And for protecting that, unless we have lifted the protection since.
    pub protection_asked_at: Time,
    /// The last object that we stored by itself, and when.
    pub stored_object: Option<(S3Object, Time)>,
    /// Our last write to the groups. A read made before it justifies no other.
    pub written_at: Time,
    pub account: Option<String>,
}

impl Source {
    /// `None` if the scope has no groups, or no way to reach them.
    pub fn of(scope: &Scope) -> Option<Self> {
        let (locator, created) = match &scope.owner {
            Owner::Pool(pool) => (Locator::of(&pool.infra), pool.machine_pool.meta.created),
            Owner::Standalone => (Locator::Tagged, Time::default()),
            Owner::MissingPool(_) | Owner::Machine => return None,
        };
        Some(Self {
            aws_identity: scope.aws_identity.clone().ok()?,
            locator,
            cluster: scope.cluster_key.clone(),
            aws_name: scope.aws_name.clone(),
            created,
        })
    }
}

impl Locator {
    /// By the names that CAPA gives.
    fn of(infra: &InfraPool) -> Self {
        let key = &infra.meta.key;
        match (infra.kind, &infra.node_group) {
            (InfraKind::Group, _) => Self::Group(key.name.clone()),
            (InfraKind::NodeGroup, Some(name)) => Self::NodeGroup(name.clone()),
            (InfraKind::NodeGroup, None) => {
                Self::NodeGroup(format!("{}_{}", key.namespace, key.name).replace('.', "_"))
            }
        }
    }
}

impl TrackedPool {
    pub fn new(source: Source) -> Self {
        let group_names = match &source.locator {
            Locator::Group(name) => Some([name.clone()].into()),
            Locator::NodeGroup(_) | Locator::Tagged => None,
        };
        Self {
            source,
            group_names,
            snapshot: None,
            members_read_at: None,
            group_problem: None,
            hooks: None,
            hooks_failure: None,
            hook_refusal: None,
            launch: None,
            launch_failure: None,
            templates: None,
            blocked: None,
            eks_repairs: BTreeMap::new(),
            activities: BTreeMap::new(),
            refresh_asked_at: Time::default(),
            group_asked_at: Time::default(),
            protection_asked_at: Time::default(),
            stored_object: None,
            written_at: Time::default(),
            account: None,
        }
    }

    /// Empty until they are read.
    pub fn groups(&self) -> &[Group] {
        self.snapshot
            .as_ref()
            .map_or(&[], |snapshot| &snapshot.groups)
    }

    /// Those of all its groups.
    pub fn all_hooks(&self) -> impl Iterator<Item = &Hook> {
        self.hooks
            .iter()
            .flat_map(|hooks| hooks.by_group.values().flatten())
    }

    /// Whether the notice may be about this pool's account and region.
    pub fn may_concern(&self, notice: &Notice) -> bool {
        let by_arn = self
            .groups()
            .first()
            .and_then(|group| arn_account(&group.arn));
        notice.is_from(
            by_arn.or(self.account.as_deref()),
            &self.source.aws_identity.region,
        )
    }
}
