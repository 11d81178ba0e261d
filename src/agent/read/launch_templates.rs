//! Reads what a pool's rollout depends on: its launch template, its refreshes, and what its spec looks up.

use std::sync::Arc;

use crate::agent::state::State;
use crate::aws::Account;
use crate::model::facts::launch_template::LaunchFacts;
use crate::model::facts::scope::{Pool, Scope};
use crate::model::facts::tracked_pool::{Locator, TrackedPool};
use crate::model::failure::Fallible;
use crate::model::ids::Key;
use crate::plan::pool::full::lookup;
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
        Ok(facts) => {
            state.inventory.update(&key, &tracked.source, |tracked| {
                tracked.launch = Some(Arc::new(facts));
                tracked.launch_failure = None;
            });
            Ok(None)
        }
        Err(failure) => {
            state.inventory.update(&key, &tracked.source, |tracked| {
                tracked.launch_failure = Some(failure.to_string())
            });
            Err(failure)
        }
    }
}

async fn read(
    state: &State,
    account: &dyn Account,
    tracked: &TrackedPool,
    scope: &Scope,
    pool: &Pool,
) -> Fallible<LaunchFacts> {
    let mut facts = LaunchFacts {
        read_at: state.clock.now(),
        ..LaunchFacts::default()
    };
    let known = tracked.launch.as_deref();
    let name = match &tracked.source.locator {
        Locator::Group(name) => name,
        Locator::Tagged => return Ok(facts),
        Locator::NodeGroup(name) => {
            facts.refreshes = account
                .updates(
                    &tracked.source.aws_name,
                    name,
                    known.map_or(&[], |known| &known.refreshes),
                )
                .await?;
            return Ok(facts);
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
    facts.refreshes = account.refreshes(name).await?;

    if pool.operator.is_or_will_be_us()
        && let Ok(spec) = &pool.infra.spec
        && let Ok(query) = lookup::query(
            spec,
            &pool.machine_pool,
            &state.management.cluster_defaults(scope),
        )
    {
        let found = match account.look_up(&query).await {
            Err(failure) if failure.is_transient() => {
                return Err(failure);
            }
            other => other.map_err(|failure| failure.to_string()),
        };
        facts.lookup = Some((query, found));
    }
    Ok(facts)
}
