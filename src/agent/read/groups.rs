//! The loops that read groups and their hooks. Reads that are wanted at the same time share calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::agent::Agent;
use crate::agent::state::inventory::{Locator, Source, State, Tracked};
use crate::model::api::names::capa;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::group::{Group, GroupMember, GroupSnapshot, HookSet};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::failure::{Class, Failure, Fallible, unless_gone};
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::{Time, secs};
use crate::plan::Reads;
use crate::runtime::PassResult;
use crate::telemetry::metrics;

type Groups = Vec<(Group, Vec<GroupMember>)>;

impl Agent {
    pub fn want_group(&self, pool: &Key, routine: bool, asker: Option<&InstanceKey>) {
        let mut fleet = self.fleet.state.lock();
        let Some(aws_identity) = fleet
            .pools
            .get(pool)
            .map(|tracked| tracked.source.aws_identity.clone())
        else {
            return;
        };
        let wanted = fleet.wanted(&aws_identity);
        *wanted.groups.entry(pool.clone()).or_insert(true) &= routine;
        wanted.askers.extend(asker.cloned());
        self.loops.survey.wake(&aws_identity);
    }

    pub fn want(&self, reads: Reads, scope: &Scope, asker: Option<&InstanceKey>) {
        match scope.pool_key() {
            Some(pool) if reads.group => self.want_group(&pool, false, asker),
            None if reads.group => self
                .pools_in(&scope.cluster_key.namespace)
                .iter()
                .for_each(|pool| self.want_group(pool, false, asker)),
            _ => {}
        }
        scope
            .pool_key()
            .iter()
            .filter(|_| reads.hooks)
            .for_each(|pool| self.loops.describe.wake(pool));
        scope
            .pool_key()
            .iter()
            .filter(|_| reads.launch)
            .for_each(|pool| self.loops.launch.wake(pool));
        asker
            .into_iter()
            .filter(|_| reads.instance)
            .for_each(|key| self.want_instance(scope, key));
        self.clusters
            .get(&scope.cluster_key)
            .iter()
            .filter(|_| reads.nodes)
            .for_each(|workload| workload.relist());
    }

    /// Keeps the fleet's list of pools in step with the objects.
    pub fn track(&self, key: &Key) -> PassResult {
        let scope = self
            .pool_scope(key)
            .filter(|scope| scope.stage != PoolStage::Orphaned);
        let source = scope.as_ref().and_then(Source::of);
        scope.iter().for_each(|scope| drop(self.workload(scope)));
        let mut fleet = self.fleet.state.lock();
        let moved = fleet.pools.get(key).map(|tracked| &tracked.source) != source.as_ref();
        if moved {
            fleet.untrack(key);
            fleet
                .pools
                .extend(source.map(|source| (key.clone(), Tracked::new(source))));
        }
        drop(fleet);
        if moved {
            self.want_group(key, false, None);
            self.loops.describe.wake(key);
            self.loops.launch.wake(key);
        }
        if self.remember_scope(key, scope.as_ref()) || moved {
            self.wake_members(key);
        }
        self.loops.pool.wake(key);
        Ok(None)
    }

    /// Changes what is known of a pool, unless the pool has moved on while AWS was being read.
    pub fn update(&self, key: &Key, source: &Source, change: impl FnOnce(&mut Tracked)) {
        self.fleet
            .state
            .lock()
            .pools
            .get_mut(key)
            .filter(|tracked| tracked.source == *source)
            .map(change);
        self.loops.pool.wake(key);
    }

    /// Reads what has to be read pool by pool: an EKS node group's groups, and each group's hooks.
    pub async fn describe(&self, key: &Key) -> PassResult {
        let Some(tracked) = self.fleet.state.lock().pools.get(key).cloned() else {
            return Ok(None);
        };
        let source = &tracked.source;
        if source.locator == Locator::Tagged {
            return self.describe_tagged(key, &tracked).await;
        }
        let account = self.cloud.account(&source.aws_identity).await;
        let mut lookup = Ok(None);
        let has_groups = tracked
            .snapshot
            .as_ref()
            .is_some_and(|snapshot| !snapshot.groups.is_empty());
        if let (Locator::NodeGroup(name), false) = (&source.locator, has_groups) {
            match unless_gone(account.node_group(&source.aws_name, name).await) {
                Ok(found) => self.update(key, source, |tracked| {
                    tracked.group_names = Some(found.unwrap_or_default().groups.into())
                }),
                Err(failure) => {
                    self.update(key, source, |tracked| {
                        tracked.group_failure = Some(failure.clone())
                    });
                    lookup = Err(failure);
                }
            }
            if self
                .fleet
                .state
                .lock()
                .pools
                .get(key)
                .is_some_and(|now| now.group_names != tracked.group_names)
            {
                self.want_group(key, false, None);
            }
        }
        let Some(snapshot) = &tracked.snapshot else {
            return lookup;
        };
        let mut hooks = HookSet {
            read_at: self.now(),
            by_group: BTreeMap::new(),
        };
        for group in &snapshot.groups {
            match unless_gone(account.hooks(&group.name).await) {
                Ok(found) => drop(
                    hooks
                        .by_group
                        .insert(group.name.clone(), found.unwrap_or_default()),
                ),
                Err(failure) => {
                    self.update(key, source, |tracked| {
                        tracked.hooks_failure = Some(failure.to_string())
                    });
                    return Err(failure);
                }
            }
        }
        let changed = tracked
            .hooks
            .as_ref()
            .is_none_or(|old| old.by_group != hooks.by_group);
        self.update(key, source, |tracked| {
            (tracked.hooks, tracked.hooks_failure) = (Some(Arc::new(hooks)), None)
        });
        if changed {
            self.wake_members(key);
        }
        lookup
    }

