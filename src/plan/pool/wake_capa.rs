//! Wakes CAPA for what it does not watch: a group's members, and the bootstrap Secret.

use std::collections::BTreeSet;

use crate::model::api::names::capa;
use crate::model::facts::pool_spec::Bootstrap;
use crate::model::facts::pool_view::PoolView;
use crate::model::ids::InstanceId;
use crate::model::text::digest;
use crate::model::time::secs;
use crate::plan::wake::Wake;
use crate::plan::{Plan, wake};

pub fn plan(view: &PoolView, plan: &mut Plan) {
    let infra = &view.pool.infra;
    let Some(snapshot) = &view.snapshot else {
        return;
    };
    // CAPA would drop the draining instance from the list, and Cluster API would then delete its Node.
    if !view.unlisted_draining.is_empty() || view.pool.operator.keeps_capa_paused() {
        return;
    }
    let members: BTreeSet<InstanceId> = snapshot
        .listed()
        .map(|member| member.reported.id.clone())
        .collect();
    let unapplied = unapplied_bootstrap(view);
    if members == infra.listed && unapplied.is_none() {
        return;
    }

    let mut state: String = members
        .iter()
        .chain(&infra.listed)
        .map(InstanceId::as_str)
        .collect();
    if let Some(bootstrap) = unapplied {
        state.push_str(&bootstrap.hash);
    }
    let is_running = infra.meta.has_finalizer(capa::POOL_FINALIZER)
        || infra.meta.has_finalizer(capa::MANAGED_POOL_FINALIZER);
    let wake = Wake {
        target: infra.target(),
        object: &infra.meta,
        state: &digest(state),
        behind: is_running,
        debounce: secs(1),
    };
    wake::plan(&wake, "its providerIDList or user data is behind", plan);
}

/// A rotated join token would otherwise wait for CAPA's resync.
fn unapplied_bootstrap(view: &PoolView) -> Option<&Bootstrap> {
    let wanted = view.bootstrap.present()?;
    let latest = &view.template()?.latest;
    let hash = latest
        .tags
        .get(capa::BOOTSTRAP_HASH)
        .unwrap_or(&latest.user_data_hash);
    let differs = *hash != wanted.hash || latest.secret().is_some_and(|held| held != wanted.secret);
    differs.then_some(wanted)
}
