//! The cache of what AWS has said, and of what the planners want read next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::agent::standalone;
use crate::model::facts::aws_identity::{AwsIdentity, arn_account};
use crate::model::facts::group::{GroupSnapshot, HookSet};
use crate::model::facts::instance::InstanceRead;
use crate::model::facts::launch_template::LaunchFacts;
use crate::model::facts::notice::Notice;
use crate::model::facts::scope::Scope;
use crate::model::failure::Failure;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::Time;

/// Where a pool's groups are. When it changes, all that was read about the pool is void.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub aws_identity: AwsIdentity,
    pub locator: Locator,
    pub cluster: Key,
    pub aws_name: String,
    pub created: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Locator {
    Group(String),
    NodeGroup(String),
    /// Standalone: whichever groups the tagged instances are in.
    Tagged,
}

#[derive(Clone, Debug)]
pub struct Tracked {
    pub source: Source,
    /// `None` until EKS has named them.
    pub group_names: Option<Arc<[String]>>,
    pub snapshot: Option<Arc<GroupSnapshot>>,
    /// The last read that settled who the members are, be it that there are none.
    pub surveyed_at: Option<Time>,
    pub group_failure: Option<Failure>,
    pub hooks: Option<Arc<HookSet>>,
    /// Why the last read of the hooks failed, and why the last write of one did.
    pub hooks_failure: Option<String>,
    pub hook_refusal: Option<String>,
    pub launch: Option<Arc<LaunchFacts>>,
    pub launch_failure: Option<String>,
    pub write_refusal: Option<(Time, String)>,
    pub written_at: Time,
    pub account: Option<String>,
}

/// Reads that are due for one identity.
#[derive(Debug, Default)]
pub struct Wanted {
    /// By pool: whether only the resync wants it.
    pub groups: BTreeMap<Key, bool>,
    /// Woken when the groups are read, changed or not.
    pub askers: BTreeSet<InstanceKey>,
    pub instances: BTreeSet<InstanceKey>,
    pub instance_reads_failing: bool,
}

#[derive(Debug, Default)]
pub struct State {
    pub pools: BTreeMap<Key, Tracked>,
    /// Members and recent members.
    homes: BTreeMap<InstanceId, Key>,
    pub instance_reads: BTreeMap<InstanceKey, Arc<InstanceRead>>,
    pub wanted: BTreeMap<AwsIdentity, Wanted>,
    /// The last access that each Cluster resolved to.
    pub last_aws_identity: BTreeMap<Key, AwsIdentity>,
}

#[derive(Debug, Default)]
pub struct Fleet {
    pub state: Mutex<State>,
    pub surveyed: Notify,
}

impl Source {
    pub fn of(scope: &Scope) -> Option<Self> {
        let pool = scope.pool.as_ref()?;
        let key = &pool.infra.meta.key;
        let locator = match (pool.infra.managed, &pool.infra.node_group) {
            _ if pool.machine_pool.infrastructure.name == standalone::BY_TAG => Locator::Tagged,
            (false, _) => Locator::Group(key.name.clone()),
            (true, Some(name)) => Locator::NodeGroup(name.clone()),
            (true, None) => {
                Locator::NodeGroup(format!("{}_{}", key.namespace, key.name).replace('.', "_"))
            }
        };
        let (cluster, aws_name, created) = (
            scope.cluster_key.clone(),
            scope.aws_name.clone(),
            pool.machine_pool.meta.created,
        );
        Some(Self {
            aws_identity: scope.aws_identity.clone().ok()?,
            locator,
            cluster,
            aws_name,
            created,
        })
    }
}

impl Tracked {
    pub fn new(source: Source) -> Self {
        let group_names = match &source.locator {
            Locator::Group(name) => Some([name.clone()].into()),
            Locator::NodeGroup(_) | Locator::Tagged => None,
        };
        Self {
            source,
            group_names,
            snapshot: None,
            surveyed_at: None,
            group_failure: None,
            hooks: None,
            hooks_failure: None,
            hook_refusal: None,
            launch: None,
            launch_failure: None,
            write_refusal: None,
            written_at: Time::default(),
            account: None,
        }
    }

    /// Whether the notice may be about this pool's account and region.
    pub fn may_concern(&self, notice: &Notice) -> bool {
        let by_arn = self
            .snapshot
            .as_ref()
            .and_then(|snapshot| arn_account(&snapshot.groups.first()?.arn));
        notice.is_from(
            by_arn.or(self.account.as_deref()),
            &self.source.aws_identity.region,
        )
    }
}

impl State {
    /// What is known about the pool, unless it was read under another identity or from another group.
    pub fn tracked(&self, scope: &Scope) -> Option<&Tracked> {
        self.pools
            .get(&scope.pool_key()?)
            .filter(|tracked| Some(&tracked.source) == Source::of(scope).as_ref())
    }

    pub fn home(&self, id: &InstanceId) -> Option<&Key> {
        self.homes.get(id)
    }

    pub fn set_snapshot(&mut self, pool: &Key, snapshot: Option<Arc<GroupSnapshot>>) {
        let Some(tracked) = self.pools.get_mut(pool) else {
            return;
        };
        let old = std::mem::replace(&mut tracked.snapshot, snapshot.clone());
        for id in old
            .iter()
            .flat_map(|old| old.members.keys().chain(old.departed.keys()))
        {
            let kept = snapshot
                .as_ref()
                .is_some_and(|new| new.members.contains_key(id) || new.departed.contains_key(id));
            if !kept && self.homes.get(id) == Some(pool) {
                self.homes.remove(id);
            }
        }
        for id in snapshot.iter().flat_map(|new| new.members.keys()) {
            if self.homes.get(id) != Some(pool) {
                self.homes.insert(id.clone(), pool.clone());
            }
        }
    }

    pub fn untrack(&mut self, pool: &Key) {
        self.set_snapshot(pool, None);
        self.pools.remove(pool);
    }

    pub fn instance_reads_failing(&self, scope: &Scope) -> bool {
        scope.aws_identity.as_ref().is_ok_and(|aws_identity| {
            self.wanted
                .get(aws_identity)
                .is_some_and(|wanted| wanted.instance_reads_failing)
        })
    }

    pub fn wanted(&mut self, aws_identity: &AwsIdentity) -> &mut Wanted {
        self.wanted.entry(aws_identity.clone()).or_default()
    }
}
