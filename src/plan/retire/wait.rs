//! Why a retirement has not ended, and how its status says so.

use crate::model::api::retirement::{Blocker, Phase, Replacement, Status};
use crate::model::text::line;
use crate::model::time::Time;
use crate::plan::admission::refusal::Refusal;
use crate::plan::admission::supply::Progress;

/// In a status message, before the reason.
pub const MARKS_REFUSED: &str = "the Node's marks are refused";
pub const SURGE_REFUSED: &str = "evicting without a surge";

/// What an open retirement waits for. Code branches on this, and people read its phase and message.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    // Before a drain.
    PolicyOnlyReports,
    PolicyOnlyCordons,
    Confirmation,
    Membership,
    /// With the reason why AWS cannot be asked, if there is one.
    Aws(Option<String>),
    Pause,
    NotInService,
    Admission {
        refusal: Refusal,
        forced_at: Option<Time>,
    },
    LeadTime {
        start: Time,
        begin: Time,
    },
    // The steps of a drain.
    /// With the reason why it cannot be seen, unless it is still being connected to.
    Cluster(Option<String>),
    Join,
    AnonymousNode,
    Marks,
    PodList,
    /// With AWS's refusal.
    Termination(Option<String>),
    Replacement {
        progress: Progress,
        until: Time,
    },
    /// With the refresh that has taken the instance, if one has.
    Overdue {
        progress: Progress,
        until: Time,
        refresh: Option<String>,
    },
    WorkloadsUnstored,
    DrainTurn,
    Namespaces,
    OtherCordons,
    LoadBalancers,
    /// With what shows that the instance may still take new ones.
    Connections {
        obstacle: String,
        until: Time,
    },
    MachineHooks(String),
    /// With the first pod that holds the drain up.
    Pods(Option<Blocker>),
    /// With the reason why their watch is failing.
    UnlistedPods(String),
    Volumes(usize),
    Deregistration {
        obstacle: String,
        until: Time,
    },
    // After it.
    PodsOfDownInstance,
    OtherHooks,
    /// With how the drain has ended.
    Release(&'static str),
    WarmPool,
    RootVolume,
    InstanceEnd,
    CleanUp,
    ClusterForCleanUp,
    Workloads,
    /// With the reason why that is refused, if it is.
    PutBack(Option<String>),
}

