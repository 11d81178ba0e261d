//! The loop of a pool.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::agent::Agent;
use crate::agent::read::launch_templates::SecretWatch;
use crate::agent::state::snapshot::pool_term;
use crate::model::action::{Action, AwsWrite, ObjectWrite};
use crate::model::api::names::{self, capi};
use crate::model::api::policy::Settings;
use crate::model::api::policy_status::PoolReport;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::known::Known;
use crate::model::facts::scope::{Pairing, PoolStage, Scope};
use crate::model::facts::workload::Readiness;
use crate::model::failure::{Class, Fallible, unless_gone};
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::time::{Time, mins};
use crate::plan::pool::view::PoolView;
use crate::plan::pool::{self, ownership};
use crate::plan::{Plan, Step};
use crate::runtime::{PassResult, Priority};

/// The parts of a scope that its instances' plans depend on.
type Bearing = (
    PoolStage,
    bool,
    Arc<Settings>,
    Result<AwsIdentity, String>,
    Option<Pairing>,
);

#[derive(Default)]
pub struct Memory {
    bearing: Option<Bearing>,
    pub report: Option<PoolReport>,
    injections: Vec<Time>,
    /// The replica count, and when it was first seen.
    replicas: Option<(Option<i32>, Time)>,
    pub secret: Option<SecretWatch>,
}

impl Agent {
    /// Says whether the pool's instances need planning again.
    pub fn remember_scope(&self, key: &Key, scope: Option<&Scope>) -> bool {
        let mut pools = self.pools.lock();
        let Some(scope) = scope else {
            return pools.remove(key).is_some();
        };
        let bearing = Some((
            scope.stage,
            scope.paused,
            scope.settings.clone(),
            scope.aws_identity.clone(),
            scope.pool.as_ref().map(|pool| pool.pairing),
        ));
        std::mem::replace(
            &mut pools.entry(key.clone()).or_default().bearing,
            bearing.clone(),
        ) != bearing
    }