    /// Reads every group of an identity, to place an instance that no roster has. The larger the fleet, the less often.
    pub async fn sweep(&self, aws_identity: &AwsIdentity) -> PassResult {
        let size = |tracked: &Tracked| {
            tracked
                .snapshot
                .as_ref()
                .map_or(0, |snapshot| snapshot.members.len() as u64)
        };
        let pools: Vec<(Key, u64)> = {
            let fleet = self.fleet.state.lock();
            fleet
                .pools
                .iter()
                .filter(|(_, tracked)| tracked.source.aws_identity == *aws_identity)
                .map(|(key, tracked)| (key.clone(), size(tracked)))
                .collect()
        };
        self.tagged.lock().due = true;
        pools
            .iter()
            .for_each(|(pool, _)| self.want_group(pool, false, None));
        tokio::time::sleep(Duration::from_millis(
            pools.iter().map(|(_, members)| members / 2).sum(),
        ))
        .await;
        Ok(None)
    }

    pub async fn survey(&self, aws_identity: &AwsIdentity) -> PassResult {
        if let Some(standalone) = &self.config.standalone {
            return self.survey_tagged(standalone, aws_identity).await;
        }
        let account = self.cloud.account(aws_identity).await;
        let (pools, askers, read_at) = {
            let mut fleet = self.fleet.state.lock();
            let wanted = fleet.wanted(aws_identity);
            let (groups, askers) = (
                std::mem::take(&mut wanted.groups),
                std::mem::take(&mut wanted.askers),
            );
            let with_names = |(key, routine): (Key, bool)| {
                let tracked = fleet
                    .pools
                    .get(&key)
                    .filter(|tracked| tracked.source.aws_identity == *aws_identity)?;
                Some((
                    key,
                    routine,
                    tracked.source.clone(),
                    tracked.group_names.clone()?,
                ))
            };
            (
                groups
                    .into_iter()
                    .filter_map(with_names)
                    .collect::<Vec<_>>(),
                askers,
                self.now(),
            )
        };
        let names: BTreeSet<String> = pools
            .iter()
            .flat_map(|(.., names)| names.iter().cloned())
            .collect();
        let answer = account.groups(&Vec::from_iter(names)).await;
        let mut result = Ok(None);
        let mut changed = BTreeSet::new();
        for (key, routine, source, names) in &pools {
            let own = |groups: &Vec<(Group, Fallible<Vec<GroupMember>>)>| {
                let named = groups
                    .iter()
                    .filter(|(group, _)| names.contains(&group.name));
                named
                    .map(|(group, reported_members)| Ok((group.clone(), reported_members.clone()?)))
                    .collect::<Fallible<Groups>>()
            };
            self.update(key, source, |tracked| tracked.account = account.id());
            match answer.as_ref().map_err(Failure::clone).and_then(own) {
                Ok(groups) => changed.extend(self.publish(key, source, groups, read_at, *routine)),
                Err(failure) => {
                    // `Invalid` and `Gone` are kept for verdicts on the group itself.
                    self.update(key, source, |tracked| {
                        tracked.group_failure = Some(Failure {
                            class: Class::Unavailable,
                            ..failure.clone()
                        })
                    });
                    self.want_group(key, *routine, None);
                    result = Err(failure);
                }
            }
        }
        // After every roster is in, so that each pass knows of all the nodes that are leaving.
        changed.iter().for_each(|key| self.wake_instance(key));
        match answer {
            Ok(_) if !pools.is_empty() => askers.iter().for_each(|key| self.wake_instance(key)),
            _ => self
                .fleet
                .state
                .lock()
                .wanted(aws_identity)
                .askers
                .extend(askers),
        }
        self.fleet.surveyed.notify_waiters();
        result
    }

