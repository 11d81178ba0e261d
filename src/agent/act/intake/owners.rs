//! Finds whose the instance in a notice is.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::agent::state::State;
use crate::agent::views::instance::instance_view;
use crate::agent::wakes::Change;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::notice::Notice;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::Time;
use crate::plan::message::notice;

/// How long a message is held, well within SQS's default visibility timeout. After that it comes back by itself.
pub const PATIENCE: Duration = Duration::from_secs(10);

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

/// The instance's owners, or none once every pool's read is newer than the notice. `None` if that takes too long.
pub async fn find_owners(
    state: &State,
    notice: &Notice,
    id: &InstanceId,
    received: Time,
) -> Option<Vec<InstanceView>> {
    let search = async {
        let mut has_asked = false;
        loop {
            let next_read = state.inventory.next_group_read();
            let mut behind = BTreeSet::new();
            for tracked in state
                .inventory
                .pools_where(|_, tracked| notice::outdates(notice, received, tracked))
                .values()
            {
                behind.insert(tracked.source.aws_identity.clone());
            }
            let owners = known_owners(state, notice, id).await;
            if !owners.is_empty() || behind.is_empty() {
                return owners;
            }
            if !has_asked {
                for identity in &behind {
                    state.wakes.on(Change::Stranger(identity));
                }
                has_asked = true;
            }
            next_read.await;
        }
    };
    tokio::time::timeout(PATIENCE, search).await.ok()
}