impl Wait {
    fn shown(&self) -> (Phase, String) {
        use Phase::*;
        match self {
            Self::PolicyOnlyReports => (Reported, "the policy only reports this cause".into()),
            Self::PolicyOnlyCordons => (Cordoned, "the policy only cordons for this cause".into()),
            Self::Confirmation => (Pending, "confirming with AWS".into()),
            Self::Membership => (
                Pending,
                "looking for the instance in the selected pools".into(),
            ),
            Self::Aws(why) => (Pending, why.as_deref().unwrap_or("waiting for AWS").into()),
            Self::Pause => (Pending, "paused".into()),
            Self::NotInService => (
                Pending,
                "the instance is not in service, and is never terminated in that state".into(),
            ),
            Self::Admission {
                refusal,
                forced_at: None,
            } => (Queued, refusal.to_string()),
            Self::Admission {
                refusal,
                forced_at: Some(time),
            } => (Queued, format!("{refusal}; it goes on anyway at {time}")),
            Self::LeadTime { start, begin } => (
                Scheduled,
                format!("AWS starts maintenance at {start}; the response begins at {begin}"),
            ),
            Self::Cluster(why) => (
                WaitingForNode,
                format!(
                    "cannot see the workload cluster: {}",
                    why.as_deref().unwrap_or("connecting")
                ),
            ),
            Self::Join => (
                WaitingForNode,
                "the instance has no Node; waiting in case it joins".into(),
            ),
            Self::AnonymousNode => (
                WaitingForNode,
                "cannot tell its Node: one has neither an AWS provider id nor an address".into(),
            ),
            Self::Marks => (Pending, "cordoning".into()),
            Self::Namespaces => (
                Cordoned,
                "listing the namespaces, whose labels a MachineDrainRule selects by".into(),
            ),
            Self::PodList => (Pending, "listing the pods".into()),
            Self::Termination(None) => (
                WaitingForReplacement,
                "asking its group for the replacement".into(),
            ),
            Self::Termination(Some(refusal)) => {
                (Queued, format!("cannot start the replacement: {refusal}"))
            }
            Self::Replacement { progress, until } => {
                let (until, state) = (until.whole_seconds(), replacement_state(progress));
                (
                    WaitingForReplacement,
                    format!("waiting for its replacement until {until}; {state}"),
                )
            }
            Self::Overdue {
                progress, refresh, ..
            } => (WaitingForReplacement, overdue(progress, refresh.as_deref())),
            Self::WorkloadsUnstored => (Cordoned, "recording the workloads that it moves".into()),
            Self::Workloads => (
                Phase::WaitingForWorkloads,
                "the instance is gone; waiting for the moved pods to be Ready".into(),
            ),
            Self::DrainTurn => (
                Queued,
                "the cluster is at its limit of concurrent drains".into(),
            ),
            Self::OtherCordons => (
                Cordoned,
                "waiting for other leaving nodes to be cordoned".into(),
            ),
            Self::LoadBalancers => (
                Cordoned,
                "waiting for load balancers to deregister the node".into(),
            ),
            Self::Connections { obstacle, .. } => {
                (Cordoned, format!("waiting for load balancers: {obstacle}"))
            }
            Self::Deregistration { obstacle, .. } => {
                (Drained, format!("waiting for load balancers: {obstacle}"))
            }
            Self::PutBack(None) => (Pending, "putting its surged pods back".into()),
            Self::PutBack(Some(why)) => (
                Pending,
                format!("cannot put a surged pod back: {}", line(why, 300)),
            ),
            Self::MachineHooks(hooks) => (WaitingForHooks, format!("waiting for {hooks}")),
            Self::Pods(None) => (Draining, "waiting for the pods to leave".into()),
            Self::Pods(Some(Blocker {
                pod,
                budget: Some(budget),
                ..
            })) => (Draining, format!("pod {pod} is blocked by budget {budget}")),
            Self::Pods(Some(Blocker { pod, reason, .. })) => {
                (Draining, format!("pod {pod}: {reason}"))
            }
            Self::UnlistedPods(why) => (Draining, format!("cannot see the node's pods: {why}")),
            Self::Volumes(count) => (
                WaitingForVolumes,
                format!("{count} volumes are still attached"),
            ),
            Self::PodsOfDownInstance => {
                (Draining, "the instance is down; deleting its pods".into())
            }
            Self::OtherHooks => (
                Drained,
                "the agent runs here and has nowhere to go, so it completes the other hooks first"
                    .into(),
            ),
            Self::Release(ending) => (Drained, (*ending).into()),
            Self::RootVolume => (
                Drained,
                "waiting for the instance to come back with its new root volume".into(),
            ),
            Self::WarmPool => (Drained, "returning to the warm pool".into()),
            Self::InstanceEnd => (Terminating, "waiting for the instance to end".into()),
            Self::CleanUp => (Terminating, "the instance is gone".into()),
            Self::ClusterForCleanUp => (
                Terminating,
                "the instance is gone; its Node is removed once the cluster can be reached".into(),
            ),
        }
    }

    pub fn show(&self, status: &mut Status) {
        // These pass in a moment, and a drain that has begun should not seem to start again.
        if matches!(self, Self::Marks | Self::PodList) && status.drain_started_at.is_some() {
            return;
        }
        (status.phase, status.message) = self.shown();
        if status.phase == Phase::WaitingForReplacement {
            status.blockers.clear();
        }
        status.waiting_until = match self {
            Self::Admission { refusal, forced_at } => {
                refusal.until().into_iter().chain(*forced_at).min()
            }
            Self::Replacement { until, .. }
            | Self::Overdue { until, .. }
            | Self::Connections { until, .. }
            | Self::Deregistration { until, .. } => Some(*until).filter(|end| *end != Time::NEVER),
            _ => None,
        };
    }
}

fn overdue(progress: &Progress, refresh: Option<&str>) -> String {
    let why = refresh.map_or("it is out of date".into(), |id| {
        format!("the rollout {id} took it")
    });
    let state = replacement_state(progress);
    format!(
        "its replacement is overdue, and as {why}, the node keeps its pods while the hook holds; {state}"
    )
}

fn replacement_state(progress: &Progress) -> String {
    match progress {
        Progress::LaunchFails(why) => format!("its launch fails: {}", line(why, 300)),
        Progress::NotLaunched(Some(why)) => {
            format!("the group lists none, and cannot be asked why: {why}")
        }
        Progress::NotLaunched(None) | Progress::NotTried => "the group has launched none".into(),
        Progress::Starting | Progress::Usable(_) => "it has no usable Node yet".into(),
    }
}

/// Why the drain has gone on without a replacement, if it has.
pub fn missed_replacement(status: &Status) -> Option<&'static str> {
    match status.replacement? {
        Replacement::NotTried => {
            Some("the group did not try to launch a replacement in 3 minutes, so the drain went on")
        }
        Replacement::TimedOut => Some("no replacement was usable in time, so the drain went on"),
        _ => None,
    }
}