    /// Stores a read of a pool's groups and returns the instances that it changes.
    pub fn publish(
        &self,
        key: &Key,
        source: &Source,
        groups: Groups,
        read_at: Time,
        routine: bool,
    ) -> Vec<InstanceKey> {
        let mut fleet = self.fleet.state.lock();
        let refusal = groups
            .iter()
            .filter(|_| source.locator != Locator::Tagged)
            .find_map(|(group, _)| refusal(&mut fleet, key, source, group));
        let State {
            pools,
            instance_reads,
            ..
        } = &mut *fleet;
        let Some(tracked) = pools
            .get_mut(key)
            .filter(|tracked| tracked.source == *source)
        else {
            return Vec::new();
        };
        let old = tracked.snapshot.clone();
        let is_terminated = |id: &InstanceId| {
            instance_reads
                .get(&InstanceKey::new(&key.namespace, id))
                .is_some_and(|read| read.instance_state() == Some(InstanceState::Terminated))
        };
        let new = refusal.is_none().then(|| {
            Arc::new(GroupSnapshot::next(
                old.as_deref(),
                groups,
                read_at,
                is_terminated,
            ))
        });
        tracked.group_failure = refusal;
        if source.locator != Locator::Tagged {
            tracked.surveyed_at = Some(read_at);
        }
        let hooks_read_at = tracked.hooks.as_ref().map(|hooks| hooks.read_at);
        fleet.set_snapshot(key, new.clone());
        let names = |snapshot: &Option<Arc<GroupSnapshot>>| {
            snapshot.as_ref().map(|snapshot| {
                snapshot
                    .groups
                    .iter()
                    .map(|group| group.name.clone())
                    .collect::<Vec<_>>()
            })
        };
        let regrouped = names(&old) != names(&new);
        let templates = |snapshot: &Option<Arc<GroupSnapshot>>| {
            snapshot
                .iter()
                .flat_map(|snapshot| &snapshot.groups)
                .map(|group| group.shape.template.clone())
                .collect::<Vec<_>>()
        };
        if old.is_some() && templates(&old) != templates(&new) {
            self.loops.launch.wake(key);
        }
        let mut changed: Vec<InstanceId> = Vec::new();
        let mut newly_waiting = false;
        let repaired = |kind: &str| {
            metrics()
                .resync_repairs
                .with_label_values(&[kind])
                .inc_by((routine && !regrouped).into())
        };
        for (id, member) in new.iter().flat_map(|snapshot| &snapshot.members) {
            let before = old
                .as_ref()
                .and_then(|old| old.members.get(id))
                .map(|member| &member.reported);
            if before == Some(&member.reported) {
                continue;
            }
            changed.push(id.clone());
            let lifecycle = member.reported.lifecycle;
            if lifecycle.stage.is_terminating() || (lifecycle.stage.is_warm() && lifecycle.waiting)
            {
                self.cases.expect_cordon(&source.cluster, id, read_at);
            }
            if before.is_some_and(|before| before.lifecycle.stage.is_warm())
                && !lifecycle.stage.is_warm()
            {
                // Its last known state, stopped, is no longer to be believed.
                fleet
                    .instance_reads
                    .remove(&InstanceKey::new(&key.namespace, id));
            }
            if lifecycle.waiting && before.is_none_or(|before| before.lifecycle != lifecycle) {
                newly_waiting = true;
                repaired("waiting_hook");
            } else if before.is_none() {
                repaired("new_instance");
            }
        }
        for id in old.iter().flat_map(|old| old.members.keys()).filter(|id| {
            new.as_ref()
                .is_none_or(|new| !new.members.contains_key(*id))
        }) {
            changed.push(id.clone());
            // A terminating instance's end is expected, and needs no message.
            if old
                .as_ref()
                .is_some_and(|old| !old.members[id].reported.lifecycle.stage.is_terminating())
            {
                repaired("gone_instance");
            }
        }
        drop(fleet);
        if regrouped || (newly_waiting && hooks_read_at < Some(read_at - secs(5))) {
            self.loops.describe.wake(key);
        }
        self.loops.pool.wake(key);
        let changed = changed
            .iter()
            .map(|id| InstanceKey::new(&key.namespace, id));
        changed
            .chain(if regrouped {
                self.instances_of(key)
            } else {
                BTreeSet::new()
            })
            .collect()
    }
}

/// CAPA names a group after its pool alone, so a name proves nothing: the cluster's tag must, and one pool has it at most.
fn refusal(fleet: &mut State, key: &Key, source: &Source, group: &Group) -> Option<Failure> {
    let tags = capa::ownership_tags(&source.aws_name);
    if !capa::is_owned(&group.tags, &source.aws_name) {
        return Some(Failure::new(
            Class::Invalid,
            format!(
                "group {} lacks the tag {}=owned, so it is left alone",
                group.name, tags[1]
            ),
        ));
    }
    let taken = || {
        Failure::new(
            Class::Invalid,
            format!(
                "group {} belongs to an older pool of the same name",
                group.name
            ),
        )
    };
    let holds = |tracked: &Tracked| {
        tracked.snapshot.as_ref().is_some_and(|snapshot| {
            snapshot
                .groups
                .iter()
                .any(|held| held.arn == group.arn && held.name == group.name)
        })
    };
    let (rival, tracked) = fleet
        .pools
        .iter_mut()
        .find(|(other, tracked)| *other != key && holds(tracked))?;
    if (tracked.source.created, rival) < (source.created, key) {
        return Some(taken());
    }
    tracked.group_failure = Some(taken());
    let rival = rival.clone();
    fleet.set_snapshot(&rival, None);
    None
}
