//! What is said when a retirement moves on: to the log, the metrics and the listeners.

use std::sync::Arc;

use crate::agent::Agent;
use crate::model::api::retirement::{CauseKind, Outcome, Phase, Status};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::milestone::{Announcement, Milestone};
use crate::model::facts::workload::Pod;
use crate::model::time::Time;
use crate::telemetry::metrics;

impl Agent {
    pub fn tell(&self, milestone: Milestone, view: &InstanceView, evicted: &[Arc<Pod>]) {
        if self.config.listeners.is_empty() || self.management.api.fence.has_lapsed() {
            return;
        }
        let (announcement, cluster) = (
            Announcement {
                milestone,
                view,
                evicted,
                now: self.now(),
            },
            self.workload(&view.scope)
                .and_then(|workload| workload.api().ok()),
        );
        self.config
            .listeners
            .iter()
            .for_each(|listener| listener.hear(&announcement, cluster.as_ref()));
    }

    /// Logs and counts what changed, and wakes whoever was waiting for it.
    pub fn announce(&self, view: &InstanceView, old: &Status, evicted: &[Arc<Pod>]) {
        let Some(record) = view.record.as_ref().filter(|record| record.status != *old) else {
            return;
        };
        let (key, new) = (&view.key, &record.status);
        let milestones = Milestone::between(old, new, view.scope.settings.drain.timeout);
        milestones
            .iter()
            .for_each(|milestone| self.tell(*milestone, view, evicted));
        let cause = new
            .cause
            .or(record.spec.causes.first().map(|cause| cause.kind))
            .map_or_else(|| "None".to_owned(), |kind| format!("{kind:?}"));
        let seconds = |from: Time, to: Time| (to - from).to_std().as_secs_f64();
        let newly =
            |field: fn(&Status) -> Option<Time>| field(new).filter(|_| field(old).is_none());
        if old.phase != new.phase {
            tracing::info!(instance = %key, node = new.node, cause, phase = ?new.phase, detail = new.message, "retirement");
            self.loops.pair.wake(key);
            self.loops.lifecycle.wake(key);
        }
        let lead = new
            .cause
            .filter(|kind| !matches!(kind, CauseKind::ScheduledChange | CauseKind::Remediation))
            .and_then(|kind| record.standing(kind));
        if let Some((at, lead)) = newly(|status| status.cordoned_at).zip(lead) {
            metrics()
                .time_to_cordon
                .with_label_values(&[&cause])
                .observe(seconds(lead.noticed_at, at));
        }
        if let Some((at, started)) = newly(|status| status.drained_at).zip(new.drain_started_at) {
            metrics()
                .drain_duration
                .with_label_values(&[&cause])
                .observe(seconds(started, at));
        }
        let missed = |status: &Status| {
            matches!(status.outcome, Some(Outcome::Forced | Outcome::Interrupted))
        };
        if missed(new) && !missed(old) && new.cause != Some(CauseKind::InstanceDown) {
            metrics()
                .deadlines_missed
                .with_label_values(&[&cause])
                .inc();
        }
        if newly(|status| status.finished_at).is_some() {
            let outcome = new
                .outcome
                .filter(|_| new.phase == Phase::Completed)
                .map_or_else(
                    || format!("{:?}", new.phase),
                    |outcome| format!("{outcome:?}"),
                );
            metrics()
                .retirements
                .with_label_values(&[&cause, &outcome])
                .inc();
        }
        if newly(|status| status.drained_at)
            .or(newly(|status| status.finished_at))
            .is_some()
            || milestones.contains(&Milestone::DrainFailed)
        {
            self.wake_cases(&key.namespace, |phase| phase == Phase::Queued);
        }
    }
}
