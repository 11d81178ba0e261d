//! The two light loops of an instance: its hooks, and its pair.

use crate::agent::Agent;
use crate::model::action::{Action, AwsWrite};
use crate::model::event::EventText;
use crate::model::facts::hook::HookResult;
use crate::model::facts::known::Known;
use crate::model::facts::milestone::Milestone;
use crate::model::failure::{Class, unless_gone};
use crate::model::ids::InstanceKey;
use crate::plan::hooks::lifecycle::{self, Memory};
use crate::plan::pair;
use crate::runtime::{PassResult, Priority};

impl Agent {
    pub async fn pair_pass(&self, key: &InstanceKey) -> PassResult {
        self.damper.lull().await;
        let _turn = self.pairing.enter(Priority::Tidying).await;
        Box::pin(self.keep_pair(key)).await
    }

    async fn keep_pair(&self, key: &InstanceKey) -> PassResult {
        let Some(view) = self.view(key) else {
            return Ok(None);
        };
        let plan = pair::plan(&view, self.management.capi_version, self.now());
        self.want(plan.reads, &view.scope, Some(key));
        let results = self
            .execute(&plan, &view.scope, key, Priority::Tidying)
            .await;
        self.conclude(&plan, results)
    }

    pub async fn lifecycle_pass(&self, key: &InstanceKey) -> PassResult {
        let remembered = self.waits.lock().remove(key);
        let Some(view) = self.view(key) else {
            return Ok(None);
        };
        let Some(wait) = view.member().map(|member| member.since) else {
            return Ok(None);
        };
        let mut memory = remembered
            .filter(|memory| memory.wait == wait)
            .unwrap_or(Memory {
                wait,
                ..Memory::default()
            });
        let now = self.now();
        memory.watching_since =
            (view.node != Known::Unknown).then(|| memory.watching_since.unwrap_or(now));
        memory.ready_since = view
            .is_node_ready()
            .then(|| memory.ready_since.unwrap_or(now));
        let plan = lifecycle::plan(&view, &memory, now);
        self.want(plan.reads, &view.scope, Some(key));
        let mut results = Vec::new();
        for (step, result) in plan
            .steps
            .iter()
            .zip(self.execute(&plan, &view.scope, key, Priority::First).await)
        {
            // A heartbeat that IAM denies is tried again at the usual pace, not at once.
            let denied = matches!((&step.action, &result), (Action::Aws(AwsWrite::Heartbeat(_)), Err(failure)) if failure.class == Class::Denied);
            results.push(
                unless_gone(if denied { Ok(()) } else { result }).map(|active| {
                    if matches!(
                        step.action,
                        Action::Aws(AwsWrite::Complete(_, HookResult::Continue))
                    ) {
                        self.tell(Milestone::Launched, &view, &[]);
                    }
                    match &step.action {
                        Action::Aws(AwsWrite::Heartbeat(action)) => {
                            memory.heartbeats.extend([(action.hook.clone(), now)])
                        }
                        Action::Aws(AwsWrite::Complete(action, _)) => {
                            memory.settled.extend([action.hook.clone()])
                        }
                        _ => {}
                    }
                    if let (
                        Action::Aws(AwsWrite::Complete(_, HookResult::Abandon)),
                        Some(pool),
                        Some(()),
                    ) = (
                        &step.action,
                        view.scope
                            .pool
                            .as_ref()
                            .filter(|_| self.config.standalone.is_none()),
                        active,
                    ) {
                        let message =
                            format!("Abandoned the launch of {}: {}", key.id, step.reason);
                        self.management.event(
                            self.management.machine_pools.kind,
                            &pool.machine_pool.meta,
                            EventText::warning("LaunchAbandoned", message),
                        );
                    }
                    // The wait has ended, or may have.
                    if active.is_none()
                        || matches!(step.action, Action::Aws(AwsWrite::Complete(..)))
                    {
                        view.scope
                            .pool_key()
                            .iter()
                            .for_each(|pool| self.want_group(pool, false, None));
                    }
                }),
            );
        }
        if !results.is_empty() && results.iter().all(Result::is_ok) {
            self.loops.lifecycle.wake(key);
        }
        if view.is_waiting() || !plan.steps.is_empty() || plan.wake.is_some() {
            self.waits.lock().insert(key.clone(), memory);
        }
        self.conclude(&plan, results)
    }
}
