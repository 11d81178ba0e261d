//! Finds the members by their tag.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Standalone;
use crate::agent::Agent;
use crate::agent::state::inventory::Tracked;
use crate::agent::state::snapshot::node_of;
use crate::aws::Account;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::group::{Group, GroupMember};
use crate::model::facts::instance::InstanceRead;
use crate::model::facts::workload::Node;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::{InstanceId, InstanceKey};
use crate::model::time::{Span, Time};
use crate::plan::select::standalone::{self, Candidate};
use crate::runtime::PassResult;

impl Agent {
    pub fn node_changed_standalone(&self, old: Option<&Node>, new: Option<&Node>) {
        let (Some(standalone), Some(node)) = (&self.config.standalone, new.or(old)) else {
            return;
        };
        let fleet = self.fleet.state.lock();
        let is_stranger = old.is_none()
            && node
                .instance
                .as_ref()
                .is_none_or(|id| fleet.home(id).is_none());
        fleet
            .pools
            .values()
            .filter(|_| is_stranger)
            .for_each(|tracked| self.loops.sweep.wake(&tracked.source.aws_identity));
        drop(fleet);
        if !node.hostnames.is_empty() {
            self.wake_members(&standalone.pool());
        }
    }

    pub async fn survey_tagged(
        &self,
        standalone: &Standalone,
        aws_identity: &AwsIdentity,
    ) -> PassResult {
        let (key, account) = (standalone.pool(), self.cloud.account(aws_identity).await);
        let (routine, askers, tracked) = {
            let mut fleet = self.fleet.state.lock();
            let tracked = fleet.pools.get(&key).cloned();
            let wanted = fleet.wanted(aws_identity);
            (
                wanted.groups.remove(&key),
                std::mem::take(&mut wanted.askers),
                tracked,
            )
        };
        let (Some(routine), Some(tracked)) = (routine, tracked) else {
            return Ok(None);
        };
        let read_at = self.now();
        // A Retirement for an unknown instance is rejected on this read, so the instance may have to be found first.
        let recount = std::mem::take(&mut self.tagged.lock().due)
            || tracked.surveyed_at
                < Some(read_at - Span(self.config.resync.as_millis() as i64 / 2))
            || askers
                .iter()
                .any(|asker| self.fleet.state.lock().home(&asker.id).is_none());
        let read = self
            .read_tagged(standalone, account.as_ref(), &tracked, recount, read_at)
            .await;
        match &read {
            Ok(groups) => {
                let changed = self.publish(&key, &tracked.source, groups.clone(), read_at, routine);
                self.update(&key, &tracked.source, |tracked| {
                    tracked.group_names =
                        Some(groups.iter().map(|(group, _)| group.name.clone()).collect());
                    (tracked.account, tracked.surveyed_at) = (
                        account.id(),
                        tracked.surveyed_at.max(recount.then_some(read_at)),
                    );
                });
                changed
                    .iter()
                    .chain(&askers)
                    .for_each(|key| self.wake_instance(key));
            }
            Err(failure) => {
                self.update(&key, &tracked.source, |tracked| {
                    tracked.group_failure = Some(Failure {
                        class: Class::Unavailable,
                        ..failure.clone()
                    })
                });
                self.tagged.lock().due |= recount;
                self.fleet
                    .state
                    .lock()
                    .wanted(aws_identity)
                    .askers
                    .extend(askers);
                self.want_group(&key, routine, None);
            }
        }
        self.fleet.surveyed.notify_waiters();
        read.map(|_| None)
    }

    async fn read_tagged(
        &self,
        standalone: &Standalone,
        account: &dyn Account,
        tracked: &Tracked,
        recount: bool,
        read_at: Time,
    ) -> Fallible<Vec<(Group, Vec<GroupMember>)>> {
        let unseen = || Failure::new(Class::Conflict, "the Nodes have not been listed yet");
        let workload = self
            .clusters
            .get(&tracked.source.cluster)
            .ok_or_else(unseen)?;
        workload
            .nodes
            .health
            .borrow()
            .listed_at
            .ok_or_else(unseen)?;
        let previous = tracked.snapshot.as_deref();
        let mut tagged = self.tagged.lock().tagged.clone();
        if recount {
            let mut found = BTreeMap::from_iter(account.tagged(standalone.tag.as_deref()).await?);
            // One that is already leaving is seen through, even if EC2 has forgotten it or its tag.
            let leaving = previous
                .into_iter()
                .flat_map(|snapshot| snapshot.members.values())
                .filter(|member| member.reported.lifecycle.stage.is_terminating());
            for (id, instance) in
                leaving.filter_map(|member| tagged.get_key_value(&member.reported.id))
            {
                found.entry(id.clone()).or_insert_with(|| instance.clone());
            }
            tagged = Arc::new(found);
        }
        let asked = tagged.keys().filter(|id| {
            recount
                || previous.is_none_or(|snapshot| {
                    snapshot.members.contains_key(*id) || snapshot.departed.contains_key(*id)
                })
        });
        let group_members = account
            .group_members(&Vec::from_iter(asked.cloned()))
            .await?;
        let group_members: BTreeMap<InstanceId, (String, GroupMember)> = group_members
            .into_iter()
            .map(|membership| (membership.1.id.clone(), membership))
            .collect();
        let known = |id: &&InstanceId| {
            recount
                || previous.is_none_or(|snapshot| {
                    snapshot.members.contains_key(*id) || group_members.contains_key(*id)
                })
        };
        let candidates: Vec<Candidate> = tagged
            .iter()
            .filter(|(id, _)| known(id))
            .map(|(id, instance)| Candidate {
                id,
                instance,
                has_node: node_of(&workload.nodes, id, Some(instance)).is_some(),
                membership: group_members.get(id),
            })
            .collect();
        let groups = standalone::members(&candidates, previous, standalone.cluster_name.as_deref());
        if recount {
            let mut fleet = self.fleet.state.lock();
            for id in groups
                .iter()
                .flat_map(|(_, members)| members)
                .map(|reported| &reported.id)
            {
                let key = InstanceKey::new(&standalone.namespace, id);
                let held = fleet.instance_reads.get(&key);
                let changed = held.is_none_or(|held| {
                    held.read_at < read_at
                        && held.instance_state() != Some(tagged[id].state)
                        && !held
                            .instance_state()
                            .is_some_and(|state| state.is_irreversible())
                });
                if changed {
                    fleet.instance_reads.insert(
                        key.clone(),
                        Arc::new(InstanceRead {
                            read_at,
                            since: read_at,
                            instance: Some(tagged[id].clone()),
                        }),
                    );
                    self.wake_instance(&key);
                }
            }
            drop(fleet);
            let mut held = self.tagged.lock();
            held.groups = group_members
                .iter()
                .map(|(id, (group, _))| (id.clone(), group.clone()))
                .collect();
            held.tagged = tagged.clone();
        }
        Ok(groups)
    }
}
