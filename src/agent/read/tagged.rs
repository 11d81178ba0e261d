//! Standalone mode: finds the members by their tag, and asks which groups they are in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::agent::state::State;
use crate::agent::state::inventory::WantedGroups;
use crate::agent::state::inventory::groups::GroupRead;
use crate::agent::state::tagged::TagListing;
use crate::agent::views::instance::node_of;
use crate::aws::Account;
use crate::k8s::store::Store;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::group::{GroupListing, GroupMember, GroupSnapshot};
use crate::model::facts::instance::Instance;
use crate::model::facts::mode::{Mode, Standalone};
use crate::model::facts::tracked_pool::GroupProblem;
use crate::model::facts::workload::Node;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::{InstanceId, InstanceKey};
use crate::model::time::Time;
use crate::plan::reads::groups::is_listing_due;
use crate::plan::select::standalone::{Candidate, keep_leaving, members};
use crate::runtime::PassResult;

/// How much of AWS one pass reads.
#[derive(Clone, Copy, PartialEq)]
enum Depth {
    KnownMembers,
    EveryTaggedInstance,
}

pub async fn pass(state: Arc<State>, identity: AwsIdentity) -> PassResult {
    let Mode::Standalone(standalone) = &state.config.mode else {
        return Ok(None);
    };
    let (inventory, key) = (&state.inventory, standalone.pool());
    let account = state.cloud.account(&identity).await;
    let WantedGroups { pools, mut askers } = inventory.take_wanted_groups(&identity);
    let (Some(&trigger), Some(tracked)) = (pools.get(&key), inventory.pool(&key)) else {
        return Ok(None);
    };
    let source = &tracked.source;
    let read_at = state.clock.now();
    let needs_listing = state.tagged.take_wanted()
        || is_listing_due(
            &tracked,
            askers.iter(),
            state.config.resync_period(),
            read_at,
        );
    let depth = if needs_listing {
        Depth::EveryTaggedInstance
    } else {
        Depth::KnownMembers
    };

    let workload = state
        .clusters
        .get(&source.cluster)
        .filter(|workload| workload.has_listed_nodes());
    let read = match workload {
        Some(workload) => {
            let reader = Reader {
                state: &state,
                standalone,
                account: account.as_ref(),
                nodes: &workload.nodes,
                previous: tracked.snapshot.as_deref(),
            };
            reader
                .read(depth, read_at)
                .await
                .map_err(|failure| (GroupProblem::Unreadable(failure.clone()), failure))
        }
        None => Err((
            GroupProblem::NodesUnlisted,
            Failure::new(Class::Conflict, "the Nodes have not been listed yet"),
        )),
    };
    match read {
        Ok(groups) => {
            let names = groups.iter().map(|(group, _)| group.name.clone()).collect();
            askers.extend(inventory.store_groups(
                &key,
                source,
                GroupRead {
                    groups,
                    read_at,
                    trigger,
                },
            ));
            inventory.update(&key, source, |tracked| {
                tracked.group_names = Some(names);
                tracked.account = account.id();
                if needs_listing {
                    tracked.members_read_at = Some(read_at);
                }
            });
            inventory.end_group_read(&identity, &askers, BTreeSet::new());
            Ok(None)
        }
        Err((problem, failure)) => {
            if needs_listing {
                state.tagged.want_listing();
            }
            inventory.fail_groups(&key, source, problem, trigger);
            inventory.end_group_read(&identity, &BTreeSet::new(), askers);
            Err(failure)
        }
    }
}

struct Reader<'a> {
    state: &'a State,
    standalone: &'a Standalone,
    account: &'a dyn Account,
    nodes: &'a Store<Node>,
    previous: Option<&'a GroupSnapshot>,
}

type Memberships = BTreeMap<InstanceId, (String, GroupMember)>;

impl Reader<'_> {
    async fn read(&self, depth: Depth, read_at: Time) -> Fallible<GroupListing> {
        let earlier = self.state.tagged.listing();
        if depth == Depth::KnownMembers
            && let Some(previous) = self.previous
        {
            let memberships = self
                .memberships(
                    earlier
                        .instances
                        .keys()
                        .filter(|id| previous.knows(id))
                        .cloned()
                        .collect(),
                )
                .await?;
            let known = earlier.instances.iter().filter(|(id, _)| {
                previous.members.contains_key(id) || memberships.contains_key(id)
            });
            return Ok(self.groups(known, &memberships));
        }

        let mut instances =
            BTreeMap::from_iter(self.account.tagged(self.standalone.tag.as_deref()).await?);
        keep_leaving(&mut instances, &earlier.instances, self.previous);
        let memberships = self
            .memberships(instances.keys().cloned().collect())
            .await?;
        let groups = self.groups(instances.iter(), &memberships);
        for member in groups.iter().flat_map(|(_, members)| members) {
            let key = InstanceKey::new(&self.standalone.namespace, &member.id);
            self.state
                .inventory
                .store_listed(&key, &instances[&member.id], read_at);
        }
        let group_names = memberships
            .into_iter()
            .map(|(id, (group, _))| (id, group))
            .collect();
        self.state.tagged.store(TagListing {
            instances,
            groups: group_names,
        });
        Ok(groups)
    }

    async fn memberships(&self, ids: Vec<InstanceId>) -> Fallible<Memberships> {
        let found = self.account.group_members(&ids).await?;
        Ok(found
            .into_iter()
            .map(|(group, member)| (member.id.clone(), (group, member)))
            .collect())
    }

    fn groups<'a>(
        &self,
        instances: impl Iterator<Item = (&'a InstanceId, &'a Instance)>,
        memberships: &'a Memberships,
    ) -> GroupListing {
        let mut candidates = Vec::new();
        for (id, instance) in instances {
            let has_node = node_of(self.nodes, id, Some(instance)).is_some();
            candidates.push(Candidate {
                id,
                instance,
                has_node,
                membership: memberships.get(id),
            });
        }
        members(
            &candidates,
            self.previous,
            self.standalone.cluster_name.as_deref(),
        )
    }
}
