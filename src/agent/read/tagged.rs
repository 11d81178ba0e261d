//! Standalone mode: asks which groups the tagged instances are in, and so finds the members.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::agent::state::State;
use crate::agent::state::inventory::WantedGroups;
use crate::agent::state::inventory::groups::GroupRead;
use crate::agent::state::tagged::{Extent, Find, TagListing};
use crate::agent::views::instance::node_of;
use crate::agent::wakes::Change;
use crate::aws::Account;
use crate::k8s::api::in_time;
use crate::k8s::store::Store;
use crate::model::api::names::standalone::NO_GROUP;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::group::{GroupListing, GroupMember, GroupSnapshot};
use crate::model::facts::instance::Instance;
use crate::model::facts::mode::{Mode, Standalone};
use crate::model::facts::tracked_pool::GroupProblem;
use crate::model::facts::workload::Node;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::{InstanceId, InstanceKey};
use crate::plan::reads::capacity::{self, CapacityRead};
use crate::plan::reads::groups::is_listing_due;
use crate::plan::select::standalone;
use crate::plan::select::standalone::{Candidate, members};
use crate::runtime::PassResult;

pub async fn pass(state: Arc<State>, identity: AwsIdentity) -> PassResult {
    let Mode::Standalone(standalone) = &state.config.mode else {
        return Ok(None);
    };
    let (inventory, key) = (&state.inventory, standalone.pool());
    let account = state.cloud.account(&identity).await;
    let WantedGroups { pools, askers } = inventory.take_wanted_groups(&identity);
    let (Some(&trigger), Some(tracked)) = (pools.get(&key), inventory.pool(&key)) else {
        return Ok(None);
    };
    let source = &tracked.source;
    let read_at = state.clock.now();
    let find = state.tagged.take_find();
    let listed_at = find
        .as_ref()
        .filter(|find| find.extent == Extent::Complete)
        .map(|find| find.read_at);
    // A Retirement for an unknown instance is rejected on a listing, so its asker waits for one.
    let is_answered = |asker: &InstanceKey| {
        listed_at.is_some()
            || tracked
                .snapshot
                .as_ref()
                .is_some_and(|snapshot| snapshot.knows(&asker.id))
    };
    let (mut askers, mut still_asking): (BTreeSet<_>, BTreeSet<_>) =
        askers.into_iter().partition(is_answered);
    if listed_at.is_none()
        && (!still_asking.is_empty()
            || is_listing_due(&tracked, state.config.resync_period(), read_at))
    {
        state.tagged.set_trigger(trigger);
        state.wakes.on(Change::Newcomer(&identity));
    }
    if find.is_none() && tracked.snapshot.is_none() {
        inventory.end_group_read(&identity, &BTreeSet::new(), still_asking);
        return Ok(None);
    }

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
                .read(find.as_ref())
                .await
                .map_err(|failure| (GroupProblem::Unreadable(failure.clone()), failure))
        }
        None => Err((
            GroupProblem::NodesUnlisted,
            Failure::new(Class::Conflict, "the Nodes have not been listed yet"),
        )),
    };
    match read {
        Ok((mut groups, disowned)) => {
            let settings = state.scopes.of_pool(&key).map(|scope| scope.settings);
            if settings.is_some_and(|settings| capacity::is_needed(&settings)) {
                let previous = tracked.snapshot.as_deref();
                let described = match capacity::denial(previous) {
                    Some(denial) if listed_at.is_none() => Err(denial),
                    _ => describe(account.as_ref(), &groups).await,
                };
                let read = CapacityRead {
                    described,
                    read_at,
                    listed_at: listed_at.max(tracked.members_read_at),
                    previous,
                };
                capacity::add(&mut groups, &read);
            }
            let names = groups.iter().map(|(group, _)| group.name.clone()).collect();
            askers.extend(inventory.store_groups(
                &key,
                source,
                GroupRead {
                    groups,
                    disowned,
                    failure: None,
                    read_at,
                    trigger,
                },
            ));
            inventory.update(&key, source, |tracked| {
                tracked.group_names = Some(names);
                tracked.account = account.id();
                tracked.members_read_at = tracked.members_read_at.max(listed_at);
            });
            inventory.end_group_read(&identity, &askers, still_asking);
            Ok(None)
        }
        Err((problem, failure)) => {
            if let Some(find) = find {
                state.tagged.offer(find);
            }
            still_asking.append(&mut askers);
            inventory.fail_groups(&key, source, problem, trigger);
            inventory.end_group_read(&identity, &BTreeSet::new(), still_asking);
            Err(failure)
        }
    }
}

/// Drains wait for the members, so this gets little time.
async fn describe(account: &dyn Account, listing: &GroupListing) -> Fallible<GroupListing> {
    let mut names = Vec::from_iter(listing.iter().map(|(group, _)| group.name.clone()));
    names.retain(|name| name != NO_GROUP);
    let answers = in_time(Duration::from_secs(2), account.groups(&names)).await??;
    Ok(answers
        .into_iter()
        .map(|answer| (answer.group, answer.listed))
        .collect())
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
    /// Without a find, only the known members are asked about. Also gives those that have lost their tag.
    async fn read(&self, find: Option<&Find>) -> Fallible<(GroupListing, BTreeSet<InstanceId>)> {
        let earlier = self.state.tagged.listing();
        if let (None, Some(previous)) = (find, self.previous) {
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
            return Ok((self.groups(known, &memberships), BTreeSet::new()));
        }

        let mut instances = BTreeMap::new();
        if find.is_none_or(|find| find.extent == Extent::Partial) {
            instances.clone_from(&earlier.instances);
        }
        instances.extend(find.into_iter().flat_map(|find| find.instances.clone()));
        let listed_at = find.map(|find| find.read_at).unwrap_or_default();
        let untagged =
            standalone::keep_known(&mut instances, &earlier.instances, self.previous, listed_at);
        let memberships = self
            .memberships(instances.keys().cloned().collect())
            .await?;
        let groups = self.groups(instances.iter(), &memberships);
        for member in groups.iter().flat_map(|(_, members)| members) {
            if let Some(find) = find
                && let Some(instance) = find.instances.get(&member.id)
            {
                let key = InstanceKey::new(&self.standalone.namespace, &member.id);
                self.state
                    .inventory
                    .store_listed(&key, instance, find.read_at);
            }
        }
        let group_names = memberships
            .into_iter()
            .map(|(id, (group, _))| (id, group))
            .collect();
        self.state.tagged.store(TagListing {
            instances,
            groups: group_names,
        });
        Ok((groups, untagged))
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
        instances: impl Iterator<Item = (&'a InstanceId, &'a Arc<Instance>)>,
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
