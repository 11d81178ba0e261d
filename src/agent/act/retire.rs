//! The loop that drains.

use std::sync::Arc;

use crate::agent::Agent;
use crate::agent::state::retirements::{Open, OpenRetirement};
use crate::model::action::{Action, AwsWrite, WorkloadWrite};
use crate::model::api::retirement::{CauseKind, Phase, Record, Status};
use crate::model::facts::drain_rule::RuleTerm;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::milestone::Milestone;
use crate::model::facts::workload::{Answer, Attempt};
use crate::model::failure::{Class, Detail, Fallible, unless_gone};
use crate::model::ids::{InstanceKey, Key};
use crate::model::time::Time;
use crate::plan::retire::evictions::Pods;
use crate::plan::retire::{self, Context};
use crate::plan::{Plan, Step};
use crate::runtime::{PassResult, Priority};

impl Agent {
    pub async fn retire_pass(&self, key: &InstanceKey) -> PassResult {
        let Some((view, plan, claims)) = self.decide(key) else {
            return Ok(None);
        };
        self.want(plan.reads, &view.scope, Some(key));
        let cordons = |step: &Step| matches!(&step.action, Action::Workload(WorkloadWrite::EditNode(edit)) if edit.cordoned == Some(true));
        if !plan.steps.iter().any(cordons)
            && self.cases.cordon_settled(&view.scope.cluster_key, &key.id)
        {
            self.wake_cases(&key.namespace, |phase| {
                matches!(phase, Phase::Pending | Phase::Cordoned)
            });
        }
        let status = view.record.as_ref().map(|record| &record.status);
        let priority = Priority::By(
            status
                .and_then(|status| status.deadline)
                .unwrap_or(Time::NEVER),
        );
        let results = self.execute(&plan, &view.scope, key, priority).await;
        for (step, result) in plan.steps.iter().zip(&results) {
            let failed = result
                .as_ref()
                .is_err_and(|failure| !matches!(failure.class, Class::Gone | Class::Conflict));
            match &step.action {
                Action::Aws(AwsWrite::Complete(..)) => self.tell(
                    if failed {
                        Milestone::CompletionFailed
                    } else {
                        Milestone::HookCompleted
                    },
                    &view,
                    &[],
                ),
                _ if failed && cordons(step) => self.tell(Milestone::CordonFailed, &view, &[]),
                _ => {}
            }
        }
        let mut results: Vec<Fallible> = plan
            .steps
            .iter()
            .zip(results)
            .map(|(step, result)| self.remember(key, &step.action, result))
            .collect();
        if let Some(workload) = self.workload(&view.scope).filter(|_| !claims.is_empty()) {
            results.push(
                workload
                    .volume_handles(&claims)
                    .await
                    .map(|handles| self.amend(key, |case| case.staying_volumes = Some(handles))),
            );
        }
        self.conclude(&plan, results)
    }

    /// Plans under the lock, so that two drains never take the same turn. Also gives the claims to look up.
    fn decide(&self, key: &InstanceKey) -> Option<(InstanceView, Plan, Vec<Key>)> {
        let mut open = self.cases.lock();
        let Some(mut view) = self.view_with(key, self.record_of(&open, key)) else {
            open.remove(key);
            return None;
        };
        let context = self.context(&open, &view);
        let decision = retire::plan(&view, &context, self.now());
        let staying = context
            .pods
            .iter()
            .flat_map(Pods::staying)
            .filter(|_| decision.look_up_volumes);
        let claims = staying
            .flat_map(|pod| pod.claims.iter().map(|claim| pod.meta.key.sibling(claim)))
            .collect();
        let Some(record) = decision
            .record
            .filter(|record| view.record.as_ref() != Some(record) || !record.is_finished())
        else {
            return Some((view, decision.plan, claims));
        };
        let before = view
            .record
            .take()
            .filter(|_| !decision.renewed)
            .unwrap_or_default();
        let case = self.draft(&mut open, key, record.clone(), decision.renewed);
        if case.pods.as_ref().map(|(node, _)| node) != decision.watch_pods_on.as_ref() {
            let woken = key.clone();
            let wake = self.callback(move |agent| {
                agent.damper.add();
                agent.loops.retire.wake(&woken);
            });
            case.pods = decision
                .watch_pods_on
                .zip(self.workload(&view.scope))
                .map(|(node, workload)| (node.clone(), workload.pods_on(&node, wake)));
        }
        if record.status.drain_started_at.is_none() && record.status.outcome.is_none() {
            case.attempts.clear();
        }
        let evicted = if before.status == record.status {
            Vec::new()
        } else {
            case.evicted.clone()
        };
        drop(open);
        view.record = Some(record);
        self.announce(&view, &before.status, &evicted);
        Some((view, decision.plan, claims))
    }

