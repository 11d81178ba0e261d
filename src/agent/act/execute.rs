//! Carries out plans.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use crate::agent::state::State;
use crate::agent::state::inventory::Trigger;
use crate::agent::state::setbacks::Call;
use crate::model::action::{Action, AwsWrite, ObjectWrite, WorkloadWrite};
use crate::model::facts::scope::{PoolStage, Scope};
use crate::model::facts::troubles::DeniedCall;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::Key;
use crate::model::lane::{Calls, Lane};
use crate::plan::{Plan, Step};
use crate::runtime::{Lanes, PassResult, Priority};
use crate::telemetry::metrics;

/// All steps at once, and waits for them: one that fails stops no other.
pub async fn execute(
    state: &State,
    steps: &[Step],
    scope: &Scope,
    subject: &(dyn Display + Sync),
    priority: Priority,
) -> Vec<Fallible> {
    join_all(steps.iter().map(|step| async move {
        write(state, &step.action, scope, priority).await?;
        log(state, step, subject);
        Ok(())
    }))
    .await
}

/// Starts the plan's steps lane by lane, and does not wait. `send` makes one lane's calls, and fails if they need a retry.
pub fn dispatch<K, F>(
    lanes: &Arc<Lanes<K>>,
    key: &K,
    seen: &Calls,
    plan: &mut Plan,
    send: impl Fn(Vec<Step>) -> F,
) where
    K: Clone + Ord + Display + Send + Sync + 'static,
    F: Future<Output = Fallible> + Send + 'static,
{
    let mut by_lane: BTreeMap<Lane, Vec<Step>> = BTreeMap::new();
    for step in plan.steps.drain(..) {
        // Most lanes have one step, and a burst has thousands of lanes.
        let steps = by_lane.entry(Lane::of(&step.action));
        steps.or_insert_with(|| Vec::with_capacity(1)).push(step);
    }
    for (lane, steps) in by_lane {
        if let Some(retry_at) = lanes.start(key, lane, seen, Box::pin(send(steps))) {
            plan.wake_at(retry_at);
        }
    }
}

/// For a plan that writes only to the management cluster.
pub async fn execute_on_objects(
    state: &State,
    plan: &Plan,
    subject: &(dyn Display + Sync),
) -> PassResult {
    let writes = plan.steps.iter().map(|step| async move {
        if let Action::Object(write) = &step.action {
            state.management.write(write, Priority::Tidying).await?;
            log(state, step, subject);
        }
        Ok(())
    });
    conclude(state, plan, join_all(writes).await)
}

/// The first failure, or else when the plan wants to run again.
pub fn conclude(
    state: &State,
    plan: &Plan,
    results: impl IntoIterator<Item = Fallible>,
) -> PassResult {
    for result in results {
        result?;
    }
    Ok(plan
        .wake
        .map(|wake| (wake - state.clock.now()).to_std() + Duration::from_millis(1)))
}

async fn write(state: &State, action: &Action, scope: &Scope, priority: Priority) -> Fallible {
    match action {
        // Boxed, so that each of a burst's evictions waits in little memory.
        Action::Object(write) => Box::pin(state.management.write(write, priority)).await,
        Action::Aws(write) => Box::pin(write_aws(state, write, scope)).await,
        Action::Workload(write) => {
            let Some(workload) = state.clusters.connect(scope) else {
                return Err(Failure::new(Class::Unavailable, "the Cluster is gone"));
            };
            workload
                .write(
                    write,
                    if action.is_cordon() {
                        Priority::First
                    } else {
                        priority
                    },
                )
                .await?;
            state.damper.add();
            match write {
                WorkloadWrite::Surge { .. } => {
                    metrics().surges.with_label_values(&["Started"]).inc()
                }
                WorkloadWrite::PutBack(_) => metrics().surges.with_label_values(&["PutBack"]).inc(),
                _ => {}
            }
            Ok(())
        }
    }
}

fn log(state: &State, step: &Step, subject: &dyn Display) {
    let is_routine = matches!(
        step.action,
        Action::Object(ObjectWrite::Edit(..) | ObjectWrite::PatchStatus { .. })
            | Action::Aws(AwsWrite::Heartbeat(_))
            | Action::Workload(WorkloadWrite::Evict { .. })
    );
    if state.config.dry_run {
        tracing::info!(%subject, reason = step.reason, "dry run: would {}", step.action);
    } else if is_routine {
        tracing::debug!(%subject, reason = step.reason, "{}", step.action);
    } else {
        tracing::info!(%subject, reason = step.reason, "{}", step.action);
    }
}

async fn write_aws(state: &State, write: &AwsWrite, scope: &Scope) -> Fallible {
    let identity = scope
        .aws_identity
        .as_ref()
        .map_err(|error| Failure::new(Class::Denied, error))?;
    if write.ends_instances_by_choice()
        && scope.stage == PoolStage::Active
        && let Some(pool) = scope.pool()
    {
        confirm_free(state, scope, &pool.machine_pool.meta.key).await?;
    }
    let began = state.clock.now();
    let result = state.cloud.account(identity).await.write(write).await;
    // The wait may have ended, or be yet to begin.
    if matches!(write, AwsWrite::Complete(..))
        && result
            .as_ref()
            .is_err_and(|failure| failure.class == Class::Gone)
        && let Some(pool) = scope.pool_key()
    {
        state.inventory.want_groups(&pool, Trigger::Event, None);
    }
    let call = match write {
        AwsWrite::Complete(action, _) => Some((DeniedCall::Completion, Some(action.group.clone()))),
        AwsWrite::Heartbeat(action) => Some((DeniedCall::Heartbeat, Some(action.group.clone()))),
        AwsWrite::Terminate { .. } => Some((DeniedCall::Termination, None)),
        _ => None,
    };
    if let Some((pool, (kind, group))) = scope.pool_key().zip(call) {
        state.setbacks.note_answer(
            Call { pool, kind, group },
            &result,
            began,
            state.clock.now(),
        );
    }
    let action = match write {
        AwsWrite::Heartbeat(_) => "heartbeat".to_owned(),
        AwsWrite::Complete(_, result) => result.as_str().to_lowercase(),
        _ => return result,
    };
    let outcome = result
        .as_ref()
        .err()
        .map_or("ok", |failure| failure.class.label());
    metrics()
        .lifecycle_actions
        .with_label_values(&[action.as_str(), outcome])
        .inc();
    result
}

/// Watches of different kinds are not in step. A Machine that goes with its pool or namespace, or in a move,
/// can show as deleted before the reason does, and would pass for a person's order.
async fn confirm_free(state: &State, scope: &Scope, pool: &Key) -> Fallible {
    let management = &state.management;
    let namespace = Key::global(&pool.namespace);
    let (machine_pool, cluster, namespace) = futures::try_join!(
        management.fresh(&management.machine_pools, pool),
        management.fresh(&management.clusters, &scope.cluster_key),
        management.fresh(&management.namespaces, &namespace)
    )?;
    let all_exist = machine_pool.is_some() && cluster.is_some() && namespace.is_some();
    if all_exist
        && state
            .scopes
            .of_pool(pool)
            .is_some_and(|scope| scope.is_free())
    {
        return Ok(());
    }
    Err(Failure::new(
        Class::Conflict,
        "the pool has just been paused or deleted",
    ))
}
