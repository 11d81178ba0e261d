//! Carries out plans.

use std::fmt::Display;
use std::time::Duration;

use crate::agent::Agent;
use crate::model::action::{Action, AwsWrite, ObjectWrite, WorkloadWrite};
use crate::model::facts::scope::Scope;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::Key;
use crate::model::provision::Provision;
use crate::plan::{Plan, Step};
use crate::runtime::{PassResult, Priority};
use crate::telemetry::metrics;

impl Agent {
    /// All steps at once: one that fails stops no other.
    pub async fn execute(
        &self,
        plan: &Plan,
        scope: &Scope,
        subject: &(dyn Display + Sync),
        priority: Priority,
    ) -> Vec<Fallible> {
        futures::future::join_all(
            plan.steps
                .iter()
                .map(|step| self.step(step, scope, subject, priority)),
        )
        .await
    }

    /// For a plan that writes only to the management cluster.
    pub async fn execute_on_objects(
        &self,
        plan: &Plan,
        subject: &(dyn Display + Sync),
    ) -> PassResult {
        let writes = plan.steps.iter().map(|step| async move {
            let Action::Object(write) = &step.action else {
                return Ok(());
            };
            self.management
                .write(write, Priority::Tidying)
                .await
                .inspect(|()| self.log(step, subject))
        });
        self.conclude(plan, futures::future::join_all(writes).await)
    }

    async fn step(
        &self,
        step: &Step,
        scope: &Scope,
        subject: &(dyn Display + Sync),
        priority: Priority,
    ) -> Fallible {
        let result = match &step.action {
            // Boxed, so that each of a burst's evictions waits in little memory.
            Action::Object(write) => Box::pin(self.management.write(write, priority)).await,
            Action::Workload(write) => {
                let workload = self
                    .workload(scope)
                    .ok_or_else(|| Failure::new(Class::Unavailable, "the Cluster is gone"))?;
                let cordons =
                    matches!(write, WorkloadWrite::EditNode(edit) if edit.cordoned == Some(true));
                workload
                    .write(write, if cordons { Priority::First } else { priority })
                    .await
                    .inspect(|()| self.damper.add())
            }
            Action::Aws(write) => Box::pin(self.write_aws(write, scope)).await,
        };
        if result.is_ok() {
            self.log(step, subject);
        }
        result
    }

    pub fn log(&self, step: &Step, subject: &dyn Display) {
        let routine = matches!(
            step.action,
            Action::Object(ObjectWrite::Edit(..) | ObjectWrite::PatchStatus { .. })
                | Action::Aws(AwsWrite::Heartbeat(_))
                | Action::Workload(WorkloadWrite::Evict { .. })
        );
        match (self.config.dry_run, routine) {
            (true, _) => {
                tracing::info!(%subject, reason = step.reason, "dry run: would {}", step.action)
            }
            (false, true) => tracing::debug!(%subject, reason = step.reason, "{}", step.action),
            (false, false) => tracing::info!(%subject, reason = step.reason, "{}", step.action),
        }
    }

    async fn write_aws(&self, write: &AwsWrite, scope: &Scope) -> Fallible {
        let aws_identity = scope
            .aws_identity
            .as_ref()
            .map_err(|error| Failure::new(Class::Denied, error))?;
        if matches!(write, AwsWrite::Terminate { .. })
            || matches!(write, AwsWrite::Provision(write) if matches!(**write, Provision::StartRefresh { .. }))
        {
            self.confirm_free(scope).await?;
        }
        let result = self.cloud.account(aws_identity).await.write(write).await;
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
    async fn confirm_free(&self, scope: &Scope) -> Fallible {
        let Some(pool) = scope
            .pool_key()
            .filter(|_| self.config.standalone.is_none())
        else {
            return Ok(());
        };
        let (management, namespace) = (&self.management, Key::global(&pool.namespace));
        let (machine_pool, cluster, namespace) = futures::try_join!(
            management.fresh(&management.machine_pools, &pool),
            management.fresh(&management.clusters, &scope.cluster_key),
            management.fresh(&management.namespaces, &namespace),
        )?;
        let all_there = machine_pool.is_some() && cluster.is_some() && namespace.is_some();
        match all_there && self.pool_scope(&pool).is_some_and(|scope| scope.is_free()) {
            true => Ok(()),
            false => Err(Failure::new(
                Class::Conflict,
                "the pool has just been paused or deleted",
            )),
        }
    }

    /// The first failure, or else when the plan wants to run again.
    pub fn conclude(&self, plan: &Plan, results: Vec<Fallible>) -> PassResult {
        results.into_iter().collect::<Fallible>()?;
        Ok(plan
            .wake
            .map(|wake| (wake - self.now()).to_std() + Duration::from_millis(1)))
    }
}