    /// Also says whether everything has been tried once, so that a report would be worth writing.
    fn pool_view(&self, key: &Key) -> Option<(PoolView, bool)> {
        let scope = self.pool_scope(key)?;
        let pool = scope.pool.clone().filter(|pool| {
            scope.stage != PoolStage::Orphaned
                || pool.infra.meta.has(names::POLICY)
                || pool.infra.is_held()
        })?;
        let tracked = self.fleet.state.lock().tracked(&scope).cloned();
        let snapshot = tracked
            .as_ref()
            .and_then(|tracked| tracked.snapshot.clone());
        let (term, now) = (pool_term(key), self.now());
        let (aws_machines, machines) = (
            self.management.aws_machines.find(&term),
            self.management.machines.find(&term),
        );
        let referenced: BTreeSet<&str> = machines
            .iter()
            .map(|machine| machine.infrastructure.name.as_str())
            .collect();
        let marked = machines.iter().filter(|machine| {
            machine.meta.has(capi::DELETE_MACHINE) && !machine.meta.is_paused_by_user()
        });
        let open_retirements = self
            .management
            .retirements
            .find(&term)
            .iter()
            .filter(|stored| !stored.record.is_finished())
            .count();
        let workload = self.workload(&scope);
        // Before the Nodes are counted, or half a list could pass for the whole.
        let nodes_listed = workload
            .as_ref()
            .is_none_or(|workload| workload.nodes.health.borrow().listed_at.is_some());
        let listed = |id| {
            snapshot.as_deref().is_none_or(|snapshot: &GroupSnapshot| {
                snapshot
                    .members
                    .get(id)
                    .is_some_and(|member| !member.reported.lifecycle.stage.is_warm())
            })
        };
        let unlisted = pool
            .infra
            .listed
            .iter()
            .filter(|id| !listed(id))
            .filter_map(|id| self.view(&InstanceKey::new(&key.namespace, id)));
        let members = || snapshot.iter().flat_map(|snapshot| snapshot.members.keys());
        let is_ready = |id: &&InstanceId| {
            workload
                .iter()
                .flat_map(|workload| workload.nodes.find(id.as_str()))
                .any(|node| node.readiness == Readiness::Ready)
        };
        let instance_reads = {
            let fleet = self.fleet.state.lock();
            members()
                .filter_map(|id| {
                    Some((
                        id.clone(),
                        fleet
                            .instance_reads
                            .get(&InstanceKey::new(&key.namespace, id))?
                            .clone(),
                    ))
                })
                .collect()
        };
        let bootstrap = self.bootstrap(&pool);
        let injections = self.pools.lock().get(key).map_or(0, |memory| {
            memory
                .injections
                .iter()
                .filter(|at| now - **at < mins(60))
                .count() as u32
        });
        let replicas_seen_at = self.pools.lock().get_mut(key).map_or(now, |memory| {
            memory
                .replicas
                .take_if(|(replicas, _)| *replicas != pool.machine_pool.replicas);
            memory
                .replicas
                .get_or_insert((pool.machine_pool.replicas, now))
                .1
        });
        let view = PoolView {
            replicas_seen_at,
            cluster: self.cluster_defaults(&scope),
            launch: tracked.as_ref().and_then(|tracked| tracked.launch.clone()),
            launch_failure: tracked
                .as_ref()
                .and_then(|tracked| tracked.launch_failure.clone()),
            write_refusal: tracked
                .as_ref()
                .and_then(|tracked| tracked.write_refusal.clone()),
            ready: members().filter(is_ready).cloned().collect(),
            instance_reads,
            bootstrap,
            injections,
            group_failure: tracked
                .as_ref()
                .and_then(|tracked| tracked.group_failure.clone()),
            hooks: tracked.as_ref().and_then(|tracked| tracked.hooks.clone()),
            hook_refusal: tracked.as_ref().and_then(|tracked| {
                tracked
                    .hook_refusal
                    .clone()
                    .or_else(|| tracked.hooks_failure.clone())
            }),
            written_at: tracked
                .as_ref()
                .map(|tracked| tracked.written_at)
                .unwrap_or_default(),
            queues: self.config.queues.clone(),
            workload_failure: workload.as_ref().and_then(|workload| workload.failure()),
            ready_machines: machines.iter().filter(|machine| machine.ready).count() as i32,
            paired: aws_machines
                .iter()
                .filter(|aws| referenced.contains(aws.meta.key.name.as_str()))
                .filter_map(|aws| aws.instance.clone())
                .collect(),
            leftovers: aws_machines.iter().filter(|aws| aws.is_ours()).count()
                + machines
                    .iter()
                    .filter(|machine| machine.has_our_hooks())
                    .count()
                + open_retirements,
            marked_for_deletion: marked
                .filter_map(|machine| Some(self.instance_of(machine)?.id))
                .collect(),
            unlisted_draining: unlisted
                .filter(|view| {
                    let done = view.record.as_ref().is_some_and(|record| {
                        record.is_finished() || record.status.drained_at.is_some()
                    });
                    view.is_ours() && view.node != Known::Absent && !view.is_down() && !done
                })
                .map(|view| view.key.id)
                .collect(),
            snapshot: snapshot.clone(),
            scope,
            pool,
        };
        let aws_tried = view.scope.aws_identity.is_err()
            || view.group_failure.is_some()
            || ((view.hooks.is_some() || view.hook_refusal.is_some())
                && (view.launch.is_some() || view.launch_failure.is_some()));
        let cluster_tried = view.workload_failure.is_some() || nodes_listed;
        Some((view, aws_tried && cluster_tried))
    }

    /// What a new agent has yet to read would look like trouble, and replace the last agent's true report.
    fn first_report_is_early(&self, key: &Key, view: &PoolView, plan: &Plan) -> bool {
        let secret_failed = match self.pools.lock().get(key) {
            Some(memory) if memory.report.is_none() => {
                memory.secret.as_ref().is_some_and(SecretWatch::has_failed)
            }
            _ => return false,
        };
        let unread = plan
            .instances_to_read
            .iter()
            .any(|id| !view.instance_reads.contains_key(id));
        let awaits_instances =
            unread && !self.fleet.state.lock().instance_reads_failing(&view.scope);
        awaits_instances || (view.bootstrap == Known::Unknown && !secret_failed)
    }