    fn context(&self, open: &Open, view: &InstanceView) -> Context {
        let (key, case) = (&view.key, open.get(&view.key));
        let own = view.record.as_ref().filter(|record| !record.is_finished());
        let peers = || {
            let stored = self
                .management
                .retirements
                .within(&key.namespace)
                .into_iter()
                .filter(|stored| !stored.record.is_finished());
            let stored = stored.filter_map(|stored| {
                Some((
                    InstanceKey::of_retirement(&stored.meta.key)?,
                    stored.record.clone(),
                ))
            });
            let drafts = open
                .iter()
                .filter(|(other, _)| other.namespace == key.namespace)
                .map(|(other, case)| (other.clone(), case.draft.clone()));
            let all = stored
                .filter(|(other, _)| !open.contains_key(other))
                .chain(drafts);
            all.filter(|(other, peer)| {
                other != key
                    && !peer.is_finished()
                    && peer.spec.cluster.as_ref() == Some(&view.scope.cluster_key.name)
            })
        };
        let rank = |status: &Status| (status.deadline.unwrap_or(Time::NEVER), status.cordoned_at);
        let drain_turn = own
            .zip(view.scope.settings.drain.max_concurrent)
            .is_none_or(|(own, limit)| {
                let ahead =
                    |(other, peer): &(InstanceKey, Record)| match peer.status.drain_started_at {
                        // One that is held past its timeout must not keep its place for ever.
                        Some(_) => {
                            peer.status.drained_at.is_none()
                                && peer.status.drain_time < Some(view.scope.settings.drain.timeout)
                        }
                        None => {
                            peer.status.phase == Phase::Queued
                                && peer.status.cordoned_at.is_some()
                                && (rank(&peer.status), other) < (rank(&own.status), key)
                        }
                    };
                own.status.drain_started_at.is_some()
                    || peers().filter(ahead).count() < limit.max(1) as usize
            });
        let remediating = |record: &Record| {
            record.standing(CauseKind::Remediation).is_some()
                && (record.status.phase != Phase::Queued || record.status.cordoned_at.is_some())
        };
        let was_remediated = |record: &Record| {
            record
                .spec
                .causes
                .iter()
                .any(|cause| cause.kind == CauseKind::Remediation)
                && record.status.drained_at.is_some()
        };
        let marked = view
            .machine
            .as_ref()
            .is_some_and(|machine| machine.needs_remediation);
        Context {
            pods: case.and_then(|case| self.pods(case, view)),
            watching_pods: case.is_some_and(|case| case.pods.is_some()),
            staying_volumes: case.and_then(|case| case.staying_volumes.clone()),
            remediation_turn: marked
                && (own.is_some_and(remediating)
                    || !peers().any(|(_, peer)| {
                        peer.spec.pool == view.scope.pool_name
                            && (remediating(&peer) || was_remediated(&peer))
                    })),
            cordons_pending: own.is_some()
                && self
                    .cases
                    .cordons_pending(&view.scope.cluster_key, &key.id, self.now()),
            drain_turn,
        }
    }

