//! Finds whose the instance in a notice is.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::agent::state::State;
use crate::agent::views::instance::instance_view;
use crate::agent::wakes::Change;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::notice::Notice;
use crate::model::facts::tracked_pool::TrackedPool;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::Time;
use crate::plan::message::notice;

/// How long a message is held, well within SQS's default visibility timeout. After that it comes back by itself.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// A message that is most likely another's is held no longer than this, because its owner may be waiting for it.
const SHORT_SEARCH: Duration = Duration::from_secs(2);

pub fn pools_with_group(state: &State, notice: &Notice, group: &str) -> Vec<Key> {
    let pools = state
        .inventory
        .pools_where(|_, tracked| notice::is_about_pool(notice, group, tracked));
    pools.into_keys().collect()
}

/// Every namespace with a claim on the instance gets the notice, so none can take it from another.
pub async fn known_owners(state: &State, notice: &Notice, id: &InstanceId) -> Vec<InstanceView> {
    let management = &state.management;
    let mut namespaces = BTreeSet::from_iter(state.inventory.home(id).map(|pool| pool.namespace));
    for aws in management.aws_machines.find(id.as_str()) {
        namespaces.insert(aws.meta.key.namespace.clone());
    }
    for machine in management.machines.find(id.as_str()) {
        namespaces.insert(machine.meta.key.namespace.clone());
    }
    namespaces.extend(state.retirements.namespaces_of(id));

    let mut owners = Vec::new();
    for namespace in namespaces {
        if let Some(view) = instance_view(state, &InstanceKey::new(&namespace, id))
            && is_from_its_account(state, notice, &view).await
        {
            owners.push(view);
        }
    }
    owners
}

async fn is_from_its_account(state: &State, notice: &Notice, view: &InstanceView) -> bool {
    if let Some(tracked) = state
        .inventory
        .of_instance(&view.scope, &view.key.id)
        .tracked
    {
        return tracked.may_concern(notice);
    }
    let Some(identity) = notice::identity_to_compare(&view.scope) else {
        return false;
    };
    notice.is_from(
        state.cloud.account(identity).await.id().as_deref(),
        &identity.region,
    )
}

/// Has the pools read that may have members which they have not shown, and waits for that or for `is_found`. Says whether either came in time.
pub async fn search(
    state: &State,
    notice: &Notice,
    received: Time,
    patience: Duration,
    is_found: impl Fn() -> bool,
) -> bool {
    let search = async {
        let mut has_asked = false;
        loop {
            let next_read = state.inventory.next_group_read();
            let behind = state
                .inventory
                .pools_where(|_, tracked| notice::outdates(notice, received, tracked));
            if behind.is_empty() || is_found() {
                return;
            }
            if !has_asked {
                for tracked in behind.values() {
                    state
                        .wakes
                        .on(Change::Stranger(&tracked.source.aws_identity));
                }
                has_asked = true;
            }
            next_read.await;
        }
    };
    tokio::time::timeout(patience, search).await.is_ok()
}

/// The instance's owners, after a short search if it has none. `None` if a pool that may have it cannot be read.
pub async fn find_owners(
    state: &State,
    notice: &Notice,
    id: &InstanceId,
    received: Time,
) -> Option<Vec<InstanceView>> {
    let owners = known_owners(state, notice, id).await;
    if !owners.is_empty() {
        return Some(owners);
    }
    let is_blind = |_: &Key, tracked: &TrackedPool| {
        notice::outdates(notice, received, tracked)
            && (tracked.members_read_at.is_none()
                || tracked.group_problem.is_some()
                || state.tagged.failure().is_some())
    };
    let is_found = || state.inventory.home(id).is_some();
    let mut is_settled = search(state, notice, received, SHORT_SEARCH, is_found).await
        || state.inventory.pools_where(is_blind).is_empty();
    if !is_settled {
        is_settled = search(state, notice, received, PATIENCE - SHORT_SEARCH, is_found).await;
    }
    let owners = known_owners(state, notice, id).await;
    (is_settled || !owners.is_empty()).then_some(owners)
}

/// Notes the warning that came for a member before any read showed it.
pub fn recall_warning(state: &State, key: &InstanceKey) {
    if let Some(pool) = state
        .inventory
        .home(&key.id)
        .filter(|pool| pool.namespace == key.namespace)
        && let Some((notice, received)) = state.strangers.take(&key.id)
        && state
            .inventory
            .pool(&pool)
            .is_some_and(|tracked| tracked.may_concern(&notice))
        && let Some(view) = instance_view(state, key).filter(|view| !view.is_gone())
    {
        for (_, cause) in notice::causes(&notice, received) {
            state.retirements.note(&view, cause);
        }
    }
}
