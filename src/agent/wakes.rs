//! The one table from a change to the loops that it wakes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::model::api::names;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::ids::{AdmissionKey, InstanceKey, Key};
use crate::runtime::WorkQueue;

/// Something that has happened. Whoever causes or sees it says so, and need not know who cares.
pub enum Change<'a> {
    /// An instance's place in its group, its state, its pair or its Node.
    Instance(&'a InstanceKey),
    /// Only what its drain waits for, such as its turn.
    Drain(&'a InstanceKey),
    /// One of its pods, or the answer to a call. Those come in bunches, which need one pass.
    Pod(&'a InstanceKey),
    /// Its retirement as it should be stored.
    Draft(&'a InstanceKey),
    /// Its retirement has entered another phase.
    Phase(&'a InstanceKey),
    StoredRetirement(&'a InstanceKey),
    /// AWS has taken a heartbeat or a completion.
    HookAnswered(&'a InstanceKey),
    /// An object that a pool's scope depends on, or one of its pairs.
    PoolObjects(&'a Key),
    /// Anything else that a pool's planner reads.
    PoolFacts(&'a Key),
    /// A departure of its rollout, or another pool that it may be waiting for.
    Rollout(&'a Key),
    /// Its rollout wants to know which Nodes a PodDisruptionBudget blocks.
    BlockedWanted(&'a Key),
    /// It is time to poll an account's scheduled events and status checks.
    StatusDue(&'a AwsIdentity),
    /// A drain wants to know how its instance stands in its target groups.
    TargetsWanted(&'a AwsIdentity),
    /// What takes a place, or asks for one.
    Places(&'a AdmissionKey),
    /// An admission wants to know why a group lacks an instance.
    ActivitiesWanted(&'a GroupOfPool),
    /// What was read of a pool's hooks may no longer be true.
    HooksOutdated(&'a Key),
    /// The same for its launch template or its refreshes.
    LaunchOutdated(&'a Key),
    /// A read has been added to those that the inventory holds for an identity.
    GroupsWanted(&'a AwsIdentity),
    InstancesWanted(&'a AwsIdentity),
    /// A message names an instance that no pool is known to have. In a shared account most are other people's.
    Stranger(&'a AwsIdentity),
    /// There is good reason to think that a pool has a member that no read has shown.
    Newcomer(&'a AwsIdentity),
    /// A policy's status in this namespace, or a report that goes into one.
    PolicyStatus(&'a str),
    /// An infrastructure pool that no MachinePool refers to.
    Stray(&'a Key),
    /// The agent has begun to lead, and nothing else says when archived Retirements expire.
    Leading,
    /// An AWSMachineTemplate, or a machine cloned from it.
    Template(&'a Key),
    /// Something that many pools or instances depend on.
    Shared(Audience),
}

/// Everyone whom one shared change concerns. Finding them takes the caches, so a loop does that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    MembersOf(Key),
    Cluster(Key),
    Namespace(String),
    /// Every drain of a namespace.
    DrainsIn(String),
    /// Every admission of a cluster, because one of its drains has ended.
    AdmissionsIn(Key),
    /// Those that wait for other nodes' cordons, because the last is done.
    GatheringDrainsIn(String),
    EveryNamespace,
}

/// One of a pool's Auto Scaling groups.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupOfPool {
    pub pool: Key,
    pub name: String,
}

/// The work queue of each loop.
pub struct Wakes {
    pub fan_out: Arc<WorkQueue<Audience>>,
    pub track: Arc<WorkQueue<Key>>,
    pub read_hooks: Arc<WorkQueue<Key>>,
    pub read_groups: Arc<WorkQueue<AwsIdentity>>,
    pub pace_strangers: Arc<WorkQueue<AwsIdentity>>,
    pub read_all_groups: Arc<WorkQueue<AwsIdentity>>,
    pub read_instances: Arc<WorkQueue<AwsIdentity>>,
    pub read_launch: Arc<WorkQueue<Key>>,
    pub read_activities: Arc<WorkQueue<GroupOfPool>>,
    pub read_blocked: Arc<WorkQueue<Key>>,
    pub read_status: Arc<WorkQueue<AwsIdentity>>,
    pub read_targets: Arc<WorkQueue<AwsIdentity>>,
    pub admission: Arc<WorkQueue<AdmissionKey>>,
    pub propagate: Arc<WorkQueue<Key>>,
    pub policy: Arc<WorkQueue<String>>,
    pub pool: Arc<WorkQueue<Key>>,
    pub pair: Arc<WorkQueue<InstanceKey>>,
    pub pace_pods: Arc<WorkQueue<InstanceKey>>,
    pub retire: Arc<WorkQueue<InstanceKey>>,
    pub record: Arc<WorkQueue<InstanceKey>>,
    pub lifecycle: Arc<WorkQueue<InstanceKey>>,
    pub stray: Arc<WorkQueue<Key>>,
    /// Its one key is the label that it lists by.
    pub archive: Arc<WorkQueue<&'static str>>,
}

impl Wakes {
    pub fn on(&self, change: Change) {
        match change {
            Change::Instance(key) => {
                self.retire.wake(key);
                self.lifecycle.wake(key);
                self.pair.wake(key);
            }
            Change::Drain(key) => self.retire.wake(key),
            Change::Pod(key) => self.pace_pods.wake(key),
            Change::Draft(key) => self.record.wake(key),
            Change::Phase(key) => {
                self.pair.wake(key);
                self.lifecycle.wake(key);
            }
            Change::StoredRetirement(key) => {
                self.on(Change::Instance(key));
                self.record.wake(key);
            }
            Change::HookAnswered(key) => self.lifecycle.wake(key),
            Change::PoolObjects(pool) => self.track.wake(pool),
            Change::PoolFacts(pool) => {
                self.pool.wake(pool);
                self.admission.wake(&AdmissionKey::Pool(pool.clone()));
            }
            Change::Rollout(pool) => self.pool.wake(pool),
            Change::BlockedWanted(pool) => self.read_blocked.wake(pool),
            Change::StatusDue(identity) => self.read_status.wake(identity),
            Change::TargetsWanted(identity) => self.read_targets.wake(identity),
            Change::Places(key) => self.admission.wake(key),
            Change::ActivitiesWanted(group) => self.read_activities.wake(group),
            Change::HooksOutdated(pool) => self.read_hooks.wake(pool),
            Change::LaunchOutdated(pool) => self.read_launch.wake(pool),
            Change::GroupsWanted(identity) => self.read_groups.wake(identity),
            Change::InstancesWanted(identity) => self.read_instances.wake(identity),
            Change::Stranger(identity) => self.pace_strangers.wake(identity),
            Change::Newcomer(identity) => self.read_all_groups.wake(identity),
            Change::PolicyStatus(namespace) => self.policy.wake(&namespace.to_owned()),
            Change::Stray(infra) => self.stray.wake(infra),
            Change::Leading => self.archive.wake(&names::ARCHIVED),
            Change::Template(template) => self.propagate.wake(template),
            Change::Shared(audience) => self.fan_out.wake(&audience),
        }
    }

    /// Each has its label in `errors_total`, the least time between two passes of a key, and its slowest retry.
    pub fn new() -> Self {
        let spaced = |millis| Some(Duration::from_millis(millis));
        let retry = Duration::from_secs;
        Self {
            fan_out: WorkQueue::new("fan_out", None, retry(5)),
            track: WorkQueue::new("track", None, retry(5)),
            read_hooks: WorkQueue::new("describe", spaced(250), retry(15)),
            read_groups: WorkQueue::new("survey", spaced(50), retry(5)),
            pace_strangers: WorkQueue::new("sweep", spaced(1000), retry(5)),
            read_all_groups: WorkQueue::new("sweep", spaced(1000), retry(5)),
            read_instances: WorkQueue::new("inspect", spaced(50), retry(10)),
            read_launch: WorkQueue::new("launch", spaced(200), retry(30)),
            read_activities: WorkQueue::new("activities", spaced(2000), retry(30)),
            read_blocked: WorkQueue::new("blocked", spaced(250), retry(10)),
            read_status: WorkQueue::new("status", spaced(1000), retry(60)),
            read_targets: WorkQueue::new("targets", spaced(2000), retry(10)),
            admission: WorkQueue::new("admission", spaced(25), retry(5)),
            propagate: WorkQueue::new("template", spaced(100), retry(30)),
            policy: WorkQueue::new("policy", spaced(250), retry(10)),
            pool: WorkQueue::new("pool", spaced(50), retry(10)),
            pair: WorkQueue::new("pair", None, retry(30)),
            pace_pods: WorkQueue::new("retire", spaced(30), retry(5)),
            retire: WorkQueue::new("retire", None, retry(5)),
            record: WorkQueue::new("record", spaced(200), retry(5)),
            lifecycle: WorkQueue::new("lifecycle", None, retry(2)),
            stray: WorkQueue::new("stray", spaced(1000), retry(30)),
            archive: WorkQueue::new("archive", None, retry(60)),
        }
    }

    pub fn wedged(&self) -> Vec<String> {
        // Taken apart, so that a new queue does not compile until it is listed.
        let Self {
            fan_out,
            track,
            read_hooks,
            read_groups,
            pace_strangers,
            read_all_groups,
            read_instances,
            read_launch,
            read_activities,
            read_blocked,
            read_status,
            read_targets,
            admission,
            propagate,
            policy,
            pool,
            pair,
            pace_pods,
            retire,
            record,
            lifecycle,
            stray,
            archive,
        } = self;
        let mut problems = Vec::from_iter(fan_out.wedged());
        problems.extend(policy.wedged());
        problems.extend(archive.wedged());
        problems.extend(read_activities.wedged());
        problems.extend(admission.wedged());
        for queue in [
            track,
            read_hooks,
            read_launch,
            read_blocked,
            propagate,
            pool,
            stray,
        ] {
            problems.extend(queue.wedged());
        }
        for queue in [
            read_groups,
            pace_strangers,
            read_all_groups,
            read_instances,
            read_status,
            read_targets,
        ] {
            problems.extend(queue.wedged());
        }
        for queue in [pair, pace_pods, retire, record, lifecycle] {
            problems.extend(queue.wedged());
        }
        problems
    }
}

impl fmt::Display for Audience {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for GroupOfPool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "group {} of {}", self.name, self.pool)
    }
}
