//! What the probes and gauges say about a running agent.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Agent;
use crate::model::api::policy_status::RolloutPhase;
use crate::model::api::retirement::CauseKind;
use crate::telemetry::metrics;

/// A receive, its retries included, is over by then.
const SILENT_AFTER: Duration = Duration::from_secs(180);

impl Agent {
    pub fn wedged(&self) -> Vec<String> {
        let mut problems = self.loops.wedged();
        let intakes = self.intakes.lock();
        problems.extend(
            intakes
                .iter()
                .filter(|intake| intake.silent_for() > SILENT_AFTER)
                .map(|intake| format!("intake: queue {} is no longer polled", intake.name())),
        );
        problems.extend(
            self.tasks
                .lock()
                .iter()
                .filter(|task| task.has_ended())
                .map(|_| "resync: the loop has ended".to_owned()),
        );
        problems
    }

    pub fn measure(&self) {
        let all = metrics();
        for gauge in [
            &all.members,
            &all.pairs,
            &all.pool_protected,
            &all.rollout_in_progress,
            &all.rollout_failed,
            &all.rollout_percent,
            &all.rollout_up_to_date,
            &all.cluster_reachable,
            &all.open_retirements,
            &all.blocked_drains,
            &all.hook_headroom,
        ] {
            gauge.reset();
        }
        all.tasks.with_label_values::<&str>(&[]).set(
            tokio::runtime::Handle::current()
                .metrics()
                .num_alive_tasks() as i64,
        );
        for (key, workload) in self.clusters.all() {
            all.cluster_reachable
                .with_label_values(&[&key.namespace, &key.name])
                .set(workload.failure().is_none().into());
        }
        for (key, report) in self
            .pools
            .lock()
            .iter()
            .filter_map(|(key, memory)| Some((key, memory.report.as_ref()?)))
        {
            let pool = [&key.namespace, &key.name];
            all.members
                .with_label_values(&pool)
                .set(report.members.into());
            all.pairs.with_label_values(&pool).set(report.pairs.into());
            all.pool_protected
                .with_label_values(&pool)
                .set(report.problems().next().is_none().into());
            all.blocked_drains.with_label_values(&pool).set(0);
            if let Some(rollout) = report
                .rollout
                .as_ref()
                .filter(|rollout| rollout.phase != RolloutPhase::Unknown)
            {
                all.rollout_in_progress.with_label_values(&pool).set(
                    matches!(rollout.phase, RolloutPhase::Pending | RolloutPhase::Rolling).into(),
                );
                all.rollout_failed
                    .with_label_values(&pool)
                    .set((rollout.phase == RolloutPhase::Failed).into());
                all.rollout_percent
                    .with_label_values(&pool)
                    .set(rollout.percent.into());
                all.rollout_up_to_date
                    .with_label_values(&pool)
                    .set(rollout.up_to_date.into());
            }
        }
        let (now, mut headroom) = (self.now(), BTreeMap::new());
        for (key, case) in self
            .cases
            .lock()
            .iter()
            .filter(|(_, case)| !case.draft.is_finished())
        {
            let (status, pool) = (
                &case.draft.status,
                [
                    key.namespace.clone(),
                    case.draft.spec.pool.clone().unwrap_or_default(),
                ],
            );
            all.open_retirements
                .with_label_values(&[format!("{:?}", status.phase)])
                .inc();
            all.blocked_drains
                .with_label_values(&pool)
                .add((!status.blockers.is_empty()).into());
            let held = matches!(
                status.cause,
                Some(CauseKind::Termination | CauseKind::WarmPoolReturn)
            ) && status.completed_hooks.is_empty();
            if let Some(left) = status
                .deadline
                .filter(|_| held)
                .map(|deadline| (deadline - now).whole_seconds())
            {
                headroom
                    .entry(pool)
                    .and_modify(|least: &mut i64| *least = left.min(*least))
                    .or_insert(left);
            }
        }
        headroom
            .iter()
            .for_each(|(pool, seconds)| all.hook_headroom.with_label_values(pool).set(*seconds));
    }
}
