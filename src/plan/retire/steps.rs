//! Empties the node of a live instance.

use std::sync::Arc;

use super::causes::Verdict;
use super::evictions::{self, Limits, Pods};
use super::{Pass, TICK};
use crate::model::api::names::capi;
use crate::model::api::policy::{AtDeadline, Response};
use crate::model::api::retirement::{Outcome, Phase};
use crate::model::facts::group::Stage;
use crate::model::facts::known::Known;
use crate::model::facts::workload::{Node, Readiness};
use crate::model::time::{Span, Time, secs};

impl Pass<'_> {
    /// Drains a live instance. Says whether it may now go.
    pub(super) fn drain(&mut self, verdict: &Verdict, counted_to: Option<Time>) -> bool {
        let (view, now) = (self.view, self.plan.now);
        if view.stage().is_some_and(Stage::is_warm)
            && view.scope.settings.causes.warm_pool_return == Response::Report
        {
            self.status().outcome = Some(Outcome::Skipped);
            return true;
        }
        // The instance may die under the drain without a message.
        self.plan.poll_instance(
            view,
            verdict
                .lead
                .since
                .max(self.record.status.cordoned_at.unwrap_or(now))
                + TICK,
            TICK,
        );
        let node = match &view.node {
            Known::Present(node) => node,
            Known::Absent => return self.await_node(verdict),
            Known::Unknown => {
                let why = view.workload_failure.as_deref().unwrap_or("connecting");
                self.status().enter(
                    Phase::WaitingForNode,
                    format!("cannot see the workload cluster: {why}"),
                );
                return false;
            }
        };
        if !self.cordon(node) {
            self.status().counted_to = counted_to;
            if self.status().drain_started_at.is_none() {
                self.status().enter(Phase::Pending, "cordoning");
            }
            return false;
        }
        if view.machine_has(capi::EXCLUDE_DRAIN) || view.scope.settings.drain_options.cordon_only {
            self.status().outcome.get_or_insert(Outcome::Skipped);
            return true;
        }
        let Some(pods) = &self.context.pods else {
            if self.status().drain_started_at.is_none() {
                self.status().enter(Phase::Pending, "listing the pods");
            }
            return false;
        };
        let settings = &view.scope.settings.drain;
        if verdict.urgent || self.context.drain_turn {
            self.status().drain_started_at.get_or_insert(now);
        }
        let started = self.record.status.drain_started_at;
        let elapsed = counted_to
            .filter(|_| !pods.are_unanswered())
            .map_or(Span::ZERO, |last| (now - last).clamp(Span::ZERO, TICK * 3));
        let drain_time = self.record.status.drain_time.unwrap_or_default() + elapsed;
        let timed_out = started.is_some() && drain_time >= settings.timeout;
        let hold = match started {
            Some(started) => self.hold(verdict, started).filter(|_| !timed_out),
            None => Some((
                Phase::Queued,
                "the cluster is at its limit of concurrent drains".to_owned(),
            )),
        };
        let unreachable = node.readiness == Readiness::Unreachable;
        let limits = Limits {
            settings,
            drain_options: &view.scope.settings.drain_options,
            deadline: verdict.deadline,
            timed_out,
            held: hold.is_some(),
            unreachable,
        };
        let progress = evictions::plan(pods, &limits, &mut self.plan);
        if started.is_some() {
            (self.status().drain_time, self.status().counted_to) = (Some(drain_time), Some(now));
            self.plan.wake_at(
                now + if timed_out {
                    TICK
                } else {
                    TICK.min(settings.timeout - drain_time)
                },
            );
        }
        self.status().forced |= progress.forced;
        self.status().pods_remaining = Some(progress.remaining);
        if (progress.remaining > 0 || hold.is_some()) && !self.is_past_deadline(verdict) {
            let (phase, message) = hold.unwrap_or_else(|| (Phase::Draining, describe(&progress)));
            self.status().enter(phase, message);
            self.status().blockers = progress.blockers;
            (self.status().drained_at, self.status().outcome) = (None, None);
            return false;
        }
        let forced = self.status().forced || progress.remaining > 0;
        self.status().outcome = Some(if forced {
            Outcome::Forced
        } else {
            Outcome::Drained
        });
        let drained_at = *self.status().drained_at.get_or_insert(now);
        (unreachable || self.volumes_allow(node, pods, drained_at, verdict)) && self.cordon(node)
    }

    fn is_past_deadline(&mut self, verdict: &Verdict) -> bool {
        let may_force = self.view.scope.settings.drain.at_deadline == AtDeadline::DeletePods;
        may_force
            && verdict
                .deadline
                .is_some_and(|(at, _)| self.plan.reached(at))
    }

    /// What must happen before the first eviction.
    fn hold(&mut self, verdict: &Verdict, started: Time) -> Option<(Phase, String)> {
        let (view, settings) = (self.view, &self.view.scope.settings.drain);
        let cordoned_at = self.record.status.cordoned_at.unwrap_or(started);
        let gathering = !verdict.urgent && !self.plan.reached(cordoned_at + settings.gather);
        // Bounded, so that a node that cannot be cordoned holds up no other for long.
        let patience = if verdict.urgent { secs(1) } else { TICK };
        if gathering || (self.context.cordons_pending && !self.plan.reached(started + patience)) {
            return Some((
                Phase::Cordoned,
                "waiting for other leaving nodes to be cordoned".into(),
            ));
        }
        if settings.exclude_from_load_balancers
            && !self.plan.reached(started + settings.load_balancer_delay)
        {
            return Some((
                Phase::Cordoned,
                "waiting for load balancers to deregister the node".into(),
            ));
        }
        let machine = view
            .machine
            .as_ref()
            .filter(|machine| verdict.ending && (view.is_free() || machine.meta.is_deleting()))?;
        let hooks = machine.foreign_hooks(capi::PRE_DRAIN_PREFIX);
        (!hooks.is_empty()).then(|| {
            (
                Phase::WaitingForHooks,
                format!("waiting for {}", hooks.join(", ")),
            )
        })
    }

    fn await_node(&mut self, verdict: &Verdict) -> bool {
        let view = self.view;
        let joined = self.record.status.node.is_some()
            || view
                .machine
                .as_ref()
                .is_some_and(|machine| machine.node.is_some());
        let noticed = self
            .record
            .spec
            .causes
            .iter()
            .filter(|cause| cause.kind == verdict.lead.kind)
            .map(|cause| cause.noticed_at)
            .max();
        let may_join = !joined && !view.stage().is_some_and(Stage::is_warm);
        let until = noticed.unwrap_or_default()
            + if may_join {
                view.scope.settings.drain.join_wait
            } else {
                Span::ZERO
            };
        if self.plan.reached(until) && self.plan.nodes_are_fresh(view, until) {
            self.status().outcome.get_or_insert(Outcome::Skipped);
            return true;
        }
        self.status().enter(
            Phase::WaitingForNode,
            "the instance has no Node; waiting in case it joins",
        );
        false
    }

    fn volumes_allow(
        &mut self,
        node: &Arc<Node>,
        pods: &Pods,
        drained_at: Time,
        verdict: &Verdict,
    ) -> bool {
        let limit = drained_at + self.view.scope.settings.drain.volume_detach_timeout;
        if node.attached_volumes.is_empty()
            || self.view.machine_has(capi::EXCLUDE_VOLUME_WAIT)
            || self.plan.reached(limit)
        {
            return true;
        }
        self.look_up_volumes = self.context.staying_volumes.is_none()
            && pods
                .staying()
                .any(|pod| !pod.meta.is_deleting() && !pod.claims.is_empty());
        let stays = |volume: &&String| {
            self.context
                .staying_volumes
                .iter()
                .flatten()
                .any(|handle| volume.ends_with(handle.as_str()))
        };
        let waiting = node
            .attached_volumes
            .iter()
            .filter(|volume| !stays(volume))
            .count();
        if waiting == 0
            || verdict
                .deadline
                .is_some_and(|(at, _)| self.plan.reached(at))
        {
            return true;
        }
        self.status().enter(
            Phase::WaitingForVolumes,
            format!("{waiting} volumes are still attached"),
        );
        false
    }
}

fn describe(progress: &evictions::Progress) -> String {
    match progress.blockers.first() {
        Some(first) => match &first.budget {
            Some(budget) => format!("pod {} is blocked by budget {budget}", first.pod),
            None => format!("pod {}: {}", first.pod, first.reason),
        },
        None => "waiting for the pods to leave".to_owned(),
    }
}
