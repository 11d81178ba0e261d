//! What is said when a retirement or a rollout moves on: to the log, the metrics and the listeners.

use std::sync::Arc;

use crate::agent::state::State;
use crate::agent::views::rollout::stored_rollout;
use crate::agent::wakes::Change;
use crate::k8s::kinds;
use crate::model::api::policy_status::PoolReport;
use crate::model::api::retirement::{
    CauseKind, Deregistration, Outcome, Phase, Record, Replacement, Status,
};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::milestone::{Announcement, Milestone, RolloutAnnouncement};
use crate::model::facts::scope::Scope;
use crate::model::facts::workload::Pod;
use crate::model::ids::Key;
use crate::model::time::Time;
use crate::plan::pool::rollout::milestones;
use crate::plan::retire::causes::table::{Pressure, rules};
use crate::plan::retire::events;
use crate::telemetry::metrics;

pub fn tell(state: &State, milestone: Milestone, view: &InstanceView, evicted: &[Arc<Pod>]) {
    let lead = view.record.as_ref().and_then(|record| record.status.cause);
    tell_for(
        state,
        milestone,
        lead.filter(|_| milestone != Milestone::Launched),
        view,
        evicted,
    );
}

pub fn tell_for(
    state: &State,
    milestone: Milestone,
    cause: Option<CauseKind>,
    view: &InstanceView,
    evicted: &[Arc<Pod>],
) {
    if state.config.listeners.is_empty() || state.management.api.fence.has_lapsed() {
        return;
    }
    let announcement = Announcement {
        milestone,
        cause,
        view,
        evicted,
        now: state.clock.now(),
    };
    let cluster = state
        .clusters
        .connect(&view.scope)
        .and_then(|workload| workload.api().ok());
    for listener in &state.config.listeners {
        listener.hear(&announcement, cluster.as_ref());
    }
}

/// Logs and counts what has changed since `old`, and wakes whoever was waiting for it.
pub fn announce(state: &State, view: &InstanceView, old: &Status, evicted: &[Arc<Pod>]) {
    let Some(record) = view.record.as_ref().filter(|record| record.status != *old) else {
        return;
    };
    let (key, new) = (&view.key, &record.status);
    let milestones = Milestone::between(old, new, view.drain_timeout());
    for milestone in &milestones {
        tell(state, *milestone, view, evicted);
    }
    let cause = match new
        .cause
        .or(record.spec.causes.first().map(|cause| cause.kind))
    {
        Some(kind) => format!("{kind:?}"),
        None => "None".to_owned(),
    };
    if old.phase != new.phase {
        tracing::info!(instance = %key, node = new.node, cause, phase = ?new.phase, detail = new.message, "retirement");
        state.wakes.on(Change::Phase(key));
    }
    if let Some(pods) = events::left_behind(old, new) {
        tracing::warn!(instance = %key, node = new.node, pods, "the drain has ended without these pods");
    }
    count(record, old, &cause);
    count_workloads(new, old, &cause);
    if let (None, Some(error)) = (&old.surge_refusal, &new.surge_refusal) {
        tracing::warn!(instance = %key, node = new.node, error, "evicting without a surge");
        metrics().surges.with_label_values(&["Refused"]).inc();
    }
}

fn count(record: &Record, old: &Status, cause: &str) {
    let new = &record.status;
    let seconds = |from: Time, to: Time| (to - from).to_std().as_secs_f64();
    if let (None, Some(at), Some(kind)) = (old.cordoned_at, new.cordoned_at, new.cause)
        && rules(kind).cordon_is_timed
        && let Some(lead) = record.standing(kind)
    {
        let admitted_at = new.admitted_at();
        let since = lead.noticed_at.max(admitted_at.unwrap_or_default());
        metrics()
            .time_to_cordon
            .with_label_values(&[cause])
            .observe(seconds(since, at));
    }
    if let (None, Some(at), Some(started)) = (old.drained_at, new.drained_at, new.drain_started_at)
    {
        metrics()
            .drain_duration
            .with_label_values(&[cause])
            .observe(seconds(started, at));
    }
    let missed =
        |status: &Status| matches!(status.outcome, Some(Outcome::Forced | Outcome::Interrupted));
    let had_no_notice = new
        .cause
        .is_some_and(|kind| rules(kind).pressure == Pressure::AlreadyDown);
    if missed(new) && !missed(old) && !had_no_notice && new.out_of_time_at.is_none() {
        metrics().deadlines_missed.with_label_values(&[cause]).inc();
    }
    if new.replacement != old.replacement
        && let Some(outcome @ (Replacement::Usable | Replacement::NotTried | Replacement::TimedOut)) =
            new.replacement
    {
        let waits = &metrics().replacement_waits;
        waits.with_label_values(&[format!("{outcome:?}")]).inc();
    }
    if old.finished_at.is_none() && new.finished_at.is_some() {
        let outcome = match (new.phase, new.outcome) {
            (Phase::Completed, Some(outcome)) => format!("{outcome:?}"),
            (phase, _) => format!("{phase:?}"),
        };
        metrics()
            .retirements
            .with_label_values(&[cause, &outcome])
            .inc();
    }
}

fn count_workloads(new: &Status, old: &Status, cause: &str) {
    let all = metrics();
    if let Some(receipt) = new.receipt {
        let before = old.receipt.unwrap_or_default();
        let grown = |now: i32, before: i32| u64::try_from(now - before).unwrap_or(0);
        all.pods_moved
            .with_label_values(&[cause])
            .inc_by(grown(receipt.moved, before.moved));
        all.pods_forced
            .with_label_values(&[cause])
            .inc_by(grown(receipt.forced, before.forced));
        let downtime = (receipt.downtime - before.downtime).to_std();
        all.workload_downtime
            .with_label_values(&[cause])
            .inc_by(downtime.as_secs_f64());
    }
    let state = |status: &Status| Some(status.load_balancers.as_ref()?.state);
    if let Some(end @ (Deregistration::Deregistered | Deregistration::TimedOut)) = state(new)
        && state(old) != Some(end)
    {
        all.load_balancer_waits
            .with_label_values(&[format!("{end:?}")])
            .inc();
    }
}

/// Tells of the milestones that a pool's rollout has reached by this report.
pub fn announce_rollout(state: &State, scope: &Scope, pool: &Key, report: &PoolReport) {
    let management = &state.management;
    let (Some(rollout), Some(policy), false) = (
        &report.rollout,
        management.policy_of(scope),
        management.api.fence.has_lapsed(),
    ) else {
        return;
    };
    let stored = || stored_rollout(state, scope, &report.name);
    for (milestone, group, what) in state.rollouts.milestones(pool, rollout, stored) {
        let whose = if group.is_empty() {
            format!("pool {}", pool.name)
        } else {
            format!("group {group}")
        };
        let text = format!("The rollout of {whose} {what}");
        let event = milestones::event(milestone, &text);
        tracing::info!(%pool, ?milestone, detail = text, "rollout");
        metrics()
            .rollout_events
            .with_label_values(&[format!("{milestone:?}")])
            .inc();
        match scope.pool() {
            Some(objects) => management.event(
                management.machine_pools.kind,
                &objects.machine_pool.meta,
                event,
            ),
            None => management.event(kinds::POLICY, &policy.meta, event),
        }
        let announcement = RolloutAnnouncement {
            milestone,
            scope,
            group: &group,
            text: &text,
            now: state.clock.now(),
        };
        for listener in &state.config.listeners {
            listener.hear_rollout(&announcement);
        }
    }
}
