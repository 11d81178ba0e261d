//! How many of a pool's instances are up to date, and the report that follows from it.

use crate::model::api::policy_status::{RolloutPhase, RolloutReport};
use crate::model::api::rollout_state::restart_request;
use crate::model::facts::course::Age;
use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::launch_template::{Refresh, RefreshState};
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::pool_view::PoolView;
use crate::model::text::line;
use crate::model::time::Time;
use crate::plan::pool::rollout::roster::Entry;

/// The instances that are staying. Those in a warm pool count only as stale or unread.
#[derive(Default)]
pub struct Counts {
    serving: i32,
    current: i32,
    ready: i32,
    pub stale: i32,
    pub unread: i32,
    /// The last launch of an instance whose staleness no recorded change explains.
    pub unexplained: Time,
    /// An instance is out of date because a restart was asked for.
    pub restarts: bool,
}

/// Where a rollout stands that is not done, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub phase: RolloutPhase,
    pub message: String,
}

impl Progress {
    pub fn new(phase: RolloutPhase, message: &str) -> Self {
        Self {
            phase,
            message: message.trim_end().to_owned(),
        }
    }

    pub fn pending(message: &str) -> Self {
        Self::new(RolloutPhase::Pending, message)
    }
}

/// A refresh's id, and how it fell short.
pub fn bad_ending(refresh: &Refresh) -> String {
    let how = match refresh.state {
        RefreshState::Succeeded => "ended with instances still out of date",
        RefreshState::Cancelled => "was cancelled",
        _ => "failed",
    };
    format!("{} {how}. {}", refresh.id, refresh.reason)
        .trim_end()
        .to_owned()
}

impl Counts {
    pub fn add(&mut self, entry: &Entry) {
        let age = entry.age;
        match age {
            Age::Stale => self.stale += 1,
            Age::Unread => self.unread += 1,
            Age::Current => {}
        }
        let stage = entry.stage();
        if stage.is_warm() {
            return;
        }
        self.serving += 1;
        if age == Age::Current {
            self.current += 1;
            if stage != Stage::Pending && entry.is_usable {
                self.ready += 1;
            }
        }
    }

    pub fn report(&self, desired: i32, progress: Option<Progress>) -> RolloutReport {
        let instances = self.serving.max(desired);
        let Progress { phase, message } = match progress {
            Some(progress) => progress,
            None if self.ready < instances => Progress::new(
                RolloutPhase::WaitingForNodes,
                &format!("{} of {instances} instances have a usable Node", self.ready),
            ),
            None => Progress::new(RolloutPhase::Done, ""),
        };
        RolloutReport {
            percent: (self.ready * 100).checked_div(instances).unwrap_or(100),
            up_to_date: self.current,
            message: line(&message, 500),
            instances,
            phase,
            ..RolloutReport::default()
        }
    }

    /// The same for a MachinePool, with what of its objects the report describes.
    pub fn pool_report(
        &self,
        view: &PoolView,
        snapshot: &GroupSnapshot,
        progress: Option<Progress>,
    ) -> RolloutReport {
        let meta = &view.pool.machine_pool.meta;
        RolloutReport {
            observed_generation: meta.generation,
            observed_infrastructure_generation: view.pool.infra.meta.generation,
            observed_restart: restart_request(meta),
            ..self.report(
                snapshot.groups.iter().map(|group| group.desired).sum(),
                progress,
            )
        }
    }
}