    pub async fn pool_pass(&self, key: &Key) -> PassResult {
        let Some((view, settled)) = self.pool_view(key) else {
            let bare = self
                .pool_scope(key)
                .filter(|scope| !scope.paused)
                .and_then(|_| self.management.machine_pools.get(key));
            let Some(bare) = bare.filter(|pool| !pool.meta.is_paused_by_user()) else {
                return Ok(None);
            };
            return self
                .execute_on_objects(&ownership::without_infrastructure(&bare, self.now()), key)
                .await;
        };
        let (plan, report) = pool::plan(&view, self.now());
        let settled = settled && !self.first_report_is_early(key, &view, &plan);
        if let Some(memory) = self
            .pools
            .lock()
            .get_mut(key)
            .filter(|memory| settled && memory.report.as_ref() != Some(&report))
        {
            memory.report = Some(report);
            self.loops.policy.wake(&key.namespace);
        }
        self.want(plan.reads, &view.scope, None);
        plan.instances_to_read
            .iter()
            .for_each(|id| self.want_instance(&view.scope, &InstanceKey::new(&key.namespace, id)));
        let results = self
            .execute(&plan, &view.scope, key, Priority::Tidying)
            .await;
        let now = self.now();
        let mut provisions = plan
            .steps
            .iter()
            .zip(&results)
            .filter(|(step, _)| matches!(step.action, Action::Aws(AwsWrite::Provision(_))))
            .peekable();
        if provisions.peek().is_some() {
            let refusal = provisions.find_map(|(step, result)| {
                Some((
                    now,
                    format!("cannot {}: {}", step.action, result.as_ref().err()?),
                ))
            });
            refusal
                .iter()
                .filter(|(_, new)| {
                    view.write_refusal
                        .as_ref()
                        .is_none_or(|(_, old)| old != new)
                })
                .for_each(|(_, error)| tracing::warn!(pool = %key, error, "retrying"));
            self.fleet
                .state
                .lock()
                .pools
                .get_mut(key)
                .into_iter()
                .for_each(|tracked| tracked.write_refusal.clone_from(&refusal));
        }
        // The planner paces those retries, so that they hold up nothing else about the pool.
        let paced = |(step, result): (&Step, Fallible)| match step.action {
            Action::Aws(AwsWrite::Provision(_)) => Ok(()),
            _ => unless_gone(result).map(drop),
        };
        let results: Vec<Fallible> = plan.steps.iter().zip(results).map(paced).collect();
        let mut refusals = Vec::new();
        for (step, result) in plan
            .steps
            .iter()
            .zip(&results)
            .filter(|_| !self.config.dry_run)
        {
            match (&step.action, result) {
                (Action::Object(ObjectWrite::Apply { .. }), Ok(())) => self
                    .pools
                    .lock()
                    .get_mut(key)
                    .into_iter()
                    .for_each(|memory| {
                        memory.injections.retain(|at| now - *at < mins(60));
                        memory.injections.push(now);
                    }),
                (Action::Aws(AwsWrite::PutHook { hook, .. }), Err(failure))
                    if failure.class != Class::Unavailable =>
                {
                    refusals.push(format!("hook {}: {failure}", hook.name))
                }
                (Action::Aws(AwsWrite::DeleteHook { name, .. }), Err(failure))
                    if failure.class != Class::Unavailable =>
                {
                    refusals.push(format!("hook {name}: {failure}"))
                }
                // A call that got no answer may have landed too.
                (Action::Aws(_), _) => self.note_written(key),
                _ => {}
            }
        }
        if plan.steps.iter().any(|step| {
            matches!(
                step.action,
                Action::Aws(AwsWrite::PutHook { .. } | AwsWrite::DeleteHook { .. })
            )
        }) {
            let refusal = (!refusals.is_empty()).then(|| refusals.join("; "));
            self.fleet
                .state
                .lock()
                .pools
                .get_mut(key)
                .into_iter()
                .for_each(|tracked| tracked.hook_refusal.clone_from(&refusal));
        }
        let again = self.conclude(&plan, results)?;
        let polling =
            !view.unlisted_draining.is_empty() || view.scope.stage == PoolStage::Releasing;
        Ok(again
            .into_iter()
            .chain(polling.then_some(Duration::from_secs(1)))
            .min())
    }

    pub fn note_written(&self, pool: &Key) {
        self.fleet
            .state
            .lock()
            .pools
            .get_mut(pool)
            .into_iter()
            .for_each(|tracked| tracked.written_at = self.now());
        self.loops.describe.wake(pool);
        self.loops.launch.wake(pool);
        self.want_group(pool, false, None);
    }
}