    fn pods(&self, case: &OpenRetirement, view: &InstanceView) -> Option<Pods> {
        let node = &view.node.present()?.meta.key.name;
        let (_, followed) = case.pods.as_ref().filter(|(watched, followed)| {
            watched == node && followed.store.health.borrow().is_current()
        })?;
        let mut list = followed.store.all();
        list.retain(|pod| !(self.config.dry_run && case.attempts.contains_key(&pod.meta.uid)));
        let pool_labels = view
            .scope
            .pool
            .as_ref()
            .map(|pool| &pool.machine_pool.template_labels);
        let labels = view
            .machine
            .as_ref()
            .map(|machine| &machine.meta.labels)
            .or(pool_labels)
            .cloned()
            .unwrap_or_default();
        let cluster_labels = view
            .scope
            .cluster
            .as_ref()
            .map(|cluster| cluster.meta.labels.clone())
            .unwrap_or_default();
        let mut rules = self.management.drain_rules.within(&view.key.namespace);
        rules.retain(|rule| RuleTerm::any_match(&rule.spec.machines, &labels, &cluster_labels));
        let mut namespace_labels = Default::default();
        if rules
            .iter()
            .flat_map(|rule| &rule.spec.pods)
            .any(|term| !term.parent.is_empty())
        {
            let (workload, namespace) = (self.workload(&view.scope)?, view.key.namespace.clone());
            let namespaces = workload
                .namespaces(self.callback(move |agent| agent.wake_cases(&namespace, |_| true)));
            namespaces.health.borrow().listed_at?;
            let of_pods = list
                .iter()
                .filter_map(|pod| namespaces.get(&Key::global(&pod.meta.key.namespace)));
            namespace_labels = of_pods
                .map(|namespace| {
                    (
                        namespace.meta.key.name.clone(),
                        namespace.meta.labels.clone(),
                    )
                })
                .collect();
        }
        let named = || {
            list.iter()
                .find(|pod| Some(&pod.meta.key) == self.config.own_pod.as_ref())
                .map(|pod: &Arc<_>| pod.meta.uid.clone())
        };
        Some(Pods {
            own_pod_uid: self.config.own_pod_uid.clone().or_else(named),
            attempts: case.attempts.clone(),
            list,
            rules,
            namespace_labels,
        })
    }

    /// Changes the case and has it planned again.
    fn amend(&self, key: &InstanceKey, change: impl FnOnce(&mut OpenRetirement)) {
        self.cases.lock().get_mut(key).map(change);
        self.wake_instance(key);
    }

    /// Keeps what a step's result says. A refused eviction and an action that has already ended are answers, not errors.
    fn remember(&self, key: &InstanceKey, action: &Action, result: Fallible) -> Fallible {
        let now = self.now();
        match action {
            Action::Workload(
                write @ (WorkloadWrite::Evict { pod, .. } | WorkloadWrite::DeletePod { pod, .. }),
            ) => {
                let answer = match result {
                    Ok(()) => Answer::Accepted,
                    Err(failure) => match &failure.detail {
                        Detail::Budget { name, explanation } => Answer::Refused {
                            budget: Some(name.clone()),
                            reason: format!("the budget {explanation}"),
                        },
                        detail
                            if *detail == Detail::UnnamedBudget
                                || matches!(failure.class, Class::Invalid | Class::Denied) =>
                        {
                            Answer::Refused {
                                budget: None,
                                reason: failure.to_string(),
                            }
                        }
                        _ => Answer::Silent(failure.to_string()),
                    },
                };
                let was_deletion = matches!(write, WorkloadWrite::DeletePod { .. });
                self.amend(key, |case| {
                    case.evicted
                        .extend((answer == Answer::Accepted).then(|| pod.clone()));
                    let count = case
                        .attempts
                        .get(&pod.meta.uid)
                        .map_or(0, |attempt| attempt.count)
                        + 1;
                    case.attempts.insert(
                        pod.meta.uid.clone(),
                        Attempt {
                            at: now,
                            count,
                            was_deletion,
                            answer,
                        },
                    );
                });
                Ok(())
            }
            Action::Aws(AwsWrite::Complete(action, _)) => unless_gone(result).map(|_| {
                self.amend(key, |case| {
                    case.draft.status.completed_hooks.push(action.hook.clone())
                })
            }),
            Action::Aws(AwsWrite::Terminate { .. }) => result.map(|()| {
                self.amend(key, |case| {
                    case.draft.status.termination_requested_at = Some(now)
                })
            }),
            _ => result,
        }
    }

    pub fn wake_cases(&self, namespace: &str, in_phase: impl Fn(Phase) -> bool) {
        let open = self.cases.lock();
        let cases = open
            .iter()
            .filter(|(key, case)| key.namespace == namespace && in_phase(case.draft.status.phase));
        cases.for_each(|(key, _)| self.loops.retire.wake(key));
    }
}
