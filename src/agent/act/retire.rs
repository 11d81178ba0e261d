//! The loop that drains.

use std::sync::Arc;

use crate::agent::Agent;
use crate::agent::state::retirements::{Open, OpenRetirement};
use crate::model::action::{Action, WorkloadWrite};
use crate::model::api::retirement::Phase;
use crate::model::facts::instance_view::InstanceView;
use crate::model::failure::Fallible;
use crate::model::ids::{InstanceKey, Key};
use crate::model::time::Time;
use crate::plan::retire;
use crate::plan::retire::admission::{self, Peer};
use crate::plan::retire::answers::{self, Lesson};
use crate::plan::retire::pass::Context;
use crate::plan::retire::pods::{self, Pods};
use crate::plan::retire::record::Draft;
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
            if let Some(milestone) = answers::milestone(&step.action, result) {
                self.tell(milestone, &view, &[]);
            }
        }
        let mut results: Vec<Fallible> = plan
            .steps
            .iter()
            .zip(results)
            .map(|(step, result)| self.remember(key, &step.action, result))
            .collect();
        if let Some(workload) = self.workload(&view.scope).filter(|_| !claims.is_empty()) {
            results.push(workload.volume_handles(&claims).await.map(|handles| {
                self.amend(key, |case| {
                    case.memory.learn(
                        Lesson::StayingVolumes(handles),
                        &mut case.draft.status,
                        self.now(),
                    )
                })
            }));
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
        let claims = decision.claims_to_look_up;
        let Some(Draft { record, renewed }) = decision.draft else {
            return Some((view, decision.plan, claims));
        };
        let before = view.record.take().filter(|_| !renewed).unwrap_or_default();
        let case = self.draft(&mut open, key, record.clone(), renewed);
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
        case.memory.follow(&record.status);
        let evicted = if before.status == record.status {
            Vec::new()
        } else {
            case.memory.evicted.clone()
        };
        drop(open);
        view.record = Some(record);
        self.announce(&view, &before.status, &evicted);
        Some((view, decision.plan, claims))
    }

    fn context(&self, open: &Open, view: &InstanceView) -> Context {
        let (key, case) = (&view.key, open.get(&view.key));
        let mut peers = Vec::new();
        if admission::needs_peers(view) {
            for stored in self.management.retirements.within(&key.namespace) {
                if let Some(other) = InstanceKey::of_retirement(&stored.meta.key)
                    && !open.contains_key(&other)
                    && !stored.record.is_finished()
                {
                    peers.push(Peer {
                        id: other.id,
                        record: stored.record.clone(),
                    });
                }
            }
            for (other, case) in open
                .iter()
                .filter(|(other, _)| other.namespace == key.namespace)
            {
                peers.push(Peer {
                    id: other.id.clone(),
                    record: case.draft.clone(),
                });
            }
        }
        Context {
            pods: case.and_then(|case| self.pods(case, view)),
            watching_pods: case.is_some_and(|case| case.pods.is_some()),
            staying_volumes: case.and_then(|case| case.memory.staying_volumes.clone()),
            cordons_pending: view.open_record().is_some()
                && self
                    .cases
                    .cordons_pending(&view.scope.cluster_key, &key.id, self.now()),
            peers,
        }
    }

    fn pods(&self, case: &OpenRetirement, view: &InstanceView) -> Option<Pods> {
        let node = &view.node.present()?.meta.key.name;
        let (_, followed) = case.pods.as_ref().filter(|(watched, followed)| {
            watched == node && followed.store.health.borrow().is_current()
        })?;
        let mut list = followed.store.all();
        list.retain(|pod| {
            !(self.config.dry_run && case.memory.attempts.contains_key(&pod.meta.uid))
        });
        let rules = pods::rules_for(
            view,
            self.management.drain_rules.within(&view.key.namespace),
        );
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
            attempts: case.memory.attempts.clone(),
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
        if let Some(lesson) = answers::lesson(action, result)? {
            self.amend(key, |case| {
                case.memory
                    .learn(lesson, &mut case.draft.status, self.now())
            });
        }
        Ok(())
    }

    pub fn wake_cases(&self, namespace: &str, in_phase: impl Fn(Phase) -> bool) {
        let open = self.cases.lock();
        let cases = open
            .iter()
            .filter(|(key, case)| key.namespace == namespace && in_phase(case.draft.status.phase));
        cases.for_each(|(key, _)| self.loops.retire.wake(key));
    }
}
