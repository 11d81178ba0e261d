//! Reads what a pool's rollout depends on: its launch template, its refreshes, and what its spec looks up.

use std::sync::Arc;

use crate::agent::state::State;
use crate::aws::Account;
use crate::model::facts::known::Known;
use crate::model::facts::launch_template::LaunchFacts;
use crate::model::facts::scope::{Pool, Scope};
use crate::model::facts::tracked_pool::{Locator, TrackedPool};
use crate::model::failure::Fallible;
use crate::model::ids::Key;
use crate::plan::pool::full::{ignition, lookup};
use crate::plan::reads::launch;
use crate::runtime::PassResult;

pub async fn pass(state: Arc<State>, key: Key) -> PassResult {
    let (Some(tracked), Some(scope)) = (state.inventory.pool(&key), state.scopes.of_pool(&key))
    else {
        return Ok(None);
    };
    let Some(pool) = scope.pool() else {
        return Ok(None);
    };
    let account = state.cloud.account(&tracked.source.aws_identity).await;
    match read(&state, account.as_ref(), &tracked, &scope, pool).await {
        Ok((facts, rest)) => {
            state.inventory.update(&key, &tracked.source, |tracked| {
                tracked.launch = Some(Arc::new(launch::after_read(
                    tracked.launch.as_deref(),
                    facts,
                )));
                tracked.launch_failure = None;
            });
            rest.map(|()| None)
        }
        Err(failure) => {
            state.inventory.update(&key, &tracked.source, |tracked| {
                tracked.launch_failure = Some(failure.to_string())
            });
            Err(failure)
        }
    }
}

/// Join tokens need only the template. So the other parts fail by themselves, with the failure that calls for a retry.
async fn read(
    state: &State,
    account: &dyn Account,
    tracked: &TrackedPool,
    scope: &Scope,
    pool: &Pool,
) -> Fallible<(LaunchFacts, Fallible)> {
    let mut facts = LaunchFacts {
        read_at: state.clock.now(),
        ..LaunchFacts::default()
    };
    let known = tracked.launch.as_deref();
    let name = match &tracked.source.locator {
        Locator::Group(name) => name,
        Locator::Tagged => return Ok((facts, Ok(()))),
        Locator::NodeGroup(name) => {
            facts.refreshes = account
                .updates(
                    &tracked.source.aws_name,
                    name,
                    known.map_or(&[], |known| &known.refreshes),
                )
                .await?;
            return Ok((facts, Ok(())));
        }
    };

    // In this order, so that the refresh which CAPA starts with a new version is never missed.
    facts.template = account
        .template(
            name,
            launch::reusable(tracked, pool.operator),
            launch::versions_to_read(pool.operator),
        )
        .await?;
    let mut rest = Ok(());
    match account.refreshes(name).await {
        Ok(refreshes) => facts.refreshes = refreshes,
        Err(failure) => {
            facts.refreshes = known
                .map(|known| known.refreshes.clone())
                .unwrap_or_default();
            facts.refreshes_failure = Some(failure.to_string());
            rest = Err(failure);
        }
    }

    let cluster = state.management.cluster_defaults(scope);
    if pool.operator.is_or_will_be_us()
        && let Some(template) = &facts.template
        && let Some(object) = ignition::object_of(&template.latest, name, cluster.bucket.as_ref())
    {
        facts.object_written = match account.object_written(&object).await {
            Ok(Some(at)) => Known::Present(at),
            Ok(None) => Known::Absent,
            Err(failure) => {
                facts.object_denial = failure.is_iam_denial().then(|| failure.to_string());
                Known::Unknown
            }
        };
    }
    if pool.operator.is_or_will_be_us()
        && let Ok(spec) = &pool.infra.spec
        && let Ok(query) = lookup::query(spec, &pool.machine_pool, &cluster)
    {
        let in_use = facts
            .template
            .as_ref()
            .and_then(|template| template.latest.image.as_deref());
        let answer = account.look_up(&query, in_use).await;
        let found = launch::after_lookup(known, &query, &answer);
        facts.lookup = Some((query, found));
        if let Err(failure) = answer
            && failure.is_transient()
        {
            rest = Err(failure);
        }
    }
    Ok((facts, rest))
}
