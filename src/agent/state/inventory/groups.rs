//! The inventory's part in a read of groups: who wants it, and taking in its answer.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::futures::Notified;

use super::{Contents, Inventory, Trigger, WantedGroups};
use crate::agent::state::cordons::Expectation;
use crate::agent::wakes::{Audience, Change};
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::group::{GroupListing, GroupSnapshot};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::tracked_pool::{GroupProblem, Locator, Source};
use crate::model::failure::Failure;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::Time;
use crate::plan::reads::groups::Difference;
use crate::plan::reads::scale_in;
use crate::plan::select::group_owner;
use crate::plan::select::group_owner::Claim;
use crate::telemetry::metrics;

/// One read of a pool's groups.
pub struct GroupRead {
    pub groups: GroupListing,
    /// Members that are no longer ours, although they have not left their group.
    pub disowned: BTreeSet<InstanceId>,
    /// Why a part of it is only what earlier reads have shown.
    pub failure: Option<Failure>,
    pub read_at: Time,
    pub trigger: Trigger,
}

impl Inventory {
    pub fn want_groups(&self, pool: &Key, trigger: Trigger, asker: Option<&InstanceKey>) {
        if let Some(identity) = self.add_to_next_read(pool, trigger, asker) {
            self.wakes.on(Change::GroupsWanted(&identity));
        }
    }

    /// Asks for no read of its own. Gives the identity whose next read will have the pool.
    pub fn add_to_next_read(
        &self,
        pool: &Key,
        trigger: Trigger,
        asker: Option<&InstanceKey>,
    ) -> Option<AwsIdentity> {
        let mut contents = self.contents.lock();
        let identity = contents.pools.get(pool)?.source.aws_identity.clone();
        let wanted = &mut contents.wanted(&identity).groups;
        let strongest = wanted.pools.entry(pool.clone()).or_insert(trigger);
        *strongest = trigger.max(*strongest);
        wanted.askers.extend(asker.cloned());
        Some(identity)
    }

    /// The caller makes the read, and ends it with `end_group_read`.
    pub fn take_wanted_groups(&self, identity: &AwsIdentity) -> WantedGroups {
        std::mem::take(&mut self.contents.lock().wanted(identity).groups)
    }

    /// Wakes only now that every pool's read is stored, so that each pass knows of all the nodes that are leaving.
    pub fn end_group_read(
        &self,
        identity: &AwsIdentity,
        woken: &BTreeSet<InstanceKey>,
        still_asking: BTreeSet<InstanceKey>,
    ) {
        self.contents
            .lock()
            .wanted(identity)
            .groups
            .askers
            .extend(still_asking);
        for key in woken {
            self.wakes.on(Change::Instance(key));
        }
        self.groups_read.notify_waiters();
    }

    /// Resolves when the next read of any groups has ended, well or not.
    pub fn next_group_read(&self) -> Notified<'_> {
        self.groups_read.notified()
    }

    /// The read stays wanted.
    pub fn fail_groups(&self, key: &Key, source: &Source, problem: GroupProblem, trigger: Trigger) {
        self.update(key, source, |tracked| tracked.group_problem = Some(problem));
        self.want_groups(key, trigger, None);
    }

    /// Gives the instances that the read changes.
    pub fn store_groups(&self, key: &Key, source: &Source, read: GroupRead) -> Vec<InstanceKey> {
        let GroupRead {
            groups,
            disowned,
            failure,
            read_at,
            trigger,
        } = read;
        let of_pool = |id: &InstanceId| InstanceKey::new(&key.namespace, id);
        let mut contents = self.contents.lock();
        let Some(old) = contents
            .pools
            .get(key)
            .filter(|tracked| tracked.source == *source)
            .cloned()
        else {
            return Vec::new();
        };
        let problem = contents.claim(key, source, &groups);
        let mut new = None;
        if problem.is_none() {
            let is_terminated = |id: &InstanceId| {
                contents
                    .instance_reads
                    .get(&of_pool(id))
                    .is_some_and(|read| read.instance_state() == Some(InstanceState::Terminated))
            };
            let mut next =
                GroupSnapshot::next(old.snapshot.as_deref(), groups, read_at, is_terminated);
            next.departed.retain(|id, _| !disowned.contains(id));
            scale_in::mark(old.snapshot.as_deref(), &mut next);
            new = Some(Arc::new(next));
        }
        let difference = Difference::between(old.snapshot.as_deref(), new.as_deref());
        contents.set_snapshot(key, new);
        if let Some(tracked) = contents.pool_mut(key, source) {
            tracked.group_problem = problem.or(failure.map(GroupProblem::Unreadable));
            // In standalone mode only a listing by tag settles that.
            if source.locator != Locator::Tagged {
                tracked.members_read_at = Some(read_at);
            }
        }
        for id in &difference.promoted {
            contents.instance_reads.remove(&of_pool(id));
        }
        // Before the lock goes, so that no pass sees one instance leaving and not the others.
        for id in &difference.leaving {
            self.cordons
                .expect(&source.cluster, id, Expectation::Announced, read_at);
        }
        drop(contents);

        let is_repair = trigger == Trigger::Resync && !difference.regrouped;
        for news in &difference.news {
            metrics()
                .resync_repairs
                .with_label_values(&[news.label()])
                .inc_by(is_repair.into());
        }
        if difference.templates_changed {
            self.wakes.on(Change::LaunchOutdated(key));
        }
        if difference.outdates_hooks(old.hooks.as_deref(), read_at) {
            self.wakes.on(Change::HooksOutdated(key));
        }
        if difference.regrouped {
            self.wakes
                .on(Change::Shared(Audience::MembersOf(key.clone())));
        }
        self.wakes.on(Change::PoolFacts(key));
        difference.changed.iter().map(of_pool).collect()
    }
}

impl Contents {
    /// Why the pool may not have these groups. A younger pool that has one of them loses it.
    fn claim(&mut self, key: &Key, source: &Source, groups: &GroupListing) -> Option<GroupProblem> {
        for (group, _) in groups {
            match group_owner::claim(key, source, group, &self.pools) {
                Claim::Granted => {}
                Claim::Refused(problem) => return Some(problem),
                Claim::TakenFrom(rival, problem) => {
                    self.set_snapshot(&rival, None);
                    if let Some(tracked) = self.pools.get_mut(&rival) {
                        Arc::make_mut(tracked).group_problem = Some(problem);
                    }
                }
            }
        }
        None
    }
}
