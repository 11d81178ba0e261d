//! Follows one kind for a command.

use std::sync::Arc;

use anyhow::Context;
use tokio::sync::Notify;

use crate::k8s::api::{Api, Filter};
use crate::k8s::kinds::Kind;
use crate::k8s::store::{Object, Store};
use crate::runtime::Task;

/// A listed store that signals each change.
pub async fn follow<T: Object>(
    api: &Api,
    kind: Kind,
    filter: Filter,
    changed: &Arc<Notify>,
) -> anyhow::Result<(Arc<Store<T>>, Task)> {
    let (store, changed) = (Store::new(kind), changed.clone());
    store.on_change(move |_, _| changed.notify_one());
    let task = Task::spawn(store.clone().keep(api.clone(), filter));
    let failure = store
        .health
        .subscribe()
        .wait_for(|health| *health != Default::default())
        .await?
        .failure
        .clone();
    failure
        .map_or(Ok((store, task)), Err)
        .context("cannot read poolwarden's objects (is it installed, and may you list them? try --namespace)")
}
