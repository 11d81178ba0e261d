//! Clears up after an instance that is down or gone.

use super::{Pass, TICK, evictions};
use crate::model::action::WorkloadWrite;
use crate::model::api::policy::Response;
use crate::model::api::retirement::{Outcome, Phase};
use crate::model::facts::instance::InstanceState;
use crate::model::facts::known::Known;
use crate::model::facts::scope::PoolStage;
use crate::model::time::{Span, secs};
use crate::plan::Plan;

/// How long the Node of a terminated instance may stay for its pods to be cleared and its volumes detached.
pub const CLEARING: Span = secs(30);

impl Pass<'_> {
    /// The instance is going down whatever we do, so nothing waits for its pods.
    pub(super) fn clear(&mut self) -> bool {
        let (view, now) = (self.view, self.plan.now);
        // A stopped instance can start again, so anything more is done only on a fresh read.
        let left = self
            .context
            .pods
            .as_ref()
            .is_some_and(|pods| evictions::clear(pods, true, &mut Plan::new(now)) > 0);
        let more_to_do = left
            || self.record.status.drained_at.is_none()
            || view.is_waiting()
            || view.is_node_ready();
        if more_to_do
            && !view
                .instance_state()
                .is_some_and(InstanceState::is_irreversible)
            && view.instance_read_at() < Some(now - TICK)
        {
            self.plan.reads.instance = true;
            self.watch_pods = self.context.pods.is_some();
            return false;
        }
        self.status().outcome.get_or_insert(Outcome::Interrupted);
        let since = view
            .instance_read
            .as_ref()
            .map_or(now, |instance_read| instance_read.since);
        self.plan.poll_instance(self.view, since, secs(2));
        let cleared = self.clear_pods(
            self.view
                .instance_state()
                .is_some_and(InstanceState::is_off),
        );
        self.status()
            .enter(Phase::Draining, "the instance is down; deleting its pods");
        cleared || self.plan.reached(since + TICK)
    }

    /// Deletes the pods of a down instance. Says whether none is left to delete.
    fn clear_pods(&mut self, powered_off: bool) -> bool {
        let Some(node) = self.view.node.present() else {
            return true;
        };
        let marked = self.cordon(node);
        if self.view.scope.settings.causes.instance_down < Response::Drain {
            return marked;
        }
        let remaining = self
            .context
            .pods
            .as_ref()
            .map(|pods| evictions::clear(pods, powered_off, &mut self.plan));
        self.status().pods_remaining = remaining;
        marked && remaining == Some(0)
    }

    /// The instance is terminated: remove its Node and complete any hook that still waits.
    pub(super) fn clean_up(&mut self) {
        let (view, now) = (self.view, self.plan.now);
        let since = view
            .instance_read
            .as_ref()
            .map_or(now, |instance_read| instance_read.since);
        let first_cause = self
            .record
            .spec
            .causes
            .iter()
            .find(|cause| !cause.withdrawn)
            .map(|cause| cause.kind);
        self.status().cause = self.record.status.cause.or(first_cause);
        let had_node = self.status().node.is_some();
        let outcome = *self.status().outcome.get_or_insert(if had_node {
            Outcome::Interrupted
        } else {
            Outcome::Skipped
        });
        let hooks_done = self.complete_hooks("the instance is gone");
        self.status()
            .enter(Phase::Terminating, "the instance is gone");
        match &view.node {
            Known::Present(node) => {
                let detaching = view.scope.settings.causes.out_of_service_taint
                    && !node.attached_volumes.is_empty();
                let cleared = (outcome == Outcome::Drained && !detaching) || self.clear_pods(true);
                if (cleared && !detaching) || self.plan.reached(since + CLEARING) {
                    self.plan.act(
                        WorkloadWrite::DeleteNode(node.meta.clone()),
                        "the instance is gone",
                    );
                }
            }
            Known::Unknown if matches!(view.scope.stage, PoolStage::Active) => {
                self.status().message =
                    "the instance is gone; its Node is removed once the cluster can be reached"
                        .into();
            }
            // The group may yet notice the end and fire its hook.
            _ if !hooks_done || view.stage().is_some_and(|stage| !stage.is_terminating()) => {
                self.plan.poll_group(view, since, secs(2));
            }
            _ => self
                .status()
                .finish(Phase::Completed, "the instance is gone", now),
        }
    }
}
